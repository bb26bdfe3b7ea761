"""The one loop that every loader runs: take a schedule's batches, count them, and hand them out."""

from __future__ import annotations

import functools
import math
import time
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn, get_args

import numpy as np
import torch

from mixfeed._base.arguments import check_choice, check_int, check_number
from mixfeed._base.errors import MixfeedError, SampleError, nearest
from mixfeed._base.log import warn
from mixfeed._base.text import html_summary
from mixfeed._batch.feed import Feed
from mixfeed._batch.task import Task
from mixfeed._batch.work import Assembly, Loaded
from mixfeed._loader.device import Transfer, move_now
from mixfeed._loader.pipeline import Pipeline
from mixfeed._loader.ranks import Ranks
from mixfeed._loader.read_ahead import keep_in_step
from mixfeed._loader.types import Device, OnError, Output
from mixfeed._plan.job import Job
from mixfeed._plan.schedule import Schedule
from mixfeed._workers.choice import Workers

if TYPE_CHECKING:
    from typing_extensions import Self

_ALWAYS_ALLOWED = 10
_FALSE_ALARMS = 1e-3  # the most that a whole job risks, however long it is, when its bad share is just the budget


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
    """Delivers the batches of whichever schedules a subclass's ``_steps`` names."""

    batch_sampler = None
    """Frameworks look for this beside ``sampler``."""
    last: Draws | None
    """The draws of the batch just delivered, as loaded: a substitute shows its own index."""
    _plans_partners = False
    """Whether the loader's jobs have mates and partners."""

    def __init__(
        self,
        feeds: Sequence[Feed],
        collate_fn: Callable[[list[Any]], Any] | None,
        workers: Workers,
        transfer: Transfer,
        on_error: OnError,
        error_budget: float,
        ranks: Ranks,
        *,
        seed: int = 0,
        pad_to_multiple: int | None = None,
        output: Output | None = None,
    ) -> None:
        if collate_fn is not None and pad_to_multiple is not None:
            raise MixfeedError("pad_to_multiple pads mixfeed's own batches. With a collate_fn, pad in that.")
        if collate_fn is not None and not callable(collate_fn):
            raise MixfeedError(f"collate_fn must be a function of a list of samples, not {collate_fn!r}.")
        for feed in feeds:
            if isinstance(feed.given, BaseLoader):
                raise MixfeedError(f"Source {feed.name!r} is a loader. To mix loaders, use mixfeed.combine.")
        self._names = [feed.name for feed in feeds]
        self._replace = check_choice("on_error", on_error, get_args(OnError)) == "replace"
        self._stats = Stats(self._names, check_number("error_budget", error_budget, least=0))
        self.collate_fn = collate_fn
        self._ranks = ranks
        self._apply_output = _output_function(output)
        self._has_output_function = callable(output)
        self._output_device: torch.device | None = None
        multiple = 1 if pad_to_multiple is None else check_int("pad_to_multiple", pad_to_multiple, least=1)
        task = Task(feeds, check_int("seed", seed), Assembly(collate_fn, multiple))
        self._pipeline = Pipeline(task, workers, transfer)
        for feed in feeds:
            if not self._plans_partners and any(chain.mixes or chain.partners for chain in feed.chains.all):
                raise MixfeedError("Mosaic, CopyPaste, MixUp and CutMix use other samples, so they need a Loader.")
        task.probes.check(in_worker=False)
        self.last = None
        weakref.finalize(self, self._pipeline.close)

    def __iter__(self) -> Iterator[Any]:
        """One loop's batches. Nothing happens before the first is asked for."""
        keep_in_step()
        for schedule, step in self._steps():
            yield self._deliver(schedule, step)
            keep_in_step()

    def _repr_html_(self) -> str:
        """What a notebook shows. Nothing is loaded."""
        facts = {feed.name: repr(feed.source).strip("<>") for feed in self._pipeline.task.feeds}
        if self._apply_output is _unchanged and self.collate_fn is None:
            facts["A batch"] = 'is a dict. For tuples, pass keys, as in output=("image", "label").'
        return html_summary(repr(self), facts)

    @property
    def world_size(self) -> int:
        """The number of ranks among which the loader would now divide a step."""
        _, world_size = self._ranks.look_up()
        return world_size

    def stats(self) -> dict[str, Any]:
        """What this process has been delivered so far.

        ``samples``, ``batches``, ``shares`` (of samples) and ``replacements`` map part names to numbers. ``seconds``
        is the workers' summed time in ``read``, ``decode``, ``transform`` and ``assemble``, and ``waited`` the seconds
        that the consumer waited. There are also ``steps``, and the ``executor`` and ``num_workers`` in use.
        """
        choice = self._pipeline.choice
        return {**self._stats.report(), "executor": choice.kind, "num_workers": choice.count}

    def close(self) -> None:
        """End the workers and release their memory. Batches stay valid, and a later loop starts workers anew."""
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

    def _steps(self) -> Iterator[tuple[Schedule, int]]:
        """The schedule and the step of each batch in one loop. Each is asked for just before its batch is due."""
        raise NotImplementedError

    def _move_past(self, step: int) -> None:
        """Note that the batch at ``step`` has been loaded, and is about to reach the training loop."""

    def _read_ahead(self, depth: int, device: Device | None, pin_memory: bool | None) -> None:
        """What ``prefetch`` does to a loader."""
        self._pipeline.read_ahead(depth, device, pin_memory)
        if device is not None and self._has_output_function:  # which may make tensors of its own
            self._output_device = torch.device(device)

    def _present(self, batch: Any) -> Any:
        """The batch in the form that ``output`` asks for."""
        batch = self._apply_output(batch)
        return batch if self._output_device is None else move_now(self._output_device, batch)

    def _deliver(self, schedule: Schedule, step: int) -> Any:
        """The batch at ``step``, from the workers. It is counted, and becomes ``last``."""
        asked = time.perf_counter()
        loaded = self._pipeline.take(schedule, step)
        batch = self._present(loaded.batch)
        self._stats.add(loaded, time.perf_counter() - asked, schedule.world_size)
        self.last = self._draws(loaded.job)
        self._move_past(step)
        return batch

    def _peek(self, job: Job) -> Any:
        """The job's batch, loaded on this thread and not counted."""
        return self._present(self._peek_whole(job))

    def _peek_whole(self, job: Job) -> Any:
        """The job's batch with all its keys, whatever ``output`` says."""
        if self._pipeline.task.runs_user_code:
            keep_in_step()
        loaded = self._pipeline.load_now(job)
        self._stats.warn(loaded)
        return loaded.batch

    def _draws(self, job: Job) -> Draws:
        valid = np.ones(len(job.sample), bool) if job.valid is None else job.valid
        return Draws(job.step, [self._names[part] for part in job.part.tolist()], job.sample.copy(), valid)


def _output_function(output: Output | None) -> Callable[[Any], Any]:
    """``output=`` as a function of the batch. It runs in the training process, so workers stay free of user code."""
    if output is None:
        return _unchanged
    if callable(output):
        return output
    if isinstance(output, Mapping) and output and all(isinstance(name, str) for name in (*output, *output.values())):
        if len(set(output.values())) < len(output):
            raise MixfeedError(f"output gives two keys the same name: {dict(output)}.")
        return functools.partial(_renamed, dict(output))
    if isinstance(output, (list, tuple)) and output and all(isinstance(key, str) for key in output):
        return functools.partial(_values, tuple(output))
    raise MixfeedError(
        "output must be keys, such as ('image', 'label'); keys with their new names, such as "
        f"{{'image': 'pixel_values'}}; or a function of the batch. It is {output!r}."
    )


def _unchanged(batch: Any) -> Any:
    return batch


def _renamed(names: dict[str, str], batch: Any) -> dict[str, Any]:
    return dict(zip(names.values(), _values(tuple(names), batch)))


def _values(keys: tuple[str, ...], batch: Any) -> tuple[Any, ...]:
    if not isinstance(batch, Mapping):
        raise MixfeedError(f"output names keys, but the batch is a {type(batch).__name__}. Give it a function.")
    for key in keys:
        if key not in batch:
            raise MixfeedError(f"output names {key!r}, but this batch has only {list(batch)}. {nearest(key, batch)}")
    return tuple(batch[key] for key in keys)


class Stats:
    """The counts behind ``stats()``. Each array has an entry for each part."""

    def __init__(self, names: Sequence[str], error_budget: float) -> None:
        self._names = names
        self._error_budget = error_budget
        self.run_lengths = [1] * len(names)
        """For each part, how many neighbouring rows tend to be bad together."""
        self._steps = 0
        self._waited = 0.0
        self._samples = np.zeros(len(names), np.int64)
        self._loads = np.zeros(len(names), np.int64)  # with mates and partners
        self._batches = np.zeros(len(names), np.int64)
        self._replaced = np.zeros(len(names), np.int64)
        self._seconds: Counter[str] = Counter()
        self._given_warnings: set[str] = set()

    def warn(self, loaded: Loaded) -> None:
        """Warn of each bad sample that a batch has a substitute for, and give each of its other warnings once."""
        last = {replacement.row: replacement.substitute for replacement in loaded.replacements}
        for replacement in loaded.replacements:
            warn(f"{replacement.error} Sample {last[replacement.row]} replaces it.")
        for warning in loaded.warnings:
            if warning not in self._given_warnings:
                self._given_warnings.add(warning)
                warn(warning)

    def add(self, loaded: Loaded, waited: float, world_size: int) -> None:
        """Count a batch. If it would overdraw a source's budget, raise and count nothing."""
        drawn = self._by_part(loaded.job.part)
        loads = self._loads + drawn + self._by_part(loaded.other_parts)
        if loaded.replacements:
            parts = {replacement.row: replacement.part for replacement in loaded.replacements}
            replaced = self._replaced + self._by_part(list(parts.values()))
            self._check_budget(loaded, replaced, loads, world_size)
            self._replaced = replaced
        self.warn(loaded)
        self._loads = loads
        self._steps += 1
        self._samples += drawn
        self._batches += drawn > 0
        self._seconds.update(loaded.seconds)
        self._waited += waited

    def _by_part(self, parts: Any) -> np.ndarray:
        return np.bincount(np.asarray(parts, np.int64), minlength=len(self._names))

    def _check_budget(self, loaded: Loaded, replaced: np.ndarray, drawn: np.ndarray, world_size: int) -> None:
        for _, part, error, _ in loaded.replacements:
            bad, draws = (int(count[part]) / self.run_lengths[part] for count in (replaced, drawn))
            if replaced[part] > _ALWAYS_ALLOWED and is_beyond_chance(bad, draws, self._error_budget, world_size):
                message = (
                    f"{error} That makes {replaced[part]:,} bad samples in {drawn[part]:,} draws from this source, "
                    f"which is over error_budget={self._error_budget:g}. Mend the files, or raise error_budget."
                )
                raise SampleError(message, error.source, error.index, error.file, error.step)

    def report(self) -> dict[str, Any]:
        """The counts as plain values, by part name."""

        def by_name(values: np.ndarray) -> dict[str, Any]:
            return dict(zip(self._names, values.tolist()))

        return {
            "steps": self._steps,
            "samples": by_name(self._samples),
            "batches": by_name(self._batches),
            "shares": by_name(self._samples / max(1, self._samples.sum())),
            "replacements": by_name(self._replaced),
            "seconds": dict(self._seconds),
            "waited": self._waited,
        }


def is_beyond_chance(bad: float, draws: float, budget: float, world_size: int) -> bool:
    """Whether one rank's count shows that more than ``budget`` of a source is bad.

    By Chernoff's bound, a share this far over the budget has a chance of at most exp(-surprise). Every rank looks at
    each of its bad samples, so the k-th look of each gets 1 / (world_size * k ** 2) of the risk.
    """
    share = min(bad / draws, 1)
    if share <= budget or budget == 0:
        return share > budget
    good_term = (1 - share) * math.log((1 - share) / (1 - budget)) if share < 1 else 0
    surprise = draws * (share * math.log(share / budget) + good_term)
    return surprise > math.log(world_size * max(bad, 1) ** 2 / _FALSE_ALARMS)
