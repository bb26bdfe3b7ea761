"""Labels that a dataset gives as whole numbers, and those that mean no label."""

from __future__ import annotations

from typing import Any

import numpy as np

from mixfeed._base.errors import SourceError, some
from mixfeed._index.build_log import BuildLog

_USUAL_MARKS = (-1, -100)


def check_no_label(no_label: Any) -> list[str]:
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
