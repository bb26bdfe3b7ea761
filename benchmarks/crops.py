"""The workloads' random crops, for the peers."""

import math
import random
from typing import NamedTuple


class Window(NamedTuple):
    """An index into an image of shape (height, width, ...)."""

    rows: slice
    columns: slice

    @property
    def height(self):
        return self.rows.stop - self.rows.start

    @property
    def width(self):
        return self.columns.stop - self.columns.start

    def scaled(self, factor):
        """The same window in an image ``factor`` times as large, to the nearest pixel."""
        return Window(*(slice(round(axis.start * factor), round(axis.stop * factor)) for axis in self))


def anywhere(height, width, crop_height, crop_width):
    """A window at a random place. It is smaller than asked for where the image is."""
    top = random.randint(0, max(0, height - crop_height))
    left = random.randint(0, max(0, width - crop_width))
    return Window(slice(top, min(top + crop_height, height)), slice(left, min(left + crop_width, width)))


def resized_crop(height, width):
    """``RandomResizedCrop``'s window, with its default ranges."""
    for _ in range(10):
        area = random.uniform(0.08, 1) * height * width
        ratio = (4 / 3) ** random.uniform(-1, 1)
        crop_height = round(math.sqrt(area / ratio))
        crop_width = round(math.sqrt(area * ratio))
        if crop_height <= height and crop_width <= width:
            return anywhere(height, width, crop_height, crop_width)
    return Window(slice(0, height), slice(0, width))


class ScaledCrop(NamedTuple):
    """A resize by ``factor`` to ``height`` and ``width``, and then a crop to ``window``."""

    factor: float
    height: int
    width: int
    window: Window

    @property
    def in_original(self):
        return self.window.scaled(1 / self.factor)


def detection_crop(height, width):
    return _scaled_crop(height, width, random.uniform(0.1, 2) * 1024 / max(height, width), 1024)


def segmentation_crop(height, width):
    return _scaled_crop(height, width, random.uniform(0.5, 2), 768)


def _scaled_crop(height, width, factor, side):
    height = round(height * factor)
    width = round(width * factor)
    return ScaledCrop(factor, height, width, anywhere(height, width, side, side))


def pair_crop():
    """The windows in an input of 120 pixels and in its target of 480."""
    window = anywhere(120, 120, 32, 32)
    return window, window.scaled(4)


def sequence_crop():
    """The windows in an input of 320 x 180 pixels and in its target of 1,280 x 720."""
    window = anywhere(180, 320, 64, 64)
    return window, window.scaled(4)
