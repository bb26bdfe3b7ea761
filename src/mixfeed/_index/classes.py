"""Label spaces that several sources share by name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from mixfeed._base.errors import SourceError, nearest, some


def check_classes(classes: Any) -> list[str] | None:
    if classes is None:
        return None
    if isinstance(classes, (str, set, frozenset)) or not hasattr(classes, "__iter__"):
        raise SourceError(f"classes must be a list of names, not {classes!r}.")
    names = list(classes)
    if wrong := [name for name in names if not isinstance(name, str)]:
        raise SourceError(f"classes must be a list of names, but holds {wrong[0]!r}. Write numbers in quotes.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise SourceError(f"classes must not repeat a name, but repeats {some(repeated)}.")
    return [str(name) for name in names]


def shared_labels(names: Sequence[str], classes: Sequence[str], used: set[int]) -> list[int]:
    """The place in ``classes`` of each of a source's own class names; -1 for one that is neither there nor used."""
    places = {name: place for place, name in enumerate(classes)}
    if unknown := [name for own, name in enumerate(names) if own in used and name not in places]:
        raise SourceError(
            f"it has classes that are not in classes=: {some(unknown)}. Add them to that list. "
            f"For {unknown[0]!r}: {nearest(unknown[0], classes)}"
        )
    return [places.get(name, -1) for name in names]
