"""Loading in an order that someone else's sampler chooses. It has the core's workers and seeding, but no state."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any

from mixfeed._base.checks import check_int
from mixfeed._base.keys import named_key
from mixfeed._batch.task import Feed
from mixfeed._loader.base import BaseLoader
from mixfeed._loader.device import Transfer
from mixfeed._loader.pipeline import Workers
from mixfeed._loader.ranks import Ranks
from mixfeed._plan.listed import Listed
from mixfeed.sources._dataset import length_of
from mixfeed.transforms._chain import Chain


class Batched:
    """A sampler's indices, ``size`` at a time."""

    def __init__(self, sampler: Any, size: int, *, drop_last: bool) -> None:
        self.sampler, self.batch_size, self.drop_last = sampler, check_int("The batch size", size, least=1), drop_last

    def __len__(self) -> int:
        return (len(self.sampler) + (0 if self.drop_last else self.batch_size - 1)) // self.batch_size

    def __iter__(self) -> Iterator[list[int]]:
        indices = iter(self.sampler)
        while len(batch := list(itertools.islice(indices, self.batch_size))) >= (
            self.batch_size if self.drop_last else 1
        ):
            yield batch


class SampledLoader(BaseLoader):
    """Each loop iterates ``batches`` afresh; it gives this rank's lists of indices, and may be endless.

    Augmentation depends on the seed, the rank, the sampler's ``epoch`` if it has one, how often that epoch has been
    begun before, and a draw's place in the loop.
    """

    def __init__(
        self,
        dataset: Any,
        batches: Iterable[Iterable[int]],
        *,
        transform: Any = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        seed: int = 0,
        num_workers: int | None = None,
        prefetch: int | None = None,
        multiprocessing_context: Any = None,
        pin_memory: bool | None = None,
        timeout: float | None = None,
    ) -> None:
        length_of("default", dataset)
        workers = Workers(num_workers, "auto", prefetch, multiprocessing_context, timeout, warn_after=60)
        feeds = [Feed("default", dataset, Chain(transform))]
        super().__init__(feeds, collate_fn, workers, Transfer(None, pin_memory), on_error="raise", error_budget=0)
        self.dataset, self._batches, self._seed = dataset, batches, check_int("seed", seed)
        self.sampler = getattr(batches, "sampler", None)
        self.batch_size = getattr(batches, "batch_size", None)
        self._loop = -1, 0

    def __len__(self) -> int:
        if not isinstance(self._batches, Sized):
            raise TypeError("This loader's sampler has no length.")
        return len(self._batches)

    def __iter__(self) -> Iterator[Any]:
        epoch, (rank, world_size) = int(getattr(self.sampler, "epoch", 0)), Ranks().look_up()
        self._loop = epoch, self._loop[1] + 1 if self._loop[0] == epoch else 0
        schedule = Listed(iter(self._batches), named_key(self._seed, "sampled", rank, *self._loop), world_size)
        for step in itertools.count():
            if schedule.job(step) is None:
                return
            yield self._deliver(schedule, step)
            schedule.forget(step)
