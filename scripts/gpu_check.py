"""Prove the way to the GPU, and time a ResNet-50 fed by mixfeed, by DataLoader and from memory.

With no GPU, a short form runs against a stand-in for CUDA's streams, and its times mean nothing.
"""

import contextlib
import itertools
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import torch
import torchvision
from PIL import Image
from stand_in_cuda import StandIn
from torchvision.transforms import v2

import mixfeed as mf
from mixfeed import transforms as T
from mixfeed._cli.demo import write_scenes

HAS_GPU = torch.cuda.is_available()
STEPS = 100 if HAS_GPU else 8
SECONDS_PER_FEED = 30 if HAS_GPU else 0.1
BATCH_SIZE, SIDE, PHOTOS = (128, 224, 2048) if HAS_GPU else (2, 32, 8)
SLOW_CYCLES = 50_000_000  # some 30 ms
MOST_GROWTH_MB = 64


def endless(loader):
    return itertools.chain.from_iterable(itertools.repeat(loader))


def write_data(folder):
    write_scenes(folder / "scenes", 24)
    rng = np.random.default_rng(0)
    for name in ("photos/a", "photos/b", "masks/a", "masks/b"):
        (folder / name).mkdir(parents=True)
    for number in range(PHOTOS):
        coarse = Image.fromarray(rng.integers(0, 256, (94, 125, 3), np.uint8))
        coarse.resize((500, 375), Image.BICUBIC).save(folder / f"photos/{'ab'[number % 2]}/{number}.jpg", quality=92)
        if number < 8:
            mask = Image.fromarray(rng.integers(0, 20, (15, 20), np.uint8)).resize((500, 375), Image.NEAREST)
            mask.save(folder / f"masks/{'ab'[number % 2]}/{number}.png")


def make_loader(folder, **options):
    """Boxes, instance masks, masks and labels, in batches of varying size."""
    sources = {
        "scenes": mf.sources.Coco(folder / "scenes/instances.json", images=folder / "scenes/images", masks=True),
        "masks": mf.sources.MaskFolder(folder / "photos", folder / "masks", missing="skip"),
        "photos": mf.sources.ImageFolder(folder / "photos"),
    }
    parts = {name: mf.Part(source, weight=1) for name, source in sources.items()}
    chain = [T.RandomShortestSize([96, 128, 160]), T.RandomHorizontalFlip(), T.Normalize()]
    return mf.Loader(parts, global_batch_size=8, transform=chain, num_workers=2, **options)


def tensors_of(batch):
    rows = (row for value in batch.values() for row in (value if isinstance(value, list) else [value]))
    return [row for row in rows if isinstance(row, torch.Tensor)]


def arrives_intact(folder, stand_in, is_slow):
    """Whether each batch equals the CPU's. A slow consumer lets go of a batch long before its stream reads it."""
    copies = []
    with make_loader(folder, device="cuda") as loader, make_loader(folder) as reference:
        for batch in itertools.islice(endless(loader), STEPS):
            tensors = tensors_of(batch)
            if not all(tensor.is_cuda if HAS_GPU else stand_in.was_recorded(tensor) for tensor in tensors):
                return False
            if is_slow:
                torch.cuda._sleep(SLOW_CYCLES) if HAS_GPU else time.sleep(0.02)
            copies.append([tensor.clone() for tensor in tensors])
        for arrived, batch in zip(copies, endless(reference)):
            for ours, wanted in zip(arrived, tensors_of(batch), strict=True):
                if ours.dtype != wanted.dtype or not torch.allclose(ours.cpu(), wanted, rtol=0, atol=1e-5):
                    return False
    return True


def memory_growth_mb(folder):
    def megabytes():
        return (psutil.Process().memory_info().rss + (torch.cuda.memory_reserved() if HAS_GPU else 0)) / 2**20

    with make_loader(folder, device="cuda") as loader:
        levels = [megabytes() for _ in itertools.islice(endless(loader), 20 * STEPS)]
    return max(levels[len(levels) // 2 :]) - max(levels[: len(levels) // 2])


def images_per_second(batches, device):
    model = torchvision.models.resnet50().to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)

    def train(seconds):
        start = time.perf_counter()
        count = 0
        while time.perf_counter() - start < seconds:
            images, labels = (tensor.to(device, non_blocking=True) for tensor in next(batches))
            with torch.autocast("cuda", torch.bfloat16) if HAS_GPU else contextlib.nullcontext():
                loss = torch.nn.functional.cross_entropy(
                    model(images.contiguous(memory_format=torch.channels_last)), labels
                )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            count += len(images)
        loss.item()
        return count / (time.perf_counter() - start)

    train(SECONDS_PER_FEED / 3)
    return train(SECONDS_PER_FEED)


def time_resnet(folder):
    device = "cuda" if HAS_GPU else "cpu"
    chain = [T.RandomResizedCrop(SIDE), T.RandomHorizontalFlip(), T.Normalize()]
    source = mf.sources.ImageFolder(folder / "photos")
    with mf.Loader(
        source, global_batch_size=BATCH_SIZE, transform=chain, device=device, output=("image", "label")
    ) as ours:
        print(f"ResNet-50 fed by mixfeed: {images_per_second(endless(ours), device):,.1f} images a second")
        in_memory = ours.batch(0)
        workers = ours.stats()["num_workers"]

    steps = [v2.RandomResizedCrop(SIDE), v2.RandomHorizontalFlip(), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    dataset = torchvision.datasets.ImageFolder(
        folder / "photos", v2.Compose([*steps, v2.Normalize([0.45] * 3, [0.23] * 3)])
    )
    sampler = torch.utils.data.RandomSampler(dataset, replacement=True, num_samples=10**8)
    stock = torch.utils.data.DataLoader(dataset, BATCH_SIZE, sampler=sampler, num_workers=workers, pin_memory=HAS_GPU)
    for name, batches in (("by DataLoader", iter(stock)), ("from memory", itertools.repeat(in_memory))):
        print(f"ResNet-50 fed {name}: {images_per_second(batches, device):,.1f} images a second")


def check(folder):
    """Each check's name, and whether it holds."""
    with contextlib.nullcontext() if HAS_GPU else StandIn(device=3) as stand_in:
        yield "Values arrive as the CPU has them", arrives_intact(folder, stand_in, is_slow=False)
        yield "They do so under a slow consumer", arrives_intact(folder, stand_in, is_slow=True)
        growth = memory_growth_mb(folder)
        yield f"Memory is flat ({growth:+.0f} MB)", growth < MOST_GROWTH_MB
    if not HAS_GPU:
        yield "Only this rank's device is touched", stand_in.devices_used == {3}
        with StandIn(waits=False) as forgetful:
            yield "The stand-in catches a missing wait", not arrives_intact(folder, forgetful, is_slow=False)


def main():
    print(torch.cuda.get_device_name() if HAS_GPU else "There is no GPU, so this runs against a stand-in.")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["MIXFEED_CACHE_DIR"] = f"{folder}/cache"
        write_data(Path(folder))
        failed = []
        for name, holds in check(Path(folder)):
            print(f"{name}: {'yes' if holds else 'NO'}", flush=True)
            failed += [] if holds else [name]
        time_resnet(Path(folder))
    sys.exit(f"Failed: {'; '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
