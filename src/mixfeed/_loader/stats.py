"""What a loader has delivered in this process, and its budget for bad samples."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from mixfeed._base.errors import SampleError
from mixfeed._base.log import warn
from mixfeed._batch.work import Loaded

_ALWAYS_ALLOWED = 10
_FALSE_ALARMS = 1e-3  # the most that a whole job risks, however long it is, when its bad share is just the budget


class Tally:
    """The counts behind ``stats()``. Each array has an entry for each part."""

    def __init__(self, names: Sequence[str], error_budget: float) -> None:
        self._names = names
        self._error_budget = error_budget
        self.clumps = [1] * len(names)
        """For each part, how many neighbouring rows tend to be bad together."""
        self._steps = 0
        self._waited = 0.0
        self._samples = np.zeros(len(names), np.int64)
        self._loads = np.zeros(len(names), np.int64)  # with mates and partners
        self._batches = np.zeros(len(names), np.int64)
        self._replaced = np.zeros(len(names), np.int64)
        self._seconds: Counter[str] = Counter()
        self._given_warnings: set[str] = set()

    def warn(self, loaded: Loaded) -> None:
        """Warn of each bad sample that a batch has a substitute for, and give each of its other warnings once."""
        last = {replacement.row: replacement.substitute for replacement in loaded.replacements}
        for replacement in loaded.replacements:
            warn(f"{replacement.error} Sample {last[replacement.row]} replaces it.")
        for warning in loaded.warnings:
            if warning not in self._given_warnings:
                self._given_warnings.add(warning)
                warn(warning)

    def add(self, loaded: Loaded, waited: float, world_size: int) -> None:
        """Count a batch. If it would overdraw a source's budget, raise and count nothing."""
        drawn = self._by_part(loaded.job.part)
        loads = self._loads + drawn + self._by_part(loaded.other_parts)
        if loaded.replacements:
            parts = {replacement.row: replacement.part for replacement in loaded.replacements}
            replaced = self._replaced + self._by_part(list(parts.values()))
            self._check_budget(loaded, replaced, loads, world_size)
            self._replaced = replaced
        self.warn(loaded)
        self._loads = loads
        self._steps += 1
        self._samples += drawn
        self._batches += drawn > 0
        self._seconds.update(loaded.seconds)
        self._waited += waited

    def _by_part(self, parts: Any) -> np.ndarray:
        return np.bincount(np.asarray(parts, np.int64), minlength=len(self._names))

    def _check_budget(self, loaded: Loaded, replaced: np.ndarray, drawn: np.ndarray, world_size: int) -> None:
        for _, part, error, _ in loaded.replacements:
            bad, draws = (int(count[part]) / self.clumps[part] for count in (replaced, drawn))
            if replaced[part] > _ALWAYS_ALLOWED and is_beyond_chance(bad, draws, self._error_budget, world_size):
                message = (
                    f"{error} That makes {replaced[part]:,} bad samples in {drawn[part]:,} draws from this source, "
                    f"which is over error_budget={self._error_budget:g}. Mend the files, or raise error_budget."
                )
                raise SampleError(message, error.source, error.index, error.file, error.step)

    def report(self) -> dict[str, Any]:
        """The counts as plain values, by part name."""

        def by_name(values: np.ndarray) -> dict[str, Any]:
            return dict(zip(self._names, values.tolist()))

        return {
            "steps": self._steps,
            "samples": by_name(self._samples),
            "batches": by_name(self._batches),
            "shares": by_name(self._samples / max(1, self._samples.sum())),
            "replacements": by_name(self._replaced),
            "seconds": dict(self._seconds),
            "waited": self._waited,
        }


def is_beyond_chance(bad: float, draws: float, budget: float, world_size: int) -> bool:
    """Whether one rank's count shows that more than ``budget`` of a source is bad.

    By Chernoff's bound, a share this far over the budget has a chance of at most exp(-surprise). Every rank looks at
    each of its bad samples, so the k-th look of each gets 1 / (world_size * k ** 2) of the risk.
    """
    share = min(bad / draws, 1)
    if share <= budget or budget == 0:
        return share > budget
    good_term = (1 - share) * math.log((1 - share) / (1 - budget)) if share < 1 else 0
    surprise = draws * (share * math.log(share / budget) + good_term)
    return surprise > math.log(world_size * max(bad, 1) ** 2 / _FALSE_ALARMS)
