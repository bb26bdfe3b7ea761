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
    """Contenders are named ``module.function``."""

    title: str
    ours: str
    peers: dict[str, str]
    target: float | None = None
    """The least that ours must be, as a multiple of the fastest peer."""
    busy: float = 0.0
    """Seconds of pure Python that the consumer runs after each batch."""
    indexed: bool = False
    """Whether mixfeed has a block index."""
    cold: bool = False
    """Whether the data is far larger than the processor's caches, and not in the page cache."""

    def run_of(self, contender):
        return Run(contender, self.busy, self.indexed and not is_peer(contender), self.cold)

    @property
    def runs(self):
        return [self.run_of(name) for name in (self.ours, *self.peers.values())]


class Run(NamedTuple):
    """A contender and its conditions. One that several races share is run once a round."""

    contender: str
    busy: float
    indexed: bool
    cold: bool


class Outcome(NamedTuple):
    """Median images or clips per second."""

    ours: float
    peers: dict[str, float]


def is_peer(contender):
    """Peers run in an environment of their own."""
    return not contender.startswith("ours.")


def figure(rate):
    return f"{rate:,.{int(rate < 100)}f}"


def opencv_peers(workload):
    return {"DataLoader + OpenCV": f"opencv.{workload}", "OpenCV, crop only": f"opencv.{workload}_crop_only"}


LOOSE = {"loose files": "ours.classification"}
STOCK = {"DataLoader + Pillow": "stock.classification"}
FAST_IN_PASSES = {"TurboLoader": "fast_loaders.turboloader", "DALI CPU": "fast_loaders.dali"}
FAST = FAST_IN_PASSES | {
    "Grain": "fast_loaders.grain",
    "SPDL": "fast_loaders.spdl",
    "SPDL with FFmpeg": "fast_loaders.spdl_with_its_decoder",
}
DRAFT = {
    "Pillow's draft mode": "with_pillow.camera_photos_in_draft_mode",
    "DALI CPU": "fast_loaders.dali_on_camera_photos",
}
DINO = {"DataLoader + torchvision v2": "stock.multi_crop", "DataLoader + Pillow": "stock.multi_crop_with_pillow"}
DFINE = {"DataLoader + torchvision v2": "stock.dfine", "v2 on Pillow images": "stock.dfine_with_pillow"}
VIDEO_READERS = {name: f"video_readers.with_{name.lower()}" for name in ("torchcodec", "decord", "PyAV")}
FRESH_MOSAIC = {"Ultralytics, four fresh files": "yolo.mosaic_of_fresh_files"}
CLASSIFICATION = Race("ImageNet classification", "ours.classification", FAST, 3)
DETECTION = Race("COCO detection", "ours.detection", opencv_peers("detection"), 4)
DEIT = Race("DeiT's recipe", "ours.deit", {"timm": "deit.with_timm"}, 4)
MOSAIC_SHIPPED = Race("YOLO mosaic", "ours.mosaic", {"Ultralytics as shipped": "yolo.mosaic"}, 2)
CAMERA = Race("Camera photos, reduced", "ours.camera_photos", DRAFT, 2.5)
COLD = Race("Classification from a cold disk", "ours.classification", FAST_IN_PASSES, cold=True)


def with_index(race, target=None):
    return race._replace(title=f"{race.title}, indexed", indexed=True, target=target)


RACES = {
    "classification": CLASSIFICATION,
    "classification-index": with_index(CLASSIFICATION, 3.5),
    "classification-stock": Race("Classification against the stock loader", "ours.classification", STOCK, 2),
    "cold": COLD,
    "cold-index": with_index(COLD),
    "detection": DETECTION,
    "detection-index": with_index(DETECTION, 3),
    "segmentation": Race("Street segmentation", "ours.segmentation", opencv_peers("segmentation"), 2.5),
    "pairs": Race("Super-resolution pairs", "ours.pairs", {"DataLoader + OpenCV": "opencv.pairs"}, 3),
    "deit": DEIT,
    "deit-index": with_index(DEIT, 3),
    "mosaic": Race("Mosaic against fresh tiles", "ours.mosaic", FRESH_MOSAIC, 1.6),
    "mosaic-shipped": MOSAIC_SHIPPED,
    "mosaic-index": with_index(MOSAIC_SHIPPED, 1.5),
    "camera": CAMERA,
    "camera-index": with_index(CAMERA, 1.8),
    "cifar": Race("CIFAR's recipe", "ours.small_images", {"DataLoader + Pillow": "with_pillow.small_images"}, 3),
    "video": Race("Clips of video files", "ours.videos", VIDEO_READERS, 1.5),
    "reds": Race("REDS's recipe", "ours.sequences", {"DataLoader + OpenCV": "opencv.sequences"}, 3),
    "dfine": Race("D-FINE's chain", "ours.dfine", DFINE, 3),
    "dino": Race("DINO multi-crop", "ours.multi_crop", DINO, 3),
    "unchanged": Race("An unchanged torchvision dataset", "ours.unchanged", STOCK, 1.05),
    "classification-cache": Race(
        "Classification with cache=", "ours.classification_cached", {"no cache": "ours.classification"}
    ),
    "segmentation-cache": Race(
        "Segmentation with cache=", "ours.segmentation_cached", {"no cache": "ours.segmentation"}
    ),
    "shards": Race("From tar shards", "ours.shards", LOOSE),
    "zip": Race("From a zip", "ours.zipped", LOOSE, 0.85),
    "parquet": Race("From Parquet", "ours.parquet", LOOSE, 0.85),
    "view": Race("Through two derived sources", "ours.view", LOOSE, 0.97),
    "people": Race("A crop of each person", "ours.person_crops", {"a built-in crop": "ours.crops_like_people"}, 0.77),
    "tiles": Race("Shuffled tiles of camera photos", "ours.tiles", {"a built-in crop": "ours.crops_like_tiles"}, 0.77),
    "remote": Race("From HTTP, 30 ms a request", "ours.remote_shards", {"local shards": "ours.shards"}, 0.7),
    "failing": Race("The same, 2% failing", "ours.failing_shards", {"local shards": "ours.shards"}),
    "busy": Race(
        "With a busy consumer", "ours.classification", {"threads only": "ours.classification_on_threads"}, busy=0.05
    ),
}
PROBES = ("coco", "coco-x10", "yolo", "rows", "plan", "first-batch", "masks", "index", "gil", "memory", "reads")


class Bench:
    """Runs races and probes, prints their figures, and remembers the targets that were missed."""

    def __init__(self, options):
        self.options = options
        self.data = datasets.prepare(options.data)
        self.missed = []

    def run(self, script, *arguments, peer=False, **environment):
        """The line of JSON that a script prints."""
        command = [self.options.peers if peer else sys.executable, HERE / script, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **environment})
        lines = [line for line in done.stdout.splitlines() if line.startswith("{")]
        if not lines:
            raise SystemExit(f"{script} {arguments[0]} failed:\n{done.stderr}")
        return json.loads(lines[-1])

    def verdict(self, title, holds):
        if not holds:
            self.missed.append(title)
        return "met" if holds else "MISSED"

    def setting_of(self, run):
        """The data's folder, and the cache folder. Only one of the caches ever has a block index."""
        data = datasets.prepare_cold(self.data) if run.cold else self.data
        return data, {"MIXFEED_CACHE_DIR": str(data / ("indexed" if run.indexed else "not-indexed"))}

    def median_rates(self, races):
        """Images per second, by ``Run``."""
        rates = {run: [] for race in races for run in race.runs}
        for run in {run._replace(contender="", busy=0) for run in rates if run.indexed}:
            data, cache = self.setting_of(run)
            self.run("probes.py", "build_indexes", data, **cache)
        for number in range(self.options.rounds):
            for run in rates:
                data, cache = self.setting_of(run)
                if run.cold:
                    datasets.evict(data)
                settings = "--workers", self.options.workers, "--seconds", self.options.seconds, "--busy", run.busy
                result = self.run("measure.py", run.contender, data, *settings, peer=is_peer(run.contender), **cache)
                rates[run].append(result["rate"])
                name = run.contender + " indexed" * run.indexed + " cold" * run.cold
                print(f"round {number + 1}: {name} {figure(result['rate'])}/s {result['output']}", file=sys.stderr)
        return {run: statistics.median(rounds) for run, rounds in rates.items()}

    def race(self, races):
        """Print the table. Returns, by title, the outcomes against other loaders."""
        rates = self.median_rates(races)
        print("| Workload | mixfeed | Compared with | Ratio | Target |\n|---|--:|---|--:|---|")
        outcomes = {}
        for race in races:
            ours = rates[race.run_of(race.ours)]
            peers = {peer: rates[race.run_of(name)] for peer, name in race.peers.items()}
            ratio = ours / max(peers.values())
            others = "; ".join(f"{peer} {figure(rate)}" for peer, rate in peers.items())
            target = f"{race.target}, {self.verdict(race.title, ratio >= race.target)}" if race.target else ""
            print(f"| {race.title} | {figure(ours)} | {others} | {ratio:.2f} | {target} |", flush=True)
            if race.target and all(map(is_peer, race.peers.values())):
                outcomes[race.title] = Outcome(ours, peers)
        return outcomes

    def show(self, title, result, holds=None):
        verdict = "" if holds is None else f": {self.verdict(title, holds)}"
        print(f"{title}: {', '.join(f'{key} {value:,.3f}' for key, value in result.items())}{verdict}", flush=True)

    def open_twice(self, probe, folder):
        """A probe's figures with an empty cache, and then with the index that it left there."""
        with tempfile.TemporaryDirectory() as cache:
            return [self.run("probes.py", probe, folder, MIXFEED_CACHE_DIR=cache) for _ in range(2)]

    def coco(self):
        folder = datasets.large_coco()
        megabytes = (folder / "instances.json").stat().st_size / 1e6
        theirs = self.run("probes.py", "open_with_pycocotools", folder, peer=True)
        self.show(f"COCO ({megabytes:.0f} MB), pycocotools", theirs)
        for probe in ("open_coco", "open_coco_with_masks"):
            first, cached = self.open_twice(probe, folder)
            holds = first["seconds"] <= theirs["seconds"] / 4 and first["peak_mb"] <= theirs["peak_mb"] / 2
            self.show(f"COCO, {probe}", first, holds)
            self.show(f"COCO, {probe}, cached", cached, cached["seconds"] < 0.3)

    def coco_x10(self):
        first, cached = self.open_twice("open_coco", datasets.large_coco(10))
        self.show("COCO x10, open_coco", first)
        self.show("COCO x10, open_coco, cached", cached)

    def yolo(self):
        folder = datasets.many_labels()
        theirs = self.run("probes.py", "open_with_ultralytics", folder, peer=True)
        first, cached = self.open_twice("open_yolo", folder)
        self.show("100,000 YOLO files, Ultralytics", theirs)
        self.show("100,000 YOLO files", first, first["seconds"] < theirs["seconds"] / 2)
        self.show("100,000 YOLO files, cached", cached, cached["seconds"] < 0.3)

    def rows(self):
        for name in ("list.txt", "table.csv"):
            with tempfile.TemporaryDirectory() as cache:
                result = self.run("probes.py", "open_rows", datasets.long_tables() / name, MIXFEED_CACHE_DIR=cache)
            self.show(f"10 million rows of {name}", result, result["peak_mb"] < 6 * result["file_mb"])

    def plan(self):
        far = self.run("probes.py", "far_step", self.data)
        self.show("Step 1e9 of 1e9 samples", far, far["seconds"] < 0.1)
        self.show("Repeat factors, 1.4M images", self.run("probes.py", "repeat_factors_tenth", self.data))
        self.show("Repeat factors, 14M images", self.run("probes.py", "repeat_factors", self.data))

    def first_batch(self):
        with tempfile.TemporaryDirectory() as cache:
            result = self.run("probes.py", "first_batch", self.data, MIXFEED_CACHE_DIR=cache)
        self.show("First batch ever", result, result["seconds"] < 2)

    def masks(self):
        self.show("100 masks", self.run("probes.py", "mask_times", self.data))

    def index(self):
        result = self.run("probes.py", "index_cost", self.data)
        self.show("Building a block index", result, result["decodes"] <= 1 and result["size_share"] <= 0.05)

    def gil(self):
        data, cache = self.setting_of(CLASSIFICATION.run_of(CLASSIFICATION.ours))
        result = self.run("probes.py", "gil_share", data, **cache)
        self.show("Classification's time that holds the GIL", result, result["share"] < 0.04)

    def reads(self):
        """Shards and loose files differ only in their reads, by far less than two runs of one loader do."""
        result = self.run("probes.py", "read_times", self.data)
        self.show("Reading an ImageNet image", result, result["shards_us"] <= result["loose_us"])

    def memory(self):
        self.show("A further worker", self.run("probes.py", "worker_memory", datasets.large_coco()))
        self.show("A long run", self.run("probes.py", "long_run", self.data))


def draw_chart(outcomes, file):
    from matplotlib.figure import Figure

    chart = Figure(figsize=(8, 0.75 * len(outcomes) + 0.7), layout="constrained")
    axes = chart.subplots()
    for row, (ours, peers) in enumerate(outcomes.values()):
        peer = max(peers, key=peers.get)
        bars = axes.barh([row - 0.19, row + 0.19], [ours / peers[peer], 1], 0.36, color=["#2563eb", "#9ca3af"])
        axes.bar_label(bars, [f"mixfeed {figure(ours)}/s", f"{peer} {figure(peers[peer])}/s"], padding=4, fontsize=9)
    axes.set_yticks(range(len(outcomes)), list(outcomes))
    axes.set_xlabel("Samples per second, relative to the loader compared with")
    axes.margins(x=0.25, y=0.02)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    chart.savefig(file, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", required=True, help="the Python of an environment with benchmarks/peers.txt")
    parser.add_argument("--data", type=Path, help="a folder with imagenet/, coco/ and, optionally, video/kinetics/")
    parser.add_argument(
        "--only", nargs="+", choices=[*RACES, *PROBES], default=[*RACES, *PROBES], help="run just these"
    )
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=4.0)
    parser.add_argument("--chart", type=Path, help="where to save a chart of the throughputs")
    options = parser.parse_args()
    bench = Bench(options)
    races = [race for name, race in RACES.items() if name in options.only]
    if races:
        outcomes = bench.race(races)
        if options.chart:
            draw_chart(outcomes, options.chart)
    for name in PROBES:
        if name in options.only:
            getattr(bench, name.replace("-", "_"))()
    if bench.missed:
        raise SystemExit(f"Missed: {'; '.join(bench.missed)}")


if __name__ == "__main__":
    main()
