"""``CombinedDataLoader``, over ``mixfeed.combine``."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from typing import Any

from mixfeed import Loader, combine
from mixfeed._base.arguments import check_int, check_number
from mixfeed._iterables.reader import length_or_infinity
from mixfeed._loader.loops import MixtureLoops
from mixfeed.compat._errors import OptionError

_log = logging.getLogger("mixfeed")


class CombinedDataLoader(MixtureLoops):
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

    Example:
        ``CombinedDataLoader([(small_crops, 0.9), (large_crops, 0.1)], batch_size=8, combining_mode=0)``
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
            raise OptionError("loaders_with_ratios must hold at least one pair, as in [(loader, 1.0)].")
        if combining_mode not in (self.GLOBAL_HOMOGENEOUS, self.LOCAL_HOMOGENEOUS):
            raise OptionError(
                f"combining_mode must be GLOBAL_HOMOGENEOUS (0) or LOCAL_HOMOGENEOUS (1), not {combining_mode!r}."
            )
        loaders = [loader for loader, _ in pairs]
        ratios = [check_number("A ratio", ratio) for _, ratio in pairs]
        if min(ratios) < 0 or not any(ratios):
            raise OptionError(f"Ratios must be numbers from 0 up, not all 0, but they are {ratios}.")
        self.batch_size = check_int("batch_size", batch_size, least=1)
        for number, loader in enumerate(loaders):
            size = _batch_size_of(loader)
            if size not in (None, batch_size):
                raise OptionError(f"Loader {number} has batches of {size}. Give it batch_size {batch_size}, as here.")
        self.combining_mode = combining_mode
        self.name = name
        self.logging_period = check_int("logging_period", logging_period, least=1)
        super().__init__(loaders, ratios, check_int("seed", seed))

    def __iter__(self) -> Iterator[Any]:
        for batch in super().__iter__():
            steps = int(self.loader_count.sum())
            if steps % self.logging_period == 0:
                shares = ", ".join(f"{count / steps:.3f}" for count in self.loader_count.tolist())
                _log.info("%s: shares after %d steps are %s", self.name or "CombinedDataLoader", steps, shares)
            yield batch

    def _combine(self, *, seed: int, on_end: str) -> Any:
        mixing = "per_step" if self.combining_mode == self.GLOBAL_HOMOGENEOUS else "per_rank"
        return combine(self.loaders, self.ratios, mixing=mixing, on_end=on_end, seed=seed)

    def _lengths(self) -> list[float]:
        return [length_or_infinity(loader) for loader in self.loaders]


def _batch_size_of(loader: Any) -> int | None:
    if isinstance(loader, Loader):
        return len(loader.draws(loader.step).index)
    return getattr(loader, "batch_size", None) or getattr(getattr(loader, "batch_sampler", None), "batch_size", None)
