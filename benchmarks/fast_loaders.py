"""DALI, Grain and SPDL on the classification workload, each in the fastest set-up known to us."""

import itertools
import random

import crops
import numpy as np
import torch
from stock import MEAN, STD
from torchvision import io

GAIN = 1 / (255 * torch.tensor(STD))[:, None, None]
OFFSET = -(torch.tensor(MEAN) / torch.tensor(STD))[:, None, None]


def files(data):
    """Repeated, so that no epoch ends during a run."""
    paths = sorted(map(str, (data / "imagenet").glob("*/*")))
    return paths * (100_000 // len(paths) + 1)


def load(path):
    """Every heavy call releases the GIL, and the resize takes torch's vectorised uint8 channels-last path."""
    image = io.decode_image(io.read_file(path), io.ImageReadMode.RGB)
    rows, columns = crops.resized_crop(*image.shape[1:])
    crop = image.permute(1, 2, 0)[None, rows, columns].contiguous().permute(0, 3, 1, 2)
    image = torch.nn.functional.interpolate(crop, 224, mode="bilinear", antialias=True)[0].contiguous()
    return (image.flip(2) if random.random() < 0.5 else image).float().mul_(GAIN).add_(OFFSET)


def grain(data, workers):
    import grain
    from absl import flags

    flags.FLAGS.mark_as_parsed()
    batches = grain.MapDataset.source(files(data)).shuffle(0).map(lambda path: load(path).numpy()).batch(64)
    return (
        torch.from_numpy(np.asarray(batch))
        for batch in batches.to_iter_dataset(grain.ReadOptions(workers, 2 * workers))
    )


def spdl(data, workers):
    from spdl.pipeline import PipelineBuilder

    paths = files(data)
    builder = PipelineBuilder().add_source(random.sample(paths, 64) for _ in itertools.count())
    builder = builder.pipe(lambda chosen: torch.stack([*map(load, chosen)]), concurrency=workers)
    pipeline = builder.add_sink(2 * workers).build(num_threads=workers)
    with pipeline.auto_stop():
        yield from pipeline


def dali(data, workers):
    from nvidia.dali import Pipeline, fn

    pipeline = Pipeline(batch_size=64, num_threads=workers, device_id=None, seed=1)
    with pipeline:
        encoded, _ = fn.readers.file(files=sorted(set(files(data))), shuffle_after_epoch=True)
        crop = fn.decoders.image_random_crop(encoded, random_area=[0.08, 1], random_aspect_ratio=[3 / 4, 4 / 3])
        statistics = {"mean": [255 * m for m in MEAN], "std": [255 * s for s in STD]}
        resized = fn.resize(crop, size=[224, 224], antialias=True)
        pipeline.set_outputs(fn.crop_mirror_normalize(resized, mirror=fn.random.coin_flip(), **statistics))
    pipeline.build()
    while True:
        yield torch.from_dlpack(pipeline.run()[0].as_tensor())
