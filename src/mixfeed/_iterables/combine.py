"""``combine``: an exact mixture of ready-made loaders."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

import numpy as np

from mixfeed._base.arguments import check_choice, check_int, check_number
from mixfeed._base.background import AsDelivered
from mixfeed._base.errors import MixfeedError
from mixfeed._base.keys import fold, named_key
from mixfeed._base.trail import Trail
from mixfeed._iterables.reader import Ended, Reader
from mixfeed._iterables.rows import join_rows
from mixfeed._loader.ranks import Ranks
from mixfeed._plan import state as _state
from mixfeed._plan.mixture import Mixture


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
    pairs = loaders.items() if isinstance(loaders, Mapping) else enumerate(loaders)
    named = {str(name): loader for name, loader in pairs}
    shares = _weights_by_name(weights, list(named))
    check_choice("mixing", mixing, ("per_step", "per_rank", "per_sample"))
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


class Combined:
    """What ``combine`` returns. Each pick of a loader, for a batch or a row, uses up one slot of the mixture."""

    batch_sampler = None
    """Frameworks look for this."""
    step: AsDelivered[int] = AsDelivered()
    """The number of batches delivered since the run began."""
    last: AsDelivered[list[str]] = AsDelivered()
    """The loader that the last batch came from or, for a mixed batch, that each row did."""

    def __init__(self, readers: list[Reader], settings: dict[str, Any], length: int | None, ranks: Ranks) -> None:
        self._readers = readers
        self._settings = settings
        self._length = length
        self._ranks = ranks
        self._key = named_key(settings["seed"], "combine")
        self._mixture = Mixture(list(settings["weights"].values()), self._key)
        self._slots = 0
        self._counts = np.zeros(len(readers), np.int64)
        self._trail = Trail()
        self.step = 0
        self.last = []

    def __len__(self) -> int:
        if self._length is None:
            raise TypeError("Combined loaders have no length unless they are given steps_per_epoch.")
        return self._length

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        rank, world_size = self._ranks.look_up()
        end = None if self._length is None else (self.step // self._length + 1) * self._length
        while self.step != end:
            try:
                batch = self._advance(rank, world_size)
            except Ended:
                return
            yield batch

    def stats(self) -> dict[str, Any]:
        """The batches, or rows of mixed batches, that this process has had from each loader, and their shares."""
        names = [reader.name for reader in self._readers]
        shares = self._counts / max(1, self._counts.sum())
        return {"counts": dict(zip(names, self._counts.tolist())), "shares": dict(zip(names, shares.tolist()))}

    def state_dict(self) -> dict[str, Any]:
        """Includes the state of each loader that has one, under ``children``."""
        if delivered := self._trail.delivered_state():
            return delivered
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
        self._trail.clear()

    def _advance(self, rank: int, world_size: int) -> Any:
        rows = self._settings["batch_size"]
        if rows:
            slots_in_step = rows
            own_slots = np.arange(rows)
        else:
            slots_in_step = world_size if self._settings["mixing"] == "per_rank" else 1
            shift = fold(self._key, 2**32 + self.step)  # so that no rank favours a loader
            own_slots = np.array([(rank + shift) % slots_in_step])
        choices, _ = self._mixture.pick(self._slots + own_slots)
        counts = np.bincount(choices, minlength=len(self._readers))
        picked = {reader: count for reader, count in zip(self._readers, counts.tolist()) if count}
        batch = _mix_rows(picked) if rows else next(iter(picked)).next_batch()
        self.step += 1
        self._slots += slots_in_step
        self._counts += counts
        self.last = [reader.name for reader, count in picked.items() for _ in range(count)]
        self._trail.extend(self)
        return batch


def _mix_rows(counts: dict[Reader, int]) -> Any:
    """Nothing is used up until every loader has its rows, so none is lost if one ends or fails."""
    for reader, count in counts.items():
        reader.hold_rows(count)
    batch = join_rows([piece for reader, count in counts.items() for piece in reader.peek_rows(count)])
    for reader, count in counts.items():
        reader.drop_rows(count)
    return batch
