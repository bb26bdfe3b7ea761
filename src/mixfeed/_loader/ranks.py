"""Which rank this is, of how many, and the mistakes that only several ranks can make."""

from __future__ import annotations

import gc
import os
import sys
from dataclasses import dataclass
from typing import Any

import torch.distributed

from mixfeed._base.arguments import check_int
from mixfeed._base.errors import MixfeedError
from mixfeed._base.host import is_interactive_shell

# Slurm's step variables are set by srun alone. A batch script has SLURM_NTASKS too, though it is one process.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),  # MPICH and Intel MPI
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


@dataclass(frozen=True)
class Ranks:
    """What a loader was told of its rank. The rest is looked up when it is needed."""

    rank: int | None = None
    world_size: int | None = None
    process_group: Any = None

    def __post_init__(self) -> None:
        if self.process_group is not None and (self.rank, self.world_size) != (None, None):
            raise MixfeedError("Pass either process_group, or rank and world_size.")

    def look_up(self) -> tuple[int, int]:
        """The rank and world size as of now: those given, else torch.distributed's, else the launcher's."""
        rank = self.rank
        world_size = self.world_size
        if rank is None or world_size is None:
            found_rank, found_size = self._discover()
            if rank is None:
                if world_size not in (None, 1, found_size):
                    raise MixfeedError(
                        f"world_size={world_size} needs a rank too, since this process is one of {found_size}."
                    )
                rank = 0 if world_size == 1 else found_rank
            if world_size is None:
                world_size = found_size
        world_size = check_int("world_size", world_size, least=1)
        rank = check_int(f"rank, with world_size {world_size},", rank, least=0, most=world_size - 1)
        return rank, world_size

    def check_not_left_alone(self) -> None:
        """Refuse a world size without a rank. By a loader's first loop, a trainer has started its process group."""
        announced = os.environ.get("WORLD_SIZE", "").strip()
        if self == Ranks() and announced not in ("", "1") and self.look_up() == (0, 1):
            raise MixfeedError(
                f"WORLD_SIZE is {announced}, but nothing says which rank this is. Set RANK, start torch.distributed "
                "before the first loop, or pass rank= and world_size=. To load every sample here, pass world_size=1."
            )

    def gather(self, value: Any) -> list[Any]:
        """Each rank's ``value``, so all of them must call this. Just this one's, if the others cannot be reached."""
        if (self.rank, self.world_size) != (None, None):
            return [value]
        return from_every_rank(value, self.process_group)

    def _discover(self) -> tuple[int, int]:
        distributed = torch.distributed
        group = self.process_group
        if group is not None or (distributed.is_available() and distributed.is_initialized()):
            if distributed.get_rank(group) < 0:
                raise MixfeedError("This process is not a member of process_group.")
            return distributed.get_rank(group), distributed.get_world_size(group)
        for names in _LAUNCHERS:
            rank, world_size = (os.environ.get(name, "").strip() for name in names)
            if rank and world_size and not _are_of_a_shell(names[0]):
                if not (rank.isdigit() and world_size.isdigit()):
                    raise MixfeedError(f"{' and '.join(names)} must be numbers, not {rank!r} and {world_size!r}.")
                return int(rank), int(world_size)
        return 0, 1


def _are_of_a_shell(variable: str) -> bool:
    """Whether a launcher's variables are only those that ``srun --pty bash`` gives its one process."""
    is_from_srun = variable == "SLURM_PROCID" or (variable == "PMI_RANK" and "MPI_LOCALNRANKS" not in os.environ)
    return is_from_srun and is_interactive_shell()


def from_every_rank(value: Any, group: Any = None) -> list[Any]:
    """Each rank's ``value``, so all of them must call this. Without torch.distributed, just this one's."""
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return [value]
    gathered = [value] * torch.distributed.get_world_size(group)
    torch.distributed.all_gather_object(gathered, value, group)
    return gathered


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
