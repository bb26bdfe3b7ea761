"""Signals, forks, daemons and launchers."""

import multiprocessing
import os
import signal
import sys
import time

import numpy as np
import psutil
import pytest
from support import Numbers, python, take

import mixfeed as mf
from mixfeed._workers import choice

FORK = multiprocessing.get_context("fork")


def workers():
    return [child.pid for child in multiprocessing.active_children() if child.name == "mixfeed"]


def test_a_stopped_worker_is_replaced(caplog):
    with mf.Loader(range(1000), global_batch_size=4, num_workers=2) as loader:
        take(loader, 1)
        time.sleep(0.3)
        os.kill(workers()[0], signal.SIGSTOP)
        batches = take(loader, 12)
    assert batches[-1].tolist() == loader.draws(12).index.tolist() and "stopped by a signal" in caplog.text


SUSPENDED = """
import multiprocessing, os, subprocess, time, mixfeed as mf
class Slow:
    def __len__(self): return 8
    def __getitem__(self, index): return [time.sleep(0.01) for _ in range(30)] and index
batches = iter(mf.Loader(Slow(), global_batch_size=1, num_workers=1, timeout=1.5))
next(batches)
pids = f"{os.getpid()} {multiprocessing.active_children()[0].pid}"
subprocess.Popen(f"sleep 0.1; kill -STOP {pids}; sleep 2; kill -CONT {pids}", shell=True)
next(batches), next(batches)
"""


def test_a_suspended_job_has_no_slow_samples():
    assert not python("-c", SUSPENDED, warm=True).stderr


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGHUP])
def test_workers_ignore_the_trainers_signals(tmp_path, number):
    before = signal.signal(number, lambda *_: (tmp_path / "checkpoint").touch())
    try:
        with mf.Loader(range(1000), global_batch_size=4, num_workers=1) as loader:
            take(loader, 1)
            pids = workers()
            os.kill(pids[0], number)
            take(loader, 20)
            assert workers() == pids and not (tmp_path / "checkpoint").exists()
    finally:
        signal.signal(number, before)


def _load_in_daemon(source, result):
    with mf.Loader(source, global_batch_size=1, num_workers=9) as loader:
        take(loader, 1)
        result.put(loader.stats()["executor"])


def test_a_daemon_process_loads_without_children(photos):
    result = FORK.Queue()
    for source, executor in ((mf.sources.ImageFolder(photos), "threads"), (Numbers(4), "inline")):
        (job := FORK.Process(target=_load_in_daemon, args=(source, result), daemon=True)).start()
        assert result.get(timeout=120) == executor
        job.join()


def test_many_cores_and_no_fork_need_no_main_guard(photos, monkeypatch):
    monkeypatch.setattr("mixfeed._workers.choice.cores_for_rank", lambda world_size: 12)
    with mf.Loader(mf.sources.ImageFolder(photos), global_batch_size=1, multiprocessing_context="forkserver") as loader:
        take(loader, 1)
        assert (loader.stats()["executor"], loader.stats()["num_workers"]) == ("threads", 8)


def test_grpc_is_not_forked(photos, monkeypatch):
    monkeypatch.setitem(sys.modules, "grpc", object())
    monkeypatch.setattr("mixfeed._batch.task.Task.may_use_grpc", True)
    with mf.Loader(mf.sources.ImageFolder(photos), global_batch_size=1) as loader:
        take(loader, 1)
        assert loader.stats()["executor"] == "threads"


def test_a_forked_child_keeps_its_batch():
    source = mf.sources.Arrays(np.random.default_rng(0).integers(0, 256, (64, 64, 64, 3), np.uint8))
    go = FORK.Event()

    def compare(image, copy):
        go.wait(60)
        os._exit(int((image != copy).any()))

    with mf.Loader(source, global_batch_size=8, executor="processes", num_workers=1, steps_per_epoch=20) as loader:
        for batch in loader:
            if loader.step == 1:
                (
                    child := FORK.Process(target=compare, args=(batch["image"].numpy(), batch["image"].numpy().copy()))
                ).start()
        go.set()
        child.join()
    assert child.exitcode == 0


def test_a_script_may_end_in_the_middle_of_a_prefetch():
    script = """
import torch, mixfeed as mf
batches = iter(mf.prefetch(iter(lambda: [[torch.zeros(1 << 20).add_(1) for _ in range(50)]], None), device="cpu"))
next(batches), next(batches)
"""
    assert not python("-c", script).stderr


SRUN = {"SLURM_PROCID": "3", "SLURM_STEP_NUM_TASKS": "64", "SLURM_STEP_TASKS_PER_NODE": "8(x8)"}


@pytest.mark.parametrize(
    ("variables", "allowed", "wanted"),
    [
        (SRUN | {"LOCAL_RANK": "3"}, 12, 12),
        (SRUN | {"LOCAL_RANK": "3", "LOCAL_WORLD_SIZE": "8"}, 12, 12),
        (SRUN | {"SLURM_CPUS_PER_TASK": "1"}, 8, 1),
        (SRUN | {"SLURM_STEP_TASKS_PER_NODE": "1", "LOCAL_WORLD_SIZE": "4", "SLURM_CPUS_PER_TASK": "24"}, 24, 6),
        (SRUN | {"SLURM_PTY_PORT": "4000"}, 24, 24),
    ],
)
def test_a_ranks_cores_under_slurm(monkeypatch, variables, allowed, wanted):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(os, "cpu_count", lambda: 96)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(allowed))
    monkeypatch.setattr(choice, "cpu_quotas", list)
    assert choice.cores_for_rank(1) == wanted


def test_ranks_that_one_slurm_task_spawns_share_its_cores(monkeypatch):
    for name in ("SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE"):
        monkeypatch.setenv(name, "1")
    monkeypatch.setattr(os, "cpu_count", lambda: 96)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(96))
    monkeypatch.setattr(choice, "cpu_quotas", list)
    assert choice.cores_for_rank(8) == 12


def test_a_stopped_worker_holds_up_no_job_however_large():
    options = {"on_error": "replace", "num_workers": 1, "executor": "processes", "endless": True, "prefetch": 2}
    others = set(psutil.Process().children())
    with mf.Loader(range(10**4), global_batch_size=4096, **options) as loader:
        take(loader, 2)
        (worker,) = set(psutil.Process().children()) - others
        worker.suspend()
        assert [batch.tolist() for batch in take(loader, 5)] == [loader.batch(step).tolist() for step in range(2, 7)]


@pytest.mark.parametrize("name", ["SIGKILL", "SIGINT"])
def test_a_signal_while_workers_start_leaves_none_behind(name):
    code = f"""
import os, signal, threading, mixfeed as mf
signal.signal(signal.SIGINT, signal.default_int_handler)
main = threading.get_ident()
os.register_at_fork(after_in_parent=lambda: signal.pthread_kill(main, signal.{name}))
with mf.Loader(range(8), global_batch_size=4, num_workers=2) as loader:
    next(iter(loader))
"""
    # The output ends only when every process that shares it has.
    ended = python("-c", code, warm=True, timeout=120, check=False)
    assert ended.returncode == -getattr(signal, name)


def test_an_interactive_shell_is_one_rank_but_an_srun_from_it_is_not(monkeypatch):
    for name, value in (SRUN | {"SLURM_PTY_PORT": "4000", "SLURM_TASK_PID": str(os.getpid())}).items():
        monkeypatch.setenv(name, value)
    for terminal, rows in (("/dev/pts/0", 64), (None, 1)):
        monkeypatch.setattr("psutil.Process.terminal", lambda self, terminal=terminal: terminal)
        assert len(mf.Loader(range(64), global_batch_size=64).draws(0).index) == rows


def test_windows_is_told_plainly():
    assert (
        "Windows is not supported"
        in python("-c", "import sys; sys.platform = 'win32'; import mixfeed", check=False).stderr
    )
