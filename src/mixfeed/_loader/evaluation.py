"""The evaluation loader."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from mixfeed._base.annotations import CollateFunction, NestedSource, Transforms
from mixfeed._base.checks import check_int
from mixfeed._base.errors import MixfeedError
from mixfeed._batch.feed import Feed
from mixfeed._loader.base import BaseLoader, Draws
from mixfeed._loader.device import Transfer
from mixfeed._loader.part import Part
from mixfeed._loader.ranks import Ranks
from mixfeed._plan.job import Job
from mixfeed._plan.plan import check_divisible
from mixfeed._plan.schedule import Evaluation
from mixfeed._workers.choice import Workers
from mixfeed.sources._columns import length_of
from mixfeed.transforms._chain import Chain


class EvalLoader(BaseLoader):
    """One pass through a source, in order, each time that it is iterated.

    Every rank takes the same number of steps, each of the full size. Filler rows, and substitutes for bad files, are
    False in ``batch["valid"]`` and ``loader.last.valid``: the valid rows of all ranks are each sample exactly once.
    The arguments are those of ``Loader``.

    Example:
        ::

            for batch in EvalLoader(val, global_batch_size=256, transform=[Resize(256), CenterCrop(224), Normalize()]):
                correct += (model(batch["image"]).argmax(1) == batch["label"])[batch["valid"]].sum()
    """

    def __init__(
        self,
        source: NestedSource,
        *,
        global_batch_size: int,
        transform: Transforms = None,
        seed: int = 0,
        num_workers: int | None = None,
        executor: str = "auto",
        prefetch: int | None = None,
        multiprocessing_context: Any = None,
        device: torch.device | str | int | None = None,
        pin_memory: bool | None = None,
        collate_fn: CollateFunction | None = None,
        on_error: str = "raise",
        error_budget: float = 0.01,
        timeout: float | None = None,
        warn_after: float = 60,
        rank: int | None = None,
        world_size: int | None = None,
        process_group: Any = None,
    ) -> None:
        if isinstance(source, (Part, Mapping)):
            raise MixfeedError("An EvalLoader takes one source, not parts. Make a loader for each source.")
        self._length = length_of("default", source)
        self._seed = check_int("seed", seed)
        self._batch_size = check_int("global_batch_size", global_batch_size, least=1)
        self._ranks = Ranks(rank, world_size, process_group)
        feeds = [Feed("default", source, Chain(transform))]
        workers = Workers(num_workers, executor, prefetch, multiprocessing_context, timeout, warn_after)
        super().__init__(feeds, collate_fn, workers, Transfer(device, pin_memory), on_error, error_budget)
        self._locate()

    def __len__(self) -> int:
        return -(-self._length // self._batch_size)

    def __iter__(self) -> Iterator[Any]:
        schedule = self._locate()
        for step in range(len(self)):
            yield self._deliver(schedule, step)

    def __repr__(self) -> str:
        return f"<EvalLoader of {self._length:,} samples in {len(self)} steps>"

    def draws(self, step: int) -> Draws:
        """This rank's ``index`` and ``valid`` at ``step``. No sample is read."""
        return self._draws(self._job(step))

    def batch(self, step: int) -> Any:
        """This rank's batch at ``step``, loaded now on this thread."""
        return self._peek(self._job(step))

    def _locate(self) -> Evaluation:
        """This rank's schedule, after looking up the rank and the world size afresh."""
        rank, world_size = self._ranks.look_up()
        check_divisible(self._batch_size, world_size)
        return Evaluation(self._length, self._batch_size, self._seed, rank, world_size, self._replace)

    def _job(self, step: int) -> Job:
        job = self._locate().job(check_int("step", step, least=0))
        if job is None:
            raise MixfeedError(f"There is no step {step}: this loader has {len(self)}.")
        return job
