"""``CombinedDataLoader``, over ``mixfeed.combine``."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch.distributed

from mixfeed._base.checks import check_int, check_number
from mixfeed._base.errors import MixfeedError, StateError
from mixfeed._base.keys import named_key
from mixfeed._iterables.combine import Combined, combine, length_or_infinity
from mixfeed._loader.loader import Loader
from mixfeed._loader.ranks import Ranks

_log = logging.getLogger("mixfeed")


class _OptionError(MixfeedError, ValueError):
    """Callers of the original catch ValueError."""


class CombinedDataLoader:
    """Gives whole batches from several loaders, in exact shares.

    On one rank, the first loader to run out ends the loop, and the next loop starts them all again. On several ranks,
    which must stop together, a loop has the steps after which the first loader with a length is due to run out; one
    that runs out sooner starts again, and if none has a length the loop has no end. Under torch.distributed the ranks
    compare those lengths as a loop begins, so all of them must begin it. A loop over any ``mixfeed.Loader`` is measured
    out in the same way, even on one rank.

    Args:
        loaders_with_ratios: Pairs of a loader and its relative share of steps.
        batch_size: On one rank. Every loader that declares one must have this.
        combining_mode: ``GLOBAL_HOMOGENEOUS``: all ranks pick alike. ``LOCAL_HOMOGENEOUS``: each has its own pick.
        seed: Decides the picks, in either mode. The same on all ranks.
        name: Shown in the log.
        logging_period: Steps between logs of the shares so far.
    """

    GLOBAL_HOMOGENEOUS = 0
    LOCAL_HOMOGENEOUS = 1

    def __init__(
        self,
        loaders_with_ratios: Iterable[tuple[Iterable[Any], float]],
        batch_size: int,
        combining_mode: int = 1,
        seed: int = 65537,
        name: str | None = None,
        logging_period: int = 100,
    ) -> None:
        pairs = list(loaders_with_ratios)
        if not pairs or not all(isinstance(pair, (tuple, list)) and len(pair) == 2 for pair in pairs):
            raise _OptionError("loaders_with_ratios must hold at least one pair, as in [(loader, 1.0)].")
        if combining_mode not in (self.GLOBAL_HOMOGENEOUS, self.LOCAL_HOMOGENEOUS):
            raise _OptionError(
                f"combining_mode must be GLOBAL_HOMOGENEOUS (0) or LOCAL_HOMOGENEOUS (1), not {combining_mode!r}."
            )
        self.loaders = tuple(loader for loader, _ in pairs)
        self.ratios = tuple(check_number("A ratio", ratio) for _, ratio in pairs)
        if min(self.ratios) < 0 or not any(self.ratios):
            raise _OptionError(f"Ratios must be numbers from 0 up, not all 0, but they are {self.ratios}.")
        self.batch_size = check_int("batch_size", batch_size, least=1)
        for number, loader in enumerate(self.loaders):
            if (size := _batch_size_of(loader)) not in (None, batch_size):
                raise _OptionError(f"Loader {number} has batches of {size}. Give it batch_size {batch_size}, as here.")
        self.combining_mode, self.seed, self.name = combining_mode, check_int("seed", seed), name
        self.logging_period = check_int("logging_period", logging_period, least=1)
        self.loader_count = np.zeros(len(pairs), np.int64)
        """The batches that this rank has had from each loader."""
        self._begin(0)

    def __iter__(self) -> Iterator[Any]:
        if self._restarts != self._must_restart():  # the process group was made after this loader
            self.load_state_dict(self.state_dict())
        steps = self._steps_in_loop() if self._restarts else math.inf
        combined, batches = self._combined, iter(self._combined)
        while self._combined.step < steps:
            if combined is not self._combined:  # a state may be loaded in mid-loop
                combined, batches = self._combined, iter(self._combined)
            try:
                batch = next(batches)
            except StopIteration:
                break
            self._tally(int(self._combined.last[0]))
            yield batch
        self._begin(self._loop + 1)

    def state_dict(self) -> dict[str, Any]:
        """Resumes the picks exactly, and each loader too if it has a ``state_dict`` or is a list."""
        return {"loop": self._loop, "loader_count": self.loader_count.tolist(), "combined": self._combined.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if not isinstance(state, Mapping) or not {"loop", "loader_count", "combined"} <= state.keys():
            raise StateError("This is not a CombinedDataLoader's state. Pass what its state_dict() returned.")
        self._begin(state["loop"], state["combined"])
        self.loader_count = np.array(state["loader_count"], np.int64)

    def _begin(self, loop: int, state: Mapping[str, Any] | None = None) -> None:
        restarts = self._must_restart()
        combined: Combined = combine(
            self.loaders,
            self.ratios,
            mixing="per_step" if self.combining_mode == self.GLOBAL_HOMOGENEOUS else "per_rank",
            on_end="restart" if restarts else "stop",
            seed=named_key(self.seed, "loop", loop) if loop else self.seed,
        )
        if state is not None:
            combined.load_state_dict(state)
        self._combined, self._loop, self._restarts = combined, loop, restarts

    def _must_restart(self) -> bool:
        # A Loader goes on from mid-epoch, so waiting for it to run out would cut later loops short.
        return Ranks().look_up()[1] > 1 or any(isinstance(loader, Loader) for loader in self.loaders)

    def _steps_in_loop(self) -> float:
        total = sum(self.ratios)
        lengths = map(length_or_infinity, self.loaders)
        steps = min(length * total / ratio for length, ratio in zip(lengths, self.ratios) if ratio)
        if steps == math.inf:
            return steps
        everyones = [round(steps)]
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            everyones *= torch.distributed.get_world_size()
            torch.distributed.all_gather_object(everyones, round(steps))
        return min(everyones)

    def _tally(self, picked: int) -> None:
        self.loader_count[picked] += 1
        if (steps := int(self.loader_count.sum())) % self.logging_period == 0:
            shares = ", ".join(f"{count / steps:.3f}" for count in self.loader_count.tolist())
            _log.info("%s: shares after %d steps are %s", self.name or "CombinedDataLoader", steps, shares)


def _batch_size_of(loader: Any) -> int | None:
    if isinstance(loader, Loader):
        return len(loader.draws(loader.step).index)
    return getattr(loader, "batch_size", None) or getattr(getattr(loader, "batch_sampler", None), "batch_size", None)
