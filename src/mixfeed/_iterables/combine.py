"""``combine``: an exact mixture of ready-made loaders."""

from __future__ import annotations

import copy
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from torch.utils.data import DataLoader, IterableDataset

from mixfeed._base.arguments import check_choice, check_int, check_number
from mixfeed._base.errors import MixfeedError, StateError
from mixfeed._base.keys import fold, named_key
from mixfeed._iterables.prefetch import ReadsAhead, is_stateful, prefetch
from mixfeed._iterables.rows import count_rows, cut_rows, join_rows
from mixfeed._loader.base import BaseLoader
from mixfeed._loader.device import Transfer
from mixfeed._loader.loader import Loader
from mixfeed._loader.ranks import Ranks
from mixfeed._loader.read_ahead import keep_in_step
from mixfeed._loader.types import Device, Mixing
from mixfeed._plan import state as _state
from mixfeed._plan.order import Interleaving


def combine(
    loaders: Mapping[str, Iterable[Any]] | Sequence[Iterable[Any]],
    weights: Mapping[str, float] | Sequence[float] | None = None,
    *,
    mixing: Mixing = "per_step",
    batch_size: int | None = None,
    on_end: Literal["restart", "stop"] = "restart",
    seed: int = 0,
    steps_per_epoch: int | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    process_group: Any = None,
) -> Combined:
    """Mix iterables of batches in exact shares. Each must already give this rank's own batches.

    Args:
        loaders: A mapping from names to iterables, or a list of them, which are then named "0", "1" and so on.
        weights: Their relative shares of batches, or of rows under ``"per_sample"``. The default is equal shares.
        mixing: ``"per_step"``: all ranks pick the same loader. ``"per_rank"``: each rank has a pick of its own.
            ``"per_sample"``: batches are cut into rows and mixed.
        batch_size: Rows in each mixed batch on this rank. Only for ``"per_sample"``.
        on_end: ``"restart"`` starts a loader that ends again, after ``sampler.set_epoch`` if it has that, so ranks
            never stop at different steps. ``"stop"`` ends the loop there; the next loop restarts that loader.
        seed: Decides the pattern of picks.
        steps_per_epoch: The length of one loop. By default it has no end.
        rank: As in ``Loader``, with ``world_size`` and ``process_group``.

    Returns:
        An iterable with ``step``, ``last`` (the names picked), ``stats()``, ``state_dict()`` and ``load_state_dict()``.

    Example:
        ``for batch in combine({"small": small_crops, "large": large_crops}, {"small": 9, "large": 1}): ...``
    """
    if not isinstance(loaders, (Mapping, Sequence)) or not loaders:
        raise MixfeedError("combine needs a mapping or a list with at least one loader.")
    pairs = loaders.items() if isinstance(loaders, Mapping) else enumerate(loaders)
    named = {str(name): loader for name, loader in pairs}
    shares = _weights_by_name(weights, list(named))
    check_choice("mixing", mixing, get_args(Mixing))
    if (mixing == "per_sample") != (batch_size is not None):
        raise MixfeedError("batch_size, the rows in each mixed batch, goes with mixing='per_sample' and only with it.")
    settings = {
        "weights": dict(sorted(shares.items())),
        "mixing": mixing,
        "batch_size": None if batch_size is None else check_int("batch_size", batch_size, least=1),
        "seed": check_int("seed", seed),
    }
    restart = check_choice("on_end", on_end, ("restart", "stop")) == "restart"
    readers = [Reader(name, named[name], restart) for name in sorted(named)]
    length = None if steps_per_epoch is None else check_int("steps_per_epoch", steps_per_epoch, least=1)
    return Combined(readers, settings, length, Ranks(rank, world_size, process_group))


def _weights_by_name(weights: Any, names: list[str]) -> dict[str, float]:
    if weights is None:
        weights = dict.fromkeys(names, 1)
    elif not isinstance(weights, Mapping):
        if not isinstance(weights, Sized) or isinstance(weights, (set, frozenset)) or len(weights) != len(names):
            raise MixfeedError(
                f"combine needs a list with one weight for each of its {len(names)} loaders, not {weights!r}."
            )
        weights = dict(zip(names, weights))  # type: ignore[call-overload]
    shares = {str(name): check_number(f"The weight of {name!r}", weight, least=0) for name, weight in weights.items()}
    if shares.keys() != set(names) or not any(shares.values()):
        raise MixfeedError(f"combine needs a weight for each of {names}, not all 0. It got {shares}.")
    return shares


class Combined(ReadsAhead):
    """What ``combine`` returns. Each pick of a loader, for a batch or a row, uses up one slot of the mixture."""

    batch_sampler = None
    """Frameworks look for this."""
    step: int
    """The number of batches delivered since the run began."""
    last: list[str]
    """The loader that the last batch came from or, for a mixed batch, that each row did."""

    def __init__(self, readers: list[Reader], settings: dict[str, Any], length: int | None, ranks: Ranks) -> None:
        self._readers = readers
        self._settings = settings
        self._length = length
        self._ranks = ranks
        self._key = named_key(settings["seed"], "combine")
        self._interleaving = Interleaving(list(settings["weights"].values()), self._key)
        self._slots = 0
        self._counts = np.zeros(len(readers), np.int64)
        self._ahead: tuple[int, Transfer] | None = None
        self.step = 0
        self.last = []

    def __len__(self) -> int:
        if self._length is None:
            raise TypeError("Combined loaders have no length unless they are given steps_per_epoch.")
        return self._length

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        keep_in_step()
        rank, world_size = self._ranks.look_up()
        end = None if self._length is None else (self.step // self._length + 1) * self._length
        while self.step != end:
            try:
                batch = self._advance(rank, world_size)
            except Ended:
                return
            yield batch
            keep_in_step()

    def __enter__(self) -> Combined:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """End the threads that ``prefetch`` has given other libraries' loaders. A later loop goes on from here."""
        if self._ahead is not None:
            for reader in self._readers:
                reader.end_pass()

    def stats(self) -> dict[str, Any]:
        """The batches, or rows of mixed batches, that this process has had from each loader, and their shares."""
        names = [reader.name for reader in self._readers]
        shares = self._counts / max(1, self._counts.sum())
        return {"counts": dict(zip(names, self._counts.tolist())), "shares": dict(zip(names, shares.tolist()))}

    def state_dict(self) -> dict[str, Any]:
        """Includes the state of each loader that has one, under ``children``."""
        counts, states = zip(*(reader.save() for reader in self._readers))
        own = _state.encode(self.step, settings=self._settings, slots=self._slots, counts=counts)
        return {**own, "children": {reader.name: state for reader, state in zip(self._readers, states)}}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from ``state``. A loader that has no state of its own skips the batches that it has given."""
        step, saved = _state.decode(state, "settings", "slots", "counts")
        changes = _state.differences(saved["settings"], self._settings)
        if changes:
            raise _state.changed(changes, "load each loader's own state, which is under 'children'")
        for reader, counts in zip(self._readers, saved["counts"]):
            reader.restore(counts, state["children"][reader.name])
        self.step = step
        self._slots = saved["slots"]

    def _read_ahead(self, depth: int, device: Device | None, pin_memory: bool | None) -> None:
        """Each loader reads ahead by itself, so the picks are made on the training loop's own thread."""
        transfer = (
            Transfer(device, pin_memory) if self._ahead is None else self._ahead[1].with_changes(device, pin_memory)
        )
        if self._ahead != (depth, transfer):  # a trainer may call prefetch again for each epoch
            self._ahead = depth, transfer
            for reader in self._readers:
                reader.read_ahead(
                    functools.partial(prefetch, depth=depth, device=transfer.device, pin_memory=pin_memory)
                )

    def _advance(self, rank: int, world_size: int) -> Any:
        rows = self._settings["batch_size"]
        if rows:
            slots_in_step = rows
            own_slots = np.arange(rows)
        else:
            slots_in_step = world_size if self._settings["mixing"] == "per_rank" else 1
            shift = fold(self._key, 2**32 + self.step)  # so that no rank favours a loader
            own_slots = np.array([(rank + shift) % slots_in_step])
        choices, _ = self._interleaving.pick(self._slots + own_slots)
        counts = np.bincount(choices, minlength=len(self._readers))
        picked = {reader: count for reader, count in zip(self._readers, counts.tolist()) if count}
        batch = _mix_rows(picked) if rows else next(iter(picked)).next_batch()
        self.step += 1
        self._slots += slots_in_step
        self._counts += counts
        self.last = [reader.name for reader, count in picked.items() for _ in range(count)]
        return batch


def _mix_rows(counts: dict[Reader, int]) -> Any:
    """Nothing is used up until every loader has its rows, so none is lost if one ends or fails."""
    for reader, count in counts.items():
        reader.hold_rows(count)
    batch = join_rows([piece for reader, count in counts.items() for piece in reader.peek_rows(count)])
    for reader, count in counts.items():
        reader.drop_rows(count)
    return batch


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
        self._is_iterator = isinstance(loader, Iterator)
        self._prefetch: Callable[[Any], Any] = iter
        self._restart = restart
        self._passes = 0
        self._taken = 0
        self._ever_taken = 0  # by this object, whatever was restored
        self._batches: Iterator[Any] | None = None
        self._held: list[_Held] = []
        self._rows_used = 0  # of the held batches

    def read_ahead(self, prefetch: Callable[[Any], Any]) -> None:
        """From now on, take the loader's batches through ``prefetch``."""
        self.end_pass()
        if is_stateful(self.loader) or self._is_iterator or isinstance(self.loader, BaseLoader):
            self.loader = prefetch(self.loader)
        else:  # pass by pass, so that a resumed pass can still skip its first batches unloaded
            self._prefetch = prefetch

    def end_pass(self) -> None:
        """Let go of the pass under way over another library's loader. It is resumed when a batch is next needed."""
        if self._batches is not None and not isinstance(self.loader, BaseLoader):
            self.restore(*self.save())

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
        if not self._is_iterator:
            return iter(self._prefetch(_after(self.loader, self._taken)))
        skipped = 0 if self._passes else self._taken - self._ever_taken
        if skipped < 0:
            raise StateError(
                f"Loader {self.name!r} is an iterator, which cannot go back {-skipped} batches, as the loaded state "
                "needs. Pass something that can be iterated afresh."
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
    if isinstance(loader, Loader) and loader.endless:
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
