"""What ``Loader`` and ``EvalLoader`` share: handing out batches, counting them, and letting go."""

from __future__ import annotations

import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from mixfeed._base.arguments import check_choice, check_int, check_number
from mixfeed._base.background import AsDelivered
from mixfeed._base.errors import MixfeedError
from mixfeed._batch.feed import Feed
from mixfeed._batch.probing import check_demands
from mixfeed._batch.task import Task
from mixfeed._batch.work import Assembly
from mixfeed._loader.device import Transfer
from mixfeed._loader.output import presenter
from mixfeed._loader.pipeline import Pipeline
from mixfeed._loader.stats import Tally
from mixfeed._plan.job import Job
from mixfeed._plan.schedule import Schedule
from mixfeed._workers.choice import Workers

if TYPE_CHECKING:
    from typing_extensions import Self


@dataclass(frozen=True, eq=False)
class Draws:
    """The rows of one rank's batch."""

    step: int
    source: list[str]
    """Each row's part."""
    index: np.ndarray
    """Each row's index in its source, as int64."""
    valid: np.ndarray
    """False for the rows of an evaluation batch that must not be counted."""

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Draws):
            return False
        return all(np.array_equal(value, getattr(other, name)) for name, value in vars(self).items())


class BaseLoader:
    """Delivers the batches of whichever schedule a subclass follows."""

    batch_sampler = None
    """Frameworks look for this beside ``sampler``."""
    last: AsDelivered[Draws | None] = AsDelivered()
    """The draws of the batch just delivered, as loaded: a substitute shows its own index."""
    _plans_company = False
    """Whether its jobs have mates and partners."""

    def __init__(
        self,
        feeds: Sequence[Feed],
        collate_fn: Callable[[list[Any]], Any] | None,
        workers: Workers,
        transfer: Transfer,
        on_error: str,
        error_budget: float,
        *,
        seed: int = 0,
        pad_to_multiple: int | None = None,
        output: Any = None,
    ) -> None:
        if collate_fn is not None and pad_to_multiple is not None:
            raise MixfeedError("pad_to_multiple pads mixfeed's own batches. With a collate_fn, pad in that.")
        if collate_fn is not None and not callable(collate_fn):
            raise MixfeedError(f"collate_fn must be a function of a list of samples, not {collate_fn!r}.")
        for feed in feeds:
            if isinstance(feed.given, BaseLoader):
                raise MixfeedError(f"Source {feed.name!r} is a loader. To mix loaders, use mixfeed.combine.")
        self._names = [feed.name for feed in feeds]
        self._replace = check_choice("on_error", on_error, ("raise", "replace")) == "replace"
        self._tally = Tally(self._names, check_number("error_budget", error_budget, least=0))
        self._present_batch = presenter(output)
        multiple = 1 if pad_to_multiple is None else check_int("pad_to_multiple", pad_to_multiple, least=1)
        task = Task(feeds, check_int("seed", seed), Assembly(collate_fn, multiple))
        self._pipeline = Pipeline(task, workers, transfer)
        for feed in feeds:
            if not self._plans_company and any(chain.mixes or chain.partners for chain in feed.chains.all):
                raise MixfeedError("Mosaic, CopyPaste, MixUp and CutMix use other samples, so they need a Loader.")
            check_demands(feed)
        self.last = None
        weakref.finalize(self, self._pipeline.close)

    def stats(self) -> dict[str, Any]:
        """What this process has been delivered so far.

        ``samples``, ``batches``, ``shares`` (of samples) and ``replacements`` map part names to numbers. ``seconds``
        is the workers' summed time in ``read``, ``decode``, ``transform`` and ``assemble``, and ``waited`` the seconds
        that the consumer waited. There are also ``steps``, and the ``executor`` and ``num_workers`` in use.
        """
        choice = self._pipeline.choice
        return {**self._tally.report(), "executor": choice.kind, "num_workers": choice.count}

    def close(self) -> None:
        """End the workers and release their memory. Batches stay valid, and a later loop starts workers anew."""
        self._pipeline.wait_for_consumers()
        self._pipeline.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getitem__(self, index: Any) -> NoReturn:
        raise MixfeedError(
            f"A {type(self).__name__} is not a dataset: it already batches, shards and runs workers. Iterate over it "
            "directly, with no DataLoader around it. For one batch, call loader.batch(step). For Hugging Face's "
            "Trainer, import it from mixfeed.compat.transformers."
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        weakref.finalize(self, self._pipeline.close)

    def _deliver(self, schedule: Schedule, step: int) -> Any:
        """The batch at ``step``, from the workers. It is counted, and becomes ``last``."""
        asked = time.perf_counter()
        loaded = self._pipeline.take(schedule, step)
        batch = self._present_batch(loaded.batch)
        self._tally.add(loaded, time.perf_counter() - asked, schedule.world_size)
        self.last = self._draws(loaded.job)
        return batch

    def _peek(self, job: Job) -> Any:
        """The job's batch, loaded on this thread and not counted."""
        return self._present_batch(self._peek_whole(job))

    def _peek_whole(self, job: Job) -> Any:
        """The same, with all its keys whatever ``output`` says."""
        loaded = self._pipeline.load_now(job)
        self._tally.warn(loaded)
        return loaded.batch

    def _draws(self, job: Job) -> Draws:
        valid = np.ones(len(job.sample), bool) if job.valid is None else job.valid
        return Draws(job.step, [self._names[part] for part in job.part.tolist()], job.sample.copy(), valid)
