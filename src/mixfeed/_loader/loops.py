"""Loop after loop over a mixture of loaders, each loop as long as its loaders last."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from mixfeed._base.keys import named_key
from mixfeed._base.trail import Trail
from mixfeed._loader.loader import Loader
from mixfeed._loader.ranks import Ranks, from_every_rank
from mixfeed._plan.loop_state import MixtureProgress, restore_mixture, save_mixture


class MixtureLoops:
    """Each loop is a ``combine`` with a seed of its own. A subclass makes it, since ``combine`` lies in a later room.

    On one rank, the first loader to run out ends a loop. Ranks must stop together, so several of them agree
    beforehand on the step at which that is due, and a loader that runs out sooner starts again.
    """

    def __init__(self, loaders: Sequence[Iterable[Any]], ratios: Sequence[float], seed: int) -> None:
        self.loaders = tuple(loaders)
        self.ratios = tuple(ratios)
        self.seed = seed
        self.loader_count = np.zeros(len(loaders), np.int64)
        """The batches that this rank has had from each loader."""
        self._trail = Trail()
        self._begin_loop(0)

    def __iter__(self) -> Iterator[Any]:
        if self._measured != self._must_measure():  # the process group was made after this loader
            self.load_state_dict(self.state_dict())
        steps = self._steps_in_loop() if self._measured else math.inf
        while self._combined.step < steps:
            combined = self._combined
            for batch in combined:
                self.loader_count[int(combined.last[0])] += 1
                self._trail.extend(self)
                yield batch
                if self._combined is not combined or combined.step >= steps:  # a state may be loaded in mid-loop
                    break
            else:
                break
        self._begin_loop(self._loop + 1)
        self._trail.extend(self)

    def state_dict(self) -> dict[str, Any]:
        """Resumes the picks exactly, and each loader as ``combine`` does."""
        if delivered := self._trail.delivered_state():
            return delivered
        return save_mixture(MixtureProgress(self._loop, self.loader_count.tolist(), self._combined.state_dict()))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from ``state``. A change of seed, ratios or mixing raises ``StateError``."""
        progress = restore_mixture(state)
        self._begin_loop(progress.loop, progress.combined)
        self.loader_count = np.array(progress.counts, np.int64)
        self._trail.clear()

    def _combine(self, *, seed: int, on_end: str) -> Any:
        """``mixfeed.combine`` of the loaders, as a list, in their ratios."""
        raise NotImplementedError

    def _lengths(self) -> list[float]:
        """Each loader's number of batches; infinite if it has no length."""
        raise NotImplementedError

    def _begin_loop(self, loop: int, state: Mapping[str, Any] | None = None) -> None:
        measured = self._must_measure()
        seed = named_key(self.seed, "loop", loop) if loop else self.seed
        combined = self._combine(seed=seed, on_end="restart" if measured else "stop")
        if state is not None:
            combined.load_state_dict(state)
        self._combined = combined
        self._loop = loop
        self._measured = measured

    def _must_measure(self) -> bool:
        """Whether a loop's length is worked out beforehand."""
        _, world_size = Ranks().look_up()
        # A Loader goes on from mid-epoch, so waiting for it to run out would cut later loops short.
        return world_size > 1 or any(isinstance(loader, Loader) for loader in self.loaders)

    def _steps_in_loop(self) -> float:
        total = sum(self.ratios)
        steps = min(length * total / ratio for length, ratio in zip(self._lengths(), self.ratios) if ratio)
        return steps if steps == math.inf else min(from_every_rank(round(steps)))
