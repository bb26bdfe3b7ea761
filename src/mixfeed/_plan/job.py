"""What a worker is asked to load."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

SUBSTITUTES = 32
"""How many substitutes are tried for one row."""

_ROWS = ("part", "sample", "key", "substitutes", "valid")


class Job(NamedTuple):
    """One rank's batch at one step. The arrays have an entry for each row."""

    step: int
    part: np.ndarray
    sample: np.ndarray
    key: np.ndarray
    substitutes: np.ndarray | None = None
    """(rows, SUBSTITUTES) samples to try in turn, if bad ones are to be replaced."""
    valid: np.ndarray | None = None
    """In evaluation, False for filler rows."""
    others: Others | None = None
    alternatives: np.ndarray | None = None
    """(rows, n) substitutes to try in turn for a sample that its dataset refuses. A refusal is no fault."""

    def is_same(self, other: Job | None) -> bool:
        """Whether both jobs give the same batch."""
        if other is None or self.step != other.step:
            return False
        mine, theirs = self.with_others(), other.with_others()
        has_same_mates = (self.others and self.others.mates) == (other.others and other.others.mates)
        return has_same_mates and all(np.array_equal(getattr(mine, name), getattr(theirs, name)) for name in _ROWS)

    def with_others(self) -> Job:
        """This job with its ``others`` as further rows, after its own."""
        if self.others is None:
            return self
        rows = self.others.rows
        substitutes = None if self.substitutes is None else np.concatenate([self.substitutes, rows.substitutes])
        return self._replace(
            part=np.concatenate([self.part, rows.part]),
            sample=np.concatenate([self.sample, rows.sample]),
            key=np.concatenate([self.key, rows.key]),
            substitutes=substitutes,
        )


class Others(NamedTuple):
    """Rows that are loaded only for the batch's own rows to use. They are numbered on from those."""

    rows: Job
    mates: dict[int, int]
    """The row that each row is mixed with."""
    partners: dict[int, range]
    """The rows that each row may draw, in turn."""


class Needs(NamedTuple):
    """What each row of a part needs beside itself."""

    partners: int
    mate: bool
