"""What the core must draw, in plain NumPy and float64. Images are (C, h, w)."""

import colorsys

import numpy as np

KERNELS = {
    1: lambda x: np.maximum(1 - x, 0),
    2: lambda x: np.where(x < 1, 1.5 * x**3 - 2.5 * x**2 + 1, np.where(x < 2, -0.5 * x**3 + 2.5 * x**2 - 4 * x + 2, 0)),
    3: lambda x: np.where(x < 3, np.sinc(x) * np.sinc(x / 3), 0),
}


def axis_matrix(axis, length, radius):
    """(count, length): each source pixel's weight in each pixel of content."""
    _, count, start, step, low, high, is_flipped = axis
    centres = start + (np.arange(count) + 0.5) * step
    pixels = np.arange(length)
    if radius == 0 or (step == 1 and start % 1 == 0):
        weights = pixels == centres.astype(int).clip(low, high - 1)[:, None]
    else:
        weights = (
            KERNELS[radius](abs(pixels + 0.5 - centres[:, None]) / max(step, 1)) * (low <= pixels) * (pixels < high)
        )
    weights = weights / weights.sum(axis=1, keepdims=True)
    return weights[::-1] if is_flipped else weights


def through_window(values, window):
    y, x, is_transposed, radius = window
    values = values.swapaxes(1, 2) if is_transposed else values
    return axis_matrix(y, values.shape[1], radius) @ values @ axis_matrix(x, values.shape[2], radius).T


def through_warp(values, inverse, size, radius, antialiases):
    """The values, and where they are drawn. ``inverse`` is the (2, 3) map from the output's x and y to the source's."""
    ys, xs = np.mgrid[: size[0], : size[1]] + 0.5
    is_drawn = np.ones(size, bool)
    weights = []
    for (per_x, per_y, origin), length in zip(inverse, values.shape[:0:-1]):
        places = per_x * xs + per_y * ys + origin
        is_drawn &= (places >= 0) & (places < length)
        places = places.clip(0, length - 1e-9)[..., None]
        reach = np.arange(-20, length + 20)  # the edge pixels repeat
        stretch = max(np.hypot(per_x, per_y), 1) if antialiases else 1
        x = abs(reach + 0.5 - places) / stretch
        cubic = np.where(x < 1, x**3 - 2 * x**2 + 1, np.where(x < 2, -(x**3) + 5 * x**2 - 8 * x + 4, 0))
        own = [reach == np.floor(places), KERNELS[1](x), cubic][radius]
        own = own @ np.eye(length)[reach.clip(0, length - 1)]
        weights.append(own / own.sum(axis=-1, keepdims=True))
    return np.einsum("yxi,yxj,cji->cyx", *weights, values, optimize=True), is_drawn


# The colour operations, in the core's order, on values from 0 to 1. The caller clips.


def grey(values):
    return values[0] if len(values) == 1 else np.tensordot([0.2989, 0.587, 0.114], values, 1)


def scale_levels(values, gain, offset):
    return values * gain + offset / 255


def adjust_contrast(values, factor):
    return values * factor + grey(values).mean() * (1 - factor)


def adjust_saturation(values, factor):
    return values * factor + grey(values) * (1 - factor)


def adjust_hsv(values, turn, saturation, gain):
    def adjusted(pixel):
        hue, own_saturation, value = colorsys.rgb_to_hsv(*np.resize(pixel, 3))
        return colorsys.hsv_to_rgb((hue + turn) % 1, min(own_saturation * saturation, 1), min(value * gain, 1))

    return np.apply_along_axis(adjusted, 0, values)[: len(values)]


def adjust_sharpness(values, factor):
    inner = values[:, 1:-1, 1:-1]
    smooth = (np.lib.stride_tricks.sliding_window_view(values, (3, 3), (1, 2)).sum(axis=(3, 4)) + 4 * inner) / 13
    sharpened = values.copy()
    sharpened[:, 1:-1, 1:-1] = smooth + factor * (inner - smooth)
    return sharpened


def solarize(values, threshold):
    return np.where(values >= threshold / 255, 1 - values, values)


def posterize(values, bits):
    return np.floor(values * 2**bits).clip(0, 2**bits - 1) / 2**bits


def brighten_shadows(values, amount):
    return np.where(values < 0.5, values + amount / 255, values)


def autocontrast(values):
    return (values - values.min(axis=(1, 2), keepdims=True)) / np.ptp(values, axis=(1, 2), keepdims=True)


def equalize(values):
    equalized = values.copy()
    for plane, levels in zip(equalized, (values * 255).round().astype(np.uint8)):
        counts = np.bincount(levels.ravel())
        if step := (levels.size - counts[-1]) // 255:
            plane[...] = ((np.cumsum(counts) - counts + step // 2) // step)[levels] / 255
    return equalized


def permute_channels(values, *order):
    return values if len(values) == 1 else values[list(order)]


def gaussian_blur(values, columns, rows, sigma):
    for size in (columns, rows):
        bell = np.exp(-0.5 * ((np.arange(size) - size // 2) / sigma) ** 2)
        padded = np.pad(values, [(0, 0), (0, 0), (size // 2, size // 2)], "reflect")
        values = (np.lib.stride_tricks.sliding_window_view(padded, size, axis=2) @ (bell / bell.sum())).swapaxes(1, 2)
    return values


OPERATIONS = [
    (scale_levels, 1.3, -20),
    (adjust_contrast, 0.6),
    (adjust_saturation, 1.4),
    (adjust_hsv, -0.3, 1.5, 1.2),
    (adjust_sharpness, 1.7),
    (solarize, 99.5),
    (posterize, 3),
    (brighten_shadows, 90),
    (autocontrast,),
    (equalize,),
    (permute_channels, 2, 0, 1),
    (gaussian_blur, 9, 45, 1.5),
]


def compressed_runs(mask):
    """COCO's string for a bool (h, w) mask."""
    edges = np.flatnonzero(np.diff(mask.ravel("F"), prepend=False))
    lengths = np.diff(edges, prepend=0, append=mask.size).tolist()
    text = bytearray()
    for place, length in enumerate(lengths):
        number = length - lengths[place - 2] if place > 2 else length
        while not -16 <= number < 16:
            text.append(48 + 32 + number % 32)
            number //= 32
        text.append(48 + number % 32)
    return bytes(text)
