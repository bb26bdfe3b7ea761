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


@dataclass(frozen=True)
class History:
    """What happened during a run that its spec does not foretell."""

    first_step: int = 0
    cursors: tuple[Cursor, ...] | None = None
    """Where the parts stood at ``first_step``, if the run took over from one with other settings."""
    weights: Mapping[int, tuple[float, ...]] = field(default_factory=dict)
    """Weights set at these steps. From the first of them on, the parts' own schedules no longer count."""
    world_sizes: Mapping[int, int] = field(default_factory=dict)
    """The world size from each of these steps on. Only ``per_rank`` mixing depends on it."""


class Plan:
    """An immutable map from steps to draws. A change of weights or of world size gives a new plan."""

    def __init__(self, spec: Spec, history: History | None = None, *, kept: Sequence[Stage] = ()) -> None:
        self.spec, self.history = spec, history or History()
        self.stages = _chain_stages(spec, self.history, kept)
        self._first_steps = [stage.first_step for stage in self.stages]
        self._block: tuple[tuple[int, int], dict[int, Picks]] = (0, 0), {}

    def stage_at(self, step: int) -> Stage:
        if step < self.history.first_step:
            raise StateError(
                f"Step {step} lies before step {self.history.first_step}, where this run took over with changed "
                "settings. To replay it, load the earlier state into a loader with the earlier settings."
            )
        return self.stages[bisect.bisect_right(self._first_steps, step) - 1]

    def picks(self, step: int, rank: int, world_size: int) -> Picks:
        place, block = self._block
        if place != (rank, world_size) or step not in block:
            block = self._plan_block(step, rank, world_size)
            self._block = (rank, world_size), block
        return block[step]

    def with_weights(self, step: int, weights: Sequence[float]) -> Plan:
        """This plan up to ``step``, and ``weights`` for ever after."""
        return self._rewritten(step, replace(self.history, weights=_from(step, tuple(weights), self.history.weights)))

    def with_world_size(self, step: int, world_size: int) -> Plan:
        """This plan up to ``step``, and ``world_size`` ranks for ever after."""
        for part in self.spec.parts:
            check_divisible(part.batch_size, world_size, f" of part {part.name!r}")
        teams = world_size if self.spec.mixing == "per_rank" else 1
        if all(stage.teams == teams for stage in self.stages[self.stages.index(self.stage_at(step)) :]):
            return self
        return self._rewritten(step, replace(self.history, world_sizes=_from(step, teams, self.history.world_sizes)))

    def _rewritten(self, step: int, history: History) -> Plan:
        return Plan(self.spec, history, kept=[stage for stage in self.stages if stage.first_step < step])

    def _plan_block(self, first: int, rank: int, world_size: int) -> dict[int, Picks]:
        stage = self.stage_at(first)
        if self.spec.mixing == "per_rank":
            world_size = stage.teams
            if rank >= world_size:
                raise MixfeedError(f"Step {first} was run by {world_size} rank(s), so rank {rank} had no batch there.")
        stop = first + 1 + int(_BLOCK_DRAWS * world_size / stage.mean_batch_size)
        steps = np.arange(first, min([stop, *(step for step in self._first_steps if step > first)]))
        rows = stage.rows(steps, rank, world_size)

        samples, keys = np.empty(len(rows.step), np.int64), np.empty(len(rows.step), np.uint64)
        group_count = len(self.spec.aspect_edges) + 1
        streams = rows.part * group_count + rows.group
        for stream in np.unique(streams).tolist():
            (part, group), chosen = divmod(stream, group_count), streams == stream
            samples[chosen], keys[chosen] = self.spec.parts[part].streams[group].draw(rows.position[chosen])
        edges = np.searchsorted(rows.step, np.append(steps, steps[-1] + 1)).tolist()
        return {
            step: Picks(rows.part[a:b], rows.group[a:b], samples[a:b], keys[a:b])
            for step, a, b in zip(steps.tolist(), edges, edges[1:])
        }


def check_divisible(batch_size: int, world_size: int, whose: str = "") -> None:
    if batch_size % world_size:
        raise MixfeedError(
            f"global_batch_size {batch_size}{whose} is not divisible by the world size, {world_size}. "
            f"It is the total over all ranks: use a multiple of {world_size}."
        )


def _from(step: int, value: object, changes: Mapping) -> dict:
    return {**{earlier: v for earlier, v in changes.items() if earlier < step}, step: value}


def _chain_stages(spec: Spec, history: History, kept: Sequence[Stage]) -> list[Stage]:
    overridden = min(history.weights, default=np.inf)
    scheduled = {step for part in spec.parts for step in part.schedule if history.first_step < step < overridden}
    stages = list(kept)
    weights: tuple[float, ...] = ()
    teams = 1
    for step in sorted({history.first_step, *scheduled, *history.weights, *history.world_sizes}):
        teams = history.world_sizes.get(step, teams)
        if step < overridden:
            weights = tuple(part.weight_at(step) for part in spec.parts)
        weights = history.weights.get(step, weights)
        if not stages:
            start = [Cursor(0, (0,) * len(part.streams)) for part in spec.parts]
            stages.append(Stage(spec, step, weights, teams, history.cursors or start))
        elif step > stages[-1].first_step and (weights, teams) != (stages[-1].weights, stages[-1].teams):
            stages.append(Stage(spec, step, weights, teams, stages[-1].cursors_at(step)))
    return stages
