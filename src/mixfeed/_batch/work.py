"""One job on its way to a batch: read, transform, render, collate."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from mixfeed._base.errors import MixfeedError
from mixfeed._base.keys import fold
from mixfeed._base.log import redirected
from mixfeed._base.seeding import seed_generators
from mixfeed._batch.blanking import blank_item, blank_row
from mixfeed._batch.failures import Replacement, describe, error_at
from mixfeed._batch.feed import Feed
from mixfeed._batch.heartbeat import Heartbeat
from mixfeed._batch.probing import examples_of
from mixfeed._batch.rows import Rows
from mixfeed._plan.job import Job
from mixfeed._sample.deferred import Narrowed
from mixfeed._sample.items import Allocate, EarlyStacks, collate_items
from mixfeed._sample.render import render
from mixfeed._sample.sample import LazySample
from mixfeed._sample.table import Example, Table
from mixfeed.fields import Mask
from mixfeed.fields._adoption import adopt
from mixfeed.fields._items import as_values


class Loaded(NamedTuple):
    batch: Any
    job: Job
    """As loaded: with the substitutes' samples, and their rows no longer valid."""
    replacements: list[Replacement]
    seconds: dict[str, float]
    warnings: list[str]
    """A loader gives each of them once."""
    other_parts: list[int]
    """The part of each mate and partner that was loaded beside the batch's own rows."""


class Assembly(NamedTuple):
    """How rows become a batch."""

    collate_fn: Callable[[list[Any]], Any] | None = None
    pad_to_multiple: int = 1
    convert_later: bool = False
    """Leave a chain's last conversion to whoever receives the batch."""
    narrows: bool = False
    """Leave it to widen masks too."""


class Work:
    """A job under way. Its remote reads begin at once, while earlier jobs are still being decoded."""

    def __init__(self, job: Job, feeds: Sequence[Feed], seed: int, assembly: Assembly) -> None:
        self.job = job
        self._all_feeds = feeds
        self._assembly = assembly
        self._rows = Rows(job, feeds, seed)
        self._count = len(job.part)

    def finish(self, allocate: Allocate, heartbeat: Heartbeat) -> Loaded:
        rows = self._rows
        rows.heartbeat = heartbeat
        started = time.perf_counter()
        early = EarlyStacks(self._count, allocate) if self._items_pass_through() else None
        with redirected(rows.hear):
            items = self._items(early)
            transforming = time.perf_counter() - started - rows.reading_seconds - rows.decoding_seconds
            batch = self._collate(items, allocate, early)

        job = self.job._replace(sample=np.array(rows.samples[: self._count], np.int64), substitutes=None, others=None)
        replacements = rows.substitutes.replacements
        if job.valid is not None:
            replacements = [replacement for replacement in replacements if job.valid[replacement.row]]
            job = job._replace(valid=job.valid & (job.sample == self.job.sample))
        if isinstance(batch, MutableMapping):
            self._add_draws(batch, job)

        seconds = {"read": rows.reading_seconds, "decode": rows.decoding_seconds}
        seconds["transform"] = 0.0 if early else max(0.0, transforming)
        seconds["assemble"] = max(0.0, time.perf_counter() - started - sum(seconds.values()))
        return Loaded(
            batch, job, replacements, seconds, list(rows.warnings), [rows.parts[row] for row in rows.read_others]
        )

    def _items_pass_through(self) -> bool:
        is_default = self._assembly.collate_fn is None and self._assembly.pad_to_multiple == 1
        return is_default and not any(
            feed.changes_items(feed.chains.at(self.job.step)) for feed in self._sharing_feeds()
        )

    def _sharing_feeds(self) -> Sequence[Feed]:
        """The parts whose rows this batch may hold."""
        first = self._rows.feeds[0]
        return [feed for feed in self._all_feeds if feed.shares_batches] if first.shares_batches else [first]

    # The rows.

    def _items(self, early: EarlyStacks | None) -> list[Any]:
        """Each row's sample, through its chain. Pixels stay undecoded unless user code or mixing needs them."""
        rows = self._rows
        every_row = range(self._count)
        if early is not None:
            return [early.place(row, rows.read(row)) for row in every_row]
        rows.draw_before_mixing()
        # User code is seeded for a row's reading and its chain together. Otherwise all is read first, since system
        # calls between the chains would make those take twice as long.
        items: Any = map(self._read, every_row)
        if not any(feed.runs_user_code for feed in rows.chains) and self._assembly.collate_fn is None:
            items = list(items)
        return [self._finished(row, item) for row, item in enumerate(items)]

    def _read(self, row: int) -> Any:
        """A row that is mixed is read when it, or its mate, is first needed."""
        rows = self._rows
        return None if rows.chains[rows.feeds[row]].mixes else rows.read(row)

    def _finished(self, row: int, item: Any) -> Any:
        try:
            item = self._rows.transform(row, item)
            return self._finish_sample(row, item) if type(item) is LazySample else item
        except Exception as error:
            return self._again(row, error)

    def _again(self, row: int, failure: Exception) -> Any:
        self._rows.blame(row, failure)
        return self._finished(row, self._read(row))

    def _finish_sample(self, row: int, sample: LazySample) -> Any:
        feed = self._rows.feeds[row]
        if self._assembly.collate_fn is not None:
            return {"source": feed.name, "index": self._rows.samples[row], **render(sample, placed=True)}
        feed.finish(sample)
        return sample

    # The batch.

    def _collate(self, items: list[Any], allocate: Allocate, early: EarlyStacks | None) -> Any:
        collate_fn, pad_to_multiple, convert_later, narrows = self._assembly
        if collate_fn is not None:
            seed_generators(fold(self._rows.keys[0], 2**32 + self.job.step))
            return self._on_whole_batch(collate_fn, self._blanked(items))
        examples = self._examples(items) if early is None else {}
        are_plain_items = LazySample not in map(type, items) and _can_be_stacked(items[0]) and pad_to_multiple == 1
        if are_plain_items and not (examples and as_values(items[0])):
            return self._on_whole_batch(collate_items, self._blanked(items), allocate, early)

        options = {"examples": examples, "convert_later": convert_later, "pad_to_multiple": pad_to_multiple}
        table = None
        while True:
            items = [item if type(item) is LazySample else self._adopt(row, item) for row, item in enumerate(items)]
            table = self._on_whole_batch(Table, items, allocate, placed=True, earlier=table, **options)
            failures = table.render(self._rows.progress)
            if not failures:
                batch = self._on_whole_batch(table.complete)
                for row in self._uncounted_rows():
                    blank_row(batch, row, table.kinds | self._rows.feeds[row].kinds)
                masks = [name for name, kind in table.kinds.items() if narrows and type(kind) is Mask and name in batch]
                return batch | {name: Narrowed.of(batch[name]) for name in masks}
            for row in sorted(failures):  # a substitute's size may differ, so the batch is laid out again
                items[row] = self._again(row, failures[row])

    def _uncounted_rows(self) -> list[int]:
        return [] if self.job.valid is None else [row for row in range(self._count) if not self._rows.counts(row)]

    def _blanked(self, items: list[Any]) -> list[Any]:
        for row in self._uncounted_rows():
            items[row] = blank_item(items[row], self._rows.feeds[row].kinds)
        return items

    def _examples(self, items: list[Any]) -> dict[str, Example]:
        """The fields that the batch must have although its rows may not."""
        complete = {feed for feed, item in zip(self._rows.feeds, items) if not getattr(item, "may_lack_fields", False)}
        self._rows.heartbeat.beat(-1, -1)
        examples: dict[str, Example] = {}
        for feed in self._sharing_feeds():
            if feed not in complete:
                examples = examples_of(feed, feed.chains.at(self.job.step)) | examples
        return examples

    def _adopt(self, row: int, item: Any) -> LazySample:
        """A row that no chain has made a sample of."""

        self._rows.begin(row)

        def adopted() -> LazySample:
            values = as_values(item)
            if values is None:
                raise MixfeedError(
                    f"A {type(item).__name__} cannot share a batch with images. Let the dataset give a dict with "
                    "'image', an image or (image, label); or set alone=True on its part; or pass a collate_fn."
                )
            return self._finish_sample(row, adopt(values, self._rows.feeds[row].conventions))

        return self._on_whole_batch(adopted)

    def _on_whole_batch(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        self._rows.heartbeat.beat(-1, -1)
        try:
            return function(*arguments, **options)
        except Exception as error:
            raise error_at(self.job.step, None, -1, f"could not be collated: {describe(error)}") from error

    def _add_draws(self, batch: MutableMapping[str, Any], job: Job) -> None:
        if self._assembly.collate_fn is None:
            batch.setdefault("source", [feed.name for feed in self._rows.feeds[: self._count]])
            batch.setdefault("index", torch.from_numpy(job.sample.copy()))
        if job.valid is not None:
            batch.setdefault("valid", torch.from_numpy(job.valid.copy()))


def _can_be_stacked(item: Any) -> bool:
    """A PIL image is no array, and the number of boxes differs from image to image."""
    values = as_values(item) or {}
    has_boxes = isinstance(item, Mapping) and getattr(values.get("boxes"), "ndim", 0) == 2
    return not (isinstance(values.get("image"), Image.Image) or has_boxes)
