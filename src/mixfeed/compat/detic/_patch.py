"""Putting our loader in Detic's trainer, and its state in the trainer's checkpoints."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Mapping
from typing import Any

from mixfeed import Loader
from mixfeed.compat._errors import OptionError
from mixfeed.compat._patching import modules_with
from mixfeed.compat.detic._build import build_custom_train_loader


def patch() -> None:
    """Make Detic's or GLEE's trainer load through mixfeed, and resume exactly. Call it after the trainer's imports.

    It changes them for the whole process. Each module that has imported ``build_custom_train_loader`` gets ours, also
    in place of its ``build_detection_train_loader``. ``DetectionCheckpointer`` saves the loader's state as ``loader``.

    Example:
        ::

            from mixfeed.compat.detic import patch

            patch()
    """
    trainers = modules_with("build_custom_train_loader")
    if not trainers:
        raise OptionError("No module has imported build_custom_train_loader. Call patch() after the trainer's imports.")
    run = _run_of(importlib.import_module("detectron2.checkpoint").DetectionCheckpointer)
    for trainer in trainers:
        for name in vars(trainer).keys() & {"build_custom_train_loader", "build_detection_train_loader"}:
            setattr(trainer, name, run.build_loader)


@functools.cache
def _run_of(checkpointer_class: Any) -> _Run:
    run = _Run()
    run.follow(checkpointer_class)
    return run


class _Run:
    """Ties the loader to the checkpoints. Detic builds it after it resumes, and ``DefaultTrainer`` before."""

    def __init__(self) -> None:
        self._loader: Loader | None = None
        self._state: Mapping[str, Any] | None = None
        self._iterations = 0

    def build_loader(self, *arguments: Any, **options: Any) -> Any:
        loader = build_custom_train_loader(*arguments, **options)
        self._loader = loader if isinstance(loader, Loader) else None
        self._go_on()
        return loader

    def follow(self, checkpointer_class: Any) -> None:
        their_save = checkpointer_class.save
        their_resume = checkpointer_class.resume_or_load

        @functools.wraps(their_save)
        def save(checkpointer: Any, name: str, **others: Any) -> None:
            if self._loader is not None:
                others["loader"] = self._loader.state_dict()
            their_save(checkpointer, name, **others)

        @functools.wraps(their_resume)
        def resume_or_load(checkpointer: Any, path: str, *, resume: bool = True) -> Any:
            checkpoint = their_resume(checkpointer, path, resume=resume)
            resumed = checkpoint if resume and checkpointer.has_checkpoint() else {}  # or else it gave only weights
            self._state = resumed.get("loader")
            self._iterations = resumed.get("iteration", -1) + 1
            self._go_on()
            return checkpoint

        checkpointer_class.save = save
        checkpointer_class.resume_or_load = resume_or_load

    def _go_on(self) -> None:
        loader = self._loader
        if loader is None or loader.step:  # one that has moved belongs to an earlier run, or has been given a state
            return
        if self._state is not None:
            loader.load_state_dict(self._state)
        else:
            loader.seek(self._iterations)
