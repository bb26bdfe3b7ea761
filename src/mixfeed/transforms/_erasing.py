"""Random erasing."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from mixfeed._base.arguments import check_number, check_positive_range, check_probability, check_range, is_sequence
from mixfeed._base.errors import MixfeedError
from mixfeed._sample.edited import Edited, Erase, scaled_region
from mixfeed._sample.joining import editable_images
from mixfeed._sample.pixel_types import working_dtype
from mixfeed._sample.sample import LazySample
from mixfeed.transforms._base import Transform
from mixfeed.transforms._draw import Draw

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

    _needs_levels = False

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

    def _apply(self, sample: LazySample, draw: Draw) -> None:
        region = self._region(*sample.size, draw) if draw.chance(self.p) else None
        if region is not None:
            key = draw.bits()
            for name, image in editable_images(sample).items():
                rows, columns = where = scaled_region(region, sample.schema[name]._scale)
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
                f"RandomErasing has {len(self._values)} values, but the image {image.channels} channels."
            )
        values = np.reshape(self._values, (-1, 1, 1))
        if dtype.kind != "f" and (values.astype(np.int64).astype(dtype) != values).any():
            raise MixfeedError(f"The image is {dtype} here, which cannot hold {self.value}. Erase after Normalize.")
        return values
