"""Trying each part's first few samples before the run, so that what cannot work fails at once and not at a late step.

The samples are the same on every rank. They also tell which fields a batch must have although its rows may not.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from mixfeed._base.errors import BadFile, MixfeedError, counted
from mixfeed._base.log import redirected
from mixfeed._base.seeding import generator_states, generators_kept
from mixfeed._batch.examples import example_of_views, examples_of
from mixfeed._batch.feed import Feed
from mixfeed._decode.encoded import Decoding
from mixfeed._sample.sample import Sample
from mixfeed._sample.table import SAME_NUMBER_OF_VIEWS, Example, Table
from mixfeed._storage.files import Read, read_blob
from mixfeed.fields import Dense
from mixfeed.sources._opening import open_record
from mixfeed.sources._surveys import spread_rows
from mixfeed.transforms._chain import Chain
from mixfeed.transforms._containers import view_counts
from mixfeed.transforms._draw import JOINING_AHEAD, NOTHING_AHEAD, Ahead, Context, Draw
from mixfeed.transforms._mixing import ONE_LABEL_FOR_FOUR, CutMix, Mixer, Mosaic, has_one_label
from mixfeed.transforms._step import Step, ahead_of, every_step

_PROBED_SAMPLES = 4


class _Probed(NamedTuple):
    """A part's first samples at the end of one chain."""

    samples: list[Sample]
    are_items: bool
    """Whether, by themselves, they would be stacked as ``DataLoader`` stacks them."""


class Probes:
    """What a loader's parts are found to give.

    Args:
        feeds: The parts.
        has_table: False if a ``collate_fn`` decides what may share a batch.
    """

    def __init__(self, feeds: Sequence[Feed], has_table: bool) -> None:
        self._feeds = feeds
        self._sharing = [feed for feed in feeds if feed.shares_batches] if has_table else []
        self._is_checked = False
        self._probed: dict[tuple[Feed, Chain], _Probed] = {}
        self._examples: dict[Any, dict[str, Example]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_probed": {}, "_examples": {}}

    def check(self, *, in_worker: bool) -> None:
        """Refuse chains that cannot run, and parts that cannot share a batch.

        A user's code waits for the worker. Before a fork, it could open files or start threads that workers inherit.
        """
        if self._is_checked:
            return
        ready = [feed for feed in self._feeds if in_worker or feed.may_read_before_fork]
        for feed in self._feeds:
            for chain in feed.chains.all:
                _check_steps(feed, chain)
        with generators_kept(any(feed.runs_user_code for feed in ready)), redirected(lambda warning: None):
            for feed in self._feeds:
                for chain in feed.chains.all:
                    _check_frames_are_picked(feed, chain)
                    _check_there_are_frames(feed, chain, self._feeds)
            for feed in ready:
                for first_step, chain in zip(feed.chains.first_steps, feed.chains.all):
                    _check_demands(feed, chain)
                    if first_step or not feed.is_drawn_at(0):
                        self._of(feed, chain)
            self._check_sharing([feed for feed in self._sharing if feed in ready])
        self._is_checked = len(ready) == len(self._feeds)

    def examples(self, feed: Feed, step: int, *, are_partial: bool) -> dict[str, Example]:
        """The fields that a batch with rows of this part must have. Empty if its rows show them all, or need no table.

        ``are_partial`` says that every row has an empty target.
        """
        feeds = self._sharing if feed in self._sharing else [feed]
        if len(feeds) == 1 and not are_partial:
            return {}
        key = tuple((feed, feed.chains.at(step), feed.is_drawn_at(step)) for feed in feeds)
        if key not in self._examples:
            with redirected(lambda warning: None):  # batches warn
                self._examples[key] = self._find_examples(feeds, step)
        return self._examples[key]

    def _find_examples(self, feeds: Sequence[Feed], step: int) -> dict[str, Example]:
        if not self._need_table(feeds, step):
            return {}
        samples = {feed: self._of(feed, feed.chains.at(step)).samples for feed in feeds}
        drawn = [feed for feed in feeds if feed.is_drawn_at(step)]
        return examples_of(samples, drawn, self._views(feeds, step))

    def _views(self, feeds: Sequence[Feed], step: int) -> Example | None:
        """The views of the parts that are drawn, and of those that join them at another stage."""
        drawn = [feed for feed in feeds if feed.is_drawn_at(step)]
        together = set(drawn)
        for stage in _stages(feeds):
            alike = {
                feed for feed in feeds if feed.is_drawn_at(stage) and feed.chains.at(stage) is feed.chains.at(step)
            }
            together |= alike if alike.intersection(drawn) else set()
        chains = {feed: feed.chains.at(step) for feed in feeds if feed in together}
        if any(self._views_vary(feed, chain) for feed, chain in chains.items()):
            return None
        return example_of_views({feed: self._of(feed, chain).samples for feed, chain in chains.items()})

    def _views_vary(self, feed: Feed, chain: Chain) -> bool:
        seen = {len(sample.views) for sample in self._of(feed, chain).samples}
        return len(seen) > 1 or len(view_counts(chain.steps)) > 1

    def _need_table(self, feeds: Sequence[Feed], step: int) -> bool:
        chains = {feed: feed.chains.at(step) for feed in feeds}
        changed = [self._of(feed, chain) for feed, chain in chains.items() if feed.changes_items(chain)]
        if not all(probed.are_items for probed in changed):
            return True
        if not any(sample.views for probed in changed for sample in probed.samples):
            return False
        return len({len(one.views) for feed in feeds for one in self._of(feed, chains[feed]).samples}) > 1

    def _check_sharing(self, feeds: Sequence[Feed]) -> None:
        for step in _stages(feeds):
            drawn = [feed for feed in feeds if feed.is_drawn_at(step)]
            if len(drawn) < 2 or not self._need_table(drawn, step):
                continue
            try:
                for feed in drawn:
                    if self._views_vary(feed, feed.chains.at(step)):
                        raise MixfeedError(f"{SAME_NUMBER_OF_VIEWS} Those of {feed.name!r} do not. Give it one Views.")
                samples = [one for feed in drawn for one in self._of(feed, feed.chains.at(step)).samples[:1]]
                if samples:
                    views = self._views(drawn, step)
                    Table(samples, examples={"views": views} if views else None)
            except MixfeedError as error:
                names = [feed.name for feed in drawn]
                raise MixfeedError(
                    f"The parts {names} cannot share a batch, as they do from step {step:,}. {error}"
                ) from None

    def _of(self, feed: Feed, chain: Chain) -> _Probed:
        if (feed, chain) not in self._probed:
            rows = list(_probes(feed, chain, chain.steps, NOTHING_AHEAD))
            samples = []
            for row in rows:
                with contextlib.suppress(MixfeedError):  # a row without an image is reported when it is drawn
                    samples.append(feed.finished(feed.as_sample(row)))
            self._probed[feed, chain] = _Probed(samples, all(map(feed.is_stacked, rows)))
        return self._probed[feed, chain]


def _stages(feeds: Sequence[Feed]) -> list[int]:
    """The steps at which a weight or a chain changes."""
    return sorted({step for feed in feeds for step in (*feed.chains.first_steps, *feed.weights)})


def _check_steps(feed: Feed, chain: Chain) -> None:
    """What can be told without a sample."""
    if chain.moves and type(feed.kinds.get("flow")) is Dense:
        raise MixfeedError(
            f"Source {feed.name!r} declares 'flow' as Dense(), which does not turn or scale vectors when the image "
            "moves. Declare it as Flow(), or give it another name if it holds no vectors."
        )
    for place, outer in enumerate(chain.steps):
        for step in every_step([outer]):
            if isinstance(step, CutMix) and step.num_classes is not None:
                _check_after_cutmix(feed, chain.steps[place + 1 :])
            has_known_labels = isinstance(step, Mixer) and not feed.runs_user_code and "label" in feed.kinds
            classes = len(feed.source.classes) if has_known_labels else 0
            if classes and (step.num_classes or classes) < classes:  # type: ignore[attr-defined]
                raise MixfeedError(
                    f"Source {feed.name!r} has {classes:,} classes, but {step!r} has fewer. Raise num_classes."
                )


def _check_frames_are_picked(feed: Feed, chain: Chain) -> None:
    """Refuse a chain that would deliver a whole video file. No code is run that must wait for a worker."""
    source = feed.source
    may_pick = any(step.picks_frames or _is_users_transform(step) for step in every_step(chain.steps))
    needs_running = may_pick or source._runs_user_code
    if any(step.picks_frames for step in chain.steps) or (needs_running and not feed.may_read_before_fork):
        return
    for row in _rows_of_videos(feed):
        try:
            if needs_running:
                sample = _Probe(feed, chain, row).through(chain.steps if may_pick else [], NOTHING_AHEAD)
            else:
                sample = open_record(source._entry_of(row), _reader(feed, row), Decoding())
            sample = feed.as_sample(sample)
        except Exception:  # a sample that fails is reported when it is drawn
            continue
        try:
            sample.check_frames_are_picked()
        except MixfeedError as error:
            raise MixfeedError(f"Source {feed.name!r}: {error}") from None


def _check_there_are_frames(feed: Feed, chain: Chain, feeds: Sequence[Feed]) -> None:
    """A short clip repeats its last frame. That must not hide two mistakes, after which every row would be frozen."""
    source = feed.source
    for step in every_step(chain.steps):
        if step.least_frames > (source._window_length or math.inf):
            raise MixfeedError(
                f"Source {feed.name!r} has windows of {counted(source._window_length, 'frames')} from as_clips, but "
                f"{step!r} needs {step.least_frames}. The frames are picked already, so take that step out of its "
                "chain."
            )
        if step.least_frames > 1 and source._may_be_frames and not any(map(_may_have_clips, feeds)):
            raise MixfeedError(
                f"Source {feed.name!r} gives each frame as a still, which {step!r} would only repeat. Give the source "
                "clips=True. If repeated stills are what you want, then also call its as_frames()."
            )


def _may_have_clips(feed: Feed) -> bool:
    return feed.source._is_users or feed.source._length_column() is not None


def _rows_of_videos(feed: Feed) -> list[int]:
    """A few. A user's items must be read to tell, so the first stands for all."""
    source = feed.source
    if source._runs_user_code:
        return [0]
    if not source._has_videos:
        return []
    if source._is_users:  # whose lengths take every record, of which some may fail
        return list(spread_rows(len(source)))
    lengths = source._length_column()
    return [] if lengths is None else np.flatnonzero(lengths > 1)[:_PROBED_SAMPLES].tolist()


def _is_users_transform(step: Step) -> bool:
    return not step.runs_user_code and not type(step).__module__.startswith("mixfeed.")


def _reader(feed: Feed, row: int) -> Read:
    return feed.source._begin_downloads([row]).read if feed.is_remote else read_blob


def _check_after_cutmix(feed: Feed, later: Sequence[Step]) -> None:
    for step in every_step(later):
        crops = step.moves and step.crops
        if crops or isinstance(step, CutMix):
            advice = "Crop first" if crops else "Keep one, or put both in a RandomChoice"
            raise MixfeedError(
                f"Source {feed.name!r}: {type(step).__name__} follows CutMix, so the labels' shares would not be those "
                f"of the pixels that are left. {advice}."
            )


def _check_demands(feed: Feed, chain: Chain) -> None:
    """Refuse a step that no sample suits. A single one that does not is reported when it is drawn."""
    for place, outer in enumerate(chain.steps):
        for step in every_step([outer]):
            is_users = _is_users_transform(step)
            if not (step.has_demands or is_users):
                continue
            refusal = None
            for row in _probes(feed, chain, chain.steps[:place], ahead_of(chain.steps[place:], NOTHING_AHEAD)):
                try:
                    sample = feed.as_sample(row)
                    step.check(sample)
                    if isinstance(step, Mosaic) and has_one_label(sample):
                        _check_mosaic_of_labels(feed, step is outer, chain.steps[place + 1 :])
                    if is_users:
                        _check_users_transform(step, sample)
                    break
                except MixfeedError as error:
                    refusal = error
            else:
                if refusal is not None:
                    raise MixfeedError(f"Source {feed.name!r}: {refusal}") from None


def _check_mosaic_of_labels(feed: Feed, always_runs: bool, later: Sequence[Step]) -> None:
    """Each class's share of the area is a right label only if every row has one, and the areas stay as they are."""
    changes_areas = any((step.moves and step.crops) or isinstance(step, CutMix) for step in every_step(later))
    if changes_areas or not always_runs or feed.class_count is None:
        raise MixfeedError(ONE_LABEL_FOR_FOUR)


def _check_users_transform(step: Step, sample: Sample) -> None:
    before = generator_states()
    for key in range(_PROBED_SAMPLES):
        given = returned = (sample.views or [sample])[0].copy()
        with contextlib.suppress(Exception):  # which is reported with its sample when that is drawn
            returned = step.apply(given, Draw(key))  # type: ignore[attr-defined]
        if returned is not None and returned is not given:
            raise MixfeedError(
                f"{type(step).__name__}.apply must change the sample that it is given, and return nothing."
            )
    if generator_states() != before:
        raise MixfeedError(
            f"{type(step).__name__} uses the global random generators of Python, NumPy or torch, so its batches would "
            "not resume exactly. Take random numbers from its `draw`, or write it as a function of the sample."
        )


def _probes(feed: Feed, chain: Chain, steps: Sequence[Step], ahead: Ahead) -> Iterator[Any]:
    """The first rows after these steps. If every one is refused for its fields, so would all later ones be."""
    refusals = []
    count = min(len(feed.source), _PROBED_SAMPLES)
    for number in range(count):
        try:
            row = _Probe(feed, chain, number).through(steps, ahead)
        except Exception as error:  # a sample that fails is reported when it is drawn
            refusals += [error] if isinstance(error, MixfeedError) and not isinstance(error, BadFile) else []
        else:
            yield row
    if refusals and len(refusals) == count:
        raise MixfeedError(f"Source {feed.name!r}: {refusals[0]}") from None


class _Probe(Context):
    """One sample, which is its own partner and has no mate."""

    def __init__(self, feed: Feed, chain: Chain, number: int) -> None:
        super().__init__(seed=0, step=0)
        self._feed = feed
        self._chain = chain
        self._number = number

    def count_classes(self) -> int | None:
        return self._feed.class_count

    def partner(self, steps: Sequence[Any]) -> Sample:
        return self._feed.as_sample(self.through(steps, JOINING_AHEAD))

    def through(self, steps: Sequence[Step], ahead: Ahead) -> Any:
        feed = self._feed
        read = _reader(feed, self._number)
        item = feed.read(self._number, self._number, self._chain, read, Decoding())
        return feed.transform(item, self._chain, Draw(self._number, self, [], ahead), steps)
