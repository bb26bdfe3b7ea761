"""Loaders with ``DataLoader``'s habits: a sampler decides the order, and each loop starts from the top."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mixfeed._base.checks import check_int
from mixfeed._base.errors import StateError
from mixfeed._base.keys import fold, named_key
from mixfeed._loader.sampled import Batched, SampledLoader
from mixfeed._plan.job import Job
from mixfeed.compat._epoch_sampler import EpochSampler, Share

Relay = Callable[[Iterable[Any]], Iterable[Any]]


def make_loader(
    dataset: Any, sampler: Any, batch_size: int, *, drop_last: bool, seed: int | None, **options: Any
) -> AdaptedLoader:
    """A loader that can be resumed if the order is ours. A subclass with its own ``__iter__`` is the caller's."""
    ours = isinstance(sampler, EpochSampler) and type(sampler).__iter__ is EpochSampler.__iter__
    if isinstance(sampler, EpochSampler) and sampler.seed is None and seed is not None:
        sampler.seed = check_int("seed", seed)
    kind = ResumableLoader if ours else AdaptedLoader
    return kind(dataset, Batched(sampler, batch_size, drop_last=drop_last), seed=seed or 0, **options)


class AdaptedLoader(SampledLoader):
    """Loads ``source`` in place of ``dataset``, if given. ``present`` then gives its batches the dataset's shape."""

    def __init__(
        self, dataset: Any, batches: Any, *, source: Any = None, present: Callable | None = None, **options: Any
    ) -> None:
        super().__init__(dataset if source is None else source, batches, **options)
        self.dataset, self._present = dataset, present
        self.drop_last, self.num_workers = getattr(batches, "drop_last", False), options.get("num_workers")

    def _deliver(self, *arguments: Any, **options: Any) -> Any:
        batch = super()._deliver(*arguments, **options)
        return batch if self._present is None else self._present(batch)


@dataclass(frozen=True, eq=False)
class _Schedule:
    share: Share
    batch_size: int
    steps: int
    key: int
    world_size: int

    def job(self, step: int) -> Job | None:
        if step >= self.steps:
            return None
        places, samples = self.share.take(step * self.batch_size, self.batch_size)
        return Job(step, np.zeros_like(samples), samples, fold(self.key, places.astype(np.uint64)))

    def valid(self, step: int) -> np.ndarray:
        places = np.array(self.share.places[step * self.batch_size : (step + 1) * self.batch_size])
        return np.ones(len(places), bool) if self.share.padding_from is None else places < self.share.padding_from


class ResumableLoader(AdaptedLoader):
    """After ``load_state_dict``, the next loop gives the rest of the one that was saved."""

    sampler: EpochSampler
    batch_size: int

    def __init__(self, dataset: Any, batches: Batched, *, seed: int, **options: Any) -> None:
        super().__init__(dataset, batches, seed=seed, **options)
        self._run_seed, self._at, self._resuming, self._labels = int(seed), (0, 0, 0), False, ""
        self.valid: np.ndarray | None = None
        """For the batch just delivered: False for rows that only even out the ranks' shares."""

    def __iter__(self) -> Iterator[Any]:
        return self._through(iter)

    def state_dict(self) -> dict[str, Any]:
        """Plain values, the same on every rank, as of the batch last delivered."""
        epoch, loop, step = self._position()
        return {"epoch": epoch, "loop": loop, "step": step, "labels": self._labels, "settings": self._settings()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from ``state``. The number of workers may have changed; any change to the order is an error."""
        if not isinstance(state, Mapping) or not state.keys() >= self.state_dict().keys():
            raise StateError("This is not the state of a loader from build_dataloader. Pass its state_dict().")
        saved, now = state["settings"], self._settings()
        if changes := [f"{k} was {saved.get(k)!r} and is {v!r}" for k, v in now.items() if saved.get(k) != v]:
            raise StateError(
                f"The state does not fit this loader: {'; '.join(changes)}. Undo the change, or leave the state "
                "out and start at an epoch with sampler.set_epoch."
            )
        epoch, loop, step = (check_int(name, state[name], least=0) for name in ("epoch", "loop", "step"))
        self._at, self._labels, self._resuming = (epoch, loop, step), state["labels"], True
        self.sampler.set_epoch(epoch)

    def _through(self, relay: Relay) -> Iterator[Any]:
        """A loop whose batches count only once they have come through ``relay``, which may run ahead."""
        epoch, loop, first = self._position()
        if first and not self._resuming:
            loop, first = loop + 1, 0
        share = self.sampler._begin(loop)
        if 0 < first < len(self) and share.labels != self._labels:
            raise StateError(
                "The saved epoch was drawn with other labels. Call sampler.set_uniform_indices as it was called for "
                "that epoch, or not at all if it was not."
            )
        self._at, self._labels, self._resuming = (epoch, loop, first), share.labels, False
        key = named_key(self._run_seed, "augment", epoch, loop)
        schedule = _Schedule(share, self.batch_size, len(self), key, self.sampler.num_replicas)
        batches = relay(self._deliver(schedule, step) for step in range(first, schedule.steps))
        for step, batch in enumerate(batches, first):
            self._at, self.valid = (epoch, loop, step + 1), schedule.valid(step)
            yield batch
        self._at = epoch, loop + 1, 0

    def _position(self) -> tuple[int, int, int]:
        return self._at if self._at[0] == self.sampler.epoch else (self.sampler.epoch, 0, 0)

    def _settings(self) -> dict[str, Any]:
        return {
            "seed": self._run_seed,
            "dataset length": len(self.dataset),
            "batch size": self.batch_size,
            "drop_last": bool(self.drop_last),
            "world size": self.sampler.num_replicas,
            "sampler": type(self.sampler).__name__,
            "sampler's seed": self.sampler.seed or 0,
            **self.sampler._settings(),
        }
