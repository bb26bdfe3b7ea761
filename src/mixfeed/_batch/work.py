"""One job on its way to a batch: read, transform, render, collate."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, MutableMapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from mixfeed._base.errors import MixfeedError
from mixfeed._base.keys import fold
from mixfeed._base.retry import retrying
from mixfeed._base.seeding import seed_generators
from mixfeed._batch.failures import Replacement, Substitutes, Unusable, describe, error_at, may_be_bad_sample, may_pass
from mixfeed._batch.feed import Feed
from mixfeed._batch.heartbeat import Heartbeat
from mixfeed._pixels.decode.encoded import Stopwatch
from mixfeed._plan.job import Job
from mixfeed._sample.items import Allocate, EarlyStacks, collate_items
from mixfeed._sample.render import render
from mixfeed._sample.sample import LazySample
from mixfeed._sample.table import Example, Table
from mixfeed._storage.blobs import read_blob
from mixfeed._storage.reading import Read
from mixfeed.fields._adoption import adopt
from mixfeed.fields._items import as_values
from mixfeed.transforms._base import Draw

_SECONDS_BETWEEN_CHECKS = 0.05


class Loaded(NamedTuple):
    batch: Any
    job: Job
    """As loaded: with the substitutes' samples, and their rows no longer valid."""
    replacements: list[Replacement]
    seconds: dict[str, float]
    notes: list[str]
    """Warnings, each of which a loader gives once."""


class Work:
    """A job under way. Its remote reads begin at once, while earlier jobs are still being decoded."""

    def __init__(
        self, job: Job, feeds: Sequence[Feed], collate_fn: Callable[[list[Any]], Any] | None, convert_later: bool
    ) -> None:
        self.job = job
        self._all_feeds = feeds
        self._collate_fn = collate_fn
        self._convert_later = convert_later
        self._parts: list[int] = job.part.tolist()
        self._keys: list[int] = job.key.tolist()
        self._feeds = [feeds[part] for part in self._parts]
        self._drawn_feeds = dict.fromkeys(self._feeds)
        self._substitutes = Substitutes(job)
        self._samples = self._substitutes.samples
        self._notes: dict[Feed, list[str]] = {feed: [] for feed in self._drawn_feeds}
        self._decoding = Stopwatch()
        self._reading = 0.0
        self._transforming = 0.0
        self._downloads = {
            feed: feed.source._download(sample for sample, own in zip(self._samples, self._feeds) if own is feed)
            for feed in self._drawn_feeds
            if feed.is_remote
        }

    def finish(self, allocate: Allocate, heartbeat: Heartbeat) -> Loaded:
        self._heartbeat = heartbeat
        started = time.perf_counter()
        early = EarlyStacks(len(self._parts), allocate) if self._items_pass_through() else None
        rows = self._rows(early)
        decoded_early = self._decoding.seconds
        batch = self._collate(rows, allocate, early)

        job = self.job._replace(sample=np.array(self._samples, np.int64), substitutes=None)
        replacements = self._substitutes.replacements
        if job.valid is not None:
            replacements = [replacement for replacement in replacements if job.valid[replacement.row]]
            job = job._replace(valid=job.valid & (job.sample == self.job.sample))
        if isinstance(batch, MutableMapping):
            self._add_draws(batch, job)

        seconds = {"read": self._reading, "decode": self._decoding.seconds}
        seconds["transform"] = max(0.0, self._transforming - decoded_early)
        seconds["assemble"] = max(0.0, time.perf_counter() - started - sum(seconds.values()))
        notes = [f"Source {feed.name!r}: {note}" for feed, own in self._notes.items() for note in dict.fromkeys(own)]
        return Loaded(batch, job, replacements, seconds, notes)

    def _items_pass_through(self) -> bool:
        return self._collate_fn is None and not any(feed.changes_items for feed in self._sharing_feeds())

    def _sharing_feeds(self) -> Sequence[Feed]:
        """The parts whose rows this batch may hold."""
        first = self._feeds[0]
        return [feed for feed in self._all_feeds if feed.shares_batches] if first.shares_batches else [first]

    def _rows(self, early: EarlyStacks | None) -> list[Any]:
        """Each row's sample, through its chain. Pixels stay undecoded unless user code needs them."""
        items: Any = map(self._read, range(len(self._parts)))
        if early is not None:
            return [early.place(row, item) for row, item in enumerate(items)]
        # User code is seeded for a row's reading and its chain together. Otherwise all is read first, since system
        # calls between the chains would make those take twice as long.
        if not any(feed.runs_user_code for feed in self._drawn_feeds) and self._collate_fn is None:
            items = list(items)
        return [self._transform(row, item) for row, item in enumerate(items)]

    # One row. A bad sample is replaced wherever it shows.

    def _read(self, row: int) -> Any:
        started = time.perf_counter()
        while True:
            self._begin_row(row)
            try:
                item = self._read_patiently(row)
            except Exception as error:
                self._substitutes.replace(row, self._feeds[row], error)
            else:
                self._reading += time.perf_counter() - started
                return item

    def _read_patiently(self, row: int, is_second_chance: bool = False) -> Any:
        """Wait out I/O errors that may pass. A user's dataset must fail twice before its sample counts as bad."""
        feed = self._feeds[row]
        arguments = self._samples[row], self._keys[row], self._reader(feed), self._decoding, self._notes[feed]
        try:
            try:
                return feed.read(*arguments)
            except Exception as error:
                return retrying(lambda: feed.read(*arguments), error, may_pass=may_pass, sleep=self._sleep)
        except Exception as error:
            if feed.built_in or self.job.substitutes is None or not may_be_bad_sample(error):
                raise
            if is_second_chance:
                raise Unusable from error
        return self._read_patiently(row, is_second_chance=True)

    def _reader(self, feed: Feed) -> Read:
        if feed.is_remote:
            return functools.partial(self._downloads[feed].read, check=self._heartbeat.check)
        return read_blob

    def _sleep(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            self._heartbeat.check()
            time.sleep(min(seconds, _SECONDS_BETWEEN_CHECKS))

    def _transform(self, row: int, item: Any) -> Any:
        feed = self._feeds[row]
        started = time.perf_counter()
        self._begin_row(row)
        try:
            item = feed.transform(item, Draw(self._keys[row]))
            if type(item) is LazySample:
                item = self._finish_row(row, item)
        except Exception as error:
            return self._replace(row, error)
        self._transforming += time.perf_counter() - started
        return item

    def _finish_row(self, row: int, sample: LazySample) -> Any:
        feed = self._feeds[row]
        finished: Any = sample
        if self._collate_fn is None:
            feed.finish(sample)
        else:
            finished = {"source": feed.name, "index": self._samples[row], **render(sample)}
        self._notes[feed] += sample.notes
        for view in sample.branches or ():
            self._notes[feed] += view.notes
        return finished

    def _replace(self, row: int, failure: Exception) -> Any:
        self._substitutes.replace(row, self._feeds[row], failure)
        return self._transform(row, self._read(row))

    def _begin_row(self, row: int) -> None:
        self._heartbeat.beat(self._parts[row], self._samples[row])

    # The batch.

    def _collate(self, rows: list[Any], allocate: Allocate, early: EarlyStacks | None) -> Any:
        if self._collate_fn is not None:
            seed_generators(fold(self._keys[0], 2**32 + self.job.step))
            return self._on_whole_batch(self._collate_fn, rows)
        examples = self._examples(rows) if early is None else {}
        # DataLoader could not collate a PIL image, so there is no behaviour of its to keep.
        are_plain_items = LazySample not in map(type, rows) and not _holds_pil_image(rows[0])
        if are_plain_items and not (examples and as_values(rows[0])):
            return self._on_whole_batch(collate_items, rows, allocate, early)

        table = None
        while True:
            rows = [row if type(row) is LazySample else self._adopt(place, row) for place, row in enumerate(rows)]
            options = {"examples": examples, "convert_later": self._convert_later, "earlier": table}
            table = self._on_whole_batch(Table, rows, allocate, **options)
            failures = table.render(self._begin_row)
            if not failures:
                return self._on_whole_batch(table.complete)
            for row in sorted(failures):  # a substitute's size may differ, so the batch is laid out again
                rows[row] = self._replace(row, failures[row])

    def _examples(self, rows: list[Any]) -> dict[str, Example]:
        """The fields that the batch must have although its rows may not."""
        complete = {feed for feed, row in zip(self._feeds, rows) if not getattr(row, "may_lack_fields", False)}
        self._heartbeat.beat(-1, -1)
        examples: dict[str, Example] = {}
        for feed in self._sharing_feeds():
            if feed not in complete:
                examples = feed.examples() | examples
        return examples

    def _adopt(self, row: int, item: Any) -> LazySample:
        """A row that no chain has made a sample of."""

        def adopted() -> LazySample:
            values = as_values(item)
            if values is None:
                raise MixfeedError(
                    f"A {type(item).__name__} cannot share a batch with images. Let the dataset give a dict with "
                    "'image', an image or (image, label); or set alone=True on its part; or pass a collate_fn."
                )
            return self._finish_row(row, adopt(values, self._feeds[row].conventions))

        return self._on_whole_batch(adopted)

    def _on_whole_batch(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        self._heartbeat.beat(-1, -1)
        try:
            return function(*arguments, **options)
        except Exception as error:
            raise error_at(self.job.step, None, -1, f"could not be collated: {describe(error)}") from error

    def _add_draws(self, batch: MutableMapping[str, Any], job: Job) -> None:
        if self._collate_fn is None:
            batch.setdefault("source", [feed.name for feed in self._feeds])
            batch.setdefault("index", torch.from_numpy(job.sample.copy()))
        if job.valid is not None:
            batch.setdefault("valid", torch.from_numpy(job.valid.copy()))


def _holds_pil_image(item: Any) -> bool:
    return isinstance((as_values(item) or {}).get("image"), Image.Image)
