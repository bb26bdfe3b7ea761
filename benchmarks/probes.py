"""Measurements other than throughput. Each runs in a process of its own and prints one line of JSON.

python benchmarks/probes.py NAME FOLDER
"""

import functools
import gc
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path


def peak_mb():
    """The most memory that this process has held. psutil has no such figure on Linux."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def timed(work):
    start = time.perf_counter()
    work()
    return {"seconds": time.perf_counter() - start, "peak_mb": peak_mb()}


def open_with_pycocotools(folder):
    from pycocotools.coco import COCO

    return timed(lambda: COCO(folder / "instances.json"))


def open_coco(folder, masks=False):
    from mixfeed.sources import Coco

    return timed(lambda: Coco(folder / "instances.json", images=folder / "images", masks=masks))


def open_coco_with_masks(folder):
    return open_coco(folder, masks=True)


def open_yolo(folder):
    from mixfeed.sources import Yolo

    return timed(lambda: Yolo(folder))


def open_with_ultralytics(folder):
    from yolo import go_offline

    go_offline(folder.parent / "ultralytics")
    from ultralytics.data import YOLODataset

    (folder / "labels/train.cache").unlink(missing_ok=True)
    data = {"names": {number: str(number) for number in range(80)}, "channels": 3}
    return timed(lambda: YOLODataset(img_path=str(folder / "images/train"), data=data, augment=False))


def open_rows(file):
    from mixfeed.sources import ImageList, Table

    source = Table if file.suffix == ".csv" else ImageList
    return timed(lambda: source(file)) | {"file_mb": file.stat().st_size / 2**20}


def far_step(_):
    """Planning a distant step of a huge source."""
    from mixfeed import Loader

    before = peak_mb()
    result = timed(lambda: Loader(range(10**9), global_batch_size=256).draws(10**9))
    return {"seconds": result["seconds"], "added_mb": result["peak_mb"] - before}


def repeat_factors(_, images=14_000_000):
    """To the first draw, on long-tailed labels of ImageNet-21k's size."""
    import numpy as np

    from mixfeed import Loader, Part

    class Labelled:
        labels = (21_841 * np.random.default_rng(0).random(images) ** 3).astype(np.int64)
        __getitem__ = None

        def __len__(self):
            return images

    before = peak_mb()
    result = timed(lambda: Loader(Part(Labelled(), repeat_threshold=1e-3), global_batch_size=256).draws(0))
    return {"seconds": result["seconds"], "added_mb": result["peak_mb"] - before}


def repeat_factors_tenth(folder):
    return repeat_factors(folder, 1_400_000)


def first_batch(data):
    """From making the source to holding a batch."""
    from mixfeed import Loader, sources
    from mixfeed import transforms as T

    def work():
        chain = [T.RandomResizedCrop(224), T.RandomHorizontalFlip(), T.Normalize()]
        next(iter(Loader(sources.ImageFolder(data / "imagenet"), global_batch_size=64, transform=chain)))

    return timed(work)


def mask_times(data):
    """100 discs on 1,500 x 2,250 pixels, resized to 1,024, as polygons and as run lengths. The best of five."""
    import numpy as np
    from PIL import Image
    from pycocotools import mask as coco_mask

    from mixfeed import Loader, sources
    from mixfeed import transforms as T

    angles = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    circle = 120 * np.column_stack([np.cos(angles), np.sin(angles)])
    polygons = [
        [(circle + centre).ravel().tolist()] for centre in np.random.default_rng(0).uniform(150, 1350, (100, 2))
    ]
    runs = [coco_mask.merge(coco_mask.frPyObjects(polygon, 1500, 2250)) for polygon in polygons]
    result = {}
    with tempfile.TemporaryDirectory() as folder:
        Image.new("RGB", (2250, 1500)).save(Path(folder, "a.jpg"))
        for name, shapes in (("polygons", polygons), ("run_lengths", runs)):
            box = {"image_id": 1, "category_id": 1, "bbox": [0, 0, 2250, 1500]}
            content = {
                "images": [{"id": 1, "file_name": "a.jpg", "height": 1500, "width": 2250}],
                "annotations": [box | {"segmentation": shape} for shape in shapes],
                "categories": [{"id": 1, "name": "disc"}],
            }
            Path(folder, f"{name}.json").write_text(json.dumps(content, default=bytes.decode))
            source = sources.Coco(Path(folder, f"{name}.json"), masks=True)
            loader = Loader(source, global_batch_size=1, transform=[T.Resize((1024, 1024))])
            result[f"{name}_ms"] = 1e3 * min(timeit.repeat(functools.partial(loader.batch, 0), number=1, repeat=5))
    return result


def worker_memory(folder):
    """The private memory of a spawned worker that has read all of a large index."""
    import multiprocessing

    from mixfeed.sources import Coco

    source = Coco(folder / "instances.json", images=folder / "images", masks=True)
    with multiprocessing.get_context("spawn").Pool(1, _keep, (source,)) as pool:
        added = pool.apply(_read_index)
    return {"index_mb": sum(column.nbytes for column in source._index.columns.values()) / 2**20, "added_mb": added}


def _keep(source):
    global _source
    _source = source


def _read_index():
    before = anonymous_mb()
    for column in _source._index.columns.values():
        column.max(initial=0)
    return anonymous_mb() - before


def anonymous_mb():
    """Memory that no file backs, which leaves out a mapped index."""
    status = Path("/proc/self/status").read_text()
    return sum(int(kb) for kb in re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", status)) / 1024


def long_run(data):
    """Memory after 5 and after 30 seconds of the detection workload."""
    import ours
    from measure import rate

    batches = ours.detection(data, 2)
    rate(batches, 5, 2)
    early = anonymous_mb()
    images = rate(batches, 25, 2) * 25
    return {"early_mb": early, "late_mb": anonymous_mb(), "images": images}


def gil_share(data):
    """py-spy samples a loader with one worker twice: counting all samples, and only those with the GIL."""
    import ours

    batches = ours.classification_on_threads(data, 1)
    counts = []
    next(batches)
    gc.collect()  # the one full collection that importing torch makes due
    for only in (["--gil"], []):
        with tempfile.NamedTemporaryFile("r") as out:
            command = [Path(sys.executable).with_name("py-spy"), "record", "--pid", str(os.getpid()), "--nonblocking"]
            command += ["--rate", "1000", "--duration", "10", "--format", "raw", "--output", out.name, *only]
            spy = subprocess.Popen(command, stdout=subprocess.DEVNULL)
            while spy.poll() is None:
                next(batches)
            counts.append(sum(int(line.rsplit(" ", 1)[1]) for line in out))
    with_gil, in_all = counts
    return {"share": with_gil / in_all}


def build_indexes(data):
    """The block index of each source of JPEGs that the folder has."""
    import ours

    from mixfeed.sources import ImageFolder

    sources = [ImageFolder(folder) for folder in (data / "imagenet", data / "camera") if folder.exists()]
    sources += [ours.coco(data)] if (data / "coco").exists() else []
    return {"indexed": sum(source.build_block_index()["indexed"] for source in sources)}


def index_cost(data):
    """The CPU time of building an index, against that of one whole decode of each file. The best of five."""
    import simplejpeg

    from mixfeed.sources import ImageFolder

    files = sorted(data.glob("imagenet/*/*"))
    source = ImageFolder(data / "imagenet")
    builds, decodes = [], []
    for _ in range(5):
        with tempfile.TemporaryDirectory() as os.environ["MIXFEED_CACHE_DIR"]:
            start = time.process_time()
            report = source.build_block_index()
            built = time.process_time()
        for file in files:
            simplejpeg.decode_jpeg(file.read_bytes())
        builds.append(built - start)
        decodes.append(time.process_time() - built)
    share = report["bytes"] / sum(file.stat().st_size for file in files)
    return {"decodes": min(builds) / min(decodes), "ms_per_file": 1e3 * min(builds) / len(files), "size_share": share}


def read_times(data):
    """The same batches from loose files and from shards, in turns: the median batch's time for each image."""
    import numpy as np

    import mixfeed as mf

    sources = {"loose_us": mf.sources.ImageFolder(data / "imagenet"), "shards_us": mf.sources.Tar(data / "shards")}
    options = {"global_batch_size": 64, "steps_per_epoch": 100, "num_workers": 0}
    loaders = [
        mf.Loader(source, transform=[mf.transforms.RandomResizedCrop(224)], **options) for source in sources.values()
    ]
    totals = [[loader.stats()["seconds"]["read"] for loader in loaders] for _ in zip(*loaders)]
    seconds_per_batch = np.median(np.diff(totals, axis=0), axis=0)
    return dict(zip(sources, (1e6 / 64 * seconds_per_batch).tolist()))


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](Path(sys.argv[2]))), flush=True)
