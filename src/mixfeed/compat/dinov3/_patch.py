"""Putting our loaders in DINOv3's trainer, and their state in the trainer's checkpoints."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Mapping
from typing import Any

from mixfeed import Loader
from mixfeed._iterables.prefetch import is_stateful
from mixfeed.compat._errors import OptionError
from mixfeed.compat._patching import modules_with
from mixfeed.compat.dinov3._augmentation import DataAugmentationDINO
from mixfeed.compat.dinov3._build import make_data_loader
from mixfeed.compat.dinov3._collate import collate_data_and_cast
from mixfeed.compat.dinov3._combined import CombinedDataLoader
from mixfeed.compat.dinov3._masks import MaskingGenerator

_BUILDER = "build_multi_resolution_data_loader_from_cfg"


def patch() -> None:
    """Make DINOv3's trainer load through mixfeed, and resume exactly. Call it at the top of its ``main``.

    It changes ``train.py`` and the augmentation for the whole process; evaluation keeps DINOv3's own loaders. Each
    checkpoint gets the loader's state, and any ``mixfeed.Loader`` that the trainer builds is endless.

    Example:
        ::

            def main(argv=None):
                mixfeed.compat.dinov3.patch()
    """
    trainers = modules_with(_BUILDER)
    if not trainers:
        raise OptionError(f"No module has DINOv3's {_BUILDER}. Call patch() at the top of main, in train.py.")
    for module in modules_with("DataAugmentationDINO"):
        if module.__name__.startswith("dinov3.train."):
            vars(module)["DataAugmentationDINO"] = DataAugmentationDINO
    for trainer in trainers:
        if not isinstance(getattr(getattr(trainer, _BUILDER), "__self__", None), _Run):
            _patch_trainer(vars(trainer))


def _patch_trainer(names: dict[str, Any]) -> None:
    for ours in (CombinedDataLoader, MaskingGenerator, collate_data_and_cast, make_data_loader):
        names[ours.__name__] = ours
    run = _Run(names[_BUILDER])
    names[_BUILDER] = run.build_loader
    for name in names.keys() & {"save_checkpoint", "load_checkpoint"}:
        names[name] = functools.partial(names[name], mixfeed=run)


class _Run:
    """Stands for the loader in a checkpoint, since the trainer loads that before it builds the loader."""

    def __init__(self, build: Callable[..., Any]) -> None:
        self._build = build
        self._loader: Any = None
        self._built_at = 0
        self._saved: dict[str, Any] | None = None

    def build_loader(self, cfg: Any, model: Any, start_iter: int, **options: Any) -> Any:
        saved = self._saved if start_iter else None
        # The trainer's seed includes start_iter, so the loader is built as it was when its order began.
        self._built_at = start_iter if saved is None else saved["built_at"]
        loader = self._build(cfg=cfg, model=model, start_iter=self._built_at, **options)
        for inner in getattr(loader, "loaders", [loader]):
            if isinstance(inner, Loader):
                inner._is_endless = True  # the trainer runs a single loop
                inner.seek(max(inner.step, self._built_at))
        if saved is not None:
            loader.load_state_dict(saved["loader"])
        self._loader = loader
        return loader

    def state_dict(self) -> dict[str, str]:
        """One key, since a distributed checkpoint loads only the keys that a fresh state has."""
        if not is_stateful(self._loader):
            return {"run": "null"}
        return {"run": json.dumps({"built_at": self._built_at, "loader": self._loader.state_dict()})}

    def load_state_dict(self, state: Mapping[str, str]) -> None:
        self._saved = json.loads(state["run"])
