"""Starting and ending threads."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

CLOSE_SECONDS = 1.0
"""How long closing waits for a thread or a process, which may be stuck in a read. No batch depends on it."""


def start_thread(name: str, target: Callable[..., Any], *arguments: Any) -> threading.Thread:
    """Start a daemon thread. Python would wait at exit for any other kind, even if it is stuck in a read."""
    thread = threading.Thread(target=target, args=arguments, name=f"mixfeed-{name}", daemon=True)
    thread.start()
    return thread


def join_threads(threads: Iterable[threading.Thread]) -> None:
    """Wait ``CLOSE_SECONDS`` in all for threads that have been told to end."""
    deadline = time.monotonic() + CLOSE_SECONDS
    for thread in threads:
        if thread is not threading.current_thread():  # the garbage collector may close their owner from any thread
            thread.join(max(0.0, deadline - time.monotonic()))
