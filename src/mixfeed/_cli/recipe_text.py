"""The text of the recipe that ``mixfeed init`` writes."""

from __future__ import annotations

import contextlib
import textwrap
from typing import Any, NamedTuple

import yaml

from mixfeed._base.text import printable
from mixfeed._cli.layouts.tree import Guess, Node
from mixfeed._recipe.file import parse_yaml
from mixfeed._recipe.recipe import VERSION


class Dataset(NamedTuple):
    name: str
    description: str
    task: str
    samples: int
    train: Guess
    val: Guess | None = None
    val_split: str | None = None
    side: str = ""
    """Why its pictures must not be mirrored."""


class _Defaults(NamedTuple):
    """What a new recipe begins with. The lists hold lines of YAML."""

    batch_size: int
    train: list[str]
    val: list[str]
    val_batch_size: int | None = None
    hints: tuple[str, ...] = ()


# A flip comes before any crop that pads, so that the padding stays at the right and the bottom.
_DEFAULTS = {
    "classification": _Defaults(
        64,
        ["RandomResizedCrop: {size: 224}", "RandomHorizontalFlip", "Normalize"],
        ["Resize: 256", "CenterCrop: 224", "Normalize"],
    ),
    "detection": _Defaults(
        16,
        [
            "RandomHorizontalFlip",
            "ScaleJitter: {target_size: [640, 640], scale_range: [0.5, 1.5]}",
            "RandomCrop: {size: 640}",
            "Normalize",
        ],
        ["Resize: {size: 480, max_size: 640}", "Normalize"],
        hints=("# repeat_threshold: 1e-3  # repeats the images of classes that are rarer than this",),
    ),
    "segmentation": _Defaults(
        16,
        [
            "RandomHorizontalFlip",
            "RandomScale: {scale_range: [0.5, 2.0]}",
            "RandomCrop: {size: 512, max_class_share: 0.75}",
            "Normalize",
        ],
        ["Normalize"],
    ),
    "restoration": _Defaults(16, ["RandomCrop: {size: 96}  # of the target", "RandomDihedral", "ToFloat"], ["ToFloat"]),
    # Aerial scenes are too large to shrink, and have no up or down.
    "aerial detection": _Defaults(4, ["RandomDihedral", "RandomCrop: {size: 1024}", "Normalize"], ["Normalize"], 1),
    "video classification": _Defaults(
        8,
        ["RandomFrames: {count: 8, stride: 4}", "RandomResizedCrop: {size: 224}", "RandomHorizontalFlip", "Normalize"],
        ["UniformFrames: 8", "Resize: 256", "CenterCrop: 224", "Normalize"],
    ),
    "video detection": _Defaults(
        8,
        [
            "RandomFrames: {count: 2, within: 5}",
            "RandomHorizontalFlip",
            "RandomShortestSize: {min_size: [360, 480], max_size: 768}",
            "Normalize",
        ],
        ["Resize: {size: 480, max_size: 768}", "Normalize"],
        1,
    ),
    "video segmentation": _Defaults(
        8,
        [
            "RandomFrames: {count: 4}",
            "RandomHorizontalFlip",
            "RandomResizedCrop: {size: 480, scale: [0.4, 1]}",
            "Normalize",
        ],
        ["Normalize"],
        1,
    ),
    "video restoration": _Defaults(
        8,
        ["RandomFrames: {count: 7}", "RandomCrop: {size: 96}  # of the target", "RandomDihedral", "ToFloat"],
        ["ToFloat"],
        1,
    ),
}
_MIRRORS = ("RandomHorizontalFlip", "RandomDihedral")
_REASONS = {
    "clips": "each folder of frames is a sample",
    "oriented": "the lines hold the four corners of turned boxes",
    "box_format": "the boxes fit their images only so",
    "box_units": "no box has a number over 100",
    "bad_objects": "some objects are malformed: `mixfeed check` counts them",
    "missing": "some files are absent or unpaired: `mixfeed check` counts them",
    "crowds": "many objects in the file are marked as crowds",
    "reduce_zero_label": "0 means unlabelled",
    "template": "a name, with {} for what it shares with its partner's",
    "keep_empty": "images with no object count in an evaluation",
}
_HEAD = f"""\
# A mixfeed recipe. Its keys are the arguments of Loader, Part, the sources and the transforms.
# Paths are relative to this file. Use it with mixfeed.from_recipe(FILE, SPLIT).
version: {VERSION}
train:
  seed: 0
  # on_error: replace  # puts a logged substitute in a bad file's place
"""
_SEPARATE_LABELS = (
    "  separate_labels: true  # the parts' masks have different classes, so the model needs a head for each\n"
)


def recipe_text(datasets: list[Dataset], folder: str, separate_labels: bool) -> str:
    """``folder`` is the recipe's."""
    parts = []
    validation_splits = []
    for number, dataset in enumerate(datasets, 1):
        defaults = _DEFAULTS[dataset.task]
        batch_size = defaults.batch_size
        if len(datasets) == 1:  # in a mix, a part with smaller batches would take more of the steps
            batch_size = min(batch_size, 2 ** (dataset.samples.bit_length() - 1))  # so that none repeats a sample
        chain = [step for step in defaults.train if not (dataset.side and step in _MIRRORS)]
        train = _source_lines(dataset.train, folder)
        if dataset.val and dataset.val_split:
            val = _source_lines(dataset.val, folder)
            if "classes" in train:  # written once, so that an edit holds for both
                train["classes"] = train["classes"].replace(": ", f": &classes{number} ", 1)
                val["classes"] = f"classes: *classes{number}  # as in training"
            heading = f"{_flow(dataset.val_split)}:  # each sample of {dataset.name} once"
            settings = [f"global_batch_size: {defaults.val_batch_size or defaults.batch_size}"]
            validation_splits.append(_block(heading, val, settings, defaults.val))
        heading = f"{_flow(dataset.name)}:  # {dataset.description}, {dataset.samples:,} samples"
        settings = [
            "weight: 1  # its share of the samples, relative to the other parts' weights",
            f"global_batch_size: {batch_size}  # summed over all GPUs",
            *defaults.hints,
        ]
        if dataset.side:
            settings.append(f"# Nothing is mirrored, since {printable(dataset.side)}.")
        parts.append(textwrap.indent(_block(heading, train, settings, chain), "    "))
    return _HEAD + _SEPARATE_LABELS * separate_labels + "  parts:\n" + "".join(parts) + "".join(validation_splits)


def _source_lines(source: Guess, folder: str) -> dict[str, str]:
    lines = {}
    for key, value in source.items():
        comment = f"  # {_REASONS[key]}" if key in _REASONS else ""
        lines[key] = f"{key}: {_flow(value, folder)}{comment}"
    if source["type"] == "Coco" and "masks" not in source:
        lines["masks"] = "# masks: true  # adds instance_masks"
    return lines


def _block(heading: str, source: dict[str, str], settings: list[str], transforms: list[str]) -> str:
    lines = ["source:", *(f"  {line}" for line in source.values()), *settings]
    lines += ["transform:", *(f"  - {transform}" for transform in transforms)]
    return heading + "\n" + "".join(f"  {line}\n" for line in lines)


def _flow(value: Any, folder: str = "") -> str:
    """A value as YAML on one line, with paths made relative to ``folder``. Text is quoted where it needs to be."""
    if isinstance(value, list):
        return f"[{', '.join(_flow(item, folder) for item in value)}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_flow(key)}: {_flow(item)}' for key, item in value.items())}}}"
    if isinstance(value, Node):
        value = "." if value.path == folder else str(value).removeprefix(f"{folder}/")
        value = f"./{value}" if value.startswith("~") else value
    if not isinstance(value, str):
        return yaml.safe_dump([value], default_flow_style=True).strip()[1:-1]
    with contextlib.suppress(ValueError, RecursionError):
        if value.isprintable() and parse_yaml(f"a: [{value}]\nb: {value}") == {"a": [value], "b": value}:
            return value
    return yaml.safe_dump(value, default_style='"', width=2**30, allow_unicode=True).strip()
