"""A habit of Accelerate's that would harm a run with no sign. It is not imported here."""

from __future__ import annotations

import gc
import sys

from mixfeed._base.errors import MixfeedError


def check_schedulers(world_size: int) -> None:
    """Refuse a scheduler that Accelerate steps as though it had divided the loader's length among the ranks."""
    if world_size == 1 or not _has_scheduler_that_steps_for_each_rank():
        return
    gc.collect()  # it may be left over from an earlier run
    if _has_scheduler_that_steps_for_each_rank():
        raise MixfeedError(
            f"Accelerate steps a prepared scheduler {world_size} times for each step, once for each process, so a "
            f"schedule that was sized from len(loader) would end after 1/{world_size} of the run. Make the Accelerator "
            "with step_scheduler_with_optimizer=False. If you have sized the schedule for this, give the Loader "
            "scheduler_counts_ranks=True."
        )


def _has_scheduler_that_steps_for_each_rank() -> bool:
    kind = getattr(sys.modules.get("accelerate.scheduler"), "AcceleratedScheduler", None)
    # Accelerate has no hook and no list of its accelerators, so its schedulers are found as instances of their class.
    schedulers = [found for found in gc.get_referrers(kind) if type(found) is kind] if kind else []
    return any(scheduler.step_with_optimizer and not scheduler.split_batches for scheduler in schedulers)
