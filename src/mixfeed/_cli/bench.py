"""``mixfeed bench``."""

from __future__ import annotations

import dataclasses
import itertools
import multiprocessing
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import psutil

from mixfeed._base.log import track
from mixfeed._cli.inspection import inspect_split
from mixfeed._cli.output import Output
from mixfeed._loader.evaluation import EvalLoader
from mixfeed._loader.loader import Loader
from mixfeed._recipe.recipe import Recipe
from mixfeed._workers.choice import cores_for_rank

_AS_GOOD = 0.95  # a setting this near the fastest wins if it has fewer workers
_WORTH_INDEXING = 0.08
_ADVICE = {
    "read": "Storage, or your dataset's own code, is the limit. Try more workers, a local disk or disk_cache.",
    "decode": "Decoding is the limit. Try cache=, decode: reduced on large photos, more cores or executor: ray.",
    "transform": "The transforms are the limit. Prefer built-in ones, and put crops and resizes before foreign ones.",
    "assemble": "Resizing and writing the batch are the limit. Pass device=, so that it is normalised there.",
}


@dataclass(frozen=True)
class _Trial:
    """One worker setting, timed."""

    executor: str
    num_workers: int
    images_per_second: float
    milliseconds_per_image: dict[str, float]
    """The workers' time, by stage."""
    memory_mb: float


def run(output: Output, recipe: Recipe, split: str, world_size: int, seconds: float) -> None:
    """Time the recipe's own worker setting and a few others, each for ``seconds``."""
    trials = _time_settings(recipe, split, world_size, seconds)
    as_written = trials[0]
    fastest = max(trial.images_per_second for trial in trials)
    good = [trial for trial in trials if trial.images_per_second >= _AS_GOOD * fastest]
    best = min(good, key=lambda trial: trial.num_workers)
    stages = as_written.milliseconds_per_image
    bottleneck = max(stages, key=lambda stage: stages[stage])
    index_saving = inspect_split(recipe, split, world_size).block_index_saving(rank=0)
    output.record(
        {
            **dataclasses.asdict(as_written),
            "bottleneck": bottleneck,
            "block_index_saving": index_saving,
            "recommended": {"executor": best.executor, "num_workers": best.num_workers},
            "trials": [dataclasses.asdict(trial) for trial in trials],
        }
    )

    output.say(f"{as_written.images_per_second:,.0f} images a second, with the recipe as it is.", "bold")
    output.table(
        ["Stage", ">ms an image", ">Share"],
        [[stage, f"{spent:.2f}", f"{spent / sum(stages.values()):.0%}"] for stage, spent in stages.items()],
    )
    output.say(_ADVICE[bottleneck])
    output.say()
    if index_saving >= _WORTH_INDEXING:
        output.say(f"`mixfeed index` would pay: it saves about {index_saving:.0%} of the workers' time.", "bold")
        output.say()
    output.table(
        ["Executor", ">Workers", ">Images a second", ">Memory, MB"],
        [[t.executor, t.num_workers, round(t.images_per_second), round(t.memory_mb)] for t in trials],
    )
    setting = f"num_workers: {best.num_workers}" + (f" and executor: {best.executor}" if best.num_workers else "")
    output.say(f"Keep the recipe's setting, which is {setting}." if best is as_written else f"Use {setting}.", "bold")


def _time_settings(recipe: Recipe, split: str, world_size: int, seconds: float) -> list[_Trial]:
    """The recipe's own setting comes first. Settings that turn out the same are timed once."""
    cores = cores_for_rank(world_size)
    settings: list[dict[str, Any]] = [{}, {"executor": "processes", "num_workers": cores}]
    settings += [{"executor": "auto", "num_workers": count} for count in (max(1, cores // 2), cores, 2 * cores)]
    trials: dict[tuple[str, int], _Trial] = {}
    step = 0
    for setting in track(settings, "Timing worker settings"):
        with recipe.build(split, {**setting, "rank": 0, "world_size": world_size}) as loader:
            if isinstance(loader, Loader):
                loader.seek(step)  # files that an earlier trial has read would be in the page cache
            batches = itertools.chain.from_iterable(itertools.repeat(loader))
            next(batches)
            stats = loader.stats()
            in_use = (stats["executor"], stats["num_workers"])
            if in_use not in trials:
                trials[in_use] = _time(loader, batches, seconds)
            step += loader.stats()["steps"]
    return list(trials.values())


def _time(loader: Loader | EvalLoader, batches: Iterator[Any], seconds: float) -> _Trial:
    workers = max(1, loader.stats()["num_workers"])
    _consume(batches, seconds / 4, workers)  # to warm up
    before = loader.stats()
    elapsed = _consume(batches, seconds, workers)
    after = loader.stats()
    images = sum(after["samples"].values()) - sum(before["samples"].values())
    spent = {stage: after["seconds"][stage] - before["seconds"][stage] for stage in _ADVICE}
    return _Trial(
        executor=after["executor"],
        num_workers=after["num_workers"],
        images_per_second=images / elapsed,
        milliseconds_per_image={stage: 1e3 * total / images for stage, total in spent.items()},
        memory_mb=_memory_in_bytes() / 1e6,
    )


def _consume(batches: Iterator[Any], seconds: float, workers: int) -> float:
    """Take batches for at least ``seconds``, and return the time taken."""
    start = time.perf_counter()
    while time.perf_counter() - start < seconds:
        for _ in range(workers):  # workers finish together, so whole rounds of their batches are timed
            next(batches)
    return time.perf_counter() - start


def _memory_in_bytes() -> int:
    """What this process and its workers use. Linux counts shared pages once; other systems, once in each process."""
    processes = [psutil.Process(), *(psutil.Process(child.pid) for child in multiprocessing.active_children())]
    return sum(process.memory_full_info().pss if psutil.LINUX else process.memory_info().rss for process in processes)
