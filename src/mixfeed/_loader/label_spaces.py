"""Whether the sources that feed one model give each class one label."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from torch.utils.data import ConcatDataset, Subset

from mixfeed._base.errors import MixfeedError
from mixfeed.sources._adapting import class_names_of, wrapped_in
from mixfeed.sources._source import Source

_KEYS_WITH_LABELS = ("label", "tags", "classes", "mask")
_KEYS_WITHOUT_LABELS = {"image", "views", "boxes", "keypoints", "id", "index", "source", "size", "original_size"}


def check_one_label_space(sources: Mapping[str, Any], output: Any, *, can_separate: bool) -> None:
    """Refuse sources whose labels clash, unless ``output`` leaves all labels out."""
    if output is not None and not callable(output) and _KEYS_WITHOUT_LABELS.issuperset(output):
        return
    if clash := find_clash(sources):
        other_way = " If your model keeps their labels apart, pass separate_labels=True." if can_separate else ""
        raise MixfeedError(f"{clash} Give both the same classes=.{other_way}")


def find_clash(sources: Mapping[str, Any]) -> str | None:
    """A sentence on the first label that two sources deliver under one key, for different classes."""
    first_seen: dict[tuple[str, int], tuple[str, str]] = {}
    for title, source in (member for name in sources for member in _members(f"source {name!r}", sources[name])):
        for key in _keys_with_labels(source):
            for label, name in enumerate(_class_names(source)):
                other_title, other_name = first_seen.setdefault((key, label), (title, name))
                if other_name != name:
                    return f"The label {label} means {other_name!r} in {other_title}, but {name!r} in {title}."
    return None


def _members(title: str, source: Any) -> Iterator[tuple[str, Any]]:
    """Joined datasets each keep their own labels."""
    inner = source.dataset if isinstance(source, Subset) else wrapped_in(source)
    if isinstance(source, ConcatDataset):
        for number, member in enumerate(source.datasets):
            yield from _members(f"dataset {number} of {title}", member)
    elif inner is not None and not _class_names(source):
        yield from _members(title, inner)
    else:
        yield title, source


def _keys_with_labels(source: Any) -> list[str]:
    while (inner := wrapped_in(source)) is not None:
        source = inner
    schema = source.schema if isinstance(source, Source) else None
    return ["label"] if schema is None else [key for key in _KEYS_WITH_LABELS if key in schema]


def _class_names(source: Any) -> list[str]:
    """Empty if the source does not name its classes, or names them only by their labels."""
    names = class_names_of(source)
    return [] if names == [str(label) for label in range(len(names))] else names
