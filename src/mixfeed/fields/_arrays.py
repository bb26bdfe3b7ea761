"""Looking at a user's arrays, tensors and PIL images alike, without importing torch."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
import PIL.Image

from mixfeed._base.errors import MixfeedError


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


def number_kind(raster: Any) -> str:
    """NumPy's letter: "f" for floats, "b" for booleans, "i" or "u" for whole numbers."""
    if isinstance(raster, PIL.Image.Image):
        return {"F": "f", "1": "b", "I": "i"}.get(raster.mode, "u")
    return as_array(raster[:0]).dtype.kind


def axes_of(raster: Any, size: tuple[int, int], preferred: str | None = None) -> str | None:
    """ "hw", "chw" or "hwc": the order in which a raster has this height and width. None if it does not."""
    shape = shape_of(raster)
    if len(shape) == 2:
        return "hw" if shape == size else None
    possible = [axes for axes, found in (("chw", shape[1:]), ("hwc", shape[:2])) if found == size]
    preferred = preferred if preferred in possible else "chw" if is_tensor(raster) else "hwc"
    return preferred if preferred in possible else next(iter(possible), None)


def wrong_size(name: str, shape: tuple[int, ...], size: tuple[int, int]) -> MixfeedError:
    return MixfeedError(
        f"{name!r} has size {shape} but the image has size {size}. A dataset must give both at one size, and a "
        "transform must move both together. If it is no mask, name it with sources.Dataset(rename=, fields=)."
    )
