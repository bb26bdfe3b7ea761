"""TurboLoader, DALI, Grain and SPDL on the classification workload, each in the fastest set-up known to us."""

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


def spdl(data, workers, load_batch=lambda paths: torch.stack([*map(load, paths)])):
    from spdl.pipeline import PipelineBuilder

    paths = files(data)
    load_batch(paths[:1])  # the pipeline would skip failures for ever
    builder = PipelineBuilder().add_source(random.sample(paths, 64) for _ in itertools.count())
    pipeline = builder.pipe(load_batch, concurrency=workers).add_sink(2 * workers).build(num_threads=workers)
    with pipeline.auto_stop():
        yield from pipeline


def spdl_with_its_decoder(data, workers):
    """FFmpeg decodes, crops, scales and flips in one filter graph. SPDL takes its libraries from the system."""
    from spdl import io as ffmpeg

    def frame_of(path):
        packets = ffmpeg.demux_image(path)
        crop = crops.resized_crop(packets.height, packets.width)
        filters = [f"crop={crop.width}:{crop.height}:{crop.columns.start}:{crop.rows.start}"]
        filters += ["scale=224:224:flags=bilinear", random.choice(["hflip", "null"]), "format=rgb24"]
        return ffmpeg.decode_packets(packets, filter_desc=",".join(filters))

    def load_batch(paths):
        pixels = ffmpeg.to_torch(ffmpeg.convert_frames([*map(frame_of, paths)]))
        return pixels.permute(0, 3, 1, 2).contiguous().float().mul_(GAIN).add_(OFFSET)

    return spdl(data, workers, load_batch)


def turboloader(data, workers):
    """Its fused path for training, which crops, flips and normalises in C++."""
    import turboloader as turbo

    order = {"shuffle": True, "seed": 0, "drop_last": True}
    work = {"image_size": 224, "train_aug": True, "antialias": True, "transform": turbo.ImageNetNormalize()}
    loader = turbo.DataLoader(str(data / "archive/images.tar"), 64, workers, output_format="pytorch", **order, **work)
    for epoch in itertools.count():
        loader.set_epoch(epoch)
        for images, _ in loader:
            yield torch.from_numpy(images)


def dali(data, workers, folder="imagenet", batch_size=64):
    from nvidia.dali import Pipeline, fn

    pipeline = Pipeline(batch_size=batch_size, num_threads=workers, device_id=None, seed=1)
    with pipeline:
        encoded, _ = fn.readers.file(files=sorted(map(str, (data / folder).glob("*/*"))), shuffle_after_epoch=True)
        crop = fn.decoders.image_random_crop(encoded, random_area=[0.08, 1], random_aspect_ratio=[3 / 4, 4 / 3])
        statistics = {"mean": [255 * m for m in MEAN], "std": [255 * s for s in STD]}
        resized = fn.resize(crop, size=[224, 224], antialias=True)
        pipeline.set_outputs(fn.crop_mirror_normalize(resized, mirror=fn.random.coin_flip(), **statistics))
    pipeline.build()
    while True:
        yield torch.from_dlpack(pipeline.run()[0].as_tensor())


def dali_on_camera_photos(data, workers):
    return dali(data, workers, "camera", batch_size=8)
