"""A long run with bad files, killed workers and restarts on other world sizes must equal an undisturbed one.

It mixes a local folder with shards from a server that fails, through a schedule of chains with mosaics, and with a
block index that the undisturbed run lacks. Ranks are real processes that kill their own workers, and are suspended for
longer than their timeout. At a restart they are killed too, some steps after their last checkpoint. Exits
non-zero if the two streams differ, or if memory grows.
"""

import argparse
import functools
import hashlib
import itertools
import logging
import multiprocessing
import os
import random
import signal
import statistics
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import torch
from PIL import Image

import mixfeed as mf
from mixfeed import transforms as T

WORLD_SIZES = (2, 3, 2, 1, 4, 2)
LOST_STEPS = 3
SECONDS_PER_STEP = 0.5
MOST_GROWTH_MB = 16
TIMEOUT = 3
FAILING_REQUESTS = 0.02
SERVER = Path(__file__).parents[1] / "benchmarks/serve.py"


class RankReport(NamedTuple):
    digests: dict[int, bytes]
    """By step."""
    growth_mb: float
    workers_killed: int
    suspensions: int


def write_data(folder):
    """A folder of JPEGs and a shard of PNGs, in which one file in a hundred is empty, cut short or not an image."""
    rng = np.random.default_rng(0)
    for number in range(600):
        path = folder / ("jpeg" if number % 3 else "png") / f"class{number % 4}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (*rng.integers(32, 160, 2), 3), np.uint8)).save(path, path.parts[-3])
        if number % 100 == 0:
            path.write_bytes([path.read_bytes()[:-30], b"", b"<html>"][number // 200])
    with tarfile.open(folder / "png.tar", "w") as shard:
        shard.add(folder / "png", "png")


def make_loader(folder, shards, steps, **options):
    """Mosaics come in the first third of the steps, and again in the last."""
    crop = [T.RandomResizedCrop(48), T.RandomHorizontalFlip(), T.Normalize()]
    mosaic = [T.Resize(None, max_size=48), T.Mosaic(48, p=0.5), *crop]
    sources = {"jpeg": mf.sources.ImageFolder(folder / "jpeg"), "png": mf.sources.Tar(shards, label_from="folder")}
    return mf.Loader(
        {name: source.as_tags() for name, source in sources.items()},
        global_batch_size=12,
        transform={0: mosaic, steps // 3: crop, 2 * steps // 3: mosaic},
        mixing="per_sample",
        on_error="replace",
        error_budget=0.1,
        steps_per_epoch=10**9,
        **options,
    )


def row_digests(batch):
    """One for each row, end to end, so that the ranks' digests join into the whole batch's."""
    rows = zip(batch["id"], batch["image"].numpy())
    return b"".join(hashlib.sha256(name.encode() + image.tobytes()).digest() for name, image in rows)


def megabytes():
    family = [psutil.Process(), *psutil.Process().children()]
    return sum(process.memory_full_info().uss for process in family) / 2**20


def suspend_family():
    """Stop this rank and its workers, as Slurm does a job, and have another process wake them."""
    family = [*(worker.pid for worker in multiprocessing.active_children()), os.getpid()]
    pids = " ".join(map(str, family))
    subprocess.run(["sh", "-c", f"kill -STOP {pids}; sleep {TIMEOUT + 1}; kill -CONT {pids}"])


def run_rank(make, folder, rank, world_size, stop, kills, results):
    """Go on from the checkpoint, save another at ``stop``, run a little further, report, and die."""
    loader = make(rank=rank, world_size=world_size, num_workers=2, timeout=TIMEOUT)
    if (folder / "state.pt").exists():
        loader.load_state_dict(torch.load(folder / "state.pt", weights_only=True))
    digests = {}
    memory = []
    killed = 0
    suspensions = 0
    for batch in loader:
        step = loader.last.step
        digests[step] = row_digests(batch)
        if step % 10 == 0:
            memory.append(megabytes())
        if step in kills and step % world_size == rank:
            random.Random(step).choice(multiprocessing.active_children()).kill()
            killed += 1
        if loader.step == stop - 2 and rank == world_size - 1:
            suspend_family()
            suspensions += 1
        if loader.step == stop and rank == 0:
            torch.save(loader.state_dict(), folder / "next.pt")
        if loader.step == stop + LOST_STEPS:
            break
    fifth = max(1, len(memory) // 5)
    growth = statistics.median(memory[-fifth:]) - statistics.median(memory[fifth : 2 * fifth] or memory)
    results.send(RankReport(digests, growth, killed, suspensions))
    os.kill(os.getpid(), signal.SIGKILL)


def run_ranks(make, folder, world_size, stop, kills):
    pipes = [multiprocessing.Pipe(duplex=False) for _ in range(world_size)]
    fork = multiprocessing.get_context("fork")
    ranks = [
        fork.Process(target=run_rank, args=(make, folder, rank, world_size, stop, kills, theirs))
        for rank, (_, theirs) in enumerate(pipes)
    ]
    try:
        for rank in ranks:
            rank.start()
        if not all(ours.poll(60 + SECONDS_PER_STEP * stop) for ours, _ in pipes):
            sys.exit("A rank failed or hung.")
        return [ours.recv() for ours, _ in pipes]
    finally:
        for rank in ranks:
            rank.kill()


def soak(folder, url, steps, kill_count, restarts):
    with make_loader(folder, folder / "png.tar", steps, rank=0, world_size=1, num_workers=0) as loader:
        undisturbed = hashlib.sha256()
        for _, batch in zip(range(steps), loader):
            undisturbed.update(row_digests(batch))
        replaced = sum(loader.stats()["replacements"].values())

    mf.sources.ImageFolder(folder / "jpeg").build_block_index()
    make = functools.partial(make_loader, folder, f"{url}/png.tar", steps)
    # What is imported and cached at first use takes memory once, which must not count as a rank's growth.
    with make(rank=0, world_size=1, num_workers=0) as loader:
        for step in range(0, steps, max(1, steps // 20)):
            loader.batch(step)
    kills = set(random.Random(0).sample(range(steps), kill_count))
    edges = np.linspace(0, steps, restarts + 2).astype(int).tolist()
    disturbed = hashlib.sha256()
    killed = 0
    suspensions = 0
    growth = -np.inf
    for number, (start, stop) in enumerate(itertools.pairwise(edges)):
        world_size = WORLD_SIZES[number % len(WORLD_SIZES)]
        reports = run_ranks(make, folder, world_size, stop, kills & set(range(start, stop)))
        (folder / "next.pt").replace(folder / "state.pt")
        for step in range(start, stop):
            disturbed.update(b"".join(report.digests[step] for report in reports))
        killed += sum(report.workers_killed for report in reports)
        suspensions += sum(report.suspensions for report in reports)
        growth = max(growth, *(report.growth_mb for report in reports))
        print(f"Steps {start} to {stop} ran on {world_size} rank(s).", flush=True)

    print(f"{replaced} samples replaced, {killed} workers killed, {suspensions} suspensions, {restarts} restarts.")
    print(f"The most that a rank's memory grew, with its workers', is {growth:.1f} MB.")
    if disturbed.digest() != undisturbed.digest():
        sys.exit(f"The streams differ: {disturbed.hexdigest()} and {undisturbed.hexdigest()}.")
    if growth > MOST_GROWTH_MB:
        sys.exit("Memory is not flat.")
    print(f"The streams are identical: {disturbed.hexdigest()}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=5000)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--restarts", type=int, default=5)
    parser.add_argument("--folder", help="where to make the data")
    options = parser.parse_args()
    logging.getLogger("mixfeed").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        os.environ["MIXFEED_CACHE_DIR"] = f"{folder}/cache"
        write_data(Path(folder))
        command = [sys.executable, SERVER, folder, "0", str(FAILING_REQUESTS)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                soak(Path(folder), server.stdout.readline().strip(), options.steps, options.kills, options.restarts)
            finally:
                server.kill()


if __name__ == "__main__":
    main()
