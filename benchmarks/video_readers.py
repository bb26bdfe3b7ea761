"""PyTorch's DataLoader with three video readers. Each opens the file for every clip, and decodes on one thread."""

import random

import numpy as np
import torch
from stock import MEAN, STD, Loaded, dataloader
from torchvision.transforms import v2

FRAMES = 16
STRIDE = 4


def random_places(length):
    span = (FRAMES - 1) * STRIDE + 1
    first = random.randrange(length - span + 1)
    return list(range(first, first + span, STRIDE))


def clips(data, workers, read):
    """``read`` gives uint8 (T, 3, H, W), which is resized before it becomes floats."""
    geometry = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()]
    chain = v2.Compose([*geometry, v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, inplace=True)])
    paths = sorted(data.glob("videos/*/*"))
    return dataloader(Loaded(paths, lambda path: (chain(read(str(path))),)), 4, workers)


def with_torchcodec(data, workers):
    """Its faster mode, which believes the header."""
    from torchcodec.decoders import VideoDecoder

    def read(path):
        decoder = VideoDecoder(path, seek_mode="approximate", num_ffmpeg_threads=1)
        return decoder.get_frames_at(random_places(len(decoder))).data

    return clips(data, workers, read)


def with_decord(data, workers):
    import decord

    def read(path):
        reader = decord.VideoReader(path, num_threads=1)
        return torch.from_numpy(reader.get_batch(random_places(len(reader))).asnumpy()).permute(0, 3, 1, 2)

    return clips(data, workers, read)


def with_pyav(data, workers):
    """Seeks by the mean frame rate, and converts only the frames that it keeps."""
    import av

    def read(path):
        with av.open(path) as file:
            stream = file.streams.video[0]
            stream.thread_count = 1
            start = stream.start_time or 0
            period = 1 / (stream.average_rate * stream.time_base)
            places = random_places(stream.frames)
            file.seek(start + int(places[0] * period), stream=stream)
            decoded = file.decode(stream)
            frames = [
                next(frame for frame in decoded if round((frame.pts - start) / period) >= place).to_ndarray(
                    format="rgb24", threads=1
                )
                for place in places
            ]
        return torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2)

    return clips(data, workers, read)
