"""``mixfeed init``: opens the datasets that ``layouts`` recognises, and settles how a recipe should read them."""

from __future__ import annotations

import itertools
import os
import re
import shlex
from pathlib import Path
from typing import Any, NamedTuple

from mixfeed._base.errors import MixfeedError, SourceError, some
from mixfeed._cli.layouts import first_that_opens, locate, recognise
from mixfeed._cli.layouts.tree import Guess, Layout, Node
from mixfeed._cli.output import Output
from mixfeed._cli.recipe_text import Dataset, recipe_text
from mixfeed._index.listing import TEST, VALIDATION
from mixfeed._loader.label_spaces import find_clash

_CLASSES_FROM_SAMPLES = ("ImageFolder", "Table", "Tar", "Voc")
_DROP_EMPTY_IMAGES = ("Coco", "Dota", "Voc")


class _Opened(NamedTuple):
    guess: Guess
    source: Any


def run(output: Output, paths: list[str], out: Path, force: bool, images: str | None, val_share: float | None) -> None:
    """Write a recipe with a part for each dataset, and a validation split for each that has one."""
    if out.suffix.lower() not in (".yaml", ".yml"):
        raise MixfeedError(f"init writes YAML, so end the name of {out} in .yaml.")
    if out.exists() and not force:
        raise MixfeedError(f"{out} exists. Pass --force to write over it, or name another file with -o.")
    if val_share is not None and not 0 < val_share < 1:
        raise MixfeedError(f"--val is a share between 0 and 1, such as 0.1, not {val_share:g}.")
    if images is not None and len(paths) > 1:
        raise MixfeedError("--images goes with one dataset. Run init for each, and join their parts.")

    datasets: list[Dataset] = []
    sources: dict[str, Any] = {}
    found: dict[str, dict[str, Any]] = {}
    for given in paths:
        node = locate(given)
        name = _unused_name(node, found)
        layout = recognise(node, None if images is None else locate(images))
        train = _open_training(node, layout)
        layout.val = layout.val or _other_rows(train)
        found[name] = {"layout": layout.description, "type": train.guess["type"], "val": None}
        try:
            val = _open_validation(layout, train) if layout.val else None
        except SourceError as error:
            val = None
            found[name]["val_error"] = str(error)
            output.say(f"The validation data of {name} was left out. {error}", "yellow")
        if val and val_share:
            output.say(f"{name} has validation data of its own, so --val was not used for it.", "yellow")
        for what, (count, first) in train.source._index_notes.items():
            output.say(f"{name}: {count:,} {what} (first: {first})", "yellow")

        dataset = _settle(name, layout, train, val, val_share, output)
        if dataset.val:
            found[name]["val"] = f"val_{name}" if any(earlier.val for earlier in datasets) else "val"
        found[name]["samples"] = dataset.samples
        datasets.append(dataset._replace(val_split=found[name]["val"]))
        sources[name] = train.source

    with_masks = {name: source for name, source in sources.items() if "mask" in source.schema}
    datasets = _with_one_label_space(datasets, {name: sources[name] for name in sources if name not in with_masks})
    clash = find_clash(with_masks)
    if clash:
        output.say(f"{clash} So the recipe has separate_labels: true. To share labels, use map_classes.", "yellow")
    out.write_text(recipe_text(datasets, os.path.dirname(os.path.abspath(out)), bool(clash)), encoding="utf-8")
    rows = [[name, part["layout"], part["samples"], part["val"] or ""] for name, part in found.items()]
    output.table(["Part", "Layout", ">Samples", "Validation split"], rows)
    recipe = shlex.quote(str(out))
    output.say(f"Wrote {out}. Next: `mixfeed check {recipe}`, and `mixfeed preview {recipe}`.")
    output.record({"recipe": str(out), "parts": found})


def _with_one_label_space(datasets: list[Dataset], sources: dict[str, Any]) -> list[Dataset]:
    """The datasets whose labels clash with another's get one list of all their classes."""
    pairs = itertools.combinations(sources, 2)
    clashing = {name for pair in pairs if find_clash({name: sources[name] for name in pair}) for name in pair}
    names: list[str] = []
    for dataset in datasets:
        if dataset.name in clashing:
            listed = dataset.train.get("classes")
            names += listed if isinstance(listed, list) else sources[dataset.name].classes
    shared = {"classes": list(dict.fromkeys(names))}
    return [
        one._replace(train=one.train | shared, val=one.val and one.val | shared) if one.name in clashing else one
        for one in datasets
    ]


def _unused_name(node: Node, taken: dict[str, Any]) -> str:
    stem = re.sub(r"[^\w.-]+", "_", node.stem if node.kind == "file" or node.ending == "zip" else node.name)
    name = stem = stem.lower() or "data"
    number = 1
    while name in taken:
        number += 1
        name = f"{stem}_{number}"
    return name


def _open_training(node: Node, layout: Layout) -> _Opened:
    try:
        train = _Opened(*first_that_opens(layout.train))
    except SourceError as error:
        advice = " With init, that is --images." if re.search("Set (images|root)=|set images=", str(error)) else ""
        raise SourceError(f"{node} was taken for {layout.description}, but does not open. {error}{advice}") from error
    for what, (_, columns) in train.source._index_notes.items():
        if what.startswith("columns were not read"):
            raise SourceError(
                f"{train.source._title} has the columns {columns}, and it is not clear which hold its labels. "
                "Write the source yourself, with label=: {type: Table, path: ..., label: ...}."
            )
    return train


def _other_rows(train: _Opened) -> list[Guess]:
    """For a table that names each row's split."""
    splits = train.source._index.facts["splits"] if "where" in train.guess else []
    held_out = [value for kind in (VALIDATION, TEST) for value in splits if re.search(kind, value.lower())]
    return [train.guess | {"where": dict.fromkeys(train.guess["where"], value)} for value in held_out[:1]]


def _open_validation(layout: Layout, train: _Opened) -> _Opened:
    """It is read as the training data turned out to need."""
    needed = {key: value for key, value in train.guess.items() if all(key not in guess for guess in layout.train)}
    needed = {key: value for key, value in needed.items() if key not in ("missing", "where")}
    val = _Opened(
        *first_that_opens({key: v for key, v in guess.items() if key != "classes"} | needed for guess in layout.val)
    )
    if train.source._label_column() is not None and val.source._label_column() is None:
        raise SourceError(f"{val.source._title} has no labels.")
    return val._replace(guess=val.guess | ({"classes": train.guess["classes"]} if "classes" in train.guess else {}))


def _settle(
    name: str, layout: Layout, train: _Opened, val: _Opened | None, share: float | None, output: Output
) -> Dataset:
    schema = train.source.schema
    task = "detection" if "boxes" in schema else "segmentation" if "mask" in schema else layout.task
    dataset = Dataset(name, layout.description, task, len(train.source), train.guess)
    if val is not None:
        classes = _shared_classes(name, train, val, output)
        return dataset._replace(train=train.guess | classes, val=val.guess | classes)
    if share is None:
        return dataset

    # Both sides must come from one source, or they would not be each other's rest.
    whole = train.guess | ({"keep_empty": True} if train.guess["type"] in _DROP_EMPTY_IMAGES else {})
    _, source = first_that_opens([whole])
    split = {"share": round(1 - share, 10), "stratify": source._label_column() is not None}
    first, _ = source.split(**split)
    rest = whole | {"then": [{"split": split | {"take": "rest"}}]}
    return dataset._replace(samples=len(first), train=whole | {"then": [{"split": split}]}, val=rest)


def _shared_classes(name: str, train: _Opened, val: _Opened, output: Output) -> Guess:
    """The argument that gives both sources one label space, where each would otherwise make its own."""
    own = list(train.source.classes)
    theirs = list(val.source.classes)
    are_numbers = own == [*map(str, range(len(own)))] and theirs == [*map(str, range(len(theirs)))]
    is_numbered = are_numbers and train.guess["type"] not in ("ImageFolder", "Voc")
    if not own or not theirs or is_numbered or (own == theirs and train.guess["type"] not in _CLASSES_FROM_SAMPLES):
        return {}
    only_in_val = list(dict.fromkeys(own + theirs))[len(set(own)) :]
    if only_in_val:
        output.say(f"{name}: these classes are in validation alone: {some(only_in_val)}.", "yellow")
    return {"classes": list(dict.fromkeys(own + only_in_val))}
