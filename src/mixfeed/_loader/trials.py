"""Loading every sample of a part, with no transform, to see what its files hold."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from mixfeed._base.errors import BadFile
from mixfeed._base.log import redirected, track
from mixfeed._batch.feed import Feed
from mixfeed._decode.encoded import Decoding
from mixfeed._decode.picture import Picture
from mixfeed._loader.evaluation import EvalLoader
from mixfeed._sample.adoption import adopt
from mixfeed._sample.frames import pick
from mixfeed._sample.sample import Sample
from mixfeed.fields._infer import Use
from mixfeed.fields._items import as_values

_SAMPLES_PER_BATCH = 32
_PIXELS_AT_ONCE = 1 << 25  # fewer would have a video decoded from its key frames too often


class Note(NamedTuple):
    """Something that was repaired or left out, or that looks wrong."""

    times: int
    what: str
    first: str


class BadSample(NamedTuple):
    sample: int
    file: str | None
    problem: str
    """Reads on from the file's name."""
    pieces: int = 1
    """The number of samples that fail with it, where the source cuts a file into several."""


@dataclass
class Findings:
    """What decoding some samples has shown."""

    bad: list[BadSample] = field(default_factory=list)
    sizes: list[tuple[int, int]] = field(default_factory=list)
    """Heights and widths."""
    mask_classes: Counter[int] = field(default_factory=Counter)
    """The number of masks that hold each label."""
    notes: list[Note] = field(default_factory=list)


def decode_all(feed: Feed) -> Findings:
    total = Findings()
    files_by_note: dict[str, list[str]] = {}
    loader = EvalLoader(_Trials(feed), global_batch_size=_SAMPLES_PER_BATCH, collate_fn=list, rank=0, world_size=1)
    with loader:
        for batch in track(loader, f"Decoding {feed.name}"):
            assert loader.last is not None
            for findings in itertools.compress(batch, loader.last.valid):
                total.bad += findings.bad
                total.sizes += findings.sizes
                total.mask_classes.update(findings.mask_classes)
                for note in findings.notes:
                    files_by_note.setdefault(note.what, []).append(note.first)
    total.notes = [Note(len(files), what, files[0]) for what, files in files_by_note.items()]
    total.bad = _once_a_file(feed, total.bad)
    return total


def known_bad(feed: Feed) -> list[BadSample]:
    """Those whose files the index has failed to read, and that still fail."""
    trials = _Trials(feed)
    return _once_a_file(feed, [bad for row in np.flatnonzero(feed.source._suspects()) for bad in trials[int(row)].bad])


def _once_a_file(feed: Feed, samples: list[BadSample]) -> list[BadSample]:
    if not feed.source._is_cut:
        return samples
    by_file: dict[object, list[BadSample]] = {}
    for bad in samples:
        by_file.setdefault(bad.file or bad.sample, []).append(bad)
    return [pieces[0]._replace(pieces=len(pieces)) for pieces in by_file.values()]


class _Trials:
    """A dataset of what loading each of a source's samples finds. So a loader's workers do the work."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed

    def __len__(self) -> int:
        return len(self._feed.source)

    def __getitem__(self, index: int) -> Findings:
        source = self._feed.source
        warnings: list[str] = []
        findings = Findings()
        try:
            with redirected(warnings.append):
                if source._runs_user_code:
                    self._load_item(index)
                else:
                    self._load_record(index, findings)
        except Exception as error:
            return Findings(bad=[self._blame(index, error)])
        file = source._file_of(index) or f"sample {index}"
        findings.notes = [Note(1, f"samples gave a warning: {text.rstrip('.')}", file) for text in {*warnings}]
        return findings

    def _load_record(self, index: int, findings: Findings) -> None:
        """A clip is decoded a few frames at a time, since a whole one may not fit in memory."""
        source = self._feed.source
        labels: set[int] = set()
        done = 0
        length = 1

        def next_frames(sample: Sample) -> Sample:
            nonlocal done, length
            start = done
            length = sample.length
            done = min(length, start + max(1, _PIXELS_AT_ONCE // math.prod(sample.size)))
            if sample.schema.is_clip:
                pick(sample, np.arange(start, done))
            return sample

        while done < length:
            row = source._load_sample(index, next_frames)
            labels.update(row["mask"].unique().tolist() if "mask" in row else ())
        findings.sizes.append(tuple(row["size"].tolist()))
        findings.mask_classes.update(labels - {getattr(source, "ignore_index", None)})

    def _load_item(self, index: int) -> dict[str, Any]:
        feed = self._feed
        item = feed.read_item(index, feed.chains.at(0), Decoding())
        values = as_values(item, feed.declared.kinds) or {}
        for value in values.values():
            if isinstance(value, Picture):
                value.whole()
        np.asarray(values.get("image"))  # which makes Pillow decode a lazy image
        if values and feed.source._is_declared:
            adopt(dict(values), feed.declared, Use(moves=False))  # which holds the item to its declared kinds
        return values

    def _blame(self, index: int, error: Exception) -> BadSample:
        cause = error if isinstance(error, BadFile) else error.__cause__
        if isinstance(cause, BadFile):
            return BadSample(index, cause.file, cause.reason)
        return BadSample(index, self._feed.source._file_of(index), f"failed with {type(error).__name__}: {error}")
