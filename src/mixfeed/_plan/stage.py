"""A run of steps with fixed weights: which stream, and which position in it, every row takes."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mixfeed._base.errors import MixfeedError
from mixfeed._base.keys import fold, named_key
from mixfeed._plan.mixture import Mixture
from mixfeed._plan.spec import PartSpec, Spec

_FARTHEST_RESTART = 2**60  # which leaves room in int64 for the longest run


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
        spans = [stream.pass_length * stream.repeats for stream in part.streams]
        return cls(batches=0, positions=tuple(far - far % span for span in spans))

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


class _Lane:
    """One kind of batch: a part on its own, or the parts that share batches.

    Each of the lane's turns goes to an aspect group, and each row of that turn to one of the lane's parts.
    """

    def __init__(self, stage: Stage, parts: list[int]) -> None:
        spec = stage.spec
        self.parts = np.array(parts)
        first = spec.parts[parts[0]]
        self.batch_size = first.batch_size
        self.alone = first.alone
        self.width = self.batch_size // stage.teams
        self.weight = sum(Fraction(stage.weights[part]) for part in parts)

        def shares(part: int) -> list[Fraction]:
            masses = [stream.mass for stream in spec.parts[part].streams]
            return [Fraction(stage.weights[part]) * mass / sum(masses) for mass in masses]

        by_group = list(zip(*map(shares, parts)))
        # A part on its own keeps one pattern of groups through all stages, so other parts never affect its order.
        self._key = named_key(spec.seed, "alone", first.name) if self.alone else fold(stage.key, 2)
        self._first_turn = stage.cursors[parts[0]].batches if self.alone else 0
        self._groups = Mixture([sum(weights, Fraction()) for weights in by_group], self._key)
        self._first_group_turns = np.array(self._groups.turns_before(self._first_turn))
        self._members = {
            group: Mixture(weights, fold(self._key, 2**33 + group))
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
        """Draws that the first ``turns`` turns take, as a (part of this lane, group) table."""
        group_turns = self._groups.turns_before(self._first_turn + turns) - self._first_group_turns
        table = np.zeros((len(self.parts), len(group_turns)), np.int64)
        for group, members in self._members.items():
            table[:, group] = members.turns_before(int(group_turns[group]) * self.width)
        return table


class Stage:
    """Steps from ``first_step`` on.

    Args:
        teams: How many batches with a source of their own make a step: the world size under ``per_rank``, else 1.
        cursors: Where each part stands at ``first_step``.
    """

    def __init__(
        self, spec: Spec, first_step: int, weights: Sequence[float], teams: int, cursors: Sequence[Cursor]
    ) -> None:
        if not any(weights):
            raise MixfeedError(f"Every part has weight 0 at step {first_step}. Give at least one a weight above 0.")
        self.spec = spec
        self.first_step = first_step
        self.teams = teams
        self.weights = tuple(weights)
        self.cursors = tuple(cursors)
        self.key = named_key(spec.seed, "stage", first_step)

        active = [part for part, weight in enumerate(weights) if weight]
        shared = [part for part in active if not spec.parts[part].alone]
        self._lanes = [_Lane(self, [part]) for part in active if spec.parts[part].alone]
        if shared:
            self._lanes.append(_Lane(self, shared))
        in_samples = spec.weight_unit == "samples"
        turns = [Fraction(lane.weight) / (lane.batch_size if in_samples else 1) for lane in self._lanes]
        all_turns = sum(turns)
        self._turn_shares = [share / all_turns for share in turns]
        self._mixture = Mixture(turns, fold(self.key, 0))

    @cached_property
    def mean_batch_size(self) -> Fraction:
        """Samples in a step, over all ranks, on average."""
        return sum((share * lane.batch_size for share, lane in zip(self._turn_shares, self._lanes)), Fraction())

    def shares(self) -> list[tuple[float, float]]:
        """Each part's share of samples and of steps. A shared step is split in proportion to its rows."""
        shares = [(0.0, 0.0)] * len(self.weights)
        for turn_share, lane in zip(self._turn_shares, self._lanes):
            for part in lane.parts:
                steps = turn_share * Fraction(self.weights[part]) / lane.weight
                shares[part] = float(steps * lane.batch_size / self.mean_batch_size), float(steps)
        return shares

    def positions(self, steps: np.ndarray, rank: int, world_size: int) -> Positions:
        """Those of one rank's rows at ``steps``, in order."""
        # Either every rank is a team of its own, or all ranks share the batch of the one team.
        team_size = 1 if self.teams > 1 else world_size
        team, member = divmod(rank, team_size)
        slots = _rotate((steps - self.first_step) * self.teams + team, self.teams, fold(self.key, 1))
        lanes, turns = self._mixture.pick(slots)
        pieces = []
        for number in np.unique(lanes):
            lane = self._lanes[number]
            chosen = lanes == number
            size = lane.width // team_size
            pieces += lane.positions(steps[chosen], turns[chosen], np.arange(member * size, (member + 1) * size))
        step, part, group, position = map(np.concatenate, zip(*pieces))
        position = position + np.array([cursor.positions for cursor in self.cursors])[part, group]
        order = np.argsort(step, kind="stable")
        return Positions(step[order], part[order], group[order], position[order])

    def cursors_at(self, step: int) -> list[Cursor]:
        """Where each part stands when ``step`` begins."""
        cursors = list(self.cursors)
        lane_turns = self._mixture.turns_before((step - self.first_step) * self.teams)
        for lane, turns in zip(self._lanes, lane_turns):
            for part, drawn in zip(lane.parts, lane.drawn(turns)):
                batches, positions = cursors[part]
                cursors[part] = Cursor(batches + turns * lane.alone, tuple((drawn + positions).tolist()))
        return cursors


def _rotate(slots: np.ndarray, span: int, key: int) -> np.ndarray:
    """Turn each run of ``span`` slots by a hashed amount, so that no offset in it (no rank) favours a source."""
    runs, offsets = np.divmod(slots, span)
    shifts = (fold(key, runs.astype(np.uint64)) % span).astype(np.int64)
    return runs * span + (offsets + shifts) % span
