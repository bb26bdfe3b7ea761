"""Looking at a user's arrays, tensors and PIL images alike, without importing torch."""

from __future__ import annotations

import functools
import sys
from typing import Any, Literal

import numpy as np
import PIL.Image
import PIL.ImageMode

from mixfeed._base.errors import MixfeedError

Axes = Literal["hw", "chw", "hwc"]


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_tensor(value)


def is_raster(value: Any) -> bool:
    """Whether the value could be a picture of some size."""
    if isinstance(value, np.ndarray) or is_tensor(value):
        return value.ndim in (2, 3)
    return isinstance(value, PIL.Image.Image)


def has_rows(value: Any) -> bool:
    return isinstance(value, (list, tuple)) or (is_array(value) and value.ndim > 0)


def torchvision_type(value: Any) -> str | None:
    """Such as ``"BoundingBoxes"``, for one of torchvision's ``tv_tensors``."""
    kind = type(value)
    return kind.__name__ if kind.__module__.startswith("torchvision.tv_tensors") else None


def plain_tensor(tensor: Any) -> Any:
    """The same memory, without a subclass or a gradient."""
    return tensor.detach().as_subclass(sys.modules["torch"].Tensor)


def as_array(value: Any, dtype: Any = None) -> np.ndarray:
    """A view, where that is possible. bfloat16, which NumPy lacks, becomes float32."""
    if is_tensor(value):
        tensor = plain_tensor(value)
        value = (tensor.float() if str(tensor.dtype) == "torch.bfloat16" else tensor).numpy()
    array = np.asarray(value, dtype)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def as_numbers(name: str, value: Any, dtype: Any) -> np.ndarray:
    try:
        return as_array(value, dtype)
    except (TypeError, ValueError) as error:
        raise MixfeedError(f"{name!r} must be an array of numbers ({error}).") from error


def shape_of(raster: Any) -> tuple[int, ...]:
    """The shape of ``as_array(raster)``, with nothing decoded."""
    if not isinstance(raster, PIL.Image.Image):
        return tuple(raster.shape)
    bands = len(raster.getbands())
    return (raster.height, raster.width) if bands == 1 else (raster.height, raster.width, bands)


def dtype_of(raster: Any) -> np.dtype:
    """That of ``as_array(raster)``, with nothing decoded."""
    if isinstance(raster, PIL.Image.Image):
        return np.dtype(PIL.ImageMode.getmode(raster.mode).typestr)
    return raster.dtype if isinstance(raster, np.ndarray) else _numpy_dtype(raster.dtype)


@functools.cache
def _numpy_dtype(torch_dtype: Any) -> np.dtype:
    return as_array(sys.modules["torch"].empty(0, dtype=torch_dtype, device="cpu")).dtype


def can_hold(array: Any, number: float) -> bool:
    """Whether the dtype of an array, or a dtype itself, has this number."""
    dtype = array if isinstance(array, np.dtype) else dtype_of(array)
    if dtype.kind == "b":
        return number in (0, 1)
    if dtype.kind not in "iu":
        return True
    return float(number).is_integer() and np.iinfo(dtype).min <= number <= np.iinfo(dtype).max


def filled(value: Any, number: float) -> Any:
    """``number`` in the type and the shape of ``value``. A value that cannot hold it is returned."""
    if type(value) in (int, float):
        return type(value)(number)
    if isinstance(value, np.number):
        return filled(np.asarray(value), number)[()]
    if not is_array(value) or not can_hold(value, number):
        return value
    result = value.copy() if isinstance(value, np.ndarray) else value.clone()
    result[...] = number
    return result


def axes_of(raster: Any, size: tuple[int, int], preferred: Axes | None = None) -> Axes | None:
    """The order in which a raster has this height and width. None if it does not."""
    shape = shape_of(raster)
    if len(shape) == 2:
        return "hw" if shape == size else None
    if shape[1:] != size:
        return "hwc" if shape[:2] == size else None
    if shape[:2] != size:
        return "chw"
    if preferred in ("chw", "hwc"):
        return preferred
    return "chw" if is_tensor(raster) else "hwc"


def fits(target_size: tuple[int, int], size: tuple[int, int], scale: int) -> bool:
    """Whether a target is ``scale`` times its input, but for the remainder that downscaling cut off."""
    return scale > 0 and (target_size[0] // scale, target_size[1] // scale) == size


def wrong_size(name: str, shape: tuple[int, ...], size: tuple[int, int]) -> MixfeedError:
    return MixfeedError(
        f"{name!r} has size {shape} but the image has size {size}. A dataset must give both at one size, and a "
        "transform must move both together. If it is no mask, name it with sources.Dataset(rename=, fields=)."
    )
