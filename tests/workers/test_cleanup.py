"""What a run leaves behind, and what it needs of its container."""

import gc
import os
import signal
import subprocess
import threading
import time
from pathlib import Path

import psutil
import pytest
from support import ROOT, python, unshare, warm_python

import mixfeed as mf
from mixfeed import transforms as T

KINDS = [{"executor": "threads"}, {"executor": "processes"}, {"executor": "processes", "device": "cpu"}]

STUCK_RUN = """
import atexit, os, sys, time
print(os.getpid(), flush=True)
atexit.register(lambda: print("ended", time.time(), flush=True))  # the last to run; only freeing modules follows
import mixfeed as mf
from mixfeed._storage import files as storage
source = mf.sources.ImageFolder(sys.argv[1])
source[0]
def stuck(*arguments, **options):
    print("stuck", flush=True)
    time.sleep(600)
storage.LocalDisk.read = stuck
for batch in mf.Loader(source, global_batch_size=2, **{"num_workers": 2, **eval(sys.argv[2])}):
    pass
"""

SMALL_CONTAINER = """
import resource, torch, mixfeed as mf
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
class Filled:
    def __init__(self, size): self.size = size
    def __len__(self): return 4000
    def __getitem__(self, i): return torch.full((self.size,), i, dtype=torch.int32)
for size, steps in ((4, 2000), (2**14, 2000), (2**24, 3)):  # the last batches have 128 MB each
    kept = list(mf.Loader(mf.Part(Filled(size), shuffle=False), global_batch_size=2, steps_per_epoch=steps,
                          num_workers=4, prefetch=4))
    assert [batch[:, -1].tolist() for batch in kept] == [[i, i + 1] for i in range(0, 2 * steps, 2)]
"""


def holdings():
    gc.collect()
    return {
        "children": set(psutil.Process().children()),
        "threads": set(threading.enumerate()),
        "descriptors": psutil.Process().num_fds(),
        "shared": Path("/proc/self/maps").read_text().count("memfd:mixfeed"),
    }


@pytest.mark.parametrize("options", KINDS)
@pytest.mark.parametrize("ending", ["closed", "forgotten"])
def test_nothing_is_left_after_a_hundred_abandoned_loops(photos, options, ending):
    source, before = mf.sources.ImageFolder(photos), holdings()
    loader = mf.Loader(source, global_batch_size=4, transform=[T.Resize((96, 96))], num_workers=2, **options)
    for _ in range(100):
        next(iter(loader))
    during = holdings()
    assert 2 <= len(during["children"] - before["children"]) + len(during["threads"] - before["threads"]) <= 3
    if ending == "closed":
        loader.close()
    else:
        del loader
    assert holdings() == before


@pytest.mark.parametrize("options", [*KINDS, {"executor": "threads", "device": "cpu"}, {"num_workers": 0}])
@pytest.mark.parametrize("how", ["ctrl-c", "killed"])
def test_a_stuck_run_ends_with_all_its_workers(photos, options, how):
    command = [*warm_python(), "-c", STUCK_RUN, photos, repr(options)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as run:
        pid = int(run.stdout.readline())  # it leads a process group, as a shell's job does
        assert "stuck" in run.stdout.readline()
        children = psutil.Process(pid).children()
        interrupted = time.time()
        os.killpg(pid, signal.SIGINT) if how == "ctrl-c" else os.kill(pid, signal.SIGKILL)
        printed, errors = run.communicate(timeout=60)  # the pipes end only when every worker has
    if how == "ctrl-c":
        assert float(printed.rpartition("ended")[2]) - interrupted < 2
    assert errors.count("Traceback") == errors.count("KeyboardInterrupt") == (how == "ctrl-c")
    assert len(children) == 2 * (options.get("executor") == "processes")


def test_256_descriptors_and_a_64_mb_dev_shm_are_enough_to_keep_thousands_of_batches():
    inside = ()
    try:
        inside = unshare("--mount", "mount -t tmpfs -o size=64m none /dev/shm")
    finally:  # where that skips the test, the descriptors can still be checked
        python("-c", SMALL_CONTAINER, inside=inside)


def test_a_short_soak(tmp_path):
    options = "--steps", 300, "--kills", 8, "--restarts", 2, "--folder", tmp_path
    assert "identical" in python(ROOT / "scripts/soak.py", *options).stdout
