"""The decoded cache, the count of cores, and the choice of executor."""

import os
import shutil
import time

import pytest
from support import Numbers, plain, take, write_pairs, write_streets

import mixfeed as mf
from mixfeed import transforms as T
from mixfeed._workers import cores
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
        held = sum(map(source._decoded.holds, range(len(source))))
        assert (held > 0) == (budget > 1) and (held == len(source) or budget < 1e8)
        assert os.fstat(source._decoded._descriptor).st_size <= max(budget, 512)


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
    monkeypatch.setattr(cores, "cpu_quotas", lambda: quotas)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert cores.cores_for_rank(1) == expected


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
    assert list(cores.cpu_quotas(tmp_path, tmp_path / "self")) == [2.5, 4]


def test_auto_takes_processes_for_user_code_or_many_workers(photos):
    def executor(source, workers):
        with mf.Loader(source, global_batch_size=2, num_workers=workers) as loader:
            take(loader, 1)
            return loader.stats()["executor"]

    folder = ImageFolder(photos)
    assert [executor(folder, 2), executor(folder, 9), executor(Numbers(4), 1)] == ["threads", "processes", "processes"]


@pytest.mark.skipif(not os.path.exists("/proc/thread-self/schedstat"), reason="needs Linux's scheduler statistics")
def test_auto_leaves_threads_that_are_kept_waiting_and_no_batch_changes(photos, monkeypatch):
    read, owner = mf._storage.files.read, os.getpid()
    monkeypatch.setattr(mf._storage.files, "read", lambda e: (os.getpid() == owner and time.sleep(0.02)) or read(e))
    options = {"global_batch_size": 4, "transform": CHAIN, "multiprocessing_context": "fork"}
    with mf.Loader(ImageFolder(photos), num_workers=2, **options) as loader:
        batches = take(loader, 80)
        assert loader.stats()["executor"] == "processes"
    monkeypatch.undo()
    assert plain(batches) == plain(take(mf.Loader(ImageFolder(photos), num_workers=0, **options), 80))
