"""Warnings of the ways in which a trainer's habits would harm a run with no sign. No trainer is imported here."""

from __future__ import annotations

import gc
import sys
import traceback
from collections.abc import Mapping
from typing import Any

from mixfeed._base.log import warn


def check_first_loop(*, is_endless: bool, world_size: int) -> None:
    if not is_endless and "dinov3.train" in sys.modules:
        warn(
            "DINOv3's trainer runs one loop over its loader, and this Loader's loop ends after an epoch, which would "
            "end training. Pass endless=True, or use mixfeed.compat.dinov3.make_data_loader.",
            once=True,
        )
    if world_size > 1 and _has_scheduler_that_steps_for_each_rank():
        warn(
            f"Accelerate steps a prepared scheduler {world_size} times for each step, once for each process. A "
            f"schedule that was sized from len(loader) would then end after 1/{world_size} of the run. Make the "
            "Accelerator with step_scheduler_with_optimizer=False, unless you have sized the schedule for this.",
            once=True,
        )


def check_unmoved_loader(loader: object) -> None:
    """For a loader that begins a loop at its very first batch."""
    variables = variables_of_caller("do_train")
    if variables.get("data_loader") is loader and variables.get("start_iter"):
        warn(
            f"Training goes on from iteration {variables['start_iter']}, but the loader is at step 0, so it replays "
            "the run's opening batches. Pass data_loader=data_loader to both save_checkpoint and load_checkpoint, as "
            "docs/migration/dinov3.md shows. A checkpoint that was saved without it has no state for the loader.",
            once=True,
        )


def check_unmoved_sampler(sampler: object) -> None:
    """For a sampler that begins its very first epoch."""
    runner: Any = variables_of_caller("train").get("self")
    is_its_sampler = getattr(getattr(runner, "data_loader", None), "sampler", None) is sampler
    if is_its_sampler and hasattr(runner, "register_hook") and getattr(runner, "epoch", 0) > 0:
        warn(
            f"Training goes on from epoch {runner.epoch}, but the sampler is at epoch 0, so it replays the run's "
            "opening batches. Register DistSamplerSeedHook() with the runner, as docs/migration/openselfsup.md shows.",
            once=True,
        )


def check_new_weights() -> None:
    """For a loader that a trainer moves with ``set_epoch``."""
    if _is_lightning_loaded():
        warn(
            "Lightning does not load a loader's state from an end-of-epoch checkpoint, so such a resume would lose "
            "these weights. Load it in on_load_checkpoint, as docs/frameworks.md shows, or write the weights as stages.",
            once=True,
        )


def check_used_loader(step: int) -> None:
    """For a loader that had moved to ``step`` before a trainer's epoch 0."""
    if _is_lightning_loaded():
        warn(
            f"Epoch 0 begins with the loader at step {step}. Lightning's end-of-epoch checkpoints assume that it began "
            "at 0, so a resume may repeat batches. Call loader.seek(0) before fit, or load the loader's state in "
            "on_load_checkpoint, as docs/frameworks.md shows.",
            once=True,
        )


def variables_of_caller(function: str) -> Mapping[str, Any]:
    """Those of the nearest running function of that name, if any. Some trainers give no other sign of a resume."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return next((frame.f_locals for frame in frames if frame.f_code.co_name == function), {})


def _is_lightning_loaded() -> bool:
    return "lightning.pytorch" in sys.modules or "pytorch_lightning" in sys.modules


def _has_scheduler_that_steps_for_each_rank() -> bool:
    kind = getattr(sys.modules.get("accelerate.scheduler"), "AcceleratedScheduler", None)
    # Accelerate has no list of its accelerators, so its schedulers are found as the instances of their class.
    schedulers = [found for found in gc.get_referrers(kind) if type(found) is kind] if kind else []
    return any(scheduler.step_with_optimizer and not scheduler.split_batches for scheduler in schedulers)
