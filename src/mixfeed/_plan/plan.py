"""The whole run: a chain of stages, and the draws at any step."""

from __future__ import annotations

import bisect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from mixfeed._base.errors import MixfeedError, StateError
from mixfeed._plan.spec import Spec
from mixfeed._plan.stage import Cursor, Stage

_BLOCK_DRAWS = 4096  # NumPy's cost per call is amortised at about this many draws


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
    """One rank's picks at some successive steps, which were planned together."""

    rank: int
    world_size: int
    picks: dict[int, Picks]


class Plan:
    """An immutable map from steps to draws. A change of weights or of world size gives a new plan."""

    def __init__(self, spec: Spec, history: History | None = None, *, kept: Sequence[Stage] = ()) -> None:
        self.spec = spec
        self.history = history or History()
        self.stages = _chain_stages(spec, self.history, kept)
        self._first_steps = [stage.first_step for stage in self.stages]
        self._block = _Block(rank=0, world_size=0, picks={})

    def stage_at(self, step: int) -> Stage:
        """The stage that ``step`` lies in."""
        if step < self.history.first_step:
            raise StateError(
                f"Step {step} lies before step {self.history.first_step}, where this run took over with changed "
                "settings. To replay it, load the earlier state into a loader with the earlier settings."
            )
        return self.stages[bisect.bisect_right(self._first_steps, step) - 1]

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

    def with_world_size(self, step: int, world_size: int) -> Plan:
        """This plan up to ``step``, and ``world_size`` ranks for ever after."""
        for part in self.spec.parts:
            check_divisible(part.batch_size, world_size, f" of part {part.name!r}")
        teams = world_size if self.spec.mixing == "per_rank" else 1
        present = self.stages.index(self.stage_at(step))
        if all(stage.teams == teams for stage in self.stages[present:]):
            return self
        changes = _ending_with(self.history.world_sizes, step, teams)
        return self._rewritten(step, replace(self.history, world_sizes=changes))

    def _rewritten(self, step: int, history: History) -> Plan:
        return Plan(self.spec, history, kept=[stage for stage in self.stages if stage.first_step < step])

    def _plan_block(self, first: int, rank: int, world_size: int) -> dict[int, Picks]:
        stage = self.stage_at(first)
        if self.spec.mixing == "per_rank":
            world_size = stage.teams
            if rank >= world_size:
                raise MixfeedError(f"Step {first} was run by {world_size} rank(s), so rank {rank} had no batch there.")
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


def _chain_stages(spec: Spec, history: History, kept: Sequence[Stage]) -> list[Stage]:
    """``kept``, and a stage for each later step at which the weights or the teams change."""
    overridden = min(history.weights, default=np.inf)
    written = {step for part in spec.parts for step in part.weights if history.first_step < step < overridden}
    stages = list(kept)
    weights: tuple[float, ...] = ()
    teams = 1
    for step in sorted({history.first_step, *written, *history.weights, *history.world_sizes}):
        teams = history.world_sizes.get(step, teams)
        if step < overridden:
            weights = tuple(part.weight_at(step) for part in spec.parts)
        weights = history.weights.get(step, weights)
        if not stages:
            start = [Cursor.at_start(part) for part in spec.parts]
            stages.append(Stage(spec, step, weights, teams, history.cursors or start))
        elif step > stages[-1].first_step and (weights, teams) != (stages[-1].weights, stages[-1].teams):
            stages.append(Stage(spec, step, weights, teams, stages[-1].cursors_at(step)))
    return stages
