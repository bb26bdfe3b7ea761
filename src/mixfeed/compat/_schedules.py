"""The orders of trainers that count epochs or bring a sampler, as schedules of jobs.

In an epoch, all ranks share one order, which maps a position to a sample. A rank has a ``range`` of the positions.
Neither a position's sample nor its augmentation depends on which rank has it, and a loop can start anywhere.
"""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mixfeed._base.keys import fold
from mixfeed._plan.job import Job
from mixfeed._plan.order import Stream

_BLOCK_DRAWS = 4096  # NumPy's cost per call is amortised at about this many draws


class EpochOrder:
    """The sample at each position of one epoch: pass after pass over a dataset, or class by class.

    Args:
        length: How many samples the dataset has.
        draws: How many positions the epoch has, over all ranks. Later ones are padding, and repeat its start.
        labels: Each sample's class, as int64, if all classes are to come equally often.
    """

    def __init__(
        self,
        length: int,
        draws: int,
        key: int,
        *,
        shuffle: bool = True,
        replacement: bool = False,
        labels: np.ndarray | None = None,
    ) -> None:
        self.draws = draws
        self.labels_digest = ""
        self._stream: Stream | _ClassesInTurn
        if labels is None:
            self._stream = Stream(max(1, length), key, shuffle=shuffle, replacement=replacement)
        else:
            self._stream = _ClassesInTurn(labels, draws, key)
            self.labels_digest = hashlib.blake2b(labels.tobytes(), digest_size=8).hexdigest()

    def samples_at(self, positions: np.ndarray) -> np.ndarray:
        """The int64 index in the dataset at each position."""
        unpadded = positions % self.draws
        if isinstance(self._stream, _ClassesInTurn):
            return self._stream.samples_at(unpadded)
        return self._stream.draw(unpadded)[0]

    def is_padding(self, positions: np.ndarray) -> np.ndarray:
        return positions >= self.draws

    def each_sample(self, positions: range) -> Iterator[int]:
        """The samples at these positions one by one, with no table of the whole epoch."""
        for start in range(0, len(positions), _BLOCK_DRAWS):
            yield from self.samples_at(_as_array(positions[start : start + _BLOCK_DRAWS])).tolist()


class GroupedOrder(EpochOrder):
    """Shuffled batches that each hold one group. A group's last batch is padded from that group's start.

    Args:
        groups: Each sample's group, as whole numbers.
        batch_size: Summed over ranks.
    """

    def __init__(self, groups: np.ndarray, batch_size: int, key: int) -> None:
        self.labels_digest = ""
        shuffled = _permutation(len(groups), fold(key, 0))
        samples = []
        padding = []
        for group in np.unique(groups):
            members = shuffled[groups[shuffled] == group]
            rows = np.arange(-(-len(members) // batch_size) * batch_size).reshape(-1, batch_size)
            samples.append(members[rows % len(members)])
            padding.append(rows >= len(members))
        batches = _permutation(sum(map(len, samples)), fold(key, 1))
        self._samples = np.concatenate(samples)[batches].ravel()
        self._padding = np.concatenate(padding)[batches].ravel()

    def samples_at(self, positions: np.ndarray) -> np.ndarray:
        return self._samples[positions]

    def is_padding(self, positions: np.ndarray) -> np.ndarray:
        return self._padding[positions]


class _ClassesInTurn:
    """Draws that take the classes in turn, and each class's samples in turn, and are then shuffled."""

    def __init__(self, labels: np.ndarray, draws: int, key: int) -> None:
        shuffled = _permutation(len(labels), fold(key, 0))
        self._by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
        _, self._starts, self._sizes = np.unique(labels[self._by_class], return_index=True, return_counts=True)
        self._shuffle = Stream(max(1, draws), fold(key, 1))
        self._class_order = _permutation(len(self._sizes), fold(key, 2))

    def samples_at(self, positions: np.ndarray) -> np.ndarray:
        turns, slots = np.divmod(self._shuffle.draw(positions)[0], len(self._sizes))
        classes = self._class_order[slots]
        return self._by_class[self._starts[classes] + turns % self._sizes[classes]]


class Sharding(NamedTuple):
    """The ranks among which a run's order was divided when it began. The run keeps this on any other world size."""

    world_size: int
    batch_size: int


@dataclass(frozen=True, eq=False)
class EpochSchedule:
    """One rank's batches of an epoch.

    Attributes:
        shards: The positions of each rank of the ``sharding``.
        key: Decides the augmentation.
    """

    order: EpochOrder
    sharding: Sharding
    shards: Sequence[range]
    steps: int
    key: int
    rank: int
    world_size: int

    def job(self, step: int) -> Job | None:
        """This rank's job at ``step``, or None past the last."""
        if step >= self.steps:
            return None
        positions, _ = self._rows_at(step)
        samples = self.order.samples_at(positions)
        return Job(step, part=np.zeros_like(samples), sample=samples, key=fold(self.key, positions.astype(np.uint64)))

    def valid(self, step: int) -> np.ndarray:
        """For each row at ``step``, False if it is padding."""
        positions, is_repeat = self._rows_at(step)
        return ~(is_repeat | self.order.is_padding(positions))

    def _rows_at(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        """This rank's positions, and which of them only even out the ranks' shares of a short last batch."""
        cut = slice(step * self.sharding.batch_size, (step + 1) * self.sharding.batch_size)
        if self.world_size == self.sharding.world_size:
            positions = _as_array(self.shards[self.rank][cut])
            return positions, np.zeros(len(positions), bool)
        whole = np.concatenate([_as_array(shard[cut]) for shard in self.shards])
        share = -(-len(whole) // self.world_size)
        rows = np.arange(self.rank * share, (self.rank + 1) * share)
        return whole[rows % len(whole)], rows >= len(whole)


def _permutation(length: int, key: int) -> np.ndarray:
    return Stream(max(1, length), key).draw(np.arange(length))[0]


def _as_array(positions: range) -> np.ndarray:
    return np.arange(positions.start, positions.stop, positions.step, dtype=np.int64)


class ListedSchedule:
    """Steps as an iterator of lists of indices gives them. Each is remembered until it has been delivered."""

    def __init__(
        self, batches: Iterator[Iterable[int]], key: int, world_size: int, complete_job: Callable[[Job], Job] | None
    ) -> None:
        self._complete_job = complete_job
        self.world_size = world_size
        self._batches = enumerate(batches)
        self._key = key
        self._jobs: dict[int, Job] = {}
        self._lock = threading.Lock()  # the consumer and the prefetch thread both ask for jobs

    def job(self, step: int) -> Job | None:
        """The job at ``step``, or None if the iterator ends before it."""
        with self._lock:
            if step not in self._jobs:
                self._read_up_to(step)
            return self._jobs.get(step)

    def forget(self, step: int) -> None:
        """Let go of a step that has been delivered."""
        del self._jobs[step]

    def _read_up_to(self, last_step: int) -> None:
        for step, indices in self._batches:
            samples = np.fromiter(indices, np.int64)
            keys = fold(fold(self._key, step), np.arange(len(samples), dtype=np.uint64))
            job = Job(step, part=np.zeros_like(samples), sample=samples, key=keys)
            self._jobs[step] = job if self._complete_job is None else self._complete_job(job)
            if step == last_step:
                return
