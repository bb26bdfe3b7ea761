"""Learning what a part's rows hold from its first few samples, which are the same on every rank."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from mixfeed._base.errors import MixfeedError
from mixfeed._base.log import redirected
from mixfeed._base.seeding import generators_kept
from mixfeed._batch.feed import Feed
from mixfeed._decode.encoded import Decoding
from mixfeed._sample.sample import LazySample
from mixfeed._sample.table import Example
from mixfeed._storage.files import read_blob
from mixfeed.fields._adoption import adopt
from mixfeed.fields._items import as_values
from mixfeed.transforms._base import Step
from mixfeed.transforms._chain import Chain
from mixfeed.transforms._draw import Draw, Setting
from mixfeed.transforms._mixing import CutMix, Mixer

_PROBED_SAMPLES = 4


def examples_of(feed: Feed, chain: Chain) -> dict[str, Example]:
    """The fields that this part's rows have. A batch has them whichever rows were drawn."""
    if chain not in feed.examples:
        examples: dict[str, Example] = {}
        for sample in _probes(feed, chain, chain.steps):
            feed.finish(sample)
            main = sample.schema.branches or sample.schema.images[0]
            for name, kind in sample.schema.kinds.items():
                if name != main and (name not in examples or examples[name].value is None):
                    examples[name] = Example(kind, sample.values.get(name))
        feed.examples[chain] = examples
    return feed.examples[chain]


def check_demands(feed: Feed) -> None:
    """Refuse a chain that asks for a field which the part's samples lack."""
    for chain in feed.chains.all:
        for place, outer in enumerate(chain.steps):
            for step in Chain([outer]).every_step():
                if step._has_demands:
                    with generators_kept(feed.runs_user_code), redirected(lambda warning: None):  # batches warn
                        _check(feed, step, _probes(feed, chain, chain.steps[:place]))
                    if isinstance(step, CutMix) and step.num_classes is not None:
                        _check_after_cutmix(feed, Chain(chain.steps[place + 1 :]))


def _check_after_cutmix(feed: Feed, rest: Chain) -> None:
    for step in rest.every_step():
        if step._crops or isinstance(step, CutMix):
            advice = "Crop first" if step._crops else "Keep one, or put both in a RandomChoice"
            raise MixfeedError(
                f"Source {feed.name!r}: {type(step).__name__} follows CutMix, so the labels' shares would not be those "
                f"of the pixels that are left. {advice}."
            )


def _check(feed: Feed, step: Step, samples: Iterator[LazySample]) -> None:
    """One sample that suits the step is enough. The others are reported when they are drawn."""
    refusal = None
    for sample in samples:
        try:
            sample.prepare_to_move()
            step._check(sample)
            break
        except MixfeedError as error:
            refusal = error
    else:
        if refusal is not None:
            raise MixfeedError(f"Source {feed.name!r}: {refusal}") from None
    classes = len(feed.source.classes) if "label" in feed.kinds else 0
    if isinstance(step, Mixer) and not feed.runs_user_code and (step.num_classes or classes) < classes:
        raise MixfeedError(f"Source {feed.name!r} has {classes:,} classes, but {step!r} has fewer. Raise num_classes.")


def _probes(feed: Feed, chain: Chain, steps: Sequence[Step]) -> Iterator[LazySample]:
    for number in range(min(len(feed.source), _PROBED_SAMPLES)):
        sample = None
        with contextlib.suppress(Exception):  # a sample that fails is reported when it is drawn
            sample = _Probe(feed, chain, number).through(steps)
        if sample is not None:
            yield sample


class _Probe(Setting):
    """One sample, which is its own partner and has no mate."""

    def __init__(self, feed: Feed, chain: Chain, number: int) -> None:
        super().__init__(seed=0, step=0)
        self._feed = feed
        self._chain = chain
        self._number = number

    def partner(self, steps: Sequence[Any]) -> LazySample:
        sample = self.through(steps)
        sample.prepare_to_move()
        sample.prepare_for_built_ins()
        return sample

    def through(self, steps: Sequence[Step]) -> LazySample:
        feed = self._feed
        read = feed.source._begin_downloads([self._number]).read if feed.is_remote else read_blob
        item = feed.read(self._number, self._number, self._chain, read, Decoding())
        item = feed.transform(item, self._chain, Draw(self._number, self, []), steps)
        return item if type(item) is LazySample else adopt(as_values(item) or {}, feed.conventions)
