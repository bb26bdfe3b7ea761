"""A job's rows, each read and taken through its chain. A bad sample is replaced wherever it shows."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from mixfeed._base.errors import BadFile, MixfeedError, SampleError
from mixfeed._base.keys import fold
from mixfeed._base.retry import retrying
from mixfeed._batch.failures import Substitutes, Unusable, may_be_bad_sample, may_pass
from mixfeed._batch.feed import Feed
from mixfeed._batch.heartbeat import Heartbeat
from mixfeed._decode.clip import Clip
from mixfeed._decode.picture import Picture
from mixfeed._plan.job import Job
from mixfeed._sample.layers import root_of
from mixfeed._sample.renderer import Progress, Renderer
from mixfeed._sample.sample import Sample
from mixfeed._storage.files import Blob, Read, read_blob
from mixfeed.transforms._chain import Chain
from mixfeed.transforms._draw import JOINING_AHEAD, NOTHING_AHEAD, Context, Draw
from mixfeed.transforms._step import Step, count_partners

_SECONDS_BETWEEN_CHECKS = 0.05


class Rows:
    """The batch's own rows come first, and then their mates and partners. Remote reads begin at once.

    Attributes:
        feeds: Each row's part.
        samples: Each row's sample, as substitutes have left it.
        warnings: Those that loading has given, each under the name of the source at hand.
        read_others: The rows beyond the batch's own that were needed.
    """

    heartbeat: Heartbeat

    def __init__(self, job: Job, feeds: Sequence[Feed], seed: int) -> None:
        self._own_count = len(job.part)
        job = job.with_others()
        self._job = job
        self._context = Context(seed, job.step)
        self.parts: list[int] = job.part.tolist()
        self.feeds = [feeds[part] for part in self.parts]
        self.substitutes = Substitutes(job, self.feeds, self._own_count)
        self.samples = self.substitutes.samples
        self.keys = self.substitutes.keys
        self.chains = {feed: feed.chains.at(job.step) for feed in dict.fromkeys(self.feeds)}
        self.warnings: dict[str, None] = {}
        self._row_at_hand = 0
        self.read_others: set[int] = set()
        self._decodings = {feed: feed.decoding() for feed in self.chains}
        self._opening_seconds = 0.0
        self._late_reads = _LateReads()
        self._before_mixing: dict[tuple[int, int], Sample] = {}
        self._downloads = {
            feed: feed.source._begin_downloads(
                (sample for sample, own in zip(self.samples, self.feeds) if own is feed), self._decodings[feed].reduces
            )
            for feed in self.chains
            if feed.is_remote
        }

    @property
    def reading_seconds(self) -> float:
        return self._opening_seconds + self._late_reads.seconds

    @property
    def decoding_seconds(self) -> float:
        return sum(decoding.seconds for decoding in self._decodings.values())

    def begin(self, row: int) -> None:
        self._row_at_hand = row
        self.heartbeat.beat(self.parts[row], self.samples[row])

    @property
    def progress(self) -> Progress:
        return Progress(self.heartbeat.cells, self.parts, self.samples, self.begin)

    def hear(self, warning: str) -> None:
        self.warnings[f"Source {self.feeds[self._row_at_hand].name!r}: {warning}"] = None

    def read(self, row: int) -> Any:
        """A lazy sample from a built-in source, or a user's item."""
        started = time.perf_counter()
        while True:
            self.begin(row)
            self._late_reads.is_opening = True
            try:
                item = self._read_patiently(row)
            except Exception as error:
                self.substitutes.replace(row, error)
            else:
                self._opening_seconds += time.perf_counter() - started
                return item
            finally:
                self._late_reads.is_opening = False

    def transform(self, row: int, item: Any = None) -> Any:
        """The row through its whole chain. ``item`` is what ``read`` gave, for a chain that does not mix rows."""
        feed = self.feeds[row]
        chain = self.chains[feed]
        if chain.mixes:
            return self._through_segments(row, len(chain.segments()))
        self.begin(row)
        return feed.transform(item, chain, self._draw(row, self.keys[row], chain, []))

    def blame(self, row: int, failure: Exception) -> None:
        """Replace the bad sample, which is the row's or one of its partners'. Raise for any other failure."""
        owner = failure.owner if isinstance(failure, BadFile) else None
        self.substitutes.replace(row if owner is None else owner, failure)

    # Reading.

    def _read_patiently(self, row: int, is_second_chance: bool = False) -> Any:
        """Wait out I/O errors that may pass. A user's dataset must fail twice before its sample counts as bad."""
        feed = self.feeds[row]
        read = self._remote_reader(feed) if feed.is_remote else read_blob
        read = functools.partial(self._late_reads.read, read, self.heartbeat)
        sleep = functools.partial(_sleep, self.heartbeat)
        arguments = self.samples[row], self.keys[row], self.chains[feed], read, self._decodings[feed]
        try:
            try:
                return feed.read(*arguments)
            except Exception as error:
                return retrying(lambda: feed.read(*arguments), error, may_pass=may_pass, sleep=sleep)
        except Exception as error:
            if not feed.source._is_users or self._job.substitutes is None or not may_be_bad_sample(error):
                raise
            if is_second_chance:
                raise Unusable from error
        return self._read_patiently(row, is_second_chance=True)

    def _remote_reader(self, feed: Feed) -> Read:
        return functools.partial(self._downloads[feed].read, check=self.heartbeat.check)

    # Partners.

    def _draw(self, row: int, key: int, chain: Chain, done: list[Step]) -> Draw:
        others = self._job.others
        if others is None or not (chain.partners or chain.mixes):
            return Draw(key, self._context)
        # The steps that are done have had the first partners.
        first = count_partners(done) if done and chain.partners else 0
        return Draw(key, _Partners(self, self.feeds[row], self._context, iter(others.partners[row][first:])), done)

    def partner(self, row: int, steps: Sequence[Step], partners: _Partners) -> Sample:
        """A partner's row through ``steps``. Partners of its own come from the same ``partners``."""
        feed = self.feeds[row]
        self.read_others.add(row)
        item = self.read(row)
        for picture in _pictures_in(item):
            picture.owner = row
        try:
            draw = Draw(self.keys[row], partners.without_mate(), [], JOINING_AHEAD)
            sample = _as_sample(feed.transform(item, self.chains[feed], draw, steps))
        except BadFile:  # the row that asked is begun again, so that its other partners stay the same
            raise
        except Exception as error:
            self.substitutes.replace(row, error)
            raise
        return sample

    # Mixing. A chain is cut before each step that mixes, and a row's sample at that point serves its mate too.

    def draw_before_mixing(self) -> None:
        """Draw the rows that are to be mixed in one run of the renderer. One that fails is left for ``_drawn``.

        Python is several times slower just after a decode, which has emptied the processor's caches.
        """
        mates = self._job.others.mates if self._job.others else {}
        own = [row for row in range(self._own_count) if row in mates and not self.feeds[row].runs_user_code]
        if not own:
            return
        renderer = Renderer(self.progress)
        samples = {}
        for row in dict.fromkeys([*own, *(mates[row] for row in own)]):
            renderer.begin_row(row)
            try:
                samples[row] = self._ready_to_mix(row, 1, renderer)
            except SampleError:
                raise
            except Exception as error:
                renderer.fail(error)
        failures = renderer.run()
        self._before_mixing |= {(row, 1): sample for row, sample in samples.items() if row not in failures}

    def _through_segments(self, row: int, count: int) -> Any:
        feed = self.feeds[row]
        chain = self.chains[feed]
        *earlier, last = chain.segments()[:count]
        ahead = NOTHING_AHEAD if count == len(chain.segments()) else JOINING_AHEAD
        if not earlier:
            draw = self._draw(row, self.keys[row], chain, [])
            draw.ahead = ahead
            return feed.transform(self.read(row), chain, draw, last)
        assert self._job.others is not None
        sample = self._drawn(row, count - 1).copy()
        mate = self._job.others.mates.get(row)
        key = fold(self.keys[row], count)
        draw = self._draw(row, key, chain, [step for segment in earlier for step in segment])
        draw.ahead = ahead
        draw.context.mate = None if mate is None else self._drawn(mate, count - 1)
        self.begin(row)
        if feed.runs_user_code:
            feed.seed(key)
        return chain.run(sample, draw, last)

    def _drawn(self, row: int, count: int) -> Sample:
        """The row after so many segments, with nothing left to decode."""
        if row >= self._own_count:
            self.read_others.add(row)
        while (row, count) not in self._before_mixing:
            try:
                self._before_mixing[row, count] = self._ready_to_mix(row, count)
            except Exception as error:
                self.blame(row, error)
        return self._before_mixing[row, count]

    def _ready_to_mix(self, row: int, count: int, renderer: Renderer | None = None) -> Sample:
        sample = _as_sample(self._through_segments(row, count))
        sample.draw_now(renderer)
        self.chains[self.feeds[row]].segments()[count][0].make_label_soft(sample)
        return sample


class _LateReads:
    """A clip reads its frames after its row has been opened. Those reads are timed, and tried again, one by one."""

    def __init__(self) -> None:
        self.is_opening = False
        self.seconds = 0.0
        self._busy_until = 0.0

    def read(self, read: Callable[..., np.ndarray], heartbeat: Heartbeat, blob: Blob, **options: Any) -> np.ndarray:
        if self.is_opening:
            return read(blob, **options)
        started = time.perf_counter()
        try:
            return read(blob, **options)
        except OSError as error:
            sleep = functools.partial(_sleep, heartbeat)
            return retrying(lambda: read(blob, **options), error, may_pass=may_pass, sleep=sleep)
        finally:
            started = max(started, self._busy_until)  # several threads may have been waiting at once
            self._busy_until = time.perf_counter()
            self.seconds += self._busy_until - started


def _sleep(heartbeat: Heartbeat, seconds: float) -> None:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        heartbeat.check()
        time.sleep(min(seconds, _SECONDS_BETWEEN_CHECKS))


class _Partners(Context):
    """Hands a row its partners, in turn."""

    def __init__(self, rows: Rows, feed: Feed, context: Context, partners: Iterator[int]) -> None:
        super().__init__(context.seed, context.step)
        self._rows = rows
        self._feed = feed
        self._partners = partners

    def partner(self, steps: Sequence[Any]) -> Sample:
        return self._rows.partner(next(self._partners), steps, self)

    def count_classes(self) -> int | None:
        return self._feed.class_count

    def without_mate(self) -> _Partners:
        return _Partners(self._rows, self._feed, self, self._partners)


def _as_sample(item: Any) -> Sample:
    if type(item) is not Sample:
        raise MixfeedError(f"Samples that are mixed need an image, but the steps before give a {type(item).__name__}.")
    return item


def _pictures_in(item: Any) -> list[Any]:
    item = item.values if type(item) is Sample else item
    values = item.values() if isinstance(item, Mapping) else item if isinstance(item, tuple) else [item]
    return [root for root in map(root_of, values) if isinstance(root, (Picture, Clip)) and hasattr(root, "owner")]
