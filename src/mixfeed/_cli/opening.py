"""From a command's arguments to a loader that only looks on: no device, and no launcher's rank."""

from __future__ import annotations

import dataclasses
import importlib
import json
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from mixfeed._base.errors import MixfeedError, SourceError, StateError
from mixfeed._batch.task import Feed
from mixfeed._loader.evaluation import EvalLoader
from mixfeed._loader.loader import Loader
from mixfeed._plan import state as _state
from mixfeed._plan.factors import Labels
from mixfeed._plan.job import Job
from mixfeed._recipe.recipe import Recipe
from mixfeed.sources._dataset import labels_of


def open_recipe(path: Path, imports: list[str] | None) -> Recipe:
    for name in imports or ():
        folder, module = (Path(name).parent, Path(name).stem) if name.endswith(".py") else (Path(), name)
        sys.path.insert(0, str(folder.absolute()))
        try:
            importlib.import_module(module)
        except Exception as error:
            raise MixfeedError(f"--import {name} failed with {type(error).__name__}: {error}") from error
    return Recipe(path)


def onlooker(recipe: Recipe, split: str, world_size: int = 1) -> Loader | EvalLoader:
    overrides = {"device": None, "pin_memory": False, "collate_fn": None, "executor": "auto"}
    return recipe.build(split, {**overrides, "rank": 0, "world_size": world_size})


def class_names(feed: Feed) -> list[str]:
    classes = getattr(feed.source, "classes", None)
    return [str(name) for name in classes] if isinstance(classes, (list, tuple)) else []


def known_labels(feed: Feed) -> Labels | None:
    try:
        return labels_of(feed.name, feed.source, "A histogram")
    except SourceError:
        return None


class Replay:
    """What any rank of a run gets at any step."""

    def __init__(self, recipe: Recipe, split: str, world_size: int | None, checkpoint: Path | None) -> None:
        states = [] if checkpoint is None else _read_states(checkpoint)
        if states and world_size is None:
            world_size = max(_state.decode(states[0], "world_sizes")[1]["world_sizes"], default=(0, 1))[1]
        self.loader = onlooker(recipe, split, world_size or 1)
        self.feeds = self.loader._pipeline.task.feeds
        self.saved_step = self._restore(states) if states else 0
        self._schedule = self.loader._locate()

    def ranks_at(self, step: int) -> int:
        if isinstance(self.loader, Loader) and self.loader._plan.spec.mixing == "per_rank":
            return self.loader._plan.stage_at(step).teams
        return self._schedule.world_size

    def job(self, step: int, rank: int) -> Job:
        if isinstance(self.loader, Loader):
            self.loader._check_step(step)
        if rank >= (ranks := self.ranks_at(step)):
            raise MixfeedError(f"Step {step} has {ranks} rank(s), so there is no rank {rank}. Set --world-size.")
        if (job := dataclasses.replace(self._schedule, rank=rank).job(step)) is None:
            raise MixfeedError(f"There is no step {step}: this split has {len(self.loader)}.")
        return job

    def _restore(self, states: list[Mapping[str, Any]]) -> int:
        """Load whichever of a checkpoint's states is this loader's."""
        if not isinstance(self.loader, Loader):
            raise MixfeedError("An evaluation split has no state. Leave out --state.")
        errors = []
        for state in states:
            try:
                self.loader.load_state_dict(state)
                return self.loader.step
            except StateError as error:
                errors.append(error)
        raise errors[0]


def _read_states(path: Path) -> list[Mapping[str, Any]]:
    with open(path, "rb") as file:
        try:
            if file.read(1) == b"{":
                content = json.loads(path.read_bytes())
            else:
                content = torch.load(path, map_location="meta", weights_only=True)
        except Exception as error:
            raise StateError(
                f"{path} is neither JSON nor a checkpoint of plain values and tensors ({type(error).__name__}). "
                "Save the loader's state alone: torch.save(loader.state_dict(), FILE)."
            ) from error
    if not (states := list(_states_in(content))):
        raise StateError(f"{path} holds no loader's state. Save loader.state_dict() in your checkpoints.")
    return states


def _states_in(value: Any) -> Iterator[Mapping[str, Any]]:
    if isinstance(value, Mapping) and {"version", "step", "plan"} <= value.keys():
        yield value
    elif isinstance(value, (Mapping, list, tuple)):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _states_in(item)
