"""What user code returns, as a draft."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image

from mixfeed._base.errors import MixfeedError
from mixfeed._pixels.decode.picture import Picture
from mixfeed._pixels.decode.pillow import to_rgb
from mixfeed._sample.draft import Draft, TensorPicture
from mixfeed._sample.mask import Mask
from mixfeed._sample.objects import Objects

IGNORE_INDEX = 255


def as_sample(item: Any) -> dict[str, Any] | None:
    """A sample dict, an image or ``(image, label)`` as a sample dict. None for anything else."""
    if isinstance(item, Mapping):
        return dict(item) if _is_image(item.get("image")) or item.get("views") else None
    if isinstance(item, (tuple, list)) and len(item) == 2 and _is_image(item[0]):
        if _is_image(item[1]):  # torchvision's segmentation datasets give (image, mask)
            return {"image": item[0], "mask": item[1]} if np.ndim(item[1]) == 2 else None
        return {"image": item[0], "label": item[1]}
    return {"image": item} if _is_image(item) else None


def adopt(sample: dict[str, Any], ignore_index: int = IGNORE_INDEX, mirror_order: np.ndarray | None = None) -> Draft:
    """Make a draft of ``sample``, which it consumes."""
    views = [Draft(_picture(view), {}) for view in sample.pop("views", None) or ()]
    size = sample.pop("size", None)
    if views:
        sample.pop("image", None)
        height, width = views[0].size if size is None else map(int, size)
        draft = Draft(TensorPicture(torch.zeros((), dtype=torch.uint8).expand(3, height, width)), sample)
        draft.views = views
    else:
        draft = Draft(_picture(sample.pop("image")), sample)
    if (original_size := sample.pop("original_size", None)) is not None:
        draft.original_size = int(original_size[0]), int(original_size[1])

    if _is_image(sample.get("target")):
        draft.target = target = _picture(sample.pop("target"))
        draft.scale, draft.from_user = target.height // draft.image.height, True
        if not fits((target.height, target.width), draft.size, draft.scale):
            raise MixfeedError(
                f"The target is {target.width} x {target.height}, which is not a whole multiple of the image's "
                f"{draft.image.width} x {draft.image.height}. Crop and resize pairs with mixfeed's own transforms."
            )
    if _is_image(sample.get("mask")):
        labels = np.asarray(sample.pop("mask"))
        labels = labels[0] if labels.ndim == 3 and len(labels) == 1 else labels
        _check_size("mask", labels.shape, draft)
        draft.mask = Mask(Picture(labels), ignore_index)
    if any(sample.get(key) is not None for key in ("boxes", "keypoints", "instance_masks")):
        draft.objects = _objects(sample, draft, mirror_order)
    return draft


def fits(target_size: tuple[Any, Any], size: tuple[Any, Any], scale: int) -> Any:
    """Whether a target is ``scale`` times its input, but for the remainder that downscaling cut off. Takes arrays."""
    return scale > 0 and (target_size[0] // scale == size[0]) & (target_size[1] // scale == size[1])


def _is_image(value: Any) -> bool:
    return isinstance(value, Image.Image) or (isinstance(value, (np.ndarray, torch.Tensor)) and value.ndim in (2, 3))


def _picture(image: Any) -> Picture:
    if isinstance(image, Image.Image):
        return Picture(to_rgb(image))
    if isinstance(image, np.ndarray):
        if image.ndim == 3 and image.shape[2] > 4:
            raise MixfeedError(f"An image array must be (H, W, C), not {image.shape}. Pass (C, H, W) as a tensor.")
        if image.dtype == np.uint8 and image.shape[2:] in ((3,), (4,)):
            return Picture(image[:, :, :3])
        return TensorPicture(torch.from_numpy(np.atleast_3d(image).transpose(2, 0, 1).copy()))
    if image.ndim == 3 and image.shape[0] > 4 >= image.shape[2]:
        raise MixfeedError(f"An image tensor must be (C, H, W), not {tuple(image.shape)}. Pass (H, W, C) as an array.")
    tensor = image.detach().as_subclass(torch.Tensor)
    return TensorPicture(tensor if tensor.ndim == 3 else tensor[None])


def _check_size(key: str, shape: tuple[int, ...], draft: Draft) -> None:
    if shape != draft.size:
        raise MixfeedError(
            f"{key!r} has size {shape} but the image has size {draft.size}. A transform must move both together."
        )


def _objects(sample: dict[str, Any], draft: Draft, mirror_order: np.ndarray | None) -> Objects:
    if (layout := getattr(getattr(sample.get("boxes"), "format", None), "name", "XYXY")) != "XYXY":
        raise MixfeedError(f"'boxes' must be XYXY, not {layout}. Convert them with ConvertBoundingBoxFormat('XYXY').")
    dtypes = {"boxes": np.float32, "classes": np.int64, "keypoints": np.float32, "instance_masks": bool}
    arrays = {
        key: np.asarray(v).astype(dtype) for key, dtype in dtypes.items() if (v := sample.pop(key, None)) is not None
    }
    if "boxes" in arrays:
        arrays["boxes"] = arrays["boxes"].reshape(-1, 4)
    counts = {key: len(array) for key, array in arrays.items()}
    if len(set(counts.values())) > 1:
        raise MixfeedError(f"Each field needs one entry per object, but their lengths are {counts}.")
    if "keypoints" in arrays and arrays["keypoints"].shape[2:] != (3,):
        raise MixfeedError(f"'keypoints' must be (n, K, 3): x, y, visibility. They are {arrays['keypoints'].shape}.")
    shapes = list(arrays["instance_masks"]) if "instance_masks" in arrays else None
    if shapes:
        _check_size("instance_masks", shapes[0].shape, draft)
    return Objects(arrays.get("boxes"), arrays.get("classes"), arrays.get("keypoints"), shapes, mirror_order)
