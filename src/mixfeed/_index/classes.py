"""Classes and labels: label spaces that sources share by name, and labels that a dataset gives as numbers."""

from __future__ import annotations

import numbers
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple, cast, get_args

import numpy as np

from mixfeed._base.errors import SourceError, counted, nearest, some
from mixfeed._index.index import BuildLog
from mixfeed._index.listing import as_retyped, composed

MOST_NAMED_CLASSES = 2**20

ClassOrder = Literal["text", "numeric"]
"""How a source sorts the names of its classes."""

_MOST_SPELT_OUT = 20


_USUAL_MARKS = (-1, -100)


class LabelSpace(NamedTuple):
    """What the argument ``classes`` says."""

    names: list[str]
    """Each label's name. A label that was given none is named by its number."""
    labels: dict[str, int]
    """Each name's label. Several names may share one."""

    @classmethod
    def of(cls, names: Sequence[str]) -> LabelSpace:
        return cls(list(names), {composed(name): label for label, name in enumerate(names)})

    def labels_of(self, names: Sequence[str], used: Collection[int]) -> list[int]:
        """The label of each of a source's own class ``names``; -1 for one that is neither here nor ``used``.

        ``used`` holds the places in ``names`` that some sample has.
        """
        labels = [self.labels.get(composed(name), -1) for name in names]
        unknown = [names[place] for place in sorted(used) if labels[place] < 0]
        if unknown:
            raise SourceError(
                f"it has classes that are not in classes=: {some(unknown)}. Add them to that list; or open it without "
                f"classes=, and call map_classes({{{unknown[0]!r}: None}}, classes=...). "
                f"For {unknown[0]!r}: {nearest(unknown[0], list(self.labels))}"
            )
        return labels


def check_classes(classes: Any) -> LabelSpace | None:
    """The argument ``classes``: a list of names, a mapping between names and labels, or a source that has classes."""
    if classes is None:
        return None
    classes = getattr(classes, "classes", classes)
    if isinstance(classes, Mapping):
        return _from_mapping(classes)
    if isinstance(classes, (str, set, frozenset)) or not hasattr(classes, "__iter__"):
        raise SourceError(f"classes must be a list of names, or a mapping from names to labels, not {classes!r}.")
    names = [_check_name(name) for name in classes]
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise SourceError(f"classes must not repeat a name, but repeats {some(repeated)}.")
    return LabelSpace.of(names)


def check_classes_or_order(classes: Any) -> tuple[LabelSpace | None, ClassOrder | None]:
    """``check_classes`` for a source that sorts its own names, and so also takes ``"text"`` and ``"numeric"``."""
    if isinstance(classes, str) and classes in get_args(ClassOrder):
        return None, cast(ClassOrder, classes)
    return check_classes(classes), None


def _from_mapping(mapping: Mapping[Any, Any]) -> LabelSpace:
    """From a mapping such as torchvision's ``class_to_idx``, or an inverse such as Hugging Face's ``id2label``."""
    is_by_number = all(isinstance(name, str) and str(label).isdecimal() for label, name in mapping.items())
    pairs = [(name, int(label)) for label, name in mapping.items()] if is_by_number else list(mapping.items())
    names: dict[int, str] = {}
    labels = {}
    for name, label in pairs:
        if (
            isinstance(label, bool)
            or not isinstance(label, numbers.Integral)
            or not 0 <= int(label) < MOST_NAMED_CLASSES
        ):
            raise SourceError(
                f"classes must map names to whole numbers from 0, but maps {name!r} to {label!r}. "
                "To rename or drop classes, use map_classes."
            )
        names.setdefault(int(label), _check_name(name))
        labels[composed(name)] = int(label)
    return LabelSpace([names.get(label, str(label)) for label in range(max(names, default=-1) + 1)], labels)


def _check_name(name: object) -> str:
    if not isinstance(name, str):
        raise SourceError(f"classes must be a list of names, but holds {name!r}. Write numbers in quotes.")
    return str(name)


def numbered_classes(space: LabelSpace | None, count: int) -> list[str]:
    """The names of labels that a dataset gives as numbers below ``count``."""
    if space is None:
        return list(map(str, range(count))) if count <= MOST_NAMED_CLASSES else []
    if len(space.names) < count:
        raise SourceError(
            f"it has labels up to {count - 1}, but only {counted(len(space.names), 'classes')}. Name them all."
        )
    return list(space.names)


def in_order_of_numbers(names: Sequence[str]) -> list[str] | None:
    """``["1", "10", "2"]`` gives ``["1", "2", "10"]``. None if they are in that order, or are not all numbers."""
    if not all(re.fullmatch("[0-9]{1,9}", name) for name in names):
        return None
    ordered = sorted(names, key=int)
    return None if ordered == list(names) else ordered


def sorted_classes(names: Collection[str], order: str | None, build_log: BuildLog) -> list[str]:
    """A dataset's own class names in the order of their labels. ``order`` is from ``check_classes_or_order``."""
    as_text = sorted(names)
    as_numbers = in_order_of_numbers(as_text)
    if order == "numeric":
        for word in (name for name in as_text if not name.isdecimal()):
            raise SourceError(f"classes='numeric' needs classes that are named by numbers, which {word!r} is not.")
        return sorted(as_text, key=int)
    if as_numbers and order is None:
        name = next(name for name, other in zip(as_text, as_numbers) if name != other)
        build_log.doubt(
            f"its classes are named by numbers, so {name!r} could have the label {as_numbers.index(name)} or "
            f"{as_text.index(name)}. Pass classes='numeric' for the first, or classes='text' for torchvision's order.",
            classes="numeric",
        )
    return as_text


def doubt_near_twins(names: Sequence[str], build_log: BuildLog) -> None:
    """For classes whose names were typed again for each sample. Single letters, such as a and A, are ordinary."""
    firsts: dict[str, str] = {}
    for name in names:
        first = firsts.setdefault(as_retyped(name), name)
        if first != name and len(name) > 1:
            build_log.doubt(
                f"its classes {first!r} and {name!r} differ only in letter case, spacing or the like. Spell them "
                "alike, or pass classes=: a mapping from names to labels can merge them, and a list keeps them apart."
            )
            return


def doubt_shifted_labels(names: Sequence[str], training: Sequence[str], place: str, build_log: BuildLog) -> None:
    """For a held-out split that numbers its own classes. ``training`` are those of the training split, at ``place``."""
    labels = LabelSpace.of(training).labels
    for label, name in enumerate(names):
        if labels.get(composed(name), label) != label:
            is_covered = all(composed(own) in labels for own in names)
            build_log.doubt(
                f"its classes are not those of {place}, so {name!r} would have the label {label} here and "
                f"{labels[composed(name)]} there. Give both the same classes=, such as the training source.",
                **({"classes": list(training)} if is_covered else {}),
            )
            return


def classes_argument(names: Sequence[str], described: str) -> str:
    """The argument that gives these classes, for a message. Many are ``described`` instead."""
    return f"classes={list(names)!r}" if len(names) <= _MOST_SPELT_OUT else f"classes= with {described}"


def check_no_label(no_label: object) -> list[str]:
    """The argument ``no_label``: one value or several, as text."""
    if no_label is None:
        return []
    values = no_label if isinstance(no_label, (list, tuple, set, frozenset, range)) else [no_label]
    if not all(isinstance(value, (str, int, float, np.number)) for value in values):
        raise SourceError(f"no_label must be a label or a list of them, such as [-1, 'unknown'], not {no_label!r}.")
    return sorted(map(str, values))


def whole_labels(numbers: np.ndarray, holder: str, build_log: BuildLog, other_way: str = "") -> np.ndarray:
    """int64 labels, with -1 for none, from whole numbers with NaN for a blank.

    ``holder`` names them in a message, which ends with ``other_way``.
    """
    given = np.unique(numbers[~np.isnan(numbers)]).astype(np.int64).tolist()
    if given == [-1, 1]:
        build_log.note("labels, -1 and 1, were read as 0 and 1: if -1 means none, pass no_label=-1", holder, 2)
        build_log.earlier_readings.add("no_label=-1")
        return np.where(np.isnan(numbers), -1, numbers > 0).astype(np.int64)
    if unusual := [number for number in given if number < 0 and number not in _USUAL_MARKS]:
        build_log.doubt(
            f"{holder} has negative numbers, which no class has: {some(unusual)}. If they mean no label, list them "
            f"in no_label=.{other_way}"
        )
    return np.where(numbers >= 0, numbers, -1).astype(np.int64)
