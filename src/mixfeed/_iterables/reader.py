"""Reading one of ``combine``'s loaders: by batches or by rows, pass after pass, and from a saved state."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from torch.utils.data import DataLoader, IterableDataset

from mixfeed._base.errors import MixfeedError, StateError
from mixfeed._iterables.prefetch import is_stateful
from mixfeed._iterables.rows import count_rows, cut_rows
from mixfeed._loader.loader import Loader


class Ended(Exception):
    """A loader that is not to be restarted has reached the end of its pass."""


class _Bookmark(NamedTuple):
    """Where a loader stands: ``taken`` batches into the pass that follows ``passes`` whole ones."""

    passes: int
    taken: int
    state: Any


class _Held(NamedTuple):
    """A batch that is partly used, and the point from which a resumed run fetches it again."""

    batch: Any
    before: _Bookmark


class Reader:
    """A loader, and how far it has been read."""

    def __init__(self, name: str, loader: Any, restart: bool) -> None:
        if not isinstance(loader, Iterable):
            raise MixfeedError(f"Loader {name!r} is a {type(loader).__name__}, which is not iterable.")
        if isinstance(loader, (set, frozenset)):
            raise MixfeedError(f"Loader {name!r} is a set, whose order differs from rank to rank. Pass a list.")
        self.name = name
        self.loader: Any = loader
        self._restart = restart
        self._passes = 0
        self._taken = 0
        self._ever_taken = 0  # by this object, whatever was restored
        self._batches: Iterator[Any] | None = None
        self._held: list[_Held] = []
        self._rows_used = 0  # of the held batches

    def next_batch(self) -> Any:
        """The next batch of this pass, or else the first of the next."""
        for _ in range(2):
            try:
                return self._next_in_pass()
            except StopIteration:
                was_empty = self._taken == 0
            self._batches = None
            self._passes += 1
            self._taken = 0
            if not self._restart:
                raise Ended
            if was_empty:
                break
        raise MixfeedError(
            f"Loader {self.name!r} gives no batches: it is empty, or an iterator that cannot start again. "
            "Pass something that can be iterated afresh, or on_end='stop'."
        )

    def hold_rows(self, count: int) -> None:
        """Fetch batches until ``count`` unused rows are at hand."""
        while sum(count_rows(held.batch) for held in self._held) < self._rows_used + count:
            before = self._bookmark()
            self._held.append(_Held(self.next_batch(), before))

    def peek_rows(self, count: int) -> list[Any]:
        """The next ``count`` rows at hand, as a piece of each batch that they lie in."""
        pieces = []
        start = self._rows_used
        for batch, _ in self._held:
            if count and start < count_rows(batch):
                pieces.append(cut_rows(batch, slice(start, start + count)))
                count -= count_rows(pieces[-1])
            start = max(0, start - count_rows(batch))
        return pieces

    def drop_rows(self, count: int) -> None:
        """Count the next ``count`` rows as used."""
        self._rows_used += count
        while self._held and self._rows_used >= count_rows(self._held[0].batch):
            self._rows_used -= count_rows(self._held.pop(0).batch)

    def save(self) -> tuple[list[int], Any]:
        """The reader's own counts, and the loader's state or None."""
        bookmark = self._held[0].before if self._held else self._bookmark()
        return [bookmark.passes, bookmark.taken, self._rows_used], bookmark.state

    def restore(self, counts: list[int], state: Any) -> None:
        """Go back to what ``save`` returned."""
        self._batches = None
        self._held = []
        self._passes, self._taken, self._rows_used = counts
        if is_stateful(self.loader):
            self.loader.load_state_dict(state)

    def _next_in_pass(self) -> Any:
        if self._batches is None:
            self._batches = self._begin_pass()
        # A loader that was resumed at the very end of a pass may not know that it was there.
        if is_stateful(self.loader) and self._taken == length_or_infinity(self.loader):
            raise StopIteration
        try:
            batch = next(self._batches)
        except BaseException:
            if isinstance(self.loader, Loader):  # it is still at the step that failed, but its iterator is spent
                self._batches = None
            raise
        self._taken += 1
        self._ever_taken += 1
        return batch

    def _bookmark(self) -> _Bookmark:
        state = copy.deepcopy(self.loader.state_dict()) if is_stateful(self.loader) else None
        return _Bookmark(self._passes, self._taken, state)

    def _begin_pass(self) -> Iterator[Any]:
        if self._passes:
            _set_epoch(self.loader, self._passes)
        if is_stateful(self.loader):
            return iter(self.loader)
        if not isinstance(self.loader, Iterator):
            return _after(self.loader, self._taken)
        skipped = 0 if self._passes else self._taken - self._ever_taken
        if skipped < 0:
            raise StateError(
                f"Loader {self.name!r} is an iterator, which cannot go back {-skipped} batches, as a loaded state or a "
                "prefetch that was left early needs. Pass something that can be iterated afresh."
            )
        self._ever_taken += skipped
        return _after(self.loader, skipped)


def _after(loader: Any, skipped: int) -> Iterator[Any]:
    """A pass without its first batches. A plain ``DataLoader`` does not even load them."""
    if not skipped or type(loader) is not DataLoader or isinstance(loader.dataset, IterableDataset):
        return itertools.islice(loader, skipped, None)
    order = "sampler" if loader.batch_sampler is None else "batch_sampler"
    rest = copy.copy(loader)
    vars(rest)[order] = itertools.islice(getattr(loader, order), skipped, None)  # DataLoader refuses an assignment
    vars(rest)["persistent_workers"] = False  # any that persist are the original's
    return iter(rest)


def length_or_infinity(loader: Any) -> float:
    """The batches in one pass, where the loader can tell."""
    if isinstance(loader, Loader) and loader._is_endless:
        return math.inf
    try:
        return len(loader)
    except TypeError:  # a DataLoader has __len__ even when its sampler is endless
        return math.inf


def _set_epoch(loader: Any, epoch: int) -> None:
    for holder in (loader, getattr(loader, "batch_sampler", None)):
        sampler: Any = getattr(holder, "sampler", None)
        if hasattr(sampler, "set_epoch"):
            sampler.set_epoch(epoch)
            return
