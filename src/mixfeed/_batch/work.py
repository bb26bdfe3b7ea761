"""One job on its way to a batch: read, transform, render, collate."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from mixfeed._base.keys import fold
from mixfeed._base.log import redirected
from mixfeed._base.seeding import seed_generators
from mixfeed._batch.blanking import blank_item, blank_row
from mixfeed._batch.failures import Replacement, describe, error_at
from mixfeed._batch.feed import Feed
from mixfeed._batch.heartbeat import Heartbeat
from mixfeed._batch.probing import Probes
from mixfeed._batch.rows import Rows
from mixfeed._plan.job import Job
from mixfeed._sample.deferred import Narrowed
from mixfeed._sample.sample import Sample
from mixfeed._sample.stacking import Allocate, Stacker
from mixfeed._sample.table import Example, Table, render
from mixfeed.fields import Mask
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
    """Leave it to whoever receives the batch to widen masks to int64."""


class Work:
    """A job under way. Its remote reads begin at once, while earlier jobs are still being decoded."""

    def __init__(self, job: Job, feeds: Sequence[Feed], seed: int, assembly: Assembly, probes: Probes) -> None:
        self.job = job
        self._probes = probes
        self._assembly = assembly
        self._rows = Rows(job, feeds, seed)
        self._count = len(job.part)

    def finish(self, allocate: Allocate, heartbeat: Heartbeat) -> Loaded:
        rows = self._rows
        rows.heartbeat = heartbeat
        heartbeat.beat(-1, -1)
        self._probes.check(in_worker=True)
        started = time.perf_counter()
        stacker = Stacker(self._count, allocate)
        with redirected(rows.hear):
            items = self._items(stacker)
            transforming = time.perf_counter() - started - rows.reading_seconds - rows.decoding_seconds
            batch = self._collate(items, allocate, stacker)
        job = self.job._replace(sample=np.array(rows.samples[: self._count], np.int64), substitutes=None, others=None)
        replacements = rows.substitutes.replacements
        if job.valid is not None:
            replacements = [replacement for replacement in replacements if job.valid[replacement.row]]
            job = job._replace(valid=self._counted())
        if isinstance(batch, MutableMapping):
            self._add_draws(batch, job)

        seconds = {"read": rows.reading_seconds, "decode": rows.decoding_seconds}
        has_steps = any(chain.steps for chain in rows.chains.values())
        seconds["transform"] = max(0.0, transforming) if has_steps else 0.0
        seconds["assemble"] = max(0.0, time.perf_counter() - started - sum(seconds.values()))
        return Loaded(
            batch, job, replacements, seconds, list(rows.warnings), [rows.parts[row] for row in rows.read_others]
        )

    # The rows.

    def _items(self, stacker: Stacker) -> list[Any]:
        """Each row's sample, through its chain. Pixels stay undecoded unless user code or mixing needs them."""
        rows = self._rows
        rows.draw_before_mixing()
        # User code is seeded for a row's reading and its chain together. Otherwise all is read first, since system
        # calls between the chains would make those take twice as long.
        items: Any = map(self._read, range(self._count))
        if self._assembly.collate_fn is not None:
            return [self._finished(row, item) for row, item in enumerate(items)]
        if not any(feed.runs_user_code for feed in rows.chains):
            return [self._finished(row, item) for row, item in enumerate(list(items))]
        return [stacker.place(row, self._finished(row, item)) for row, item in enumerate(items)]

    def _read(self, row: int) -> Any:
        """A row that is mixed is read when it, or its mate, is first needed."""
        rows = self._rows
        return None if rows.chains[rows.feeds[row]].mixes else rows.read(row)

    def _finished(self, row: int, item: Any) -> Any:
        try:
            item = self._rows.transform(row, item)
            return self._finish_sample(row, item) if type(item) is Sample else item
        except Exception as error:
            return self._again(row, error)

    def _again(self, row: int, failure: Exception) -> Any:
        self._rows.blame(row, failure)
        return self._finished(row, self._read(row))

    def _finish_sample(self, row: int, sample: Sample) -> Any:
        feed = self._rows.feeds[row]
        if self._assembly.collate_fn is not None:
            sample.check_frames_are_picked()
            return {"source": feed.name, "index": self._rows.samples[row], **render(sample, placed=True)}
        return feed.finished(sample)

    # The batch.

    def _collate(self, items: list[Any], allocate: Allocate, stacker: Stacker) -> Any:
        """Samples make a table, unless the user gave a function. Other rows are stacked as by ``DataLoader``."""
        rows = self._rows
        collate = self._assembly.collate_fn
        if collate is not None:
            seed_generators(fold(rows.keys[0], 2**32 + self.job.step))
        else:
            rows.heartbeat.beat(-1, -1)
            are_partial = all(type(item) is Sample and item.schema.is_partial for item in items)
            examples = self._probes.examples(rows.feeds[0], self.job.step, are_partial=are_partial)
            are_stacked = all(feed.is_stacked(item) for feed, item in zip(rows.feeds, items))
            if not are_stacked or self._assembly.pad_to_multiple > 1 or (examples and as_values(items[0])):
                return self._tabulate(items, allocate, examples)
        for row in self._uncounted_rows():
            items[row] = blank_item(items[row], rows.feeds[row].kinds)
        return self._on_whole_batch(collate or stacker.collate, items)

    def _tabulate(self, items: list[Any], allocate: Allocate, examples: Mapping[str, Example]) -> dict[str, Any]:
        _, pad_to_multiple, convert_later, narrows = self._assembly
        options = {"examples": examples, "convert_later": convert_later, "pad_to_multiple": pad_to_multiple}
        table = None
        while True:
            items = [item if type(item) is Sample else self._adopt(row, item) for row, item in enumerate(items)]
            table = self._on_whole_batch(Table, items, allocate, placed=True, earlier=table, **options)
            failures = table.render(self._rows.progress)
            if not failures:
                break
            for row in sorted(failures):  # a substitute's size may differ, so the batch is laid out again
                items[row] = self._again(row, failures[row])
        batch = self._on_whole_batch(table.complete)
        for row in self._uncounted_rows():
            blank_row(batch, row, table.kinds | self._rows.feeds[row].kinds)
        masks = [name for name, kind in table.kinds.items() if narrows and type(kind) is Mask and name in batch]
        return batch | {name: Narrowed.of(batch[name]) for name in masks}

    def _adopt(self, row: int, item: Any) -> Sample:
        """A row that no chain has made a sample of."""
        feed = self._rows.feeds[row]
        return self._on_whole_batch(lambda: feed.finished(feed.as_sample(item)))

    def _counted(self) -> np.ndarray:
        """In an evaluation: the rows that are neither filler nor substitutes."""
        return self.job.valid & (self.job.sample == self._rows.samples[: self._count])

    def _uncounted_rows(self) -> list[int]:
        return [] if self.job.valid is None else np.flatnonzero(~self._counted()).tolist()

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
