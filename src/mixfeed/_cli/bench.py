"""``mixfeed bench``."""

from __future__ import annotations

import contextlib
import itertools
import multiprocessing
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mixfeed._base.progress import track
from mixfeed._cli.output import Output
from mixfeed._loader.evaluation import EvalLoader
from mixfeed._loader.loader import Loader
from mixfeed._recipe.recipe import Recipe
from mixfeed._workers.cores import cores_for_rank

_AS_GOOD = 0.95  # a setting this near the fastest wins if it has fewer workers
_STAGES = {
    "read": "Storage, or your dataset's own code, is the limit. Try more workers, a local disk or disk_cache.",
    "decode": "Decoding is the limit. Try cache= on a small source, smaller files, more cores or executor: ray.",
    "transform": "The transforms are the limit. Prefer built-in ones, and put crops and resizes before foreign ones.",
    "assemble": "Resizing and writing the batch are the limit. Pass device=, so that it is normalised there.",
}


def run(output: Output, recipe: Recipe, split: str, world_size: int, seconds: float) -> None:
    cores = cores_for_rank(world_size)
    settings: list[dict[str, Any]] = [{}, {"executor": "processes", "num_workers": cores}]
    settings += [{"executor": "auto", "num_workers": count} for count in (cores // 2 or 1, cores, 2 * cores)]
    trials: dict[tuple[str, int], dict[str, Any]] = {}
    step = 0
    for setting in track(settings, "Timing worker settings"):
        with recipe.build(split, {**setting, "rank": 0, "world_size": world_size}) as loader:
            if isinstance(loader, Loader):
                loader.seek(step)  # files that an earlier trial has read would be in the page cache
            batches = itertools.chain.from_iterable(itertools.repeat(loader))
            next(batches)
            stats = loader.stats()
            if (key := (stats["executor"], stats["num_workers"])) not in trials:
                trials[key] = _time(loader, batches, seconds)
            step += loader.stats()["steps"]

    written, *_ = timed = list(trials.values())
    fastest = max(trial["images_per_second"] for trial in timed)
    best = min((t for t in timed if t["images_per_second"] >= _AS_GOOD * fastest), key=lambda t: t["num_workers"])
    stages = written["milliseconds_per_image"]
    bottleneck, use = max(stages, key=stages.__getitem__), {key: best[key] for key in ("executor", "num_workers")}
    output.record({**written, "bottleneck": bottleneck, "recommended": use, "trials": timed})

    output.say(f"{written['images_per_second']:,.0f} images a second, with the recipe as it is.", "bold")
    rows = [[stage, f"{spent:.2f}", f"{spent / sum(stages.values()):.0%}"] for stage, spent in stages.items()]
    output.table("Stage|>ms an image|>Share", rows)
    output.say(f"{_STAGES[bottleneck]}\n")
    rows = [[t["executor"], t["num_workers"], round(t["images_per_second"]), round(t["memory_mb"])] for t in timed]
    output.table("Executor|>Workers|>Images a second|>Memory, MB", rows)
    change = f"num_workers: {use['num_workers']}" + (f" and executor: {use['executor']}" if use["num_workers"] else "")
    output.say(f"Keep the recipe's setting, which is {change}." if best is written else f"Use {change}.", "bold")


def _time(loader: Loader | EvalLoader, batches: Iterator[Any], seconds: float) -> dict[str, Any]:
    def consume(duration: float) -> tuple[float, dict[str, Any]]:
        # Workers finish together, so whole rounds of their batches are timed.
        end, workers = time.perf_counter() + duration, max(1, loader.stats()["num_workers"])
        for count, _ in enumerate(batches, 1):
            if count % workers == 0 and time.perf_counter() >= end:
                break
        return time.perf_counter(), loader.stats()

    (start, before), (end, after) = consume(seconds / 4), consume(seconds)
    images = sum(after["samples"].values()) - sum(before["samples"].values())
    spent = {stage: after["seconds"][stage] - before["seconds"][stage] for stage in _STAGES}
    return {
        "executor": after["executor"],
        "num_workers": after["num_workers"],
        "images_per_second": images / (end - start),
        "milliseconds_per_image": {stage: 1e3 * total / images for stage, total in spent.items()},
        "memory_mb": _memory() / 1e6,
    }


def _memory() -> int:
    """Bytes that this process and its workers use, with shared pages counted once. 0 where Linux's figures lack."""
    total = 0
    for pid in (os.getpid(), *(child.pid for child in multiprocessing.active_children())):
        with contextlib.suppress(OSError):
            total += 1024 * int(re.findall(r"^Pss: *(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M)[0])
    return total
