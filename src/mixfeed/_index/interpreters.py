"""Other Python processes, for the part of a build that holds the GIL.

``multiprocessing`` would do this worse. A source opens amid threads, which a fork does not survive; its other start
methods run the user's script again; and a daemon process may use none of them.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import Any

_MOST_PROCESSES = 16


class Interpreters:
    """A process for each core. They start once ``calls_before`` calls have shown that there is work enough.

    Any thread may ``call``. A process ends with its owner, even if that is killed.
    """

    def __init__(self, calls_before: int) -> None:
        self._calls_before = calls_before
        self._lock = threading.Lock()
        self._processes: list[subprocess.Popen[bytes]] = []
        self._idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._is_closed = False

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """The function's result. None if it raised, or no process could run it: the caller then runs it itself."""
        with self._lock:
            self._calls_before -= 1
            if self._is_closed or self._calls_before >= 0:
                return None
            self._processes = self._processes or self._start()
        process = self._idle.get()
        try:
            pickle.dump((function, arguments), process.stdin)
            process.stdin.flush()
            return pickle.load(process.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):  # it has ended
            return None
        finally:
            self._idle.put(process)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        for process in self._processes:
            process.kill()
            with contextlib.suppress(OSError), process:  # which closes its pipes, and waits
                pass

    def _start(self) -> list[subprocess.Popen[bytes]]:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        command = [sys.executable, "-c", f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as m; m.serve()"]
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        processes = [subprocess.Popen([*command, *sys.path], **pipes) for _ in range(min(cores, _MOST_PROCESSES))]
        for process in processes:
            self._idle.put(process)
        return processes


def serve() -> None:
    """Answer calls until the pipe closes."""
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        function, arguments = pickle.load(sys.stdin.buffer)
        result = None
        with contextlib.suppress(Exception):  # the caller meets it again, with a traceback of its own
            result = function(*arguments)
        pickle.dump(result, sys.stdout.buffer)
        sys.stdout.buffer.flush()
