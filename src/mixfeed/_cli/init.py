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
from mixfeed._cli.layouts import Guess, first_that_opens, recognise
from mixfeed._cli.output import Output
from mixfeed._recipe.recipe import VERSION


class _Defaults(NamedTuple):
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
    if out.suffix.lower() not in (".yaml", ".yml"):
        raise MixfeedError(f"init writes YAML, so end the name of {out} in .yaml.")
    if out.exists() and not force:
        raise MixfeedError(f"{out} exists. Pass --force to write over it, or name another file with -o.")
    home = Path(os.path.abspath(out)).parent
    parts: list[str] = []
    held_out: list[str] = []
    found: dict[str, dict[str, Any]] = {}
    for path in (Path(os.path.abspath(path.expanduser())) for path in paths):
        name, layout = _unused(path, found), recognise(path)
        try:
            guess, source = first_that_opens(layout.train)
        except SourceError as error:
            raise SourceError(f"{path} was taken for {layout.description}, but does not open. {error}") from error
        defaults = _DEFAULTS[layout.job]
        found[name] = {"layout": layout.description, "type": guess["type"], "samples": len(source), "val": None}
        lines = [
            "weight: 1  # its share of the samples, relative to the other parts' weights",
            f"global_batch_size: {defaults.batch_size}  # summed over all GPUs",
            *defaults.hints,
        ]
        part = _block(
            f"{_flow(name)}:  # {layout.description}, {len(source):,} samples", guess, lines, defaults.train, home
        )
        parts.append(textwrap.indent(part, "    "))
        if layout.val:
            try:
                guess, _ = first_that_opens(layout.val)
            except SourceError as error:
                found[name]["val_error"] = str(error)
                output.say(f"The validation data of {name} was left out. {error}", "yellow")
                continue
            found[name]["val"] = split = f"val_{name}" if held_out else "val"
            lines = [f"global_batch_size: {defaults.batch_size}"]
            held_out.append(_block(f"{_flow(split)}:  # each sample of {name} once", guess, lines, defaults.val, home))

    out.write_text(_HEAD + "".join(parts) + "".join(held_out), encoding="utf-8")
    rows = [[name, part["layout"], part["samples"], part["val"] or ""] for name, part in found.items()]
    output.table("Part|Layout|>Samples|Validation split", rows)
    recipe = shlex.quote(str(out))
    output.say(f"Wrote {out}. Next: `mixfeed check {recipe}`, and `mixfeed preview {recipe}`.")
    output.record({"recipe": str(out), "parts": found})


def _unused(path: Path, taken: dict[str, Any]) -> str:
    name = re.sub(r"[^\w.-]+", "_", path.stem if path.is_file() else path.name).lower() or "data"
    return next(n for n in (name, *(f"{name}_{i + 2}" for i in range(len(taken)))) if n not in taken)


def _block(heading: str, source: Guess, settings: list[str], transforms: list[str], home: Path) -> str:
    arguments = [
        f"  {key}: {_flow(_relative(value, home))}" + (f"  # {_REASONS[key]}" if key in _REASONS else "")
        for key, value in source.items()
    ]
    arguments += ["  # masks: true  # adds instance_masks"] if source["type"] == "Coco" else []
    lines = ["source:", *arguments, *settings, "transform:", *(f"  - {transform}" for transform in transforms)]
    return heading + "\n" + "".join(f"  {line}\n" for line in lines)


def _relative(value: Any, home: Path) -> Any:
    if isinstance(value, list):
        return [_relative(item, home) for item in value]
    if isinstance(value, Path):
        return str(value.relative_to(home) if value.is_relative_to(home) else value)
    return value


def _flow(value: Any) -> str:
    """A value as YAML on one line."""
    return yaml.safe_dump([value], default_flow_style=True, width=2**30, allow_unicode=True).strip()[1:-1]
