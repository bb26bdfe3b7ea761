"""Tensors of any range, and class numbers, as colours that a person can look at."""

from __future__ import annotations

import colorsys

import numpy as np
import torch
from PIL import Image
from torch.nn import functional as F

from mixfeed.transforms import Normalize

_GOLDEN_RATIO = 0.618034  # steps of it around the hues keep neighbouring numbers apart
_NOISE_BLOCK = 8
_LOW_TO_HIGH = np.array([(40, 10, 80), (50, 100, 160), (40, 170, 130), (250, 230, 40)])


def class_colour(number: int) -> tuple[int, ...]:
    hue = (0.02 + number * _GOLDEN_RATIO) % 1
    return tuple(round(255 * level) for level in colorsys.hsv_to_rgb(hue, 0.85, 1))


def images_as_rgb(images: torch.Tensor) -> np.ndarray:
    """``(B, H, W, 3)`` uint8. Of more than three channels the first three are shown, and of fewer the first."""
    images = images.detach().cpu()
    images = images[:, :3] if images.shape[1] >= 3 else images[:, :1].expand(-1, 3, -1, -1)
    if images.is_floating_point():
        images = _from_zero_to_one(images.float()) * 255
    elif images.dtype != torch.uint8:  # few sensors use the whole range
        images = _stretched(images.float()) * 255
    return images.float().round().clamp(0, 255).byte().permute(0, 2, 3, 1).numpy()


def field_as_rgb(key: str, planes: torch.Tensor) -> np.ndarray:
    """``(H, W, 3)`` uint8 from ``(C, H, W)``: a further image, classes, flow, or one plane of numbers as a heat map."""
    planes = planes.detach().cpu()
    if len(planes) >= 3:
        return images_as_rgb(planes[None])[0]
    if planes.dtype == torch.int64:
        labels, places = np.unique(planes[0].numpy(), return_inverse=True)
        return np.array([class_colour(label) for label in labels], np.uint8)[places.reshape(planes.shape[1:])]
    if len(planes) == 2:
        return _flow_as_rgb(planes.float().numpy())
    plane = planes[0].float()
    is_known = plane.isfinite() & (plane != 0) if "depth" in key.lower() else plane.isfinite()
    stops = np.linspace(0, 1, len(_LOW_TO_HIGH))
    heat = np.stack([np.interp(_stretched(plane).numpy(), stops, levels) for levels in _LOW_TO_HIGH.T], axis=2)
    return (heat * is_known.numpy()[..., None]).round().astype(np.uint8)


def _flow_as_rgb(flow: np.ndarray) -> np.ndarray:
    """The hue is the direction, with red to the right. No motion is white, and unknown pixels are black."""
    is_known = np.isfinite(flow).all(axis=0)
    u, v = np.where(is_known, flow, 0)
    length = np.hypot(u, v)
    hue = np.arctan2(v, u) / (2 * np.pi) % 1
    saturation = length / max(length.max(), 1e-9)
    levels = (np.dstack([hue, saturation, is_known]) * 255).round().astype(np.uint8)
    height, width = is_known.shape
    return np.asarray(Image.frombytes("HSV", (width, height), levels.tobytes()).convert("RGB"))


def _from_zero_to_one(images: torch.Tensor) -> torch.Tensor:
    imagenet = Normalize()
    mean = torch.tensor(imagenet.mean)[:, None, None]
    std = torch.tensor(imagenet.std)[:, None, None]
    readings = images, (images + 1) / 2, images * std + mean
    # The noise of RandomErasing fits no range, but its mean over a block does.
    for block in (1, min(_NOISE_BLOCK, *images.shape[2:])):
        for reading in readings:
            means = F.avg_pool2d(reading, block)
            if means.min() > -0.01 and means.max() < 1.01:
                return reading
    return _stretched(images)


def _stretched(values: torch.Tensor) -> torch.Tensor:
    """From 0 to 1. What is not finite becomes 0."""
    finite = values[values.isfinite()]
    if not len(finite):
        return torch.zeros_like(values)
    return ((values - finite.min()) / (finite.max() - finite.min()).clamp(min=1e-9)).nan_to_num(0, 0, 0)
