"""How many cores this rank may use."""

from __future__ import annotations

import contextlib
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

_RANKS_ON_HOST = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE")


def cores_for_rank(world_size: int) -> int:
    """The cores that affinity and cgroup quotas allow, shared among the ranks on this host."""
    on_host = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else on_host
    ranks = _ranks_on_host(world_size)
    # Slurm and MPI may bind each rank to cores of its own, which are then not to be divided again.
    bound = "LOCAL_WORLD_SIZE" not in os.environ and "LOCAL_RANK" not in os.environ and allowed * ranks <= on_host
    share = allowed if bound else allowed // ranks
    return max(1, min([share, *(math.ceil(quota) // ranks for quota in cpu_quotas())]))


def _ranks_on_host(world_size: int) -> int:
    for name in _RANKS_ON_HOST:
        count = re.match(r"[1-9]\d*", os.environ.get(name, ""))  # Slurm writes "8(x2)"
        if count:
            return int(count[0])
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
