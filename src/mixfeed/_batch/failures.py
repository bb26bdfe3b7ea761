"""Telling a failure that may pass, a bad sample and a bug apart, and wording each."""

from __future__ import annotations

import errno
import traceback
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from mixfeed._base.errors import BadFile, MixfeedError, SampleError, SourceError, some
from mixfeed._base.keys import mix
from mixfeed._batch.feed import Feed
from mixfeed._plan.job import Job
from mixfeed._storage import files as storage
from mixfeed.sources._records import FieldMistake

_BUGS = (
    TypeError,
    AttributeError,
    NameError,
    ImportError,
    NotImplementedError,
    MemoryError,
    RecursionError,
    FieldMistake,
    SourceError,
)
_TRANSFORM_PACKAGES = ("torchvision.transforms", "albumentations", "kornia", "timm.data.transforms")


class Unusable(Exception):
    """A user's code fails on this sample every time. The failure is the cause."""


class Refused(MixfeedError):
    """A dataset declines a sample, so the row takes the next of the job's ``alternatives``, with no warning."""


class Replacement(NamedTuple):
    row: int
    part: int
    error: SampleError
    substitute: int


class Substitutes:
    """Which sample stands in each row of a job, as bad ones are replaced."""

    def __init__(self, job: Job, feeds: Sequence[Feed], own_count: int) -> None:
        """``feeds`` has each row's part. Rows from ``own_count`` on are partners."""
        self._job = job
        self._feeds = feeds
        self._own_count = own_count
        self._raised: Exception | None = None
        self.samples: list[int] = job.sample.tolist()
        self.keys: list[int] = job.key.tolist()
        self.replacements: list[Replacement] = []
        self._refusals: Counter[int] = Counter()

    def replace(self, row: int, failure: Exception) -> None:
        """Put the row's next substitute in place of a bad sample. Raise for any other failure."""
        if failure is self._raised:  # a partner's, on its way out through the row that asked for it
            raise failure
        if isinstance(failure, Refused) and self._take_alternative(row):
            return
        try:
            self._replace(row, failure)
        except SampleError as error:
            self._raised = error
            raise

    def _take_alternative(self, row: int) -> bool:
        """The row also gets a new key, since a refusal may follow from what was drawn. False if none is left."""
        tried = self._refusals[row]
        if self._job.alternatives is None or tried == self._job.alternatives.shape[1]:
            return False
        self.samples[row] = self._job.alternatives.item(row, tried)
        self.keys[row] = mix(self.keys[row])
        self._refusals[row] += 1
        return True

    def _replace(self, row: int, failure: Exception) -> None:
        feed = self._feeds[row]
        step = self._job.step
        sample = self.samples[row]
        role = "" if row < self._own_count else "is another row's partner, and "
        if not isinstance(failure, (BadFile, Unusable)):
            raise error_at(step, feed, sample, f"{role}failed with {describe(failure)}") from failure
        if feed.is_remote:
            feed.source._forget_download(sample)
        cause = failure.__cause__
        file = failure.file if isinstance(failure, BadFile) else None
        problem = role + (f"{failure.reason}." if isinstance(failure, BadFile) else f"failed with {describe(cause)}")
        if self._job.substitutes is None:
            if not (isinstance(failure, BadFile) and failure.advises_option):
                problem += " Mend or remove the file, or pass on_error='replace'."
            raise error_at(step, feed, sample, problem, file) from cause

        errors = [replacement.error for replacement in self.replacements if replacement.row == row]
        errors.append(error_at(step, feed, sample, problem, file))
        tried = {error.index for error in errors}
        untried = [other for other in self._job.substitutes[row].tolist() if other not in tried]
        if not untried:
            first = errors[0]
            advice = "No substitute could be loaded either, so most of its source or aspect group is bad. Check it."
            raise SampleError(f"{first} {advice}", first.source, first.index, first.file, first.step) from cause
        self.replacements.append(Replacement(row, int(self._job.part[row]), errors[-1], untried[0]))
        self.samples[row] = untried[0]
        _forget_frames(failure)


def _forget_frames(error: BaseException | None) -> None:
    """A traceback and its frames refer to each other, and would keep the whole batch until the collector came."""
    seen = set()  # code that raises one error object again and again makes the causes a ring
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        error.__traceback__ = None
        error = error.__cause__ or error.__context__


def error_at(step: int, feed: Feed | None, sample: int, problem: str, file: str | None = None) -> Any:
    """An error that names a sample, or the whole batch if there is no ``feed``. ``problem`` follows that name."""
    if feed is None:
        return MixfeedError(f"The batch at step {step} {problem}")
    file = file or feed.source._file_of(sample)
    name = f"Sample {sample} of source {feed.name!r}" + (f" ({some([file])})" if file else "")
    return SampleError(f"{name}, drawn at step {step}, {problem}", feed.name, sample, file, step)


def describe(error: BaseException | None) -> str:
    text = str(error) if isinstance(error, MixfeedError) else f"{type(error).__name__}: {error}"
    return text if text.endswith((".", "?")) else f"{text}."


def may_pass(error: Exception) -> bool:
    if isinstance(error, (TimeoutError, ConnectionError, InterruptedError, BlockingIOError)):
        return True
    # Pillow's errors for damaged files are OSErrors too, with no number or with that of a bad seek.
    return isinstance(error, OSError) and error.errno not in (None, errno.EINVAL) and not storage.is_permanent(error)


def may_be_bad_sample(error: Exception) -> bool:
    """Whether a user's source may have failed for the sample's fault, and not for its code's or its storage's."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
    arose_in_transform = any(module.startswith(_TRANSFORM_PACKAGES) for module in modules)
    return not (may_pass(error) or isinstance(error, (BadFile, *_BUGS)) or arose_in_transform)
