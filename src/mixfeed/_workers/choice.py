"""Where a loader's jobs run. It is chosen once, when the first batch is asked for, and changes no batch."""

from __future__ import annotations

import contextlib
import math
import multiprocessing
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing.context import BaseContext
from pathlib import Path
from typing import Literal, get_args

from mixfeed._base.arguments import check_choice, check_int, check_positive
from mixfeed._base.errors import MixfeedError
from mixfeed._base.host import is_interactive_shell
from mixfeed._base.log import warn
from mixfeed._workers import ray
from mixfeed._workers.base import Executor, Task
from mixfeed._workers.processes import Processes
from mixfeed._workers.threads import Inline, Threads

ExecutorName = Literal["auto", "threads", "processes", "ray"]

_MOST_THREADS = 8  # beyond this, the few per cent of a sample that hold the GIL keep threads waiting


@dataclass(frozen=True)
class Choice:
    """The workers that a loader runs."""

    kind: Literal["", "inline", "threads", "processes", "ray"]
    """Empty until the workers have been chosen."""
    count: int


@dataclass(frozen=True)
class Workers:
    """What a loader's arguments ask of its workers."""

    count: int | None
    executor: ExecutorName
    prefetch: int | None
    context: str | BaseContext | None
    timeout: float | None
    warn_after: float

    def check(self, task: Task) -> None:
        """Refuse what could not work, while the loader is being made."""
        check_choice("executor", self.executor, get_args(ExecutorName))
        for name, value in (("num_workers", self.count), ("prefetch", self.prefetch)):
            if value is not None:
                check_int(name, value, least=0)
        check_positive("warn_after", self.warn_after)
        if not isinstance(self.context, (BaseContext, type(None))):
            check_choice("multiprocessing_context", self.context, multiprocessing.get_all_start_methods())
        if self.executor == "threads" and self.count != 0 and task.runs_user_code:
            raise MixfeedError(
                "executor='threads' cannot run user code (a dataset, a foreign transform or collate_fn), which would "
                "share the training process's random generators. Use 'auto', 'processes' or num_workers=0."
            )
        if self.timeout is not None:
            check_positive("timeout", self.timeout)
            if self.count == 0 or self.executor in ("threads", "ray"):
                raise MixfeedError("timeout needs worker processes of the loader's own, which it can stop in a read.")

    def choose(self, task: Task, world_size: int) -> Choice:
        """Fill in what the arguments left open."""
        if self.count == 0:
            return Choice("inline", 0)
        if self.executor == "ray":
            ray.connect()
            return Choice("ray", self.count or ray.cores_for_rank(world_size))
        count = self.count or cores_for_rank(world_size)
        if self.executor != "auto":
            return Choice(self.executor, count)
        if _is_daemon() and task.runs_user_code and self.timeout is None:
            warn("A daemon process may have no workers, so the dataset's code runs on the loop's own thread.")
            return Choice("inline", 0)
        # Threads lose a third of their speed once the training loop holds the GIL, which nobody can tell beforehand.
        if task.runs_user_code or self.timeout is not None or self._can_fork(task):
            return Choice("processes", count)
        return Choice("threads", self.count or min(count, _MOST_THREADS))

    def start(self, choice: Choice, task: Task) -> Executor:
        """Start the chosen workers."""
        if choice.kind == "inline":
            return self.inline(task)
        if choice.kind == "threads":
            return Threads(task, choice.count, patience=self.warn_after)
        if choice.kind == "ray":
            return ray.Ray(task, patience=self.warn_after)
        return Processes(
            task, choice.count, self._process_context(task), patience=self.warn_after, timeout=self.timeout
        )

    def inline(self, task: Task) -> Inline:
        """An executor that loads on its caller's thread."""
        return Inline(task, patience=self.warn_after, keep_generators=task.runs_user_code)

    def _can_fork(self, task: Task) -> bool:
        """Only forking asks nothing of a script: other start methods run it again, and need a ``__main__`` guard."""
        return not _is_daemon() and self._process_context(task).get_start_method() == "fork"

    def _process_context(self, task: Task) -> BaseContext:
        if isinstance(self.context, BaseContext):
            return self.context
        # get_context(None) would fix the global start method, if nobody has chosen one yet.
        default = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
        if default == "fork" and "grpc" in sys.modules and task.may_use_grpc:  # whose threads do not survive a fork
            default = "forkserver"
        return multiprocessing.get_context(self.context or default)


def _is_daemon() -> bool:
    return multiprocessing.current_process().daemon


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
