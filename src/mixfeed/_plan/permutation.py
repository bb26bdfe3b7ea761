"""Shuffling without a table."""

from __future__ import annotations

import math

import numpy as np

from mixfeed._base.keys import fold, mix

_ROUNDS = 10
_LEAST_SIDE = 4  # narrower halves mix too slowly for tiny datasets to be shuffled evenly


def permute(indices: np.ndarray, length: int, keys: np.ndarray) -> np.ndarray:
    """Where each of ``indices`` goes in the permutation of ``range(length)`` that its uint64 key chooses.

    A Feistel network permutes a grid just larger than ``length``. A value that lands outside is sent through
    again until it is inside (cycle walking), which keeps the map a bijection.
    """
    rows = max(_LEAST_SIDE, math.isqrt(length - 1) + 1)
    columns = max(_LEAST_SIDE, -(-length // rows))
    round_keys = fold(keys[None, :], np.arange(_ROUNDS, dtype=np.uint64)[:, None])
    values = indices.astype(np.uint64)
    walking = np.arange(len(values))
    while len(walking):
        row, column = np.divmod(values[walking], np.uint64(columns))
        for row_key, column_key in round_keys[:, walking].reshape(_ROUNDS // 2, 2, -1):
            row = (row + (mix(row_key ^ column) >> 1)) % rows
            column = (column + (mix(column_key ^ row) >> 1)) % columns
        landed = row * columns + column
        values[walking] = landed
        walking = walking[landed >= length]
    return values.astype(np.int64)
