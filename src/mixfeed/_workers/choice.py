"""Where a loader's jobs run. It is chosen once, when the first batch is asked for, and changes no batch."""

from __future__ import annotations

import multiprocessing
import sys
from dataclasses import dataclass
from typing import Any

from mixfeed._base.checks import check_choice, check_int, check_positive
from mixfeed._base.errors import MixfeedError
from mixfeed._base.log import warn
from mixfeed._workers import ray
from mixfeed._workers.base import Executor, Task
from mixfeed._workers.cores import cores_for_rank
from mixfeed._workers.inline import Inline
from mixfeed._workers.processes import Processes
from mixfeed._workers.threads import Threads

_MOST_THREADS = 8  # beyond this, the few per cent of a sample that hold the GIL keep threads waiting


@dataclass(frozen=True)
class Choice:
    """The workers that a loader runs."""

    kind: str
    """``"inline"``, ``"threads"``, ``"processes"`` or ``"ray"``."""
    count: int


@dataclass(frozen=True)
class Workers:
    """What a loader's arguments ask of its workers."""

    count: int | None
    executor: str
    prefetch: int | None
    context: Any
    timeout: float | None
    warn_after: float

    def check(self, task: Task) -> None:
        """Refuse what could not work, while the loader is being made."""
        check_choice("executor", self.executor, ("auto", "threads", "processes", "ray"))
        for name, value in (("num_workers", self.count), ("prefetch", self.prefetch)):
            if value is not None:
                check_int(name, value, least=0)
        check_positive("warn_after", self.warn_after)
        if not isinstance(self.context, (multiprocessing.context.BaseContext, type(None))):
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

    def _process_context(self, task: Task) -> Any:
        if isinstance(self.context, multiprocessing.context.BaseContext):
            return self.context
        # get_context(None) would fix the global start method, if nobody has chosen one yet.
        default = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
        if default == "fork" and "grpc" in sys.modules and task.may_use_grpc:  # whose threads do not survive a fork
            default = "forkserver"
        return multiprocessing.get_context(self.context or default)


def _is_daemon() -> bool:
    return multiprocessing.current_process().daemon
