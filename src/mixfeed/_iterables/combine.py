"""``combine``: an exact mixture of ready-made loaders."""

from __future__ import annotations

import copy
import itertools
import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

import numpy as np

from mixfeed._base.checks import check_choice, check_int, check_number
from mixfeed._base.errors import MixfeedError
from mixfeed._base.keys import fold, named_key
from mixfeed._iterables.prefetch import is_stateful
from mixfeed._iterables.rows import count_rows, cut_rows, join_rows
from mixfeed._loader.ranks import Ranks
from mixfeed._plan import state as _state
from mixfeed._plan.mixture import Mixture

_log = logging.getLogger("mixfeed")


def combine(
    loaders: Mapping[str, Iterable[Any]] | Sequence[Iterable[Any]],
    weights: Mapping[str, float] | Sequence[float] | None = None,
    *,
    mixing: str = "per_step",
    batch_size: int | None = None,
    on_end: str = "restart",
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
    named = {str(k): v for k, v in (loaders.items() if isinstance(loaders, Mapping) else enumerate(loaders))}
    if weights is None:
        weights = dict.fromkeys(named, 1)
    elif not isinstance(weights, Mapping):
        if not isinstance(weights, Sized) or len(weights) != len(named):
            raise MixfeedError(f"combine needs one weight for each of its {len(named)} loaders, not {weights!r}.")
        weights = dict(zip(named, weights))
    shares = {str(name): check_number(f"The weight of {name!r}", w, least=0) for name, w in weights.items()}
    if shares.keys() != named.keys() or not any(shares.values()):
        raise MixfeedError(f"combine needs a weight for each of {list(named)}, not all 0. It got {shares}.")
    if (check_choice("mixing", mixing, ("per_step", "per_rank", "per_sample")) == "per_sample") != (
        batch_size is not None
    ):
        raise MixfeedError("batch_size, the rows in each mixed batch, goes with mixing='per_sample' and only with it.")
    settings = {
        "weights": dict(sorted(shares.items())),
        "mixing": mixing,
        "batch_size": batch_size and check_int("batch_size", batch_size, least=1),
        "seed": check_int("seed", seed),
    }
    restart = check_choice("on_end", on_end, ("restart", "stop")) == "restart"
    children = [_Child(name, named[name], restart) for name in sorted(named)]
    length = None if steps_per_epoch is None else check_int("steps_per_epoch", steps_per_epoch, least=1)
    return Combined(children, settings, length, Ranks(rank, world_size, process_group))


class _Ended(Exception):
    pass


class _Child:
    """A loader, and how far it has been read."""

    def __init__(self, name: str, loader: Any, restart: bool) -> None:
        if not isinstance(loader, Iterable):
            raise MixfeedError(f"Loader {name!r} is a {type(loader).__name__}, which is not iterable.")
        self.name, self._restart = name, restart
        self.loader: Any = loader
        self._passes = self._taken = self._rows_used = 0
        self._batches: Iterator[Any] | None = None
        # Batches that are partly used, each with the place from which it is fetched again after a resume.
        self._held: list[tuple[Any, tuple[int, int, Any]]] = []

    def next_batch(self) -> Any:
        for _ in range(2):
            if self._batches is None:
                self._batches = self._begin()
            # A loader that was resumed at the very end of a pass may not know that it was there.
            if not (is_stateful(self.loader) and self._taken == length_or_infinity(self.loader)):
                for batch in self._batches:
                    self._taken += 1
                    return batch
            was_empty = self._taken == 0
            self._batches, self._passes, self._taken = None, self._passes + 1, 0
            if not self._restart:
                raise _Ended
            if was_empty:
                break
        raise MixfeedError(
            f"Loader {self.name!r} gives no batches: it is empty, or an iterator that cannot start again. "
            "Pass something that can be iterated afresh, or on_end='stop'."
        )

    def hold_rows(self, count: int) -> None:
        while sum(count_rows(batch) for batch, _ in self._held) < self._rows_used + count:
            place = self._place()
            self._held.append((self.next_batch(), place))

    def peek_rows(self, count: int) -> list[Any]:
        pieces, start = [], self._rows_used
        for batch, _ in self._held:
            if start < count_rows(batch) and count:
                pieces.append(cut_rows(batch, slice(start, start + count)))
                count -= count_rows(pieces[-1])
            start = max(0, start - count_rows(batch))
        return pieces

    def drop_rows(self, count: int) -> None:
        self._rows_used += count
        while self._held and self._rows_used >= count_rows(self._held[0][0]):
            self._rows_used -= count_rows(self._held.pop(0)[0])

    def save(self) -> tuple[list[int], Any]:
        passes, taken, state = self._held[0][1] if self._held else self._place()
        return [passes, taken, self._rows_used], state

    def restore(self, counts: list[int], state: Any) -> None:
        self._batches, self._held = None, []
        self._passes, self._taken, self._rows_used = counts
        if is_stateful(self.loader):
            self.loader.load_state_dict(state)
        elif self._taken and not isinstance(self.loader, Sequence):
            _log.warning("Loader %r has no state_dict, so it starts its current pass again.", self.name)
            self._taken = self._rows_used = 0

    def _place(self) -> tuple[int, int, Any]:
        return self._passes, self._taken, copy.deepcopy(self.loader.state_dict()) if is_stateful(self.loader) else None

    def _begin(self) -> Iterator[Any]:
        for holder in (self.loader, getattr(self.loader, "batch_sampler", None)):
            if self._passes and hasattr(sampler := getattr(holder, "sampler", None), "set_epoch"):
                sampler.set_epoch(self._passes)  # type: ignore[union-attr]
                break
        return itertools.islice(self.loader, self._taken if isinstance(self.loader, Sequence) else 0, None)


def length_or_infinity(loader: Any) -> float:
    try:
        return len(loader)
    except TypeError:  # a DataLoader has __len__ even when its sampler is endless
        return math.inf


class Combined:
    batch_sampler = None

    def __init__(self, children: list[_Child], settings: dict[str, Any], length: int | None, ranks: Ranks) -> None:
        self._children, self._settings, self._length, self._ranks = children, settings, length, ranks
        self._key = named_key(settings["seed"], "combine")
        self._mixture = Mixture(list(settings["weights"].values()), self._key)
        self._slots = 0
        self._counts = np.zeros(len(children), np.int64)
        self.step = 0
        """The number of batches delivered since the run began."""
        self.last: list[str] = []
        """The loader that the last batch came from or, for a mixed batch, that each row did."""

    def __len__(self) -> int:
        if self._length is None:
            raise TypeError("Combined loaders have no length unless they are given steps_per_epoch.")
        return self._length

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        rank, world_size = self._ranks.look_up()
        end = self._length and (self.step // self._length + 1) * self._length
        while self.step != end:
            try:
                batch = self._advance(rank, world_size)
            except _Ended:
                return
            yield batch

    def stats(self) -> dict[str, Any]:
        """The batches, or rows of mixed batches, that this process has had from each loader, and their shares."""
        names, shares = [child.name for child in self._children], self._counts / max(1, self._counts.sum())
        return {"counts": dict(zip(names, self._counts.tolist())), "shares": dict(zip(names, shares.tolist()))}

    def state_dict(self) -> dict[str, Any]:
        """Includes the state of each loader that has one, under ``children``."""
        counts, states = zip(*(child.save() for child in self._children))
        own = _state.encode(self.step, settings=self._settings, slots=self._slots, counts=counts)
        return {**own, "children": {child.name: state for child, state in zip(self._children, states)}}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        step, saved = _state.decode(state, "settings", "slots", "counts")
        if changes := _state.differences(saved["settings"], self._settings):
            raise _state.changed(changes, "load each loader's own state, which is under 'children'")
        for child, counts in zip(self._children, saved["counts"]):
            child.restore(counts, state["children"][child.name])
        self.step, self._slots = step, saved["slots"]

    def _advance(self, rank: int, world_size: int) -> Any:
        rows = self._settings["batch_size"]
        width = rows or (world_size if self._settings["mixing"] == "per_rank" else 1)
        places = np.arange(rows) if rows else np.array([(rank + fold(self._key, 2**32 + self.step)) % width])
        counts = np.bincount(self._mixture.pick(self._slots + places)[0], minlength=len(self._children))
        picked = [(child, count) for child, count in zip(self._children, counts.tolist()) if count]
        if rows:  # nothing is used up until every loader has its rows, so none is lost if one ends or fails
            for child, count in picked:
                child.hold_rows(count)
            batch = join_rows([piece for child, count in picked for piece in child.peek_rows(count)])
            for child, count in picked:
                child.drop_rows(count)
        else:
            batch = picked[0][0].next_batch()
        self.step, self._slots, self._counts = self.step + 1, self._slots + width, self._counts + counts
        self.last = [child.name for child, count in picked for _ in range(count)]
        return batch
