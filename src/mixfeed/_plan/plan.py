"""The whole run: what decides its order, its stages of fixed weights, and the draws at any step."""

from __future__ import annotations

import bisect
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mixfeed._base.errors import MixfeedError, StateError, counted
from mixfeed._base.keys import fold, named_key
from mixfeed._plan.order import Interleaving, Stream, fixed_point

_FARTHEST_RESTART = 2**60  # which leaves room in int64 for the longest run
_BLOCK_DRAWS = 4096  # NumPy's cost per call is amortised at about this many draws


class Reweighting(NamedTuple):
    """Sample weights that were set during a run."""

    step: int
    weights: np.ndarray
    origins: tuple[int, ...]
    """Where each of the part's streams stood at that step."""


@dataclass(frozen=True)
class PartSpec:
    """What the order depends on of one part. It holds no source."""

    name: str
    length: int
    identity: str
    """A digest of the source's ids and labels, or "" where they are unknown."""
    sampling: str
    """A digest of whatever else decides the part's own order."""
    batch_size: int
    alone: bool
    """Whether the part's batches hold no other part."""
    weights: Mapping[int, float]
    """The weight from each of these steps on; 0 before the first."""
    streams: tuple[Stream, ...]
    """A stream for each aspect group."""
    former_identities: tuple[str, ...] = ()
    """The identities that earlier releases gave the same source, for ``migrations.py``."""
    earlier_reading: str = ""
    """The argument that makes the source what it was in earlier releases, if it is now read otherwise."""
    has_written_weight: bool = True
    """False if its weight follows from its length."""
    per_class: int = 1
    """The length of the runs that no rank may share with another."""
    reweighting: Reweighting | None = None
    """What ``streams`` follow, in place of the written sample weights that ``sampling`` stands for."""

    def weight_at(self, step: int) -> float:
        """The weight that was written for ``step``."""
        begun = [first for first in self.weights if first <= step]
        return self.weights[max(begun)] if begun else 0.0


@dataclass(frozen=True)
class Spec:
    """The parts, and the loader's arguments that bear on the order."""

    parts: tuple[PartSpec, ...]
    """Sorted by name, so that the order in which they were written has no effect."""
    seed: int
    mixing: str
    weight_unit: str
    aspect_edges: tuple[float, ...]


def make_streams(
    name: str,
    length: int,
    *,
    seed: int,
    factors: np.ndarray | None,
    groups: np.ndarray | None,
    group_count: int,
    shuffle: bool,
    replacement: bool,
    repeats: int = 1,
    runs: int = 1,
    origins: Sequence[int] = (),
) -> tuple[tuple[Stream, ...], str]:
    """A part's streams, and the digest that tells whether another part samples in the same way."""
    if factors is not None:
        factors = fixed_point(factors)
    streams = []
    for group in range(group_count):
        members = None if groups is None else np.flatnonzero(groups == group)
        streams.append(
            Stream(
                length if members is None else len(members),
                named_key(seed, "stream", name, group),
                members=members,
                factors=factors if factors is None or members is None else factors[members],
                shuffle=shuffle,
                replacement=replacement,
                repeats=repeats,
                runs=runs,
                origin=origins[group] if origins else 0,
            )
        )
    digest = hashlib.sha256(f"{shuffle} {replacement} {group_count}".encode())
    if repeats > 1:
        digest.update(f"repeats {repeats}".encode())
    if runs > 1:
        digest.update(f"runs {runs}".encode())
    for column in (factors, groups):
        digest.update(b"none" if column is None else column.astype("<i8", copy=False).data)
    return tuple(streams), digest.hexdigest()[:16]


class Cursor(NamedTuple):
    """How far a part has got."""

    batches: int
    """Batches that it has had to itself."""
    positions: tuple[int, ...]
    """Draws taken from each of its streams."""

    @classmethod
    def restarted(cls, part: PartSpec, step: int) -> Cursor:
        """At the start of a far-off pass, so that the part has an order and draw keys that it has not had before."""
        far = named_key("restart", part.name, step) % _FARTHEST_RESTART
        return cls(batches=0, positions=tuple(far - far % stream.period for stream in part.streams))

    @classmethod
    def at_start(cls, part: PartSpec) -> Cursor:
        """Before the part's first draw."""
        return cls(batches=0, positions=(0,) * len(part.streams))


class Positions(NamedTuple):
    """The stream that each row of some batches draws from, and where in it, as parallel int64 arrays."""

    step: np.ndarray
    part: np.ndarray
    group: np.ndarray
    position: np.ndarray


class _BatchType:
    """One kind of batch: a part on its own, or the parts that share batches.

    Each such batch, or turn, goes to an aspect group, and each of its rows to one of these parts.
    """

    def __init__(self, stage: WeightStage, parts: list[int]) -> None:
        spec = stage.spec
        self.parts = np.array(parts)
        first = spec.parts[parts[0]]
        self.batch_size = first.batch_size
        self.alone = first.alone
        self.width = self.batch_size // stage.batches_per_step
        self.weight = sum(Fraction(stage.weights[part]) for part in parts)

        def shares(part: int) -> list[Fraction]:
            masses = [stream.mass for stream in spec.parts[part].streams]
            return [Fraction(stage.weights[part]) * mass / sum(masses) for mass in masses]

        by_group = list(zip(*map(shares, parts)))
        # A part on its own keeps one pattern of groups through all stages, so other parts never affect its order.
        self._key = named_key(spec.seed, "alone", first.name) if self.alone else fold(stage.key, 2)
        self._first_turn = stage.cursors[parts[0]].batches if self.alone else 0
        self._groups = Interleaving([sum(weights, Fraction()) for weights in by_group], self._key)
        self._first_group_turns = np.array(self._groups.turns_before(self._first_turn))
        self._members = {
            group: Interleaving(weights, fold(self._key, 2**33 + group))
            for group, weights in enumerate(by_group)
            if any(weights)
        }

    def positions(self, steps: np.ndarray, turns: np.ndarray, rows: np.ndarray) -> list[Positions]:
        """For these ``rows`` of each of the given turns, their positions, counted from the start of the stage."""
        groups, group_turns = self._groups.pick(turns + self._first_turn)
        pieces = []
        for group in np.unique(groups).tolist():
            members = self._members[group]
            chosen = groups == group
            turns_in_stage = group_turns[chosen] - self._first_group_turns[group]
            slots = (turns_in_stage[:, None] * self.width + rows).ravel()
            # Turning by whole periods, where they fit, also keeps each rank's own proportions exact.
            span = members.period if self.width % members.period == 0 else self.width
            member, positions = members.pick(_rotate(slots, span, fold(self._key, 2**32 + group)))
            step = np.repeat(steps[chosen], len(rows))
            pieces.append(Positions(step, self.parts[member], np.full(len(slots), group), positions))
        return pieces

    def drawn(self, turns: int) -> np.ndarray:
        """Draws that the first ``turns`` turns take, as a (part, aspect group) table."""
        group_turns = self._groups.turns_before(self._first_turn + turns) - self._first_group_turns
        table = np.zeros((len(self.parts), len(group_turns)), np.int64)
        for group, members in self._members.items():
            table[:, group] = members.turns_before(int(group_turns[group]) * self.width)
        return table


class WeightStage:
    """Steps from ``first_step`` on.

    Args:
        batches_per_step: How many batches, each with its own source, make a step: the world size under ``per_rank``,
            else 1.
        cursors: Where each part stands at ``first_step``.
    """

    def __init__(
        self, spec: Spec, first_step: int, weights: Sequence[float], batches_per_step: int, cursors: Sequence[Cursor]
    ) -> None:
        if not any(weights):
            raise MixfeedError(f"Every part has weight 0 at step {first_step}. Give at least one a weight above 0.")
        self.spec = spec
        self.first_step = first_step
        self.batches_per_step = batches_per_step
        self.weights = tuple(weights)
        self.cursors = tuple(cursors)
        self.key = named_key(spec.seed, "stage", first_step)

        active = [part for part, weight in enumerate(weights) if weight]
        shared = [part for part in active if not spec.parts[part].alone]
        self._batch_types = [_BatchType(self, [part]) for part in active if spec.parts[part].alone]
        if shared:
            self._batch_types.append(_BatchType(self, shared))
        in_samples = spec.weight_unit == "samples"
        turns = [
            Fraction(batch_type.weight) / (batch_type.batch_size if in_samples else 1)
            for batch_type in self._batch_types
        ]
        all_turns = sum(turns)
        self._turn_shares = [share / all_turns for share in turns]
        self._interleaving = Interleaving(turns, fold(self.key, 0))

    @cached_property
    def mean_batch_size(self) -> Fraction:
        """Samples in a step, over all ranks, on average."""
        return sum(
            (share * batch_type.batch_size for share, batch_type in zip(self._turn_shares, self._batch_types)),
            Fraction(),
        )

    def shares(self) -> list[tuple[float, float]]:
        """Each part's share of samples and of steps. A shared step is split in proportion to its rows."""
        shares = [(0.0, 0.0)] * len(self.weights)
        for turn_share, batch_type in zip(self._turn_shares, self._batch_types):
            for part in batch_type.parts:
                steps = turn_share * Fraction(self.weights[part]) / batch_type.weight
                shares[part] = float(steps * batch_type.batch_size / self.mean_batch_size), float(steps)
        return shares

    def positions(self, steps: np.ndarray, rank: int, world_size: int) -> Positions:
        """The positions of one rank's rows at ``steps``, in order."""
        # Either every rank has a batch of its own, or all ranks share the step's one batch.
        ranks_per_batch = 1 if self.batches_per_step > 1 else world_size
        own_batch, member = divmod(rank, ranks_per_batch)
        slots = _rotate(
            (steps - self.first_step) * self.batches_per_step + own_batch, self.batches_per_step, fold(self.key, 1)
        )
        type_numbers, turns = self._interleaving.pick(slots)
        pieces = []
        for number in np.unique(type_numbers):
            batch_type = self._batch_types[number]
            chosen = type_numbers == number
            size = batch_type.width // ranks_per_batch
            pieces += batch_type.positions(steps[chosen], turns[chosen], np.arange(member * size, (member + 1) * size))
        step, part, group, position = map(np.concatenate, zip(*pieces))
        position = position + np.array([cursor.positions for cursor in self.cursors])[part, group]
        order = np.argsort(step, kind="stable")
        return Positions(step[order], part[order], group[order], position[order])

    def cursors_at(self, step: int) -> list[Cursor]:
        """Where each part stands when ``step`` begins."""
        cursors = list(self.cursors)
        turns_of_types = self._interleaving.turns_before((step - self.first_step) * self.batches_per_step)
        for batch_type, turns in zip(self._batch_types, turns_of_types):
            for part, drawn in zip(batch_type.parts, batch_type.drawn(turns)):
                batches, positions = cursors[part]
                cursors[part] = Cursor(batches + turns * batch_type.alone, tuple((drawn + positions).tolist()))
        return cursors


def _rotate(slots: np.ndarray, span: int, key: int) -> np.ndarray:
    """Turn each run of ``span`` slots by a hashed amount, so that no offset in it (no rank) favours a source."""
    runs, offsets = np.divmod(slots, span)
    shifts = (fold(key, runs.astype(np.uint64)) % span).astype(np.int64)
    return runs * span + (offsets + shifts) % span


class Picks(NamedTuple):
    """One rank's batch at one step, as parallel arrays with an entry for each row."""

    part: np.ndarray
    group: np.ndarray
    sample: np.ndarray
    key: np.ndarray
    position: np.ndarray
    """Where in its stream the row was drawn."""


@dataclass(frozen=True)
class History:
    """What happened during a run that its spec does not foretell."""

    first_step: int = 0
    cursors: tuple[Cursor, ...] | None = None
    """Where the parts stood at ``first_step``, if the run took over from one with other settings."""
    weights: Mapping[int, tuple[float, ...]] = field(default_factory=dict)
    """Weights set at these steps. From the first of them on, the parts' own weights no longer count."""
    world_sizes: Mapping[int, int] = field(default_factory=dict)
    """The world size from each of these steps on. Only ``per_rank`` mixing depends on it."""


class _Block(NamedTuple):
    """One rank's batches at some successive steps, which were planned together."""

    rank: int
    world_size: int
    picks: dict[int, Picks]


class Plan:
    """An immutable map from steps to draws. A change of weights or of world size gives a new plan."""

    def __init__(self, spec: Spec, history: History | None = None, *, kept: Sequence[WeightStage] = ()) -> None:
        self.spec = spec
        self.history = history or History()
        self.stages = _chain_stages(spec, self.history, kept)
        self._first_steps = [stage.first_step for stage in self.stages]
        self.reweighted_at = max((part.reweighting.step for part in spec.parts if part.reweighting), default=0)
        """Earlier steps had sample weights that the plan no longer holds."""
        self._block = _Block(rank=0, world_size=0, picks={})

    def stage_at(self, step: int) -> WeightStage:
        """The stage that ``step`` lies in."""
        if step < self.history.first_step:
            raise StateError(
                f"Step {step} lies before step {self.history.first_step}, where this run took over with changed "
                "settings. To replay it, load the earlier state into a loader with the earlier settings."
            )
        return self.stages[bisect.bisect_right(self._first_steps, step) - 1]

    def check_step(self, step: int) -> None:
        """Refuse a step that the plan cannot tell."""
        if step < self.reweighted_at:
            raise StateError(
                f"Step {step} lies before step {self.reweighted_at}, where sample weights were set. To replay it, load "
                "a state from before then."
            )
        self.stage_at(step)

    def picks(self, step: int, rank: int, world_size: int) -> Picks:
        """One rank's batch at ``step``."""
        block = self._block  # another thread may replace it meanwhile
        if (block.rank, block.world_size) != (rank, world_size) or step not in block.picks:
            block = _Block(rank, world_size, self._plan_block(step, rank, world_size))
            self._block = block
        return block.picks[step]

    def with_weights(self, step: int, weights: Sequence[float]) -> Plan:
        """This plan up to ``step``, and ``weights`` for ever after."""
        changes = _ending_with(self.history.weights, step, tuple(weights))
        return self._rewritten(step, replace(self.history, weights=changes))

    def with_parts(self, step: int, parts: Sequence[PartSpec]) -> Plan:
        """This plan from ``step`` on, where these parts, which were reweighted at that step, take over."""
        history = self.history
        if self.spec.aspect_edges and step:  # the groups' shares change, so earlier steps could not be counted again
            cursors = tuple(self.stage_at(step).cursors_at(step))
            history = History(step, cursors, _from_step(history.weights, step), _from_step(history.world_sizes, step))
        return Plan(replace(self.spec, parts=tuple(parts)), history)

    def with_world_size(self, step: int, world_size: int) -> Plan:
        """This plan up to ``step``, and ``world_size`` ranks for ever after."""
        for part in self.spec.parts:
            check_divisible(part.batch_size, world_size, f" of part {part.name!r}")
            if part.batch_size // world_size % part.per_class:
                raise MixfeedError(
                    f"Part {part.name!r} has per_class={part.per_class}, which must divide each rank's "
                    f"{counted(part.batch_size // world_size, 'rows')}. Make global_batch_size a multiple of "
                    f"{part.per_class * world_size}."
                )
        batches_per_step = world_size if self.spec.mixing == "per_rank" else 1
        present = self.stages.index(self.stage_at(step))
        if all(stage.batches_per_step == batches_per_step for stage in self.stages[present:]):
            return self
        changes = _ending_with(self.history.world_sizes, step, batches_per_step)
        return self._rewritten(step, replace(self.history, world_sizes=changes))

    def _rewritten(self, step: int, history: History) -> Plan:
        return Plan(self.spec, history, kept=[stage for stage in self.stages if stage.first_step < step])

    def _plan_block(self, first: int, rank: int, world_size: int) -> dict[int, Picks]:
        stage = self.stage_at(first)
        if self.spec.mixing == "per_rank":
            world_size = stage.batches_per_step
            if rank >= world_size:
                raise MixfeedError(
                    f"Step {first} was run by {counted(world_size, 'ranks')}, so rank {rank} had no batch there."
                )
        stop = first + 1 + int(_BLOCK_DRAWS * world_size / stage.mean_batch_size)
        later_stages = [step for step in self._first_steps if step > first]
        steps = np.arange(first, min([stop, *later_stages]))
        draws = stage.positions(steps, rank, world_size)

        samples = np.empty(len(draws.step), np.int64)
        keys = np.empty(len(draws.step), np.uint64)
        group_count = len(self.spec.aspect_edges) + 1
        streams = draws.part * group_count + draws.group
        for stream in np.unique(streams).tolist():
            part, group = divmod(stream, group_count)
            chosen = streams == stream
            samples[chosen], keys[chosen] = self.spec.parts[part].streams[group].draw(draws.position[chosen])

        edges = np.searchsorted(draws.step, np.append(steps, steps[-1] + 1)).tolist()
        batches = map(slice, edges, edges[1:])
        return {
            step: Picks(draws.part[rows], draws.group[rows], samples[rows], keys[rows], draws.position[rows])
            for step, rows in zip(steps.tolist(), batches)
        }


def check_divisible(batch_size: int, world_size: int, whose: str = "") -> None:
    """Refuse a global batch that the ranks cannot share equally."""
    if batch_size % world_size:
        raise MixfeedError(
            f"global_batch_size {batch_size}{whose} is not divisible by the world size, {world_size}. "
            f"It is the total over all ranks: use a multiple of {world_size}."
        )


def _ending_with(changes: Mapping, step: int, value: object) -> dict:
    """The changes before ``step``, and then a last one."""
    earlier = {when: what for when, what in changes.items() if when < step}
    return {**earlier, step: value}


def _from_step(changes: Mapping, step: int) -> dict:
    """The change that is in force at ``step``, as if it were made there, and the later ones."""
    return {max(when, step): what for when, what in sorted(changes.items())}


def _chain_stages(spec: Spec, history: History, kept: Sequence[WeightStage]) -> list[WeightStage]:
    """``kept``, and a stage for each later step at which the weights or the batches in a step change."""
    overridden = min(history.weights, default=np.inf)
    written = {step for part in spec.parts for step in part.weights if history.first_step < step < overridden}
    stages = list(kept)
    weights: tuple[float, ...] = ()
    batches_per_step = 1
    for step in sorted({history.first_step, *written, *history.weights, *history.world_sizes}):
        batches_per_step = history.world_sizes.get(step, batches_per_step)
        if step < overridden:
            weights = tuple(part.weight_at(step) for part in spec.parts)
        weights = history.weights.get(step, weights)
        if not stages:
            start = [Cursor.at_start(part) for part in spec.parts]
            stages.append(WeightStage(spec, step, weights, batches_per_step, history.cursors or start))
        elif step > stages[-1].first_step and (weights, batches_per_step) != (
            stages[-1].weights,
            stages[-1].batches_per_step,
        ):
            stages.append(WeightStage(spec, step, weights, batches_per_step, stages[-1].cursors_at(step)))
    return stages
