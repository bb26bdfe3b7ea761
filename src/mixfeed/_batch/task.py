"""Loading one batch: the pure function that every executor runs."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from mixfeed._base.errors import MixfeedError
from mixfeed._batch.failures import error_at
from mixfeed._batch.feed import Feed
from mixfeed._batch.probing import Probes
from mixfeed._batch.work import Assembly, Work
from mixfeed._plan.job import Job


@dataclass(frozen=True)
class Task:
    feeds: Sequence[Feed]
    seed: int
    assembly: Assembly

    @functools.cached_property
    def probes(self) -> Probes:
        return Probes(self.feeds, has_table=self.assembly.collate_fn is None)

    @property
    def runs_user_code(self) -> bool:
        return self.assembly.collate_fn is not None or any(feed.runs_user_code for feed in self.feeds)

    @property
    def may_use_grpc(self) -> bool:
        """Google's storage client does."""
        return any(feed.is_remote and re.search(r"\bgc?s://", feed.source._file_of(0) or "") for feed in self.feeds)

    def start(self, job: Job) -> Work:
        return Work(job, self.feeds, self.seed, self.assembly, self.probes)

    def error(self, step: int, part: int, sample: int, problem: str) -> MixfeedError:
        """An error that names the sample, or the whole batch if ``part`` is -1. ``problem`` reads on from the name."""
        return error_at(step, self.feeds[part] if part >= 0 else None, sample, problem)
