"""A training loader as ``Trainer`` expects one, and its place in ``Trainer``'s checkpoints."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader
from transformers import TrainerCallback, TrainingArguments
from transformers.trainer_callback import ExportableState

from mixfeed import Loader, MixfeedError
from mixfeed._base.log import warn
from mixfeed._plan.state import saved_seed


class NextBatches:
    """An epoch as a dataset, where any index gives the loader's next batch.

    A resumed ``Trainer`` leaves out the indices of the batches that it has had, which then costs nothing.
    """

    def __init__(self, loader: Loader) -> None:
        self.loader = loader
        self._batches = self._for_ever()

    def __len__(self) -> int:
        return len(self.loader)

    def __getitem__(self, index: int) -> Any:
        return next(self._batches)

    def _for_ever(self) -> Iterator[Any]:
        while True:
            yield from self.loader


def as_data_loader(loader: Loader) -> DataLoader:
    # Its own generator keeps it from drawing on the model's.
    batches: Any = NextBatches(loader)
    return DataLoader(batches, batch_size=1, collate_fn=operator.itemgetter(0), generator=torch.Generator())


class MixfeedState(TrainerCallback, ExportableState):
    """Keeps the loader's state in ``trainer_state.json``, under this class's name."""

    def __init__(self) -> None:
        self._loader: Loader | None = None
        self._at_start: dict[str, Any] = {}

    def state(self) -> dict[str, Any]:
        saved = None if self._loader is None else self._loader.state_dict()
        return {"args": {}, "attributes": {}, "loader": saved}

    def on_train_begin(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        loader = _loader_in(objects["train_dataloader"])
        has_trained = loader is self._loader
        self._loader = loader
        saved = state.stateful_callbacks.setdefault(type(self).__name__, {}).get("loader")
        if loader is None:
            return
        if not has_trained:
            self._at_start = loader.state_dict()
        takes_seed = not loader._has_seed
        if not takes_seed:
            _check_seed(loader._plan.spec.seed, args)
        if state.global_step and saved is not None:
            _load(loader, saved)
            return
        if has_trained:  # as each later trial of a hyperparameter search has
            _load(loader, self._at_start)
        if takes_seed:
            loader._reseed(_seed_in(args))
        if state.global_step:
            _go_to_update(loader, state.global_step, args.gradient_accumulation_steps)


def _seed_in(args: Any) -> int:
    return args.seed if args.data_seed is None else args.data_seed


def _check_seed(seed: int, args: Any) -> None:
    is_written = args.data_seed is not None or args.seed != TrainingArguments.seed
    if is_written and seed != _seed_in(args):
        raise MixfeedError(
            f"The loader has seed={seed}, but the Trainer asks for its data to have the seed {_seed_in(args)}. Leave "
            f"the loader's out, or keep its order with TrainingArguments(data_seed={seed})."
        )


def _load(loader: Loader, state: dict[str, Any]) -> None:
    """A loader that was given no seed goes on with the one that it had."""
    has_seed = loader._has_seed
    if not has_seed:
        loader._reseed(saved_seed(state))
    loader.load_state_dict(state)
    loader._has_seed = has_seed


def _go_to_update(loader: Loader, global_step: int, accumulation_steps: int) -> None:
    epochs, updates = divmod(global_step, math.ceil(len(loader) / accumulation_steps))
    loader.seek(epochs * len(loader) + updates * accumulation_steps)
    warn(f"The checkpoint has no state of the loader, which goes on from its step {loader.step}.")


def _loader_in(data_loader: Any) -> Loader | None:
    batches = getattr(data_loader, "dataset", None)
    return batches.loader if isinstance(batches, NextBatches) else None
