"""The colour operations for images that are not 8-bit RGB, on (C, h, w) floats from 0 to 1."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from mixfeed._base.errors import MixfeedError
from mixfeed._pixels import blur, colour, tone
from mixfeed._pixels.operation import Operation


def apply_to_floats(operation: Operation, parameters: Sequence[float], values: np.ndarray) -> np.ndarray:
    if operation not in _COUNTERPARTS:
        raise MixfeedError(f"The operation {operation.name} needs a uint8 RGB image. Convert it, or remove that step.")
    return _COUNTERPARTS[operation](values, *parameters).clip(0, 1)


def _grey(values: np.ndarray) -> np.ndarray:
    if len(values) == 1:
        return values[0]
    red, green, blue = _rgb(values)
    return 0.2989 * red + 0.587 * green + 0.114 * blue


def _rgb(values: np.ndarray) -> np.ndarray:
    if len(values) != 3:
        raise MixfeedError(
            f"Contrast, saturation, hue and greyscale take 1 or 3 channels, but the image has {len(values)}. "
            "Change only its brightness, or give the further channels a field of their own."
        )
    return values


def _scale_levels(values: np.ndarray, gain: float, offset: float) -> np.ndarray:
    return values * gain + offset / 255


def _adjust_contrast(values: np.ndarray, factor: float) -> np.ndarray:
    return values * factor + _grey(values).mean() * (1 - factor)


def _adjust_saturation(values: np.ndarray, factor: float) -> np.ndarray:
    return values * factor + _grey(values) * (1 - factor)


def _adjust_hsv(values: np.ndarray, turns: float, saturation: float, gain: float) -> np.ndarray:
    values = values * np.minimum(gain, 1 / values.max(axis=0).clip(1e-9))
    if len(values) == 1:
        return values
    red, green, blue = _rgb(values)
    value = values.max(axis=0)
    chroma = value - values.min(axis=0)
    lean = np.select([value == red, value == green], [green - blue, blue - red + 2 * chroma], red - green + 4 * chroma)
    hue = lean / np.where(chroma > 0, chroma, 1) + 6 * turns
    sectors = (hue + np.array([5, 3, 1])[:, None, None]) % 6
    return value - np.minimum(chroma * saturation, value) * np.minimum(sectors, 4 - sectors).clip(0, 1)


def _solarize(values: np.ndarray, threshold: float) -> np.ndarray:
    return np.where(values >= threshold / 255, 1 - values, values)


def _gaussian_blur(values: np.ndarray, columns: int, rows: int, sigma: float) -> np.ndarray:
    for size in (columns, rows):
        bell = np.exp(-0.5 * ((np.arange(size) - size // 2) / sigma) ** 2)
        padded = np.pad(values, [(0, 0), (0, 0), (size // 2, size // 2)], "reflect")
        windows = np.lib.stride_tricks.sliding_window_view(padded, size, axis=2)
        values = (windows @ (bell / bell.sum())).swapaxes(1, 2)
    return values


def _posterize(values: np.ndarray, bits: int) -> np.ndarray:
    return np.floor(values * 2**bits).clip(0, 2**bits - 1) / 2**bits


def _brighten_shadows(values: np.ndarray, amount: float) -> np.ndarray:
    return np.where(values < 0.5, values + amount / 255, values)


def _autocontrast(values: np.ndarray) -> np.ndarray:
    low = values.min(axis=(1, 2), keepdims=True)
    spread = values.max(axis=(1, 2), keepdims=True) - low
    return np.where(spread > 0, (values - low) / spread.clip(1e-12), values)


def _equalize(values: np.ndarray) -> np.ndarray:
    """At 8 bits, as in torchvision."""
    equalized = values.copy()
    for plane, levels in zip(equalized, (values * 255).round().astype(np.uint8)):
        counts = np.bincount(levels.ravel())
        step = (levels.size - counts[-1]) // 255
        if step:
            plane[...] = ((np.cumsum(counts) - counts + step // 2) // step)[levels] / 255
    return equalized


def _adjust_sharpness(values: np.ndarray, factor: float) -> np.ndarray:
    if min(values.shape[1:]) < 3:
        return values
    inner = values[:, 1:-1, 1:-1]
    smooth = (np.lib.stride_tricks.sliding_window_view(values, (3, 3), (1, 2)).sum(axis=(3, 4)) + 4 * inner) / 13
    sharpened = values.copy()
    sharpened[:, 1:-1, 1:-1] = smooth + factor * (inner - smooth)
    return sharpened


def _permute_channels(values: np.ndarray, *order: int) -> np.ndarray:
    return values if len(values) == 1 else _rgb(values)[list(order)]


_COUNTERPARTS: dict[Operation, Callable[..., np.ndarray]] = {
    colour.scale_levels: _scale_levels,
    colour.adjust_contrast: _adjust_contrast,
    colour.adjust_saturation: _adjust_saturation,
    colour.adjust_hsv: _adjust_hsv,
    colour.solarize: _solarize,
    blur.gaussian_blur: _gaussian_blur,
    tone.posterize: _posterize,
    tone.brighten_shadows: _brighten_shadows,
    tone.autocontrast: _autocontrast,
    tone.equalize: _equalize,
    tone.adjust_sharpness: _adjust_sharpness,
    tone.permute_channels: _permute_channels,
}
