"""Loading in an order that someone else's sampler chooses. It has the core's workers and seeding, but no state."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any

import torch

from mixfeed._base.arguments import check_int
from mixfeed._base.keys import named_key
from mixfeed._base.seeding import seed_generators
from mixfeed._batch.feed import Feed
from mixfeed._loader.base import BaseLoader
from mixfeed._loader.device import Transfer
from mixfeed._loader.ranks import Ranks
from mixfeed._plan.listed import Listed
from mixfeed._plan.schedule import Schedule
from mixfeed._workers.choice import Workers
from mixfeed.sources._adapting import length_of
from mixfeed.transforms._chain import Chains


class SampledLoader(BaseLoader):
    """A loader with ``DataLoader``'s habits and attributes.

    Augmentation depends on the seed, the rank, the sampler's ``epoch`` if it has one, how often that epoch has been
    begun before, and a draw's position in the loop.

    Args:
        dataset: Any map-style dataset.
        batches: This rank's lists of indices, as a ``BatchSampler`` gives them. Each loop iterates it afresh. It may
            be endless.
        source: Loaded in place of ``dataset``, which wraps it. A built-in source then keeps its fast path.
        present: Gives a batch of ``source`` the shape that one of ``dataset`` has.
    """

    def __init__(
        self,
        dataset: Any,
        batches: Iterable[Iterable[int]],
        *,
        source: Any = None,
        present: Callable[[Any], Any] | None = None,
        transform: Any = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        seed: int = 0,
        num_workers: int | None = None,
        prefetch: int | None = None,
        multiprocessing_context: Any = None,
        pin_memory: bool | None = None,
        timeout: float | None = None,
    ) -> None:
        if source is None:
            source = dataset
        length_of("default", source)
        workers = Workers(num_workers, "auto", prefetch, multiprocessing_context, timeout, warn_after=60)
        feeds = [Feed("default", source, Chains(transform))]
        super().__init__(
            feeds, collate_fn, workers, Transfer(None, pin_memory), on_error="raise", error_budget=0, seed=seed
        )
        self.dataset = dataset
        self.sampler = getattr(batches, "sampler", None)
        self.batch_size = getattr(batches, "batch_size", None)
        self.drop_last = getattr(batches, "drop_last", False)
        self.num_workers = num_workers
        self._batches = batches
        self._present = present
        self._seed = check_int("seed", seed)
        self._epoch: int | None = None
        self._loop = 0

    def __len__(self) -> int:
        if not isinstance(self._batches, Sized):
            raise TypeError("This loader's sampler has no length.")
        return len(self._batches)

    def __iter__(self) -> Iterator[Any]:
        rank, world_size = Ranks().look_up()
        epoch = int(getattr(self.sampler, "epoch", 0))
        self._loop = self._loop + 1 if epoch == self._epoch else 0
        self._epoch = epoch
        key = named_key(self._seed, "sampled", rank, epoch, self._loop)
        schedule = Listed(iter(self._batches), key, world_size)
        for step in itertools.count():
            if schedule.job(step) is None:
                return
            yield self._deliver(schedule, step)
            schedule.forget(step)

    def _deliver(self, schedule: Schedule, step: int) -> Any:
        batch = super()._deliver(schedule, step)
        return batch if self._present is None else self._present(batch)


def seed_worker(seed: int, *identity: int) -> None:
    """For a worker of torch's own ``DataLoader``, which gives it a new ``initial_seed`` each time it starts."""
    seed_generators(named_key(int(seed), "worker", *map(int, identity), torch.initial_seed()))
