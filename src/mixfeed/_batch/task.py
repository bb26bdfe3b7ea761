"""Loading one batch: the pure function that every executor runs."""

from __future__ import annotations

import errno
import functools
import time
import traceback
from collections.abc import Callable, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from mixfeed._base.errors import BadFile, MixfeedError, SampleError
from mixfeed._base.keys import Generator, fold
from mixfeed._base.seeding import seed_generators
from mixfeed._batch.collate import EarlyStacks, collate_rows
from mixfeed._batch.heartbeat import Heartbeat
from mixfeed._pixels.scratch import scratch
from mixfeed._plan.job import Job
from mixfeed._sample.adopt import IGNORE_INDEX
from mixfeed._sample.draft import Draft
from mixfeed._sample.objects import mirror_order
from mixfeed._sample.render import Allocate, realise
from mixfeed._storage import files as storage
from mixfeed.sources._base import Source
from mixfeed.sources._dataset import is_built_in
from mixfeed.transforms._chain import Chain

_RETRY_DELAYS = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)
_BUGS = (TypeError, AttributeError, NameError, ImportError, NotImplementedError, MemoryError, RecursionError)
_TRANSFORM_PACKAGES = ("torchvision.transforms", "albumentations", "kornia", "timm.data.transforms")


class Replacement(NamedTuple):
    row: int
    error: SampleError


class Loaded(NamedTuple):
    batch: Any
    job: Job
    """As loaded: with the substitutes' samples, and their rows no longer valid."""
    replacements: list[Replacement]
    seconds: dict[str, float]


class Feed:
    """A part as workers see it."""

    def __init__(self, name: str, source: Any, chain: Chain) -> None:
        self.name, self.source, self.chain = name, source, chain
        self.built_in = is_built_in(source)
        self.is_remote = self.built_in and source._locations.any_remote
        self.runs_user_code = not self.built_in or chain.runs_user_code
        self.changes_items = self.built_in or bool(chain)
        names = getattr(source, "keypoint_names", None)
        self.conventions = {
            "ignore_index": getattr(source, "ignore_index", IGNORE_INDEX),
            "mirror_order": None if names is None else mirror_order(names),
        }

    def file_of(self, sample: int) -> str | None:
        if self._is_indexed(sample):
            return str(self.source._extents(sample)[0])
        listed = getattr(self.source, "samples", None)  # torchvision's folders have (path, label) pairs
        entry = listed[sample] if isinstance(listed, list) and sample < len(listed) else None
        return entry[0] if isinstance(entry, tuple) and entry and isinstance(entry[0], str) else None

    def id_of(self, sample: int) -> Any:
        return self.source._id(sample) if self._is_indexed(sample) else self.file_of(sample)

    def _is_indexed(self, sample: int) -> bool:
        """A subclass may have more samples than its index."""
        return isinstance(self.source, Source) and sample < Source.__len__(self.source)


@dataclass(frozen=True)
class Task:
    feeds: Sequence[Feed]
    collate_fn: Callable[[list[Any]], Any] | None
    convert_later: bool = False
    """Leave a chain's last conversion to whoever receives the batch."""

    @property
    def runs_user_code(self) -> bool:
        return self.collate_fn is not None or any(feed.runs_user_code for feed in self.feeds)

    @property
    def is_remote(self) -> bool:
        return any(feed.is_remote for feed in self.feeds)

    def start(self, job: Job) -> Work:
        return Work(self, job)

    def error(self, step: int, part: int, sample: int, problem: str, file: str | None = None) -> MixfeedError:
        """An error that names the sample, or the whole batch if ``part`` is -1. ``problem`` reads on from the name."""
        if part < 0:
            return MixfeedError(f"The batch at step {step} {problem}")
        feed = self.feeds[part]
        file = file or feed.file_of(sample)
        name = f"Sample {sample} of source {feed.name!r}" + (f" ({file})" if file else "")
        return SampleError(f"{name}, drawn at step {step}, {problem}", feed.name, sample, file, step)


class _Unusable(Exception):
    """A user's dataset fails on this sample every time. The failure is the cause."""


class Work:
    """A job under way. Its remote reads begin at once, while earlier jobs are still being decoded."""

    def __init__(self, task: Task, job: Job) -> None:
        self._task, self.job = task, job
        self._parts, self._samples, self._keys = job.part.tolist(), job.sample.tolist(), job.key.tolist()
        self._replacements: list[Replacement] = []
        self._painting = -1
        self._reading = self._transforming = 0.0
        self._downloads = {
            feed: feed.source._download(job.sample[job.part == part].tolist())
            for part, feed in enumerate(task.feeds)
            if feed.is_remote
        }

    def finish(self, allocate: Allocate, heartbeat: Heartbeat) -> Loaded:
        self._heartbeat = heartbeat
        started, decoded = time.perf_counter(), scratch.decode_seconds
        every_row = range(len(self._parts))
        if self._task.collate_fn is None and not any(self._task.feeds[part].changes_items for part in self._parts):
            stacks = EarlyStacks(len(every_row), allocate)
            rows = [stacks.place(row, self._read(row)) for row in every_row]
        elif self._task.runs_user_code:
            rows = [self._prepare(row) for row in every_row]
        else:  # system calls between the chains would make those take twice as long
            rows = [self._transform(row, item) for row, item in enumerate([*map(self._read, every_row)])]
        decoded_early = scratch.decode_seconds - decoded
        batch = self._collate(rows, allocate)

        job = self.job._replace(sample=np.array(self._samples, np.int64), substitutes=None)
        if job.valid is not None:
            self._replacements = [replacement for replacement in self._replacements if job.valid[replacement.row]]
            job = job._replace(valid=job.valid & (job.sample == self.job.sample))
        if isinstance(batch, MutableMapping):
            if self._task.collate_fn is None:
                batch.setdefault("source", [self._task.feeds[part].name for part in self._parts])
                batch.setdefault("index", torch.from_numpy(job.sample.copy()))
            if job.valid is not None:
                batch.setdefault("valid", torch.from_numpy(job.valid.copy()))

        seconds = {"read": self._reading, "decode": scratch.decode_seconds - decoded}
        seconds["transform"] = max(0.0, self._transforming - decoded_early)
        seconds["assemble"] = max(0.0, time.perf_counter() - started - sum(seconds.values()))
        return Loaded(batch, job, self._replacements, seconds)

    def _prepare(self, row: int) -> Any:
        """The row's sample, read and taken through its chain. Pixels stay undecoded unless user code needs them."""
        return self._transform(row, self._read(row))

    def _read(self, row: int) -> Any:
        part, started = self._parts[row], time.perf_counter()
        while True:
            self._heartbeat.beat(part, self._samples[row])
            try:
                item = self._fetch(self._task.feeds[part], self._samples[row], self._keys[row])
                self._reading += time.perf_counter() - started
                return item
            except Exception as error:
                self._substitute(row, error)

    def _transform(self, row: int, item: Any) -> Any:
        feed, started = self._task.feeds[self._parts[row]], time.perf_counter()
        self._heartbeat.beat(self._parts[row], self._samples[row])
        try:
            if feed.built_in:
                item = feed.chain.run(item, Generator(self._keys[row]))
            elif feed.chain:
                item = feed.chain.run_on_item(item, Generator(self._keys[row]), **feed.conventions)
            if self._task.collate_fn is not None and type(item) is Draft:
                item = {"source": feed.name, "index": self._samples[row], **realise(item)}
        except Exception as error:
            self._substitute(row, error)
            return self._prepare(row)
        self._transforming += time.perf_counter() - started
        return item

    def _fetch(self, feed: Feed, sample: int, key: int) -> Any:
        """Read a sample, waiting out I/O errors that may pass."""
        retries, failed_before, read = 0, False, storage.read
        if downloads := self._downloads.get(feed):
            read = functools.partial(downloads.read, check=self._heartbeat.check)
        while True:
            if feed.runs_user_code:
                seed_generators(key)
            try:
                return feed.source._draft(sample, read) if feed.built_in else feed.source[sample]
            except Exception as error:
                if _may_pass(error) and retries < len(_RETRY_DELAYS):
                    self._sleep(_RETRY_DELAYS[retries])
                    retries += 1
                elif feed.built_in or _may_pass(error) or _is_bug(error) or self.job.substitutes is None:
                    raise
                elif failed_before:
                    raise _Unusable from error
                else:
                    failed_before = True

    def _sleep(self, seconds: float) -> None:
        for _ in range(round(seconds / _RETRY_DELAYS[0])):
            self._heartbeat.check()
            time.sleep(_RETRY_DELAYS[0])

    def _collate(self, rows: list[Any], allocate: Allocate) -> Any:
        task = self._task
        while True:
            self._begin_row(-1)
            try:
                if task.collate_fn is None:
                    return collate_rows(rows, allocate, self._begin_row, convert_later=task.convert_later)
                seed_generators(fold(self._keys[0], 2**32 + self.job.step))
                return task.collate_fn(rows)
            except Exception as error:
                if (row := self._painting) < 0:
                    raise task.error(self.job.step, -1, -1, f"could not be collated: {_describe(error)}") from error
                self._substitute(row, error)
            rows[row] = self._prepare(row)  # its size may differ, so the batch is laid out again

    def _begin_row(self, row: int) -> None:
        self._painting = row
        if row < 0:
            self._heartbeat.beat(-1, -1)
        else:
            self._heartbeat.beat(self._parts[row], self._samples[row])

    def _substitute(self, row: int, failure: Exception) -> None:
        """Put the row's next substitute in place of a bad sample. Raise for any other failure."""
        if isinstance(failure, BadFile):
            file, problem, cause = failure.file, f"{failure.reason}.", failure.__cause__
        elif isinstance(failure, _Unusable):
            file, problem, cause = None, f"failed with {_describe(failure.__cause__)}", failure.__cause__
        else:
            raise self._error(row, f"failed with {_describe(failure)}") from failure
        if self.job.substitutes is None:
            raise self._error(row, f"{problem} Mend or remove the file, or pass on_error='replace'.", file) from cause
        error = self._error(row, problem, file)
        tried = [replacement.error for replacement in self._replacements if replacement.row == row]
        untried = (s for s in self.job.substitutes[row].tolist() if all(s != e.index for e in (*tried, error)))
        if (substitute := next(untried, None)) is None:
            first = (*tried, error)[0]
            advice = "No substitute could be loaded either, so most of its source or aspect group is bad. Check it."
            raise SampleError(f"{first} {advice}", first.source, first.index, first.file, first.step) from cause
        self._replacements.append(Replacement(row, error))
        self._samples[row] = substitute

    def _error(self, row: int, problem: str, file: str | None = None) -> Any:
        return self._task.error(self.job.step, self._parts[row], self._samples[row], problem, file)


def _describe(error: BaseException | None) -> str:
    text = str(error) if isinstance(error, MixfeedError) else f"{type(error).__name__}: {error}"
    return text if text.endswith((".", "?")) else f"{text}."


def _may_pass(error: Exception) -> bool:
    if isinstance(error, (TimeoutError, ConnectionError, InterruptedError, BlockingIOError)):
        return True
    # Pillow's errors for damaged files are OSErrors too, with no number or with that of a bad seek.
    return isinstance(error, OSError) and error.errno not in (None, errno.EINVAL) and not storage.is_permanent(error)


def _is_bug(error: Exception) -> bool:
    """Whether a dataset's failure is its code's fault: by its kind, or because it arose in the dataset's transform."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
    return isinstance(error, _BUGS) or any(module.startswith(_TRANSFORM_PACKAGES) for module in modules)
