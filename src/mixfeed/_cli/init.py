"""``mixfeed init``: opens the datasets that ``layouts`` recognises, and settles how a recipe should read them."""

from __future__ import annotations

import functools
import itertools
import os
import re
import shlex
from pathlib import Path
from typing import Any, NamedTuple

from mixfeed._base.errors import MixfeedError, SourceError, counted, remedy_of, some
from mixfeed._cli.choosing import choose, is_asked_for
from mixfeed._cli.layouts import Layout, locate, survey
from mixfeed._cli.layouts.opening import Opened, open_best
from mixfeed._cli.layouts.sides import side_of
from mixfeed._cli.layouts.tree import Guess, Node
from mixfeed._cli.output import Output
from mixfeed._cli.recipe_text import Dataset, recipe_text
from mixfeed._index.listing import TEST, VALIDATION
from mixfeed._loader.label_spaces import find_clash

_CLASSES_FROM_SAMPLES = ("ImageFolder", "VideoFolder", "Table", "Tar", "Voc", "Dota")
_NUMBERED_CLASSES = ("ImageList", "Table", "Tar", "Yolo")
_DROP_EMPTY_IMAGES = ("Coco", "Dota", "Voc")


class Request(NamedTuple):
    """The command's arguments."""

    paths: list[str]
    out: Path
    force: bool
    images: str | None
    val_share: float | None
    readings: list[str]

    def command(self) -> list[str]:
        """The same command again, but for its ``--as``."""
        options = {"-o": self.out != Path("recipe.yaml") and self.out, "--images": self.images, "--val": self.val_share}
        words = [str(word) for option, value in options.items() if value for word in (option, value)]
        return ["mixfeed", "init", *self.paths, *words, *["--force"] * self.force]


def run(output: Output, request: Request) -> None:
    """Write a recipe with a part for each dataset, and a validation split for each that has one."""
    paths, out, force, images, val_share, asked = request
    if out.suffix.lower() not in (".yaml", ".yml"):
        raise MixfeedError(f"init writes YAML, so end the name of {out} in .yaml.")
    if out.exists() and not force:
        raise MixfeedError(f"{out} exists. Pass --force to write over it, or name another file with -o.")
    if val_share is not None and not 0 < val_share < 1:
        raise MixfeedError(f"--val is a share between 0 and 1, such as 0.1, not {val_share:g}.")
    if images is not None and len(paths) > 1:
        raise MixfeedError("--images goes with one dataset. Run init for each, and join their parts.")

    nodes = [locate(path) for path in paths]
    surveys = [survey(node, None if images is None else locate(images), asked) for node in nodes]
    offered = [layout for each in surveys for layout in each.layouts]
    for reading in asked:
        if not any(is_asked_for(layout, [reading]) for layout in offered):
            raise MixfeedError(f"--as {reading} does not fit. These do: {some([each.name for each in offered], 20)}.")

    datasets: list[Dataset] = []
    sources: dict[str, Any] = {}
    found: dict[str, dict[str, Any]] = {}
    for node, surveyed in zip(nodes, surveys):
        name = _unused_name(node, found)
        layout = choose(output, node, surveyed.layouts, asked, request.command())
        train = _open_training(layout)
        found[name] = {"layout": layout.description, "type": train.guess["type"], "val": None}
        found[name] |= {"labels": str(layout.train.labels), "unread": surveyed.unread}
        found[name]["other_readings"] = [other.name for other in surveyed.layouts if other is not layout]
        _tell(output, f"{name}: read {layout.description} for training", train, node)
        try:
            val = _open_validation(layout, train)
        except SourceError as error:
            val = None
            found[name]["val_error"] = str(error)
            output.say(f"The validation data of {name} was left out. {error}", "yellow")
        if val:
            _tell(output, f"{name}: read {layout.description} for validation", val, node)
        if val and val_share:
            output.say(f"{name} has validation data of its own, so --val was not used for it.", "yellow")
        for sentence in surveyed.unread:
            output.say(f"Not read: {sentence}", "yellow")

        dataset = _settle(name, layout, train, val, val_share, output)
        if dataset.side:
            output.say(f"{name}: nothing is mirrored, since {dataset.side}.")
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


def _tell(output: Output, heading: str, opened: Opened, node: Node) -> None:
    """Which files were read as what."""
    files = [f"{key} {value.below(node.parent)}" for key, value in opened.guess.items() if isinstance(value, Node)]
    classes = f", {counted(len(opened.source.classes), 'classes')}" if len(opened.source.classes) else ""
    if set(opened.source.schema or ()) == {"image", "id"}:
        classes = " with no labels"
    output.say(f"{heading}: {counted(len(opened.source), 'samples')}{classes}, from {', '.join(files) or node.name}")
    settled = [
        f"{key}: {value}" for key, value in opened.guess.items() if isinstance(value, (str, int)) and key != "type"
    ]
    if settled:
        output.say(f"  with {', '.join(settled)}")
    for what, (count, first) in opened.source._index_notes.items():
        output.say(f"  {counted(count, what)} (first: {first})", "yellow")


def _open_training(layout: Layout) -> Opened:
    try:
        return open_best(layout.train.guesses)
    except SourceError as error:
        advice = " With init, that is --images." if remedy_of(error).keys() & {"images", "root"} else ""
        taken = f"{layout.train.labels} was taken for {layout.description}"
        raise SourceError(f"{taken}, but does not open. {error}{advice}") from error


def _other_rows(train: Opened) -> list[Guess]:
    """For a table that names each row's split."""
    splits = train.source._index.facts["splits"] if "where" in train.guess else []
    held_out = [value for kind in (VALIDATION, TEST) for value in splits if re.search(kind, value.lower())]
    return [train.guess | {"where": dict.fromkeys(train.guess["where"], value)} for value in held_out[:1]]


def _open_validation(layout: Layout, train: Opened) -> Opened | None:
    """It is read as the training data turned out to need."""
    guesses = layout.val.guesses if layout.val else _other_rows(train)
    if not guesses:
        return None
    needed = {key: value for key, value in train.guess.items() if all(key not in own for own in layout.train.guesses)}
    needed = {key: value for key, value in needed.items() if key not in ("missing", "where")}
    val = open_best(guess | needed for guess in guesses)
    val = val._replace(source=val.source._for_evaluation())
    if train.source._label_column() is not None and val.source._label_column() is None:
        raise SourceError(f"{val.source._title} has no labels.")
    seen = _files_of(train.source)
    shared = [file for key, file in _files_of(val.source).items() if key in seen]
    if shared:
        raise SourceError(
            f"{counted(len(shared), 'of its images are')} in training too, such as {shared[0]}. Take them out of one "
            "split, or hold out a share with --val."
        )
    return val


def _files_of(source: Any) -> dict[tuple[str, int], str]:
    """Each sample's first file, by where it really lies."""
    real_folder = functools.cache(os.path.realpath)  # a split's folder may be a link to another's
    files = {}
    for row in range(len(source)):
        for blob in source._image_files(row)[:1]:
            folder, name = os.path.split(str(blob))
            files[os.path.join(real_folder(folder), name), getattr(blob, "start", 0)] = str(blob)
    return files


def _task_of(opened: Opened) -> str:
    kinds = {"boxes": "detection", "mask": "segmentation", "target": "restoration"}
    task = next((task for key, task in kinds.items() if key in opened.source.schema), "classification")
    if opened.guess.get("clips") or opened.source._has_videos:
        return f"video {task}"
    return "aerial detection" if opened.guess["type"] == "Dota" else task


def _settle(
    name: str, layout: Layout, train: Opened, val: Opened | None, share: float | None, output: Output
) -> Dataset:
    side = side_of(train.source, name, has_names=train.guess["type"] not in _NUMBERED_CLASSES)
    dataset = Dataset(name, layout.description, _task_of(train), len(train.source), train.guess, side=side)
    if val is not None:
        classes = _shared_classes(name, train, val, output)
        return dataset._replace(train=train.guess | classes, val=val.guess | classes)
    if share is None:
        return dataset

    # Both sides must come from one source, or they would not be each other's rest.
    whole = train.guess | ({"keep_empty": True} if train.guess["type"] in _DROP_EMPTY_IMAGES else {})
    source = open_best([whole]).source
    split = {"share": round(1 - share, 10), "stratify": source._label_column() is not None}
    first, _ = source.split(**split)
    rest = whole | {"then": [{"split": split | {"take": "rest"}}]}
    return dataset._replace(samples=len(first), train=whole | {"then": [{"split": split}]}, val=rest)


def _shared_classes(name: str, train: Opened, val: Opened, output: Output) -> Guess:
    """The argument that gives both sources one label space, where each would otherwise make its own."""
    own = list(train.source.classes)
    theirs = list(val.source.classes)
    are_numbers = own == [*map(str, range(len(own)))] and theirs == [*map(str, range(len(theirs)))]
    is_numbered = are_numbers and train.guess["type"] not in ("ImageFolder", "VideoFolder", "Voc", "Dota")
    if not own or not theirs or is_numbered or (own == theirs and train.guess["type"] not in _CLASSES_FROM_SAMPLES):
        return {}
    only_in_val = list(dict.fromkeys(own + theirs))[len(set(own)) :]
    if only_in_val:
        output.say(f"{name}: these classes are in validation alone: {some(only_in_val)}.", "yellow")
    return {"classes": list(dict.fromkeys(own + only_in_val))}
