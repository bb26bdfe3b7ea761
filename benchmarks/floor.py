"""Each workload's floor: its files read and decoded as far as its crops need, by mixfeed's decoders, and no more.

There is no loader here: no plan, resizing, colour or batch. It is timed from outside, as every contender is.
"""

import random
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import crops
import numpy as np
from ours import coco

from mixfeed._batch.feed import Feed
from mixfeed._pixels.decode.encoded import EncodedPicture
from mixfeed.sources import ImageFolder
from mixfeed.transforms._chain import Chains


def open_picture(path, labels=False, decoding=None):
    return EncodedPicture(np.fromfile(path, np.uint8), path, labels, decoding=decoding)


def decoding_of(source):
    """With the source's block index, if the cache folder has one."""
    return Feed("floor", source, Chains(None)).decoding()


def decode(picture, window):
    rows, columns = window
    picture.patch(rows.start, min(rows.stop, picture.height), columns.start, min(columns.stop, picture.width))


def batches(items, load, batch_size, workers):
    """Call ``load`` on random items, on threads. What is yielded is only there to be counted."""

    def load_batch():
        for item in random.choices(items, k=batch_size):
            load(item)
        return np.empty((batch_size, 0))

    with ThreadPoolExecutor(max(1, workers)) as pool:
        pending = deque(pool.submit(load_batch) for _ in range(2 * workers))
        while True:
            pending.append(pool.submit(load_batch))
            yield pending.popleft().result()


def classification(data, workers):
    decoding = decoding_of(ImageFolder(data / "imagenet"))

    def load(path):
        picture = open_picture(path, decoding=decoding)
        decode(picture, crops.resized_crop(picture.height, picture.width))

    return batches(sorted(data.glob("imagenet/*/*")), load, 64, workers)


def detection(data, workers):
    decoding = decoding_of(coco(data))

    def load(path):
        picture = open_picture(path, decoding=decoding)
        decode(picture, crops.detection_crop(picture.height, picture.width).in_original)

    return batches(sorted(data.glob("coco/train2017/*")), load, 8, workers)


def segmentation(data, workers):
    def load(paths):
        frame_path, mask_path = paths
        frame = open_picture(frame_path)
        window = crops.segmentation_crop(frame.height, frame.width).in_original
        decode(frame, window)
        decode(open_picture(mask_path, labels=True), window)

    frames = sorted(data.glob("streets/leftImg8bit/*/*/*"))
    masks = sorted(data.glob("streets/gtFine/*/*/*"))
    return batches(list(zip(frames, masks)), load, 4, workers)


def pairs(data, workers):
    def load(target):
        in_input, in_target = crops.pair_crop()
        decode(open_picture(data / "pairs/lq" / target.name), in_input)
        decode(open_picture(target), in_target)

    return batches(sorted(data.glob("pairs/gt/*")), load, 16, workers)


def multi_crop(data, workers):
    """Ten crops need nearly all of an image between them."""

    def load(path):
        picture = open_picture(path)
        decode(picture, crops.Window(slice(0, picture.height), slice(0, picture.width)))

    return batches(sorted(data.glob("imagenet/*/*")), load, 16, workers)
