"""The loader that BasicSR, OpenSelfSup and Detic get: ``DataLoader``'s habits, in the order of a sampler."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import BatchSampler, Sampler

from mixfeed._base.arguments import check_int
from mixfeed._base.errors import StateError
from mixfeed._base.keys import named_key
from mixfeed._base.log import warn
from mixfeed._batch.feed import Feed
from mixfeed._loader.base import BaseLoader
from mixfeed._loader.device import Transfer
from mixfeed._loader.ranks import Ranks
from mixfeed._plan.job import Job
from mixfeed._plan.schedule import Schedule
from mixfeed._plan.state import changed, decode, differences, encode, not_a_state
from mixfeed._workers.choice import Workers
from mixfeed.compat._schedules import EpochOrder, EpochSchedule, ListedSchedule, Sharding
from mixfeed.sources._adapting import length_of
from mixfeed.transforms._chain import Chains

_WITHOUT_STATE = "leave the state out and start at an epoch with sampler.set_epoch"


class SampledLoader(BaseLoader):
    """A loader with ``DataLoader``'s habits and attributes.

    Augmentation depends on the seed, the rank, the sampler's ``epoch`` if it has one, how often that epoch has been
    begun before, and a draw's position in the loop.

    Args:
        dataset: Any map-style dataset.
        batches: This rank's lists of indices, as a ``BatchSampler`` gives them. Each loop iterates it afresh. It may
            be endless.
        source: Loaded in place of ``dataset``, which wraps it. A built-in source then keeps its fast path.
        output: Gives a batch of ``source`` the shape that one of ``dataset`` has.
        complete_job: Adds to each job what only the caller knows, such as its ``alternatives``.
    """

    def __init__(
        self,
        dataset: Any,
        batches: Iterable[Iterable[int]],
        *,
        source: Any = None,
        output: Callable[[Any], Any] | None = None,
        complete_job: Callable[[Job], Job] | None = None,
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
            feeds,
            collate_fn,
            workers,
            Transfer(None, pin_memory),
            on_error="raise",
            error_budget=0,
            ranks=Ranks(),
            seed=seed,
            output=output,
        )
        self.dataset = dataset
        self.sampler = getattr(batches, "sampler", None)
        self.batch_size = getattr(batches, "batch_size", None)
        self.drop_last = getattr(batches, "drop_last", False)
        self.num_workers = num_workers
        self._batches = batches
        self._complete_job = complete_job
        self._seed = check_int("seed", seed)
        self._epoch: int | None = None
        self._loop = 0

    def __len__(self) -> int:
        if not isinstance(self._batches, Sized):
            raise TypeError("This loader's sampler has no length.")
        return len(self._batches)

    def _steps(self) -> Iterator[tuple[Schedule, int]]:
        rank, world_size = Ranks().look_up()
        epoch = int(getattr(self.sampler, "epoch", 0))
        self._loop = self._loop + 1 if epoch == self._epoch else 0
        self._epoch = epoch
        key = named_key(self._seed, "sampled", rank, epoch, self._loop)
        schedule = ListedSchedule(iter(self._batches), key, world_size, self._complete_job)
        for step in itertools.count():
            if schedule.job(step) is None:
                return
            yield schedule, step
            schedule.forget(step)


class EpochSampler(Sampler[int]):
    """A torch sampler over an ``EpochOrder``. A subclass says which order, and which positions are this rank's.

    Without a ``seed`` of its own, it takes that of the loader it is given to. Its methods take the world size, since
    a resumed run keeps the order of the one that it began on.
    """

    def __init__(self, dataset: Any, num_replicas: int | None, rank: int | None, seed: int | None) -> None:
        self.dataset = dataset
        self.epoch = 0
        self.rank, self.num_replicas = Ranks(rank, num_replicas).look_up()
        self.seed = None if seed is None else check_int("seed", seed)
        self._own_loops = 0

    def __len__(self) -> int:
        return len(self._positions(self.rank, self.num_replicas))

    def __iter__(self) -> Iterator[int]:
        order = self._begin_loop(self._own_loops, self.num_replicas)
        self._own_loops += 1
        return order.each_sample(self._positions(self.rank, self.num_replicas))

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the loops that follow."""
        self.epoch = check_int("epoch", epoch, least=0)

    def _positions(self, rank: int, world_size: int) -> range:
        """The rank's positions in the order."""
        raise NotImplementedError

    def _begin_loop(self, loop: int, world_size: int) -> EpochOrder:
        """The order of the loop that starts now, which follows ``loop`` others since the epoch was set."""
        raise NotImplementedError

    def _settings(self, world_size: int) -> dict[str, Any]:
        """What a saved state depends on, besides the seed and the sizes."""
        raise NotImplementedError

    def _order(self, draws: int, *, named: tuple[int | str, ...], **options: Any) -> EpochOrder:
        """An order of the dataset. The same seed and the same words in ``named`` give the same shuffle."""
        return EpochOrder(len(self.dataset), draws, self._key(*named), **options)

    def _key(self, *named: int | str) -> int:
        return named_key(self.seed or 0, "order", *named)


class DefaultSampler(EpochSampler):
    """For callers that pass no sampler, and so call no ``set_epoch``: each loop has a new order.

    Ranks get equally many samples when shuffled, and each sample exactly once between them when not.
    """

    def __init__(
        self, dataset: Any, rank: int = 0, num_replicas: int = 1, *, shuffle: bool, replace: bool = False
    ) -> None:
        super().__init__(dataset, num_replicas, rank, seed=None)
        self.shuffle = shuffle
        self.replace = replace

    def _positions(self, rank: int, world_size: int) -> range:
        return range(rank, self._draws(world_size), world_size)

    def _begin_loop(self, loop: int, world_size: int) -> EpochOrder:
        draws = self._draws(world_size)
        return self._order(draws, named=(self.epoch, loop), shuffle=self.shuffle, replacement=self.replace)

    def _settings(self, world_size: int) -> dict[str, Any]:
        return {"shuffle": self.shuffle, "replace": self.replace}

    def _draws(self, world_size: int) -> int:
        if not self.shuffle:
            return len(self.dataset)
        return math.ceil(len(self.dataset) / world_size) * world_size


class EpochProgress(NamedTuple):
    """How far a run in epochs has come."""

    epoch: int = 0
    loop: int = 0
    """How many loops came before this one since the epoch was set."""
    step: int = 0
    """How many batches of this loop have been delivered."""
    labels_digest: str = ""
    """A digest of the labels that decided this loop's order, if any did."""


class EpochLoader(SampledLoader):
    """A ``SampledLoader`` with a state, which it can have because an ``EpochSampler``'s order can be entered anywhere.

    Each loop starts from the top, except that the loop after ``load_state_dict`` gives the rest of the saved one.
    """

    sampler: EpochSampler
    batch_size: int
    _due: tuple[EpochProgress, np.ndarray]
    """The progress and ``valid`` that will hold once the batch under way has been delivered."""
    valid: np.ndarray | None
    """For the batch just delivered: False for rows that only even out the ranks."""

    def __init__(self, dataset: Any, batches: BatchSampler, **options: Any) -> None:
        super().__init__(dataset, batches, **options)
        self._progress = EpochProgress()
        self._resuming = False
        self._sharding = Sharding(self.sampler.num_replicas, self.batch_size)
        self.valid = None

    def __len__(self) -> int:
        world_size, batch_size = self._sharding
        rows = len(self.sampler._positions(self.sampler.rank % world_size, world_size))
        return rows // batch_size if self.drop_last else math.ceil(rows / batch_size)

    def state_dict(self) -> dict[str, Any]:
        """Plain values, the same on every rank, as of the batch last delivered."""
        epoch, loop, step, labels_digest = self._progress_in_epoch()
        return encode(step, epoch=epoch, loop=loop, labels=labels_digest, settings=self._settings(self._sharding))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from ``state``, and set the sampler to its epoch.

        The world size may differ if the global batch size does not. Any other change raises ``StateError``.
        """
        step, saved = decode(state, "epoch", "loop", "labels", "settings")
        sharding = Sharding(*_saved_settings(state, "world size", "batch size"))
        then = sharding.world_size * sharding.batch_size
        now = self.sampler.num_replicas * self.batch_size
        if then != now:
            change = (
                f"the global batch size was {then}, at a world size of {sharding.world_size}, and is now {now}, at a "
                f"world size of {self.sampler.num_replicas}"
            )
            raise changed([change], _WITHOUT_STATE)
        settings = self._settings(sharding)
        # Another kind of sampler has saved other settings.
        if changes := differences({name: saved["settings"].get(name) for name in settings}, settings):
            raise changed(changes, _WITHOUT_STATE)
        epoch = check_int("epoch", saved["epoch"], least=0)
        self._progress = EpochProgress(epoch, check_int("loop", saved["loop"], least=0), step, saved["labels"])
        self._sharding = sharding
        self._resuming = True
        self.sampler.set_epoch(self._progress.epoch)

    def take_seeds_from(self, state: Mapping[str, Any]) -> None:
        """Take the seeds with which ``state`` was saved, for a trainer that draws new ones at each launch."""
        seed, self.sampler.seed = _saved_settings(state, "seed", "sampler's seed")
        if seed != self._seed:
            warn(f"The loader goes on with its saved seed, {seed}, in place of {self._seed}.")
            self._seed = seed

    def go_on_after(self, epoch: int, batches: int) -> None:
        """Resume with no state, after so many ``batches`` of ``epoch``."""
        self.sampler.set_epoch(epoch)
        self._progress = EpochProgress(epoch, step=min(max(batches, 0), len(self)))
        self._resuming = True

    def _steps(self) -> Iterator[tuple[Schedule, int]]:
        schedule = self._begin_loop()
        start = self._progress
        for step in range(start.step, schedule.steps):
            self._due = start._replace(step=step + 1), schedule.valid(step)
            yield schedule, step
        self._progress = start._replace(loop=start.loop + 1, step=0)

    def _move_past(self, step: int) -> None:
        self._progress, self.valid = self._due

    def _begin_loop(self) -> EpochSchedule:
        start = self._progress_in_epoch()
        if start.step and not self._resuming:  # the last loop was left early
            start = start._replace(loop=start.loop + 1, step=0)
        world_size = self._sharding.world_size
        order = self.sampler._begin_loop(start.loop, world_size)
        if 0 < start.step < len(self) and order.labels_digest != start.labels_digest:
            raise StateError(
                "The saved epoch was drawn with other labels. Call sampler.set_uniform_indices as it was called for "
                "that epoch, or not at all if it was not."
            )
        self._progress = start._replace(labels_digest=order.labels_digest)
        self._resuming = False
        return EpochSchedule(
            order,
            self._sharding,
            [self.sampler._positions(rank, world_size) for rank in range(world_size)],
            steps=len(self),
            key=named_key(self._seed, "augment", start.epoch, start.loop),
            rank=self.sampler.rank,
            world_size=self.sampler.num_replicas,
        )

    def _progress_in_epoch(self) -> EpochProgress:
        """The progress in the sampler's epoch. There is none yet if the trainer has just set another epoch."""
        if self._progress.epoch == self.sampler.epoch:
            return self._progress
        return EpochProgress(self.sampler.epoch)

    def _settings(self, sharding: Sharding) -> dict[str, Any]:
        return {
            "seed": self._seed,
            "dataset length": len(self.dataset),
            "batch size": sharding.batch_size,
            "drop_last": self.drop_last,
            "world size": sharding.world_size,
            "sampler": type(self.sampler).__name__,
            "sampler's seed": self.sampler.seed or 0,
            **self.sampler._settings(sharding.world_size),
        }


def _saved_settings(state: Mapping[str, Any], *names: str) -> list[Any]:
    _, saved = decode(state, "settings")
    try:
        return [saved["settings"][name] for name in names]
    except KeyError as error:
        raise not_a_state(error) from error


def follow_sampler(
    dataset: Any, sampler: Iterable[int], batch_size: int, *, drop_last: bool, seed: int | None, **options: Any
) -> SampledLoader:
    """A loader of ``sampler``'s order. It has a state if that order is an ``EpochSampler``'s."""
    kind: type[SampledLoader] = SampledLoader
    if isinstance(sampler, EpochSampler):
        if sampler.seed is None and seed is not None:
            sampler.seed = check_int("seed", seed)
        if type(sampler).__iter__ is EpochSampler.__iter__:  # a subclass with its own has an order that only it knows
            kind = EpochLoader
    return kind(dataset, BatchSampler(sampler, batch_size, drop_last), seed=seed or 0, **options)
