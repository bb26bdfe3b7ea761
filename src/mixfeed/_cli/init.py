"""``mixfeed init``: the text of a recipe for the datasets that ``layouts`` recognises."""

from __future__ import annotations

import os
import re
import shlex
import textwrap
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from mixfeed._base.errors import MixfeedError, SourceError
from mixfeed._cli.layouts import Guess, Layout, first_that_opens, recognise
from mixfeed._cli.output import Output
from mixfeed._recipe.recipe import VERSION


class _Defaults(NamedTuple):
    """What a new recipe begins with. The lists hold lines of YAML."""

    batch_size: int
    train: list[str]
    val: list[str]
    hints: tuple[str, ...] = ()


_DEFAULTS = {
    "classification": _Defaults(
        64,
        ["RandomResizedCrop: {size: 224}", "RandomHorizontalFlip", "Normalize"],
        ["Resize: 256", "CenterCrop: 224", "Normalize"],
    ),
    "detection": _Defaults(
        16,
        [
            "ScaleJitter: {target_size: [640, 640], scale_range: [0.5, 1.5]}",
            "RandomCrop: {size: 640}",
            "RandomHorizontalFlip",
            "Normalize",
        ],
        ["Resize: {size: 480, max_size: 640}", "Normalize"],
        ("# repeat_threshold: 1e-3  # repeats the images of classes that are rarer than this",),
    ),
    "segmentation": _Defaults(
        16,
        [
            "RandomScale: {scale_range: [0.5, 2.0]}",
            "RandomCrop: {size: 512, max_class_share: 0.75}",
            "RandomHorizontalFlip",
            "Normalize",
        ],
        ["Normalize"],
    ),
    "restoration": _Defaults(16, ["RandomCrop: {size: 96}  # of the target", "RandomDihedral", "ToFloat"], ["ToFloat"]),
}
_REASONS = {
    "missing": "some files are absent or unpaired: `mixfeed check` counts them",
    "crowds": "every object in the file is marked as a crowd",
    "reduce_zero_label": "0 means unlabelled",
    "template": "an input's name, with {} for what it shares with its target's",
}
_HEAD = f"""\
# A mixfeed recipe. Its keys are the arguments of Loader, Part, the sources and the transforms.
# Paths are relative to this file. Use it with mixfeed.from_recipe(FILE, SPLIT).
version: {VERSION}
train:
  seed: 0
  # on_error: replace  # puts a logged substitute in a bad file's place
  parts:
"""


def run(output: Output, paths: list[Path], out: Path, force: bool) -> None:
    """Write a recipe with a part for each dataset, and a validation split for each that has one."""
    if out.suffix.lower() not in (".yaml", ".yml"):
        raise MixfeedError(f"init writes YAML, so end the name of {out} in .yaml.")
    if out.exists() and not force:
        raise MixfeedError(f"{out} exists. Pass --force to write over it, or name another file with -o.")
    recipe_folder = Path(os.path.abspath(out)).parent
    parts: list[str] = []
    validation_splits: list[str] = []
    found: dict[str, dict[str, Any]] = {}
    for given in paths:
        path = Path(os.path.abspath(given.expanduser()))
        name = _unused_name(path, found)
        layout = recognise(path)
        try:
            guess, source = first_that_opens(layout.train)
        except SourceError as error:
            raise SourceError(f"{path} was taken for {layout.description}, but does not open. {error}") from error
        found[name] = {"layout": layout.description, "type": guess["type"], "samples": len(source), "val": None}
        parts.append(_part(name, layout, guess, len(source), recipe_folder))
        if not layout.val:
            continue
        try:
            guess, _ = first_that_opens(layout.val)
        except SourceError as error:
            found[name]["val_error"] = str(error)
            output.say(f"The validation data of {name} was left out. {error}", "yellow")
            continue
        split = f"val_{name}" if validation_splits else "val"
        found[name]["val"] = split
        validation_splits.append(_validation_split(split, name, layout, guess, recipe_folder))

    out.write_text(_HEAD + "".join(parts) + "".join(validation_splits), encoding="utf-8")
    rows = [[name, part["layout"], part["samples"], part["val"] or ""] for name, part in found.items()]
    output.table(["Part", "Layout", ">Samples", "Validation split"], rows)
    recipe = shlex.quote(str(out))
    output.say(f"Wrote {out}. Next: `mixfeed check {recipe}`, and `mixfeed preview {recipe}`.")
    output.record({"recipe": str(out), "parts": found})


def _unused_name(path: Path, taken: dict[str, Any]) -> str:
    stem = re.sub(r"[^\w.-]+", "_", path.stem if path.is_file() else path.name).lower() or "data"
    name = stem
    number = 1
    while name in taken:
        number += 1
        name = f"{stem}_{number}"
    return name


def _part(name: str, layout: Layout, source: Guess, samples: int, recipe_folder: Path) -> str:
    defaults = _DEFAULTS[layout.task]
    heading = f"{_flow(name)}:  # {layout.description}, {samples:,} samples"
    settings = [
        "weight: 1  # its share of the samples, relative to the other parts' weights",
        f"global_batch_size: {defaults.batch_size}  # summed over all GPUs",
        *defaults.hints,
    ]
    return textwrap.indent(_block(heading, source, settings, defaults.train, recipe_folder), "    ")


def _validation_split(split: str, part: str, layout: Layout, source: Guess, recipe_folder: Path) -> str:
    defaults = _DEFAULTS[layout.task]
    heading = f"{_flow(split)}:  # each sample of {part} once"
    return _block(heading, source, [f"global_batch_size: {defaults.batch_size}"], defaults.val, recipe_folder)


def _block(heading: str, source: Guess, settings: list[str], transforms: list[str], recipe_folder: Path) -> str:
    lines = ["source:"]
    for key, value in source.items():
        comment = f"  # {_REASONS[key]}" if key in _REASONS else ""
        lines.append(f"  {key}: {_flow(_relative(value, recipe_folder))}{comment}")
    if source["type"] == "Coco":
        lines.append("  # masks: true  # adds instance_masks")
    lines += [*settings, "transform:", *(f"  - {transform}" for transform in transforms)]
    return heading + "\n" + "".join(f"  {line}\n" for line in lines)


def _relative(value: Any, folder: Path) -> Any:
    if isinstance(value, list):
        return [_relative(item, folder) for item in value]
    if isinstance(value, Path):
        return str(value.relative_to(folder) if value.is_relative_to(folder) else value)
    return value


def _flow(value: Any) -> str:
    """A value as YAML on one line."""
    return yaml.safe_dump([value], default_flow_style=True, width=2**30, allow_unicode=True).strip()[1:-1]
