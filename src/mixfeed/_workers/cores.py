"""How many cores this rank may use."""

from __future__ import annotations

import contextlib
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

from mixfeed._base.slurm import is_interactive_shell


def cores_for_rank(world_size: int) -> int:
    """The cores that affinity and cgroup quotas allow, shared among the ranks on this host."""
    on_host = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else on_host
    tasks = _count("OMPI_COMM_WORLD_LOCAL_SIZE") or _count("MV2_COMM_WORLD_LOCAL_SIZE") or _count("MPI_LOCALNRANKS")
    ranks_in_task = 1
    if not tasks and not is_interactive_shell():
        tasks = _count("SLURM_STEP_TASKS_PER_NODE")
        # Detectron2 spawns its ranks inside one task, and exports no variable for them.
        ranks_in_task = max(1, world_size // (_count("SLURM_STEP_NUM_TASKS") or world_size))
    ranks = _count("LOCAL_WORLD_SIZE") or tasks * ranks_in_task or _ranks_by_gpus(world_size)
    # Slurm and MPI may bind each rank to cores of its own, which are then not to be divided again. torchrun's ranks
    # share theirs. Scripts export LOCAL_RANK under any launcher, so it tells of torchrun only if there is no other.
    is_from_torchrun = ranks != tasks and ("LOCAL_WORLD_SIZE" in os.environ or "LOCAL_RANK" in os.environ)
    has_own_cores = not is_from_torchrun and ranks_in_task == 1 and allowed * ranks <= on_host
    share = allowed if has_own_cores else allowed // ranks
    if ranks == tasks > 1:
        share = min(share, _count("SLURM_CPUS_PER_TASK") or share)
    return max(1, min([share, *(math.ceil(quota) // ranks for quota in cpu_quotas())]))


def _count(variable: str) -> int:
    count = re.match(r"[1-9]\d*", os.environ.get(variable, ""))  # Slurm writes "8(x2)"
    return int(count[0]) if count else 0


def _ranks_by_gpus(world_size: int) -> int:
    if world_size == 1:
        return 1
    import torch

    return min(world_size, torch.cuda.device_count() or world_size)


def cpu_quotas(cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> Iterator[float]:
    """The limits, in cores, on this process's control group and on those above it."""
    # loky.cpu_count reads only the root group, so it misses the quota of a Slurm job or a systemd slice. It also
    # gives one number for quota and affinity, which ranks share differently.
    try:
        lines = membership.read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)  # version 1 or 2
        group = Path(path.lstrip("/"))
        for folder in (cgroups / controllers / level for level in (group, *group.parents)):
            with contextlib.suppress(OSError, ValueError):  # no such controller here, or a quota of "max"
                text = " ".join((folder / name).read_text() for name in names)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield quota / period
