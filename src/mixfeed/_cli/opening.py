"""From a command's arguments to a loader that only looks on: no device, and no launcher's rank."""

from __future__ import annotations

import importlib
import json
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from mixfeed._base.errors import MixfeedError, StateError
from mixfeed._loader.evaluation import EvalLoader
from mixfeed._loader.inspection import Inspection, is_state, saved_world_size
from mixfeed._loader.loader import Loader
from mixfeed._recipe.recipe import Recipe

State = Mapping[str, Any]


def open_recipe(path: Path, imports: list[str] | None) -> Recipe:
    """Read a recipe, after importing the modules or ``.py`` files that register the user's names."""
    for name in imports or ():
        is_file = name.endswith(".py")
        folder = Path(name).parent if is_file else Path()
        sys.path.insert(0, str(folder.absolute()))
        try:
            importlib.import_module(Path(name).stem if is_file else name)
        except Exception as error:
            raise MixfeedError(f"--import {name} failed with {type(error).__name__}: {error}") from error
    return Recipe(path)


def inspect_split(
    recipe: Recipe, split: str, world_size: int | None = None, checkpoint: Path | None = None
) -> Inspection:
    """Build a split to look at. With a checkpoint, it stands where that run stood."""
    states = [] if checkpoint is None else _read_states(checkpoint)
    if world_size is None:
        world_size = saved_world_size(states[0]) if states else 1
    overrides = {"device": None, "pin_memory": False, "collate_fn": None, "executor": "auto"}
    loader = recipe.build(split, {**overrides, "rank": 0, "world_size": world_size})
    if states:
        _restore(loader, states)
    return Inspection(loader)


def _restore(loader: Loader | EvalLoader, states: list[State]) -> None:
    """Load whichever of a checkpoint's states is this loader's."""
    if not isinstance(loader, Loader):
        raise MixfeedError("An evaluation split has no state. Leave out --state.")
    errors = []
    for state in states:
        try:
            loader.load_state_dict(state)
            return
        except StateError as error:
            errors.append(error)
    raise errors[0]


def _read_states(path: Path) -> list[State]:
    with open(path, "rb") as file:
        is_json = file.read(1) == b"{"
    try:
        content = json.loads(path.read_bytes()) if is_json else torch.load(path, "meta", weights_only=True)
    except Exception as error:
        raise StateError(
            f"{path} is neither JSON nor a checkpoint of plain values and tensors ({type(error).__name__}). "
            "Save the loader's state alone: torch.save(loader.state_dict(), FILE)."
        ) from error
    states = list(_states_in(content))
    if not states:
        raise StateError(f"{path} holds no loader's state. Save loader.state_dict() in your checkpoints.")
    return states


def _states_in(value: Any) -> Iterator[State]:
    if is_state(value):
        yield value
    elif isinstance(value, Mapping):
        yield from _states_in(list(value.values()))
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from _states_in(item)
