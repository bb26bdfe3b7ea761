"""The decoded cache, the count of cores, and the choice of executor."""

import os
import shutil
import threading

import pytest
from support import Numbers, plain, python, take, write_pairs, write_streets

import mixfeed as mf
from mixfeed import transforms as T
from mixfeed._workers import choice
from mixfeed.sources import Cityscapes, Coco, ImageFolder, Paired

CHAIN = [T.RandomResizedCrop(32), T.RandomHorizontalFlip()]


@pytest.mark.parametrize("budget", [1, 30_000, 1e8])
def test_a_cache_stays_in_its_budget_and_changes_no_batch(photos, scenes, tmp_path, budget):
    write_pairs(tmp_path / "lq", tmp_path / "gt", 3, size=(9, 12))
    write_streets(tmp_path / "leftImg8bit/train", tmp_path / "gtFine/train", 3, (32, 64))

    def sources(cache):
        return {
            "folder": ImageFolder(photos, cache=cache),
            "coco": Coco(scenes, masks=True, cache=cache),
            "pairs": Paired(tmp_path / "lq", tmp_path / "gt", scale=4, cache=cache),
            "streets": Cityscapes(tmp_path, cache=cache),
        }

    cached = sources(budget)
    with mf.Loader(cached, global_batch_size=4, transform=CHAIN, num_workers=2) as loader:
        assert plain(take(loader, 40)) == plain(take(mf.Loader(sources(0), global_batch_size=4, transform=CHAIN), 40))
    for source in cached.values():
        held = sum(map(source._decoded_cache.holds, range(len(source))))
        assert (held > 0) == (budget > 1) and (held == len(source) or budget < 1e8)
        assert os.fstat(source._decoded_cache._descriptor).st_size <= max(budget, 512)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_what_one_worker_decodes_is_there_for_all(photos, tmp_path, method):
    source = ImageFolder(shutil.copytree(photos, tmp_path / "copy"), cache=1e7)
    options = {"executor": "processes", "multiprocessing_context": method, "num_workers": 2}
    with mf.EvalLoader(source, global_batch_size=4, **options) as loader:
        first = list(loader)
    shutil.rmtree(tmp_path / "copy")
    assert plain(list(mf.EvalLoader(source, global_batch_size=4, num_workers=0))) == plain(first)


@pytest.mark.parametrize(
    ("allowed", "quotas", "variables", "expected"),
    [
        (64, [], {}, 64),
        (64, [], {"LOCAL_WORLD_SIZE": "8"}, 8),
        (16, [], {"LOCAL_WORLD_SIZE": "4"}, 4),
        (64, [24, 11.5], {"LOCAL_WORLD_SIZE": "4"}, 3),
        (8, [], {"SLURM_STEP_TASKS_PER_NODE": "8(x2)"}, 8),
        (64, [], {"SLURM_STEP_TASKS_PER_NODE": "8(x2)"}, 8),
        (2, [], {"LOCAL_WORLD_SIZE": "8"}, 1),
    ],
)
def test_workers_share_the_cores_that_affinity_and_quotas_allow(monkeypatch, allowed, quotas, variables, expected):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(allowed), raising=False)
    monkeypatch.setattr(choice, "cpu_quotas", lambda: quotas)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert choice.cores_for_rank(1) == expected


def test_quotas_are_read_from_both_versions_of_cgroups(tmp_path):
    files = {
        "self": "0::/pod/job\n3:cpu,cpuacct:/old\n2:memory:/old\n",
        "pod/cpu.max": "250000 100000\n",
        "pod/job/cpu.max": "max 100000\n",
        "cpu,cpuacct/old/cpu.cfs_quota_us": "400000\n",
        "cpu,cpuacct/old/cpu.cfs_period_us": "100000\n",
        "cpu,cpuacct/cpu.cfs_quota_us": "-1\n",
        "cpu,cpuacct/cpu.cfs_period_us": "100000\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(choice.cpu_quotas(tmp_path, tmp_path / "self")) == [2.5, 4]


def executor_for(source, **options):
    with mf.Loader(source, global_batch_size=2, **options) as loader:
        take(loader, 1)
        return loader.stats()["executor"]


def test_auto_takes_processes_where_they_fork_or_are_needed(photos):
    folder = ImageFolder(photos)
    assert executor_for(folder, num_workers=2, multiprocessing_context="fork") == "processes"
    assert executor_for(folder, num_workers=2, multiprocessing_context="spawn") == "threads"
    assert executor_for(Numbers(4), num_workers=1, multiprocessing_context="spawn") == "processes"


UNGUARDED_SCRIPT = """
import multiprocessing, os, sys, threading, time, mixfeed as mf
def run():
    forks = []
    with mf.Loader(mf.sources.ImageFolder(sys.argv[1]), global_batch_size=1, num_workers=2, device="cpu") as loader:
        loader.batch(0)
        os.register_at_fork(before=lambda: forks.append((loader.step, threading.active_count())))
        for _ in loader:
            end = time.monotonic() + 0.01
            while time.monotonic() < end:
                pass
        print(loader.stats()["executor"], forks)
multiprocessing.set_start_method("fork")
run()
daemon = multiprocessing.Process(target=run, daemon=True)
daemon.start()
daemon.join()
for method in ("spawn", "forkserver"):
    multiprocessing.set_start_method(method, force=True)
    run()
"""


def test_auto_forks_only_before_the_first_batch_with_no_thread_alive_and_needs_no_main_guard(photos, tmp_path):
    script = tmp_path / "train.py"
    script.write_text(UNGUARDED_SCRIPT)
    printed = python("-u", script, photos, env={"OMP_NUM_THREADS": "1"}).stdout
    assert printed.splitlines() == ["processes [(0, 1), (0, 1)]", *["threads []"] * 3]


def test_inline_loading_starts_one_thread_however_many_batches_it_gives(photos, monkeypatch):
    loader = mf.Loader(ImageFolder(photos), global_batch_size=2, num_workers=0)
    started, start = [], threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda thread: started.append(thread) or start(thread))
    with loader:
        take(loader, 20)
    assert [thread.is_alive() for thread in started] == [False]
