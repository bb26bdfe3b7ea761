"""A loader seen from outside: its parts, its plan, and any rank's batch at any step.

The command line sees loaders through this file alone. Everything here returns plain values, and nothing here moves
the loader on.
"""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from mixfeed._base.errors import BadFile, MixfeedError, SourceError, counted
from mixfeed._base.log import track
from mixfeed._batch.feed import Feed
from mixfeed._index.blocks import TrialIndex
from mixfeed._index.listing import has_video_ending
from mixfeed._loader.evaluation import EvalLoader
from mixfeed._loader.loader import Loader
from mixfeed._loader.part import Part
from mixfeed._loader.trials import BadSample, Findings, Note, decode_all, known_bad
from mixfeed._plan import state as saved_state
from mixfeed._plan.factors import Labels
from mixfeed._plan.job import Job
from mixfeed._storage import files as storage
from mixfeed._storage.files import Blob
from mixfeed.sources._adapting import class_names_of, labels_of
from mixfeed.sources._pieces import Windows
from mixfeed.sources._source import Pieces
from mixfeed.transforms import Normalize
from mixfeed.transforms._step import every_step

_TIMED_LOADS = 4
_COMPARED_VIDEO_BYTES = 1 << 20


class PartShare(NamedTuple):
    """What a part gets during one stage."""

    global_batch_size: int
    share_of_samples: float
    share_of_steps: float
    passes_per_epoch: float


class StageShares(NamedTuple):
    first_step: int
    parts: dict[str, PartShare]


class PlannedRow(NamedTuple):
    part: str
    sample: int
    id: Any
    valid: bool | None
    """None in training, where every row counts."""


class Videos(NamedTuple):
    lengths: np.ndarray
    """The number of frames of each sound video."""
    needed: int
    """A shorter video has frames repeated."""


class InspectedPart:
    """One part of a loader. Only ``decode_all`` and ``known_bad`` read its images."""

    def __init__(self, feed: Feed, part: Part | None) -> None:
        self._feed = feed
        self._part = part
        self._source = feed.source
        self.name = feed.name

    def __len__(self) -> int:
        return len(self._source)

    @property
    def title(self) -> str:
        """Such as ``ImageFolder(photos)``."""
        return self._feed.source._title

    @property
    def is_remote(self) -> bool:
        return self._feed.is_remote

    @property
    def class_names(self) -> list[str]:
        return class_names_of(self._source)

    @property
    def notes(self) -> list[Note]:
        return [Note(times, what, first) for what, (times, first) in self._source._index_notes.items()]

    @property
    def indexed_sizes(self) -> np.ndarray | None:
        """``(n, 2)`` heights and widths, if the source's index has them."""
        return self._source._indexed_sizes()

    @property
    def noun(self) -> str:
        """What its samples are, in the plural."""
        lengths = self._source._length_column()
        return "images" if lengths is None else "clips" if self._source._is_cut else "videos"

    def videos(self) -> Videos | None:
        """As they are before any cutting. None for a source of stills."""
        source = self._source
        needs = [step.least_frames for chain in self._feed.chains.all for step in every_step(chain.steps)]
        while isinstance(source, Pieces):
            needs += [source._cutter.span] if isinstance(source._cutter, Windows) else []
            source = source.members[0]
        lengths = source._length_column()
        return None if lengths is None else Videos(lengths[~source._suspects()], max(needs, default=1))

    def known_bad(self) -> list[BadSample]:
        """Only the files that the index has failed to read are tried."""
        return known_bad(self._feed)

    def normalize_at(self, step: int) -> Normalize | None:
        """The first ``Normalize`` in the part's chain at that step."""
        transforms = every_step(self._feed.chains.at(step).steps)
        return next((transform for transform in transforms if isinstance(transform, Normalize)), None)

    def images_per_class(self) -> np.ndarray | None:
        """The number of images that hold each class, if that is known without decoding."""
        labels = self._labels()
        return None if labels is None else labels.images_per_class()

    def draws_per_class(self) -> np.ndarray | None:
        """``images_per_class`` as one pass draws them. None if a pass draws every image once."""
        labels = self._labels()
        if labels is None or self._part is None:
            return None
        factors = self._part._factors(self.name)
        return None if factors is None else labels.images_per_class(factors)

    def build_block_index(self) -> dict[str, Any] | None:
        """None for a dataset that reads its own files."""
        return None if self._source.schema is None else self._source.build_block_index()

    def decode_all(self) -> Findings:
        """Load every sample, with no transform."""
        return decode_all(self._feed)

    def fingerprints(self, by_content: bool) -> Iterator[tuple[object, str]]:
        """Each image's file, with a key that is the same for the same file or, ``by_content``, the same bytes."""
        if self._source.schema is None:
            return iter(())
        blobs = [blob for row in range(len(self)) for blob in self._source._image_files(row)[:1]]
        if by_content:
            keys = track(storage.concurrently(_digest, blobs), f"Comparing {self.name}", len(blobs))
        else:
            keys = ((str(blob), getattr(blob, "start", 0)) for blob in blobs)
        return zip(keys, map(str, blobs))

    def _labels(self) -> Labels | None:
        try:
            return labels_of(self.name, self._source, "A histogram")
        except SourceError:
            return None


class Inspection:
    """A view of ``loader`` that follows it when it loads a state.

    Example:
        ``Inspection(loader).rows(step=1200, rank=3)``
    """

    def __init__(self, loader: Loader | EvalLoader) -> None:
        self.loader = loader
        self._feeds = loader._pipeline.task.feeds
        parts = loader._parts if isinstance(loader, Loader) else {}
        self.parts = {feed.name: InspectedPart(feed, parts.get(feed.name)) for feed in self._feeds}

    @property
    def replaces_bad_samples(self) -> bool:
        return self.loader._replace

    def stages(self) -> list[StageShares]:
        """The stretches of steps between changes of weight, in order. An evaluation has none."""
        if not isinstance(self.loader, Loader):
            return []
        stages = []
        for stage in self.loader._plan.stages:
            draws_per_epoch = float(stage.mean_batch_size) * len(self.loader)
            parts = {}
            for part, (share_of_samples, share_of_steps) in zip(stage.spec.parts, stage.shares()):
                draws_per_pass = float(sum(stream.mass * stream.repeats for stream in part.streams))
                passes = share_of_samples * draws_per_epoch / draws_per_pass
                parts[part.name] = PartShare(part.batch_size, share_of_samples, share_of_steps, passes)
            stages.append(StageShares(stage.first_step, parts))
        return stages

    def world_size_at(self, step: int) -> int:
        """Under ``mixing="per_rank"``, past steps keep the world size that they ran with."""
        if isinstance(self.loader, Loader) and self.loader._plan.spec.mixing == "per_rank":
            return self.loader._plan.stage_at(step).batches_per_step
        return self.loader._locate().world_size

    def rows(self, step: int, rank: int) -> list[PlannedRow]:
        """What one rank draws at one step. Nothing is loaded."""
        job = self._job(step, rank)
        rows = []
        for row, (part, sample) in enumerate(zip(job.part.tolist(), job.sample.tolist())):
            feed = self._feeds[part]
            valid = None if job.valid is None else bool(job.valid[row])
            rows.append(PlannedRow(feed.name, sample, feed.source._id_of(sample), valid))
        return rows

    def batch(self, step: int, rank: int) -> Any:
        """The batch that one rank gets at one step."""
        return self.loader._peek_whole(self._job(step, rank))

    def block_index_saving(self, rank: int) -> float:
        """The share of a batch's time that building the block index would save, timed with one that is in memory."""
        job = self._job(0, rank)
        feeds = [feed for feed in self._feeds if not (feed.source._runs_user_code or feed.source._has_videos)]
        if not feeds:
            return 0
        as_now = [feed.blocks for feed in feeds]
        times: list[dict[str, float]] = []
        for indexes in [as_now, [TrialIndex() for _ in feeds]] * _TIMED_LOADS + [as_now]:  # which ends as it began
            for feed, index in zip(feeds, indexes):
                feed.blocks = index
            times.append(self.loader._pipeline.load_now(job).seconds)
        without, with_index = (min(seconds["decode"] for seconds in times[first::2]) for first in (0, 1))
        return max(0, without - with_index) / min(sum(seconds.values()) for seconds in times[::2])

    def _job(self, step: int, rank: int) -> Job:
        if isinstance(self.loader, Loader):
            self.loader._check_step(step)
        world_size = self.world_size_at(step)
        if rank >= world_size:
            raise MixfeedError(
                f"Step {step} has {counted(world_size, 'ranks')}, so there is no rank {rank}. Set --world-size."
            )
        job = dataclasses.replace(self.loader._locate(), rank=rank).job(step)
        if job is None:
            raise MixfeedError(f"There is no step {step}: this split has {len(self.loader)}.")
        return job


def is_state(value: Any) -> bool:
    """Whether something in a checkpoint is a ``Loader``'s state."""
    return isinstance(value, Mapping) and {"version", "step", "plan"} <= value.keys()


def saved_world_size(state: Mapping[str, Any]) -> int:
    """The latest world size that a state records, or 1."""
    _, plan = saved_state.decode(state, "world_sizes")
    _, world_size = max(plan["world_sizes"], default=(0, 1))
    return world_size


def _digest(blob: Blob) -> object:
    try:
        content = storage.read_start(blob, _COMPARED_VIDEO_BYTES) if has_video_ending(str(blob)) else blob.read().data
        return hashlib.blake2b(content, digest_size=16).digest()
    except BadFile:
        return str(blob)
