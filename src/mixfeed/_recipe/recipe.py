"""``from_recipe``: a recipe holds splits, and a split's keys are a loader's arguments."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, overload

from mixfeed._base.errors import RecipeError, nearest
from mixfeed._base.log import warn
from mixfeed._loader.evaluation import EvalLoader
from mixfeed._loader.label_spaces import find_clash
from mixfeed._loader.loader import Loader
from mixfeed._recipe.build import build
from mixfeed._recipe.file import Place, as_mapping, init_advice, read_recipe
from mixfeed._recipe.registry import annotated_roles

VERSION = 2
_KEYS_OF_LABEL_FILES = ("names", "nc", "annotations", "categories")  # YOLO's and COCO's


# Type checkers cannot read the recipe, so they go by the usual names of splits.
@overload
def from_recipe(path: str | os.PathLike[str], split: Literal["train"] = "train", **overrides: Any) -> Loader: ...
@overload
def from_recipe(path: str | os.PathLike[str], split: Literal["val", "test"], **overrides: Any) -> EvalLoader: ...
@overload
def from_recipe(path: str | os.PathLike[str], split: str, **overrides: Any) -> Any: ...
def from_recipe(path: str | os.PathLike[str], split: str = "train", **overrides: Any) -> Loader | EvalLoader:
    """Build one split of a YAML, TOML or JSON recipe: a ``Loader`` if it has ``parts``, else an ``EvalLoader``.

    Paths in the recipe are relative to its file. ``overrides`` are Python values for the split's own keys.
    A ``global_batch_size`` among them holds for every part.

    Example:
        ``from_recipe("recipe.yaml", "val", device="cuda")``
    """
    return Recipe(path).build(split, overrides)


class Recipe:
    """A recipe that has been read. No source is opened until a split is built."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        file = Path(os.path.abspath(os.path.expanduser(path)))
        self._top = Place(file)
        self._content = as_mapping(read_recipe(file), self._top, "splits, such as train and val")
        if not self.splits and self._content.keys() & _KEYS_OF_LABEL_FILES:
            raise RecipeError(f"{file} describes a dataset, and is not a recipe. {init_advice(file)}")
        version = self._content.pop("version", 1)  # only format 1 could leave it out
        self._version = next(
            (known for known in range(1, VERSION + 1) if str(version) in (f"{known}", f"{known}.0")), 0
        )
        if not self._version:
            raise self._top.key("version").error(
                f"is {version!r}, but this mixfeed reads versions up to {VERSION}. Correct it, or upgrade mixfeed."
            )
        if _is_split(self._content):
            raise self._top.error("must hold splits. Put these keys under one, such as `train:`.")
        if self._version == 1:
            self._content = from_format_1(self._content)

    @property
    def splits(self) -> list[str]:
        """The top-level keys that describe loaders. Others may be there to hold YAML anchors."""
        return [name for name, value in self._content.items() if _is_split(value)]

    def build(self, split: str, overrides: Mapping[str, Any]) -> Loader | EvalLoader:
        if split not in self._content:
            raise self._top.error(f"has no split {split!r}. {nearest(split, list(self._content))}")
        place = self._top.key(split)
        written = as_mapping(self._content[split], place, "a loader's arguments")
        maker = EvalLoader if "source" in written and "parts" not in written else Loader
        if overrides.get("global_batch_size") is not None and maker is Loader:
            written = _without_own_batch_sizes(written)
        loader = build(maker, written, place, annotated_roles(maker), overrides)
        if self._version == 1 and maker is Loader and "separate_labels" not in overrides:
            self._warn_of_separate_labels(loader)
        return loader

    def _warn_of_separate_labels(self, loader: Loader) -> None:
        if clash := find_clash({name: part.source for name, part in loader._parts.items()}):
            warn(
                f"{self._top.file} has version 1, which takes it that the model keeps its parts' labels apart. {clash} "
                f"Write `version: {VERSION}`, with `separate_labels: true` or with one list of classes."
            )

    def source_as_written(self, split: str, part: str) -> Any:
        """The description of a part's source, in a split that builds. An evaluation split has only one source."""
        written = self._content[split]
        if "parts" in written:
            written = {str(name): arguments for name, arguments in written["parts"].items()}[part]
        return written["source"]


def _without_own_batch_sizes(split: dict[str, Any]) -> dict[str, Any]:
    """So that the caller's is used. If the recipe leaves a part with no size, the caller's only fills that gap."""
    parts = split.get("parts")
    if not isinstance(parts, dict) or not all(isinstance(part, dict) for part in parts.values()):
        return split
    sizes = {name: part.get("global_batch_size") or split.get("global_batch_size") for name, part in parts.items()}
    if None in sizes.values():
        return split
    if len(set(map(repr, sizes.values()))) > 1:
        warn(f"global_batch_size takes the place of the recipe's sizes for every part, which were {sizes}.")
    return split | {"parts": {name: part | {"global_batch_size": None} for name, part in parts.items()}}


def _is_split(value: Any) -> bool:
    return isinstance(value, dict) and ("parts" in value or "source" in value)


def from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Format 1 chose by itself in two places where several readings are right. This writes its choices down."""
    upgraded = _with_text_order(content, {})
    for split in upgraded.values():
        if isinstance(split, dict) and "parts" in split:
            split.setdefault("separate_labels", True)
    return upgraded


def _with_text_order(written: Any, done: dict[int, Any]) -> Any:
    """A copy in which numbered classes are sorted as text. ``done`` keeps YAML's aliases from multiplying."""
    if not isinstance(written, (dict, list)) or id(written) in done:
        return done.get(id(written), written)
    copy: Any
    if isinstance(written, list):
        copy = [_with_text_order(value, done) for value in written]
    else:
        copy = {key: _with_text_order(value, done) for key, value in written.items()}
        if copy.get("type") in ("ImageFolder", "Tar", "Voc") and copy.get("classes") is None:
            copy["classes"] = "text"
    done[id(written)] = copy
    return copy
