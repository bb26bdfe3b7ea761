"""Decoding every sample of a source, for ``mixfeed check --deep``."""

from __future__ import annotations

import itertools
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mixfeed._base.errors import BadFile
from mixfeed._base.progress import track
from mixfeed._batch.task import Feed
from mixfeed._loader.evaluation import EvalLoader
from mixfeed._sample.adopt import as_sample

_BATCH_SIZE = 32


@dataclass
class Findings:
    bad: list[dict[str, Any]] = field(default_factory=list)
    sizes: list[tuple[int, int]] = field(default_factory=list)
    mask_classes: Counter[int] = field(default_factory=Counter)
    """The number of masks that hold each label."""


def inspect(feed: Feed) -> Findings:
    total = Findings()
    with EvalLoader(_Trials(feed), global_batch_size=_BATCH_SIZE, collate_fn=list, rank=0, world_size=1) as loader:
        for batch in track(loader, f"Decoding {feed.name}"):
            assert loader.last is not None
            for findings in itertools.compress(batch, loader.last.valid):
                total.bad += findings.bad
                total.sizes += findings.sizes
                total.mask_classes.update(findings.mask_classes)
    return total


class _Trials:
    """A dataset of what loading each of a source's samples finds. So a loader's workers do the work."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed

    def __len__(self) -> int:
        return len(self._feed.source)

    def __getitem__(self, index: int) -> Findings:
        try:
            sample = as_sample(self._feed.source[index]) or {}
            shape = np.asarray(sample.get("image")).shape  # which makes Pillow decode a lazy image
        except Exception as error:
            file, problem = self._feed.file_of(index), f"failed with {type(error).__name__}: {error}"
            if isinstance(cause := error.__cause__, BadFile):
                file, problem = cause.file, cause.reason
            return Findings(bad=[{"index": index, "file": file, "problem": problem}])
        findings = Findings()
        if self._feed.built_in:
            findings.sizes.append((shape[1], shape[2]))
            if "mask" in sample:
                labels = set(sample["mask"].unique().tolist()) - {self._feed.conventions["ignore_index"]}
                findings.mask_classes.update(labels)
        return findings
