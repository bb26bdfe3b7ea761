"""Label spaces that several sources share by name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from mixfeed._base.errors import SourceError, nearest, some


def check_classes(classes: Any) -> list[str] | None:
    """The argument ``classes`` as a list of distinct names."""
    if classes is None:
        return None
    if isinstance(classes, (str, set, frozenset)) or not hasattr(classes, "__iter__"):
        raise SourceError(f"classes must be a list of names, not {classes!r}.")
    names = list(classes)
    wrong = [name for name in names if not isinstance(name, str)]
    if wrong:
        raise SourceError(f"classes must be a list of names, but holds {wrong[0]!r}. Write numbers in quotes.")
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise SourceError(f"classes must not repeat a name, but repeats {some(repeated)}.")
    return [str(name) for name in names]


def shared_labels(names: Sequence[str], classes: Sequence[str], used: set[int]) -> list[int]:
    """The label in ``classes`` of each of a source's own class ``names``; -1 for one that is neither there nor used.

    ``used`` holds the source's own labels that some sample has.
    """
    labels = {name: label for label, name in enumerate(classes)}
    unknown = [name for own_label, name in enumerate(names) if own_label in used and name not in labels]
    if unknown:
        raise SourceError(
            f"it has classes that are not in classes=: {some(unknown)}. Add them to that list. "
            f"For {unknown[0]!r}: {nearest(unknown[0], classes)}"
        )
    return [labels.get(name, -1) for name in names]
