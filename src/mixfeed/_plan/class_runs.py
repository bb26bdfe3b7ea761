"""P x K batches: each step has P different classes, with a run of K samples of each."""

from __future__ import annotations

from typing import Any

import numpy as np

from mixfeed._base.keys import fold
from mixfeed._plan.order import Stream, permute

_SUBSTITUTES_OF_ANY_CLASS = 4  # the last ones, for a class whose every file is bad


class ClassRuns(Stream):
    """A round shuffles the classes and cuts them into steps. Each class goes through its own samples, a run a round.

    A round's last step is filled from the round's start, and a class's last run from the start of its pass. So neither
    holds anything twice.

    Args:
        labels: Each sample's class.
        run: K, the samples of one class in a step.
        batch_size: P * K, where P is at most the number of classes.
    """

    def __init__(self, labels: np.ndarray, key: int, run: int, batch_size: int) -> None:
        super().__init__(len(labels), key)
        self._run = run
        _, self._class_of, self._sizes = np.unique(labels, return_inverse=True, return_counts=True)
        self._by_class = np.argsort(self._class_of, kind="stable")
        self._starts = np.cumsum(self._sizes) - self._sizes
        self.period = _rounded_up(len(self._sizes) * run, batch_size)

    def draw(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        class_count = len(self._sizes)
        rounds, place_in_round = np.divmod(positions, self.period)
        slots, place_in_run = np.divmod(place_in_round, self._run)
        classes = permute(slots % class_count, class_count, fold(self._order_key, rounds.astype(np.uint64)))

        sizes = self._sizes[classes]
        passes, runs = np.divmod(rounds, _rounded_up(sizes, self._run) // self._run)
        is_filling = slots >= class_count  # such a run has passes of its own, and takes nothing from the class's
        class_keys = fold(self._offset_key, (2 * classes + is_filling).astype(np.uint64))
        members = permute((runs * self._run + place_in_run) % sizes, sizes, fold(class_keys, passes.astype(np.uint64)))
        return self._by_class[self._starts[classes] + members], fold(self._draw_key, positions.astype(np.uint64))

    def substitutes(self, samples: np.ndarray, keys: np.ndarray) -> np.ndarray:
        classes = self._class_of[samples][:, None]
        members = (keys % self._sizes[classes].astype(np.uint64)).astype(np.int64)
        substitutes = self._by_class[self._starts[classes] + members]
        substitutes[:, -_SUBSTITUTES_OF_ANY_CLASS:] = self.at_random(keys[:, -_SUBSTITUTES_OF_ANY_CLASS:])
        return substitutes


def _rounded_up(number: Any, multiple: int) -> Any:
    return number + -number % multiple
