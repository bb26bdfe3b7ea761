"""What a worker is asked to load."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

SUBSTITUTES = 32
"""How many substitutes are tried for one row."""


class Job(NamedTuple):
    """One rank's batch at one step. The arrays have an entry for each row."""

    step: int
    part: np.ndarray
    sample: np.ndarray
    key: np.ndarray
    substitutes: np.ndarray | None = None
    """(rows, SUBSTITUTES) samples to try in turn, if bad ones are to be replaced."""
    valid: np.ndarray | None = None
    """Only for evaluation."""
