"""Loading as Ray tasks. Ray places them, carries their results, and redoes those that a worker or a node took along."""

from __future__ import annotations

import functools
import pickle
import threading
import time
import weakref
from collections import deque
from concurrent.futures import Future, wait
from typing import Any

import numpy as np
import torch

from mixfeed._base.errors import MixfeedError
from mixfeed._base.log import warn
from mixfeed._batch.heartbeat import Cancelled
from mixfeed._workers import wire
from mixfeed._workers.base import TICK, Job, Pool, Task, unwrap
from mixfeed._workers.threads import Inline

_RETRIES = 8  # enough for any run of lost nodes, and an end for a sample that kills every worker


def connect() -> None:
    """Join the cluster that Ray finds, or start a local one."""
    try:
        import ray
    except ImportError as error:
        raise MixfeedError("executor='ray' needs Ray. Install mixfeed's extra `ray`.") from error
    if not ray.is_initialized():
        try:
            ray.init(include_dashboard=False, configure_logging=False, log_to_driver=False)
        except ConnectionError as error:
            raise MixfeedError(f"No Ray cluster answers: {error} Check RAY_ADDRESS.") from error


def cores_for_rank(world_size: int) -> int:
    """This rank's share of the cluster's cores."""
    import ray

    return max(1, int(ray.cluster_resources().get("CPU", 0)) // world_size)


class Ray:
    """Runs each job as a Ray task, on any node."""

    def __init__(self, task: Task, *, patience: float) -> None:
        import ray

        self._ray = ray
        self._task = task
        self._patience = patience
        try:
            self._stored = ray.put(task)
        except (TypeError, pickle.PicklingError) as error:
            raise MixfeedError(f"executor='ray' needs sources and transforms that can be pickled: {error}") from error
        self._load: Any = ray.remote(max_retries=_RETRIES, scheduling_strategy="SPREAD")(_load)
        self._results: deque[tuple[int, Any, Future]] = deque()
        self._pool = Pool()

    def put(self, job: Job) -> None:
        # Inside a list, the reference is passed as it is, so a worker that has the task need not unpack it again.
        reference = self._load.remote([self._stored], job, self._patience)
        # A future brings its result to this node as soon as that is ready. A bare reference would wait to be asked.
        self._results.append((job.step, reference, reference.future()))

    def get(self, stop: threading.Event) -> Any:
        step, _reference, result = self._results.popleft()
        warn_at = time.monotonic() + self._patience
        while not wait([result], TICK).done:
            if stop.is_set():
                raise Cancelled
            if time.monotonic() > warn_at:
                problem = f"has been awaited for {self._patience:g} s. Check `ray status`, and Ray's worker logs."
                warn(str(self._task.error(step, -1, -1, problem)))
                warn_at = float("inf")
        try:
            pickled, buffers = result.result()
        except self._ray.exceptions.RayError as error:
            advice = "Every node needs the same packages. If workers die, executor='processes' names the sample."
            raise self._task.error(step, -1, -1, f"failed on Ray with {type(error).__name__}. {advice}") from error
        copies = [self._writable(buffer) for buffer in buffers]
        self._pool.end_batch()
        return unwrap(pickle.loads(pickled, buffers=copies))

    def _writable(self, buffer: np.ndarray) -> np.ndarray:
        copy = self._pool.allocate(buffer.shape, torch.uint8).numpy()
        copy[:] = buffer
        return copy

    def clear(self) -> None:
        self._results.clear()  # cancelling would interrupt a worker at any point, even in an import

    def close(self) -> None:
        self.clear()


@functools.lru_cache(maxsize=4)
def _executor_for(stored: Any, patience: float) -> _Kept:
    import ray

    return _Kept(Inline(ray.get(stored), patience=patience, keep_generators=False))


class _Kept:
    """Closes an executor once it has fallen out of a Ray worker's cache."""

    def __init__(self, executor: Inline) -> None:
        self.load = executor.load
        weakref.finalize(self, executor.close)


def _load(stored: list[Any], job: Job, patience: float) -> tuple[bytes, list[np.ndarray]]:
    """What a Ray worker runs. Arrays travel apart from the pickle, so that Ray need not copy them again."""
    try:
        outcome = _executor_for(stored[0], patience).load(job)
    except MixfeedError as error:
        outcome = error
    return wire.pickle_outcome(outcome, smallest_apart=0)
