"""Changes of colour and sharpness, and erasing. On a pair, the input and the target get the same change."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mixfeed._base.arguments import (
    check_number,
    check_positive_range,
    check_probability,
    check_range,
    check_size,
    is_sequence,
)
from mixfeed._base.errors import MixfeedError, counted
from mixfeed._sample.joining import editable_images
from mixfeed._sample.layers import Edited, Erase, scaled_region, working_dtype
from mixfeed._sample.sample import Sample
from mixfeed.transforms._draw import Draw
from mixfeed.transforms._transform import Transform

_Amount = float | Sequence[float] | None


class _Colour(Transform):
    moves = False


class ColorJitter(_Colour):
    """Change brightness, contrast, saturation and hue, in a random order.

    For the first three, ``x`` means a uniform factor from max(0, 1 - x) to 1 + x. For hue it means a turn from -x
    to x, as a fraction of the circle and at most 0.5. ``(low, high)`` gives the range itself.

    Example:
        ``RandomApply([ColorJitter(0.4, 0.4, 0.2, 0.1)], p=0.8)``
    """

    def __init__(
        self, brightness: _Amount = None, contrast: _Amount = None, saturation: _Amount = None, hue: _Amount = None
    ) -> None:
        self.brightness = _jitter_range("brightness", brightness, 1, 0, None)
        self.contrast = _jitter_range("contrast", contrast, 1, 0, None)
        self.saturation = _jitter_range("saturation", saturation, 1, 0, None)
        self.hue = _jitter_range("hue", hue, 0, -0.5, 0.5)
        self.needs_rgb = bool(self.contrast or self.saturation or self.hue)

    def apply(self, sample: Sample, draw: Draw) -> None:
        changes: list[tuple] = []
        if self.brightness:
            changes.append(("scale_levels", draw.uniform(*self.brightness), 0.0))
        if self.contrast:
            changes.append(("contrast", draw.uniform(*self.contrast)))
        if self.saturation:
            changes.append(("saturation", draw.uniform(*self.saturation)))
        if self.hue:
            changes.append(("hsv", draw.uniform(*self.hue), 1.0, 1.0))
        while changes:
            sample.recolour(*changes.pop(draw.below(len(changes))))


def _jitter_range(name: str, amount: Any, centre: int, least: float, most: float | None) -> tuple[float, float] | None:
    if amount is None:
        return None
    if not is_sequence(amount):
        spread = check_number(name, amount, least=0, most=most)
        amount = max(least, centre - spread), centre + spread
    bounds = check_range(name, amount, least=least, most=most)
    return None if bounds == (centre, centre) else bounds


class RandomGrayscale(_Colour):
    """Turn the image grey with probability ``p``. It keeps three channels."""

    needs_rgb = True

    def __init__(self, p: float = 0.1) -> None:
        self.p = check_probability(p)

    def apply(self, sample: Sample, draw: Draw) -> None:
        if draw.chance(self.p):
            sample.recolour("saturation", 0.0)


class RandomSolarize(_Colour):
    """With probability ``p``, invert every level from ``threshold`` up. Levels run from 0 to 255.

    Example:
        ``RandomSolarize(128, p=0.2)``
    """

    def __init__(self, threshold: float, p: float = 0.5) -> None:
        self.threshold = check_number("threshold", threshold, least=0, most=255)
        self.p = check_probability(p)
        if 0 < self.threshold < 1:
            raise MixfeedError(f"threshold is a level from 0 to 255: use {round(255 * threshold)} for {threshold}.")

    def apply(self, sample: Sample, draw: Draw) -> None:
        if draw.chance(self.p):
            sample.recolour("solarize", self.threshold)


class GaussianBlur(_Colour):
    """Blur with a standard deviation, in output pixels, that is uniform in ``sigma``.

    ``kernel_size`` is one odd number or (width, height).

    Example:
        ``RandomApply([GaussianBlur(9, (0.1, 2.0))], p=0.5)``
    """

    def __init__(self, kernel_size: int | Sequence[int], sigma: float | Sequence[float] = (0.1, 2.0)) -> None:
        self.kernel_size = check_size("kernel_size", kernel_size)
        if not all(side % 2 for side in self.kernel_size):
            raise MixfeedError(f"kernel_size must be odd, not {kernel_size!r}.")
        self.sigma = check_positive_range("sigma", sigma if is_sequence(sigma) else (sigma, sigma))

    def apply(self, sample: Sample, draw: Draw) -> None:
        sample.recolour("gaussian_blur", *self.kernel_size, draw.uniform(*self.sigma))


class PhotometricDistortion(_Colour):
    """The distortion of SSD and MMSegmentation: four steps, each taken with probability 0.5.

    Args:
        brightness: A uniform offset of up to this many levels, either way.
        contrast: The range of a plain gain. A coin puts this step second or last.
        saturation: The range of a factor on HSV saturation.
        hue: A uniform turn of up to this fraction of the circle, either way, in steps of 2 degrees.
    """

    needs_rgb = True

    def __init__(
        self,
        *,
        brightness: float = 32,
        contrast: Sequence[float] = (0.5, 1.5),
        saturation: Sequence[float] = (0.5, 1.5),
        hue: float = 0.1,
    ) -> None:
        self.brightness = check_number("brightness", brightness, least=0, most=255)
        self.contrast = check_range("contrast", contrast)
        self.saturation = check_range("saturation", saturation)
        self.hue = check_number("hue", hue, least=0, most=0.5)

    def apply(self, sample: Sample, draw: Draw) -> None:
        if draw.chance(0.5) and self.brightness:
            sample.recolour("scale_levels", 1.0, draw.uniform(-self.brightness, self.brightness))
        gain = draw.uniform(*self.contrast) if draw.chance(0.5) else 1.0
        gain_first = draw.chance(0.5)
        if gain != 1 and gain_first:
            sample.recolour("scale_levels", gain, 0.0)
        saturation = draw.uniform(*self.saturation) if draw.chance(0.5) else 1.0
        steps = round(180 * self.hue)
        turn = (draw.below(2 * steps + 1) - steps) / 180 if draw.chance(0.5) else 0.0
        if turn or saturation != 1:
            sample.recolour("hsv", turn, saturation, 1.0)
        if gain != 1 and not gain_first:
            sample.recolour("scale_levels", gain, 0.0)


class RandomPhotometricDistort(_Colour):
    """SSD's distortion as torchvision has it: four changes and a shuffle of the channels, each with probability ``p``.

    Args:
        brightness: The range of a factor.
        contrast: The range of a factor. A coin puts this step second or fourth.
        saturation: The range of a factor.
        hue: The range of a turn, as a fraction of the circle.
        p: Each step's probability.

    Example:
        ``RandomPhotometricDistort(p=0.5)``
    """

    needs_rgb = True

    def __init__(
        self,
        brightness: Sequence[float] = (0.875, 1.125),
        contrast: Sequence[float] = (0.5, 1.5),
        saturation: Sequence[float] = (0.5, 1.5),
        hue: Sequence[float] = (-0.05, 0.05),
        p: float = 0.5,
    ) -> None:
        self.brightness = check_range("brightness", brightness)
        self.contrast = check_range("contrast", contrast)
        self.saturation = check_range("saturation", saturation)
        self.hue = check_range("hue", hue, least=-0.5, most=0.5)
        self.p = check_probability(p)

    def apply(self, sample: Sample, draw: Draw) -> None:
        if draw.chance(self.p):
            sample.recolour("scale_levels", draw.uniform(*self.brightness), 0.0)
        contrast = draw.uniform(*self.contrast) if draw.chance(self.p) else None
        contrast_first = draw.chance(0.5)
        if contrast is not None and contrast_first:
            sample.recolour("contrast", contrast)
        if draw.chance(self.p):
            sample.recolour("saturation", draw.uniform(*self.saturation))
        if draw.chance(self.p):
            sample.recolour("hsv", draw.uniform(*self.hue), 1.0, 1.0)
        if contrast is not None and not contrast_first:
            sample.recolour("contrast", contrast)
        if draw.chance(self.p):
            sample.recolour("permute_channels", *draw.shuffled(3))


class RandomHSV(_Colour):
    """Ultralytics' colour gains. Each is uniform, up to its argument either way.

    Args:
        hue: A turn, as a fraction of the circle.
        saturation: HSV saturation is multiplied by 1 plus this.
        value: HSV value is multiplied by 1 plus this.

    Example:
        ``RandomHSV(0.015, 0.7, 0.4)``
    """

    needs_rgb = True

    def __init__(self, hue: float = 0.015, saturation: float = 0.7, value: float = 0.4) -> None:
        self.hue = check_number("hue", hue, least=0, most=1)
        self.saturation = check_number("saturation", saturation, least=0, most=1)
        self.value = check_number("value", value, least=0, most=1)

    def apply(self, sample: Sample, draw: Draw) -> None:
        turn = draw.uniform(-self.hue, self.hue)
        saturation = 1 + draw.uniform(-self.saturation, self.saturation)
        value = 1 + draw.uniform(-self.value, self.value)
        sample.recolour("hsv", turn, saturation, value)


_ATTEMPTS = 10


class RandomErasing(Transform):
    """With probability ``p``, overwrite a rectangle of the image. It may follow ``Normalize``. Targets do not change.

    Args:
        p: The probability.
        scale: The range of the rectangle's share of the area.
        ratio: The range of its height / width.
        value: One value, or one for each channel, in the image's units at that point. ``"random"`` is noise for each
            pixel: standard normal in a float image, and any level otherwise.
        inplace: Has no effect. It is torchvision's.

    Example:
        ``[Normalize(), RandomErasing(0.25, value="random")]``
    """

    moves = False
    needs_levels = False

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: float | Sequence[float] | str = 0.0,
        inplace: bool = False,
    ) -> None:
        self.p = check_probability(p)
        self.scale = check_range("scale", scale, most=1)
        self.ratio = check_positive_range("ratio", ratio)
        self.value = value
        values = value if is_sequence(value) else [value]
        is_noise = isinstance(value, str) and value == "random"
        self._values = None if is_noise else [check_number("value, if not 'random',", one) for one in values]  # type: ignore[union-attr]

    def apply(self, sample: Sample, draw: Draw) -> None:
        region = self._region(*sample.size, draw) if draw.chance(self.p) else None
        if region is not None:
            key = draw.bits()
            for name, image in editable_images(sample).items():
                rows, columns = where = scaled_region(region, sample.schema.images[name].upscale)
                shape = image.channels, rows.stop - rows.start, columns.stop - columns.start
                sample.values[name] = image.with_edit(Erase(where, self._filling(image, shape, key)))

    def _region(self, height: int, width: int, draw: Draw) -> tuple[slice, slice] | None:
        for _ in range(_ATTEMPTS):
            area = height * width * draw.uniform(*self.scale)
            ratio = math.exp(draw.uniform(math.log(self.ratio[0]), math.log(self.ratio[1])))
            rows = round(math.sqrt(area * ratio))
            columns = round(math.sqrt(area / ratio))
            if rows < height and columns < width:
                top = draw.between(0, height - rows)
                left = draw.between(0, width - columns)
                return slice(top, top + rows), slice(left, left + columns)
        return None

    def _filling(self, image: Edited, shape: tuple[int, int, int], key: int) -> np.ndarray:
        dtype = working_dtype(image.dtype)
        if self._values is None:
            noise = np.random.Generator(np.random.SFC64(key))
            if dtype.kind == "f":
                return noise.standard_normal(shape, np.float32)
            return noise.integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)
        if len(self._values) not in (1, image.channels):
            raise MixfeedError(
                f"RandomErasing has {counted(len(self._values), 'values')}, but the image "
                f"{counted(image.channels, 'channels')}."
            )
        values = np.reshape(self._values, (-1, 1, 1))
        if dtype.kind != "f" and (values.astype(np.int64).astype(dtype) != values).any():
            raise MixfeedError(f"The image is {dtype} here, which cannot hold {self.value}. Erase after Normalize.")
        return values
