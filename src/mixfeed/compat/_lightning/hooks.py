"""What Lightning leaves undone for a loader that has a state."""

from __future__ import annotations

import sys
from collections.abc import Sized
from typing import Any

from mixfeed._base.errors import MixfeedError, StateError, counted


class Hooks:
    """Loads the loaders' states from an end-of-epoch checkpoint, and repeats batches under ``overfit_batches``.

    It has no state of its own, and does nothing to any other library's loader.
    """

    combined_loader: Any
    """Lightning's ``CombinedLoader``."""

    def __init__(self) -> None:
        self._saved: list[Any] = []
        self._at_start: list[tuple[Any, Any]] = []

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn == "fit":
            fit_loop = checkpoint.get("loops", {}).get("fit_loop", {})
            self._saved = fit_loop.get("state_dict", {}).get("combined_loader", [])

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        saved = self._saved
        self._saved = []
        if not (saved or trainer.overfit_batches) or "mixfeed._loader.loader" not in sys.modules:
            return
        from mixfeed._iterables.prefetch import is_stateful  # a Trainer that has no use for it does not wait for it

        loaders = list(filter(is_stateful, self.combined_loader(trainer.train_dataloader).flattened))
        ours = list(filter(_is_ours, loaders))
        if trainer.overfit_batches:
            self._at_start = [(loader, loader.state_dict()) for loader in ours]
        if not (saved and ours):
            return
        _check_lengths(ours)
        if trainer.fit_loop.restarting:  # then Lightning has loaded the states itself
            return
        try:
            _load(loaders, saved)
        except StateError:
            period = trainer.reload_dataloaders_every_n_epochs
            if not period or trainer.current_epoch % period:  # or else the module is due to give other loaders
                raise

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        for loader, state in self._at_start:
            loader.load_state_dict(state)

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        self._at_start = []


def _is_ours(loader: Any) -> bool:
    from mixfeed._iterables.combine import Combined
    from mixfeed._iterables.prefetch import Prefetched
    from mixfeed._loader.loader import Loader

    return _is_ours(loader.iterable) if isinstance(loader, Prefetched) else isinstance(loader, (Loader, Combined))


def _check_lengths(loaders: list[Sized]) -> None:
    for loader in loaders:
        try:
            len(loader)
        except TypeError:
            raise MixfeedError(
                "Lightning takes a batch ahead from a loader that has no length, so this resume would not go on with "
                "the next batch. Give combine steps_per_epoch=."
            ) from None


def _load(loaders: list[Any], states: list[Any]) -> None:
    if len(loaders) != len(states):
        raise StateError(
            f"The checkpoint has the states of {counted(len(states), 'training loaders')}, but there are now "
            f"{len(loaders)}. Give fit the loaders that it had."
        )
    for loader, state in zip(loaders, states):
        if _is_ours(loader):
            loader.load_state_dict(state)
