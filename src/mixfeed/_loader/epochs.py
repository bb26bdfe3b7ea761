"""Loading in epochs: a sampler says which order each has, and the loader can resume inside one."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from torch.utils.data import BatchSampler, Sampler

from mixfeed._base.arguments import check_int
from mixfeed._base.background import AsDelivered
from mixfeed._base.errors import StateError
from mixfeed._base.keys import named_key
from mixfeed._loader.ranks import Ranks
from mixfeed._loader.sampled import SampledLoader
from mixfeed._plan.epochs import EpochOrder, EpochSchedule, Layout
from mixfeed._plan.loop_state import EpochProgress, restore_epoch, save_epoch, saved_layout
from mixfeed._plan.state import changed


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
        """That rank's positions in the order."""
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
    """For callers that pass none, and so call no ``set_epoch``: each loop has a new order.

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


class EpochLoader(SampledLoader):
    """Each loop starts from the top, but the one after ``load_state_dict`` gives the rest of the one that was saved."""

    sampler: EpochSampler
    batch_size: int
    valid: AsDelivered[np.ndarray | None] = AsDelivered()
    """For the batch just delivered: False for rows that only even out the ranks."""
    _progress: AsDelivered[EpochProgress] = AsDelivered()

    def __init__(self, dataset: Any, batches: BatchSampler, **options: Any) -> None:
        super().__init__(dataset, batches, **options)
        self._progress = EpochProgress()
        self._resuming = False
        self._layout = Layout(self.sampler.num_replicas, self.batch_size)
        self.valid = None

    def __len__(self) -> int:
        world_size, batch_size = self._layout
        rows = len(self.sampler._positions(self.sampler.rank % world_size, world_size))
        return rows // batch_size if self.drop_last else math.ceil(rows / batch_size)

    def __iter__(self) -> Iterator[Any]:
        start, schedule = self._begin_loop()
        for step in range(start.step, schedule.steps):
            batch = self._deliver(schedule, step)
            self._progress = start._replace(step=step + 1)
            self.valid = schedule.valid(step)
            yield batch
        self._progress = start._replace(loop=start.loop + 1, step=0)

    def state_dict(self) -> dict[str, Any]:
        """Plain values, the same on every rank, as of the batch last delivered."""
        return save_epoch(self._progress_in_epoch(), self._settings(self._layout))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from ``state``, and set the sampler to its epoch.

        The world size may differ if the global batch size does not. Any other change raises ``StateError``.
        """
        layout = saved_layout(state)
        then = layout.world_size * layout.batch_size
        now = self.sampler.num_replicas * self.batch_size
        if then != now:
            change = (
                f"the global batch size was {then}, at a world size of {layout.world_size}, and is now {now}, at a "
                f"world size of {self.sampler.num_replicas}"
            )
            raise changed([change], "leave the state out and start at an epoch with sampler.set_epoch")
        self._progress = restore_epoch(state, self._settings(layout))
        self._layout = layout
        self._resuming = True
        self.sampler.set_epoch(self._progress.epoch)

    def _go_on_after(self, epoch: int, batches: int) -> None:
        """Resume with no state, after so many ``batches`` of ``epoch``."""
        self.sampler.set_epoch(epoch)
        self._progress = EpochProgress(epoch, step=min(max(batches, 0), len(self)))
        self._resuming = True

    def _begin_loop(self) -> tuple[EpochProgress, EpochSchedule]:
        start = self._progress_in_epoch()
        if start.step and not self._resuming:  # the last loop was left early
            start = start._replace(loop=start.loop + 1, step=0)
        world_size = self._layout.world_size
        order = self.sampler._begin_loop(start.loop, world_size)
        if 0 < start.step < len(self) and order.labels_digest != start.labels_digest:
            raise StateError(
                "The saved epoch was drawn with other labels. Call sampler.set_uniform_indices as it was called for "
                "that epoch, or not at all if it was not."
            )
        self._progress = start._replace(labels_digest=order.labels_digest)
        self._resuming = False
        schedule = EpochSchedule(
            order,
            self._layout,
            [self.sampler._positions(rank, world_size) for rank in range(world_size)],
            steps=len(self),
            key=named_key(self._seed, "augment", start.epoch, start.loop),
            rank=self.sampler.rank,
            world_size=self.sampler.num_replicas,
        )
        return self._progress, schedule

    def _progress_in_epoch(self) -> EpochProgress:
        """There is none yet if the trainer has set the sampler to another epoch."""
        if self._progress.epoch == self.sampler.epoch:
            return self._progress
        return EpochProgress(self.sampler.epoch)

    def _settings(self, layout: Layout) -> dict[str, Any]:
        return {
            "seed": self._seed,
            "dataset length": len(self.dataset),
            "batch size": layout.batch_size,
            "drop_last": self.drop_last,
            "world size": layout.world_size,
            "sampler": type(self.sampler).__name__,
            "sampler's seed": self.sampler.seed or 0,
            **self.sampler._settings(layout.world_size),
        }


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
