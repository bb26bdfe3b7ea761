"""Measure mixfeed beside other loaders, and check each target. Run nothing else meanwhile.

Contenders take turns, each run in a new process, and the median of the rounds counts.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import datasets

HERE = Path(__file__).parent


class Race(NamedTuple):
    title: str
    ours: str
    peers: dict[str, str]
    target: float | None = None
    """The least that ours must be, as a multiple of the fastest peer."""
    busy: float = 0.0


STOCK = {"DataLoader + Pillow": "stock.classification"}
FAST = {"DALI CPU": "fast_loaders.dali", "Grain": "fast_loaders.grain", "SPDL": "fast_loaders.spdl"}
RACES = {
    "w1": Race("W1 classification", "ours.classification", FAST, 1.3),
    "w1-stock": Race("W1 against the stock loader", "ours.classification", STOCK, 2),
    "w2": Race("W2 detection", "ours.detection", {"DataLoader + OpenCV": "opencv.detection"}, 2),
    "w3": Race("W3 segmentation", "ours.segmentation", {"DataLoader + OpenCV": "opencv.segmentation"}, 2.5),
    "w4": Race("W4 pairs", "ours.pairs", {"DataLoader + OpenCV": "opencv.pairs"}, 3),
    "dino": Race("DINO multi-crop", "ours.multi_crop", {"DataLoader + torchvision v2": "stock.multi_crop"}, 3),
    "unchanged": Race("An unchanged torchvision dataset", "ours.unchanged", STOCK, 1.05),
    "w1-cache": Race("W1 with cache=", "ours.classification_cached", {"no cache": "ours.classification"}),
    "w3-cache": Race("W3 with cache=", "ours.segmentation_cached", {"no cache": "ours.segmentation"}),
    "shards": Race("W1 from tar shards", "ours.shards", {"loose files": "ours.classification"}),
    "remote": Race("W1 from HTTP, 30 ms a request", "ours.remote_shards", {"local shards": "ours.shards"}, 0.7),
    "failing": Race("The same, 2% failing", "ours.failing_shards", {"local shards": "ours.shards"}),
    "busy": Race(
        "W1, busy consumer", "ours.classification", {"threads only": "ours.classification_on_threads"}, busy=0.05
    ),
}
PROBES = ("coco", "coco-x10", "plan", "first-batch", "gil", "memory", "reads")


class Bench:
    def __init__(self, options):
        self.options, self.data, self.missed = options, datasets.prepare(options.data), []

    def run(self, script, *arguments, peer=False, **environment):
        command = [self.options.peers if peer else sys.executable, HERE / script, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **environment})
        if not (lines := [line for line in done.stdout.splitlines() if line.startswith("{")]):
            raise SystemExit(f"{script} {arguments[0]} failed:\n{done.stderr}")
        return json.loads(lines[-1])

    def verdict(self, title, holds):
        self.missed += [] if holds else [title]
        return "met" if holds else "MISSED"

    def race(self, races):
        entries = dict.fromkeys((name, r.busy) for r in races for name in (r.ours, *r.peers.values()))
        runs = {entry: [] for entry in entries}
        for number in range(self.options.rounds):
            for name, busy in entries:
                settings = "--workers", self.options.workers, "--seconds", self.options.seconds, "--busy", busy
                result = self.run("measure.py", name, self.data, *settings, peer=not name.startswith("ours."))
                runs[name, busy].append(result)
                print(f"round {number + 1}: {name} {result['rate']:.0f}/s {result['output']}", file=sys.stderr)

        def median(name, busy, key="rate"):
            return statistics.median(result[key] for result in runs[name, busy])

        print("| Workload | mixfeed | Compared with | Ratio | Target | Share of floor |\n|---|--:|---|--:|---|--:|")
        rates = {}
        for race in races:
            ours, peers = median(race.ours, race.busy), {p: median(name, race.busy) for p, name in race.peers.items()}
            ratio, others = ours / max(peers.values()), ", ".join(f"{p} {rate:,.0f}" for p, rate in peers.items())
            target = f"{race.target}, {self.verdict(race.title, ratio >= race.target)}" if race.target else ""
            floor = median(race.ours, race.busy, "decode_share")
            print(f"| {race.title} | {ours:,.0f} | {others} | {ratio:.2f} | {target} | {floor:.0%} |", flush=True)
            if race.target and not any(name.startswith("ours.") for name in race.peers.values()):
                rates[race.title] = ours, peers
        return rates

    def show(self, title, result, holds=None):
        verdict = "" if holds is None else f": {self.verdict(title, holds)}"
        print(f"{title}: {', '.join(f'{key} {value:,.3f}' for key, value in result.items())}{verdict}", flush=True)

    def coco(self, times=1):
        folder, title = datasets.large_coco(times), f"COCO x{times}"
        size = (folder / "instances.json").stat().st_size / 1e6
        theirs = self.run("probes.py", "open_with_pycocotools", folder, peer=True) if times == 1 else None
        if theirs:
            self.show(f"{title} ({size:.0f} MB), pycocotools", theirs)
        for probe in ("open_coco", "open_coco_with_masks")[: 2 if theirs else 1]:
            with tempfile.TemporaryDirectory() as cache:
                first, again = (self.run("probes.py", probe, folder, MIXFEED_CACHE_DIR=cache) for _ in range(2))
            holds = theirs and first["seconds"] <= theirs["seconds"] / 4 and first["peak_mb"] <= theirs["peak_mb"] / 2
            # With masks, every polygon is checked and copied too, which pycocotools does not do when it opens a file.
            self.show(f"{title}, {probe}", first, holds if probe == "open_coco" else None)
            self.show(f"{title}, {probe}, cached", again, theirs and again["seconds"] < 0.3)

    def coco_x10(self):
        self.coco(10)

    def plan(self):
        far = self.run("probes.py", "far_step", self.data)
        self.show("Step 1e9 of 1e9 samples", far, far["seconds"] < 0.1)
        self.show("Repeat factors, 1.4M images", self.run("probes.py", "repeat_factors_tenth", self.data))
        self.show("Repeat factors, 14M images", self.run("probes.py", "repeat_factors", self.data))

    def first_batch(self):
        with tempfile.TemporaryDirectory() as cache:
            for title, limit in (("First batch ever", 15), ("First batch, kernels cached", 1.5)):
                result = self.run("probes.py", "first_batch", self.data, NUMBA_CACHE_DIR=cache)
                self.show(title, result, result["seconds"] <= limit)

    def gil(self):
        result = self.run("probes.py", "gil_share", self.data)
        self.show("W1 time that holds the GIL", result, result["share"] < 0.05)

    def reads(self):
        """Shards and loose files differ only in their reads, by far less than two runs of one loader do."""
        result = self.run("probes.py", "read_times", self.data)
        # Runs differ by a few microseconds, of the 1,700 or so that an image takes.
        self.show("Reading a W1 image", result, result["shards_us"] <= result["loose_us"] + 4)

    def memory(self):
        self.show("A further worker", self.run("probes.py", "worker_memory", datasets.large_coco()))
        self.show("A long run", self.run("probes.py", "long_run", self.data))


def draw_chart(rates, file):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 0.75 * len(rates) + 0.7), layout="constrained")
    axes = figure.subplots()
    for row, (ours, peers) in enumerate(rates.values()):
        peer = max(peers, key=peers.get)
        bars = axes.barh([row - 0.19, row + 0.19], [ours / peers[peer], 1], 0.36, color=["#2563eb", "#9ca3af"])
        axes.bar_label(bars, [f"mixfeed {ours:,.0f}/s", f"{peer} {peers[peer]:,.0f}/s"], padding=4, fontsize=9)
    axes.set_yticks(range(len(rates)), list(rates))
    axes.set_xlabel("Images per second, relative to the loader compared with")
    axes.margins(x=0.25, y=0.02)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(file, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", required=True, help="the Python of an environment with benchmarks/peers.txt")
    parser.add_argument("--data", type=Path, help="a folder with imagenet/ and coco/; the default is generated data")
    parser.add_argument("--only", nargs="+", choices=[*RACES, *PROBES], default=[*RACES, *PROBES])
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=4.0)
    parser.add_argument("--chart", type=Path, help="where to save a chart of the throughputs")
    bench = Bench(options := parser.parse_args())
    if races := [race for name, race in RACES.items() if name in options.only]:
        rates = bench.race(races)
        if options.chart:
            draw_chart(rates, options.chart)
    for name in PROBES:
        if name in options.only:
            getattr(bench, name.replace("-", "_"))()
    if bench.missed:
        raise SystemExit(f"Missed: {'; '.join(bench.missed)}")


if __name__ == "__main__":
    main()
