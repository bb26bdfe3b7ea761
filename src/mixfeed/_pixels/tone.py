"""The operations of AutoAugment and its successors on 8-bit RGB, with Pillow's definitions."""

from __future__ import annotations

import numpy as np
from numba import float32, int32, uint8

from mixfeed._pixels.colour import channels_of, to_level
from mixfeed._pixels.operation import Operation


@Operation
def posterize(planes: np.ndarray, parameters: np.ndarray) -> None:
    """Keep so many of each level's highest bits."""
    kept = uint8(0xFF00 >> int(parameters[0]))
    levels = planes.ravel()
    for i in range(len(levels)):
        levels[i] &= kept


@Operation
def brighten_shadows(planes: np.ndarray, parameters: np.ndarray) -> None:
    """Add up to 128 to every level under 128. timm calls this SolarizeAdd."""
    amount = uint8(parameters[0])
    levels = planes.ravel()
    for i in range(len(levels)):
        levels[i] = uint8(levels[i] + amount) if levels[i] < 128 else levels[i]


@Operation
def autocontrast(planes: np.ndarray, parameters: np.ndarray) -> None:
    """Stretch each channel to run from 0 to 255."""
    for levels in channels_of(planes):
        low = uint8(255)
        high = uint8(0)
        for i in range(len(levels)):
            low = min(low, levels[i])
            high = max(high, levels[i])
        if low < high:
            gain = float32(255.001 / (high - low))  # so that the highest level is not rounded down to 254
            for i in range(len(levels)):
                levels[i] = to_level((float32(levels[i]) - float32(low)) * gain)


@Operation
def equalize(planes: np.ndarray, parameters: np.ndarray) -> None:
    """Flatten each channel's histogram."""
    table = np.empty(256, np.uint8)
    for levels in channels_of(planes):
        counts = np.zeros((4, 256), np.int32)  # neighbours often agree, and would wait for each other's count
        for i in range(len(levels)):
            counts[i & 3, levels[i]] += 1
        brightest = 0
        for level in range(256):
            counts[0, level] += counts[1, level] + counts[2, level] + counts[3, level]
            brightest = level if counts[0, level] else brightest
        step = (len(levels) - counts[0, brightest]) // 255
        if step:
            darker = step // 2
            for level in range(256):
                table[level] = min(darker // step, 255)
                darker += counts[0, level]
            for i in range(len(levels)):
                levels[i] = table[levels[i]]


@Operation
def adjust_sharpness(planes: np.ndarray, parameters: np.ndarray) -> None:
    """Blend with a 3 x 3 smoothing, by a factor. The outermost pixels stay."""
    factor = float32(parameters[0])
    _, height, width = planes.shape
    for channel in range(3):
        before = planes[channel].copy()
        for y in range(1, height - 1):
            above, middle, below = before[y - 1], before[y], before[y + 1]
            out = planes[channel, y, 1:]
            for x in range(width - 2):
                total = int32(above[x]) + int32(above[x + 1]) + int32(above[x + 2])
                total += int32(middle[x]) + int32(5) * int32(middle[x + 1]) + int32(middle[x + 2])
                total += int32(below[x]) + int32(below[x + 1]) + int32(below[x + 2])
                smooth = np.floor(float32(int32(total)) * float32(1 / 13) + float32(0.5))
                out[x] = to_level(smooth + factor * (float32(middle[x + 1]) - smooth))


@Operation
def permute_channels(planes: np.ndarray, parameters: np.ndarray) -> None:
    """Take red, green and blue from these channels."""
    line = np.empty((3, planes.shape[2]), np.uint8)
    for y in range(planes.shape[1]):
        for channel in range(3):
            levels, kept = planes[int(parameters[channel]), y], line[channel]
            for x in range(len(kept)):
                kept[x] = levels[x]
        for channel in range(3):
            levels, kept = planes[channel, y], line[channel]
            for x in range(len(kept)):
                levels[x] = kept[x]
