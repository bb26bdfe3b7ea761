"""A batch in the forms that detectors take.

On a GPU, only the first batch's values are read here. So nothing waits for it afterwards.
"""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any

import torch
from torch.nn import functional as F

from mixfeed._base.errors import MixfeedError, counted
from mixfeed._loader.device import values_of
from mixfeed.fields._arrays import plain_tensor, torchvision_type

_INT64 = torch.iinfo(torch.int64)
_OVERSHOOT = 0.05  # by which a filter or a rounding may leave the range from 0 to 1
_NOISE_BLOCK = 8
_MOST_NOISE = 0.35  # the share of values that erasing can take out of the range

_checked_on_device: set[str] = set()


def to_torchvision(
    batch: Mapping[str, Any], view: int | None = None
) -> tuple[list[torch.Tensor], list[dict[str, torch.Tensor]]]:
    """The ``images`` and ``targets`` for torchvision's Faster R-CNN, Mask R-CNN, RetinaNet and the like.

    Those models normalise by themselves, so the batch must be uint8 or come from ``ToFloat``. Normalised images, and
    boxes that are not XYXY pixels, are an error.

    Of a batch with views, ``view`` says which to take. Rows in which it is padding are left out.

    Returns:
        ``images``: float ``(3, h, w)`` from 0 to 1, without the batch's padding.
        ``targets``: ``boxes`` ``(n, 4)`` and ``labels`` ``(n,)``, which are the classes plus one, since 0 is the
        background. A dataset's own ``labels`` follow torchvision already, and are unchanged. Where the batch has them,
        also ``masks``, uint8 ``(n, h, w)``, ``keypoints`` ``(n, K, 3)`` and ``iscrowd``.

    Example:
        ``losses = model(*to_torchvision(batch))``
    """
    batch = _of_view(batch, view)
    keys = batch.keys() if isinstance(batch, Mapping) else set()
    if not ({"image", "boxes", "size"} <= keys and {"classes", "labels"} & keys):
        held = f"has {list(batch)}" if isinstance(batch, Mapping) else f"is a {type(batch).__name__}"
        raise MixfeedError(f"to_torchvision needs a batch with 'image', 'boxes' and 'classes'. This one {held}.")
    _refuse_clips("to_torchvision", batch)
    has_floats = batch["image"].is_floating_point() and len(batch["image"])
    if has_floats and _is_looked_at("to_torchvision's images", batch["image"]):
        _check_not_normalised(batch["image"])
    corners = corners_of("to_torchvision", batch)
    images = []
    targets = []
    for row, (height, width) in enumerate(values_of(batch["size"])):
        image = batch["image"][row, :, :height, :width]
        images.append(image if image.is_floating_point() else image / 255)
        target = {"boxes": corners[row], "labels": _torchvision_labels(batch, row)}
        masks = masks_of(batch, row)
        if masks is not None:
            is_padded = masks.shape[1:] == batch["image"].shape[2:]  # under original_masks they are not
            target["masks"] = (masks[:, :height, :width] if is_padded else masks).to(torch.uint8)
        crowds = crowds_of(batch, row)
        if crowds is not None:
            target["iscrowd"] = crowds
        if "keypoints" in batch:
            target["keypoints"] = batch["keypoints"][row]
        targets.append(target)
    return images, targets


def _refuse_clips(caller: str, batch: Mapping[str, Any]) -> None:
    if batch["image"].ndim == 5:
        raise MixfeedError(f"{caller} takes stills, not clips. To train on a video's frames, use source.as_frames().")


def _check_not_normalised(images: torch.Tensor) -> None:
    """The noise of ``RandomErasing`` leaves the range too, but in few pixels, and never in a whole block of them."""
    lowest, highest = torch.stack(images.aminmax()).tolist()
    if lowest >= -_OVERSHOOT and highest <= 1 + _OVERSHOOT:
        return
    is_dark = images < -_OVERSHOOT
    is_bright = images > 1 + _OVERSHOOT
    block = min(_NOISE_BLOCK, *images.shape[2:])
    fills_a_block = any(F.avg_pool2d(is_outside.float(), block).max() == 1 for is_outside in (is_dark, is_bright))
    if fills_a_block or (is_dark | is_bright).float().mean() > _MOST_NOISE:
        raise MixfeedError(
            f"to_torchvision takes images from 0 to 1, since its models normalise by themselves, but these run from "
            f"{lowest:.3g} to {highest:.3g}. Remove Normalize from the chain."
        )


def _torchvision_labels(batch: Mapping[str, Any], row: int) -> torch.Tensor:
    key = class_key(batch, row)
    background = 1 if key == "classes" else 0
    return torch.as_tensor(batch[key][row], dtype=torch.int64) + background


def to_detr(batch: Mapping[str, Any], view: int | None = None) -> dict[str, Any]:
    """The arguments of Hugging Face's DETR, Deformable DETR, RT-DETR, D-FINE and the like, on the batch's device.

    The chain must end in ``Normalize`` or ``ToFloat``. A row's picture is all of its ``batch["size"]``: padding that a
    transform such as ``RandomZoomOut`` has added belongs to it, and padding that fills up the batch does not.

    Of a batch with views, ``view`` says which to take. Rows in which it is padding are left out.

    Returns:
        ``pixel_values``: the batch's ``image``, ``(B, C, H, W)``.
        ``pixel_mask``: int64 ``(B, H, W)``, 1 on each row's picture and 0 on the batch's padding.
        ``labels``, if the batch has boxes: a dict for each row, with

        - ``boxes``: float32 ``(n, 4)`` centre x, centre y, width and height, as shares of the row's picture;
        - ``class_labels``: int64 ``(n,)``, the batch's ``classes`` or ``labels``, unchanged;
        - ``size`` and ``orig_size``: int64 height and width of the row's picture, and of the original;
        - ``image_id``: int64 ``(1,)``, the sample's ``id`` if that is a whole number, and else its ``index``;
        - ``area``: float32 ``(n,)`` in output pixels, of each mask that has moved with the image, and else of the box;
        - ``iscrowd``: int64 ``(n,)``, the dataset's own or else 0;
        - ``masks``, if the batch has them: bool ``(n, H, W)``.

    Example:
        ``loss = model(**to_detr(batch)).loss``, or ``Loader(coco, ..., output=to_detr)``
    """
    batch = _of_view(batch, view)
    require_keys("to_detr", batch, "image", "size", "original_size")
    _refuse_clips("to_detr", batch)
    images = batch["image"]
    if not images.is_floating_point():
        raise MixfeedError(f"to_detr needs float images, not {images.dtype}. End the chain with Normalize or ToFloat.")
    inputs = {"pixel_values": images, "pixel_mask": _pixel_mask(batch["size"], *images.shape[2:])}
    if "boxes" in batch:
        image_ids = _image_ids(batch)
        inputs["labels"] = [
            {**_detr_labels(batch, row, boxes), "image_id": image_ids[row, None]}
            for row, boxes in enumerate(corners_of("to_detr", batch))
        ]
    elif "instance_masks" in batch or "masks" in batch:
        raise MixfeedError(f"to_detr needs 'boxes' for the objects' masks. This batch has {list(batch)}.")
    return inputs


def _pixel_mask(sizes: torch.Tensor, height: int, width: int) -> torch.Tensor:
    in_rows = torch.arange(height, device=sizes.device) < sizes[:, :1]
    in_columns = torch.arange(width, device=sizes.device) < sizes[:, 1:]
    return (in_rows[:, :, None] & in_columns[:, None, :]).long()


def _detr_labels(batch: Mapping[str, Any], row: int, boxes: torch.Tensor) -> dict[str, torch.Tensor]:
    size = batch["size"][row]
    sides = boxes[:, 2:] - boxes[:, :2]
    centres = boxes[:, :2] + sides / 2
    width_and_height = size.flip(0)
    classes = _int64_on(boxes.device, batch[class_key(batch, row)][row])
    crowds = crowds_of(batch, row)
    labels = {
        "boxes": torch.cat([centres / width_and_height, sides / width_and_height], dim=1),
        "class_labels": classes,
        "size": size,
        "orig_size": batch["original_size"][row],
        "area": sides[:, 0] * sides[:, 1],
        "iscrowd": torch.zeros_like(classes) if crowds is None else _int64_on(boxes.device, crowds),
    }
    masks = masks_of(batch, row)
    if masks is not None:
        if len(masks) != len(boxes):
            raise MixfeedError(
                f"Row {row} has {counted(len(boxes), 'boxes')}, but {counted(len(masks), 'masks')}. Give every part "
                "masks."
            )
        labels["masks"] = masks.bool()
        if masks.shape[1:] == batch["image"].shape[2:]:  # under original_masks they have not moved
            labels["area"] = _areas(labels["masks"])
    return labels


def _areas(masks: torch.Tensor) -> torch.Tensor:
    if masks.is_cpu:  # where a count along dimensions first copies the masks as int64
        return torch.tensor([int(mask.count_nonzero()) for mask in masks], dtype=torch.float32)
    return masks.sum(dim=(1, 2), dtype=torch.float32)


def _image_ids(batch: Mapping[str, Any]) -> torch.Tensor:
    """int64 ``(B,)``. Ids are a list on the host, whatever the batch's device."""
    indices = batch["index"]
    ids = batch.get("id", [None] * len(indices))
    are_whole = [isinstance(one, numbers.Integral) and _INT64.min <= int(one) <= _INT64.max for one in ids]
    whole_ids = [int(one) if is_whole else 0 for one, is_whole in zip(ids, are_whole)]
    return torch.where(_int64_on(indices.device, are_whole).bool(), _int64_on(indices.device, whole_ids), indices)


def _int64_on(device: torch.device, values: Any) -> torch.Tensor:
    # A blocking copy to a GPU would wait for all the work that is queued there.
    return torch.as_tensor(values).to(device, torch.int64, non_blocking=device.type == "cuda")


def check_view(batch: Mapping[str, Any], view: int | None, name: str = "view") -> None:
    """A batch with views needs the number of one, and any other needs None."""
    count = len(batch.get("view_fields", ()))
    if (count or view is not None) and view not in range(count):
        raise MixfeedError(f"The batch has {count} views. Say which one is meant, as with {name}=0.")


def rows_with_pixels(fields: Mapping[str, Any]) -> list[int]:
    """Those in which a view is not padding."""
    return [row for row, size in enumerate(values_of(fields["size"])) if any(size)]


def _of_view(batch: Any, view: int | None) -> Any:
    """One view as a batch of its own, without the rows in which it is padding."""
    if not isinstance(batch, Mapping):
        return batch
    check_view(batch, view)
    if view is None:
        return batch
    own = batch["view_fields"][view]
    columns = {key: batch[key] for key in ("id", "index") if key in batch} | own | {"image": batch["views"][view]}
    rows = rows_with_pixels(own)
    if len(rows) == len(own["size"]):
        return columns
    chosen = _int64_on(own["size"].device, rows)
    return {
        key: value[chosen] if torch.is_tensor(value) else [value[row] for row in rows] for key, value in columns.items()
    }


def require_keys(caller: str, batch: Any, *keys: str) -> None:
    """Refuse anything but a batch that has all of ``keys``."""
    if isinstance(batch, Mapping) and all(key in batch for key in keys):
        return
    held = f"has {list(batch)}" if isinstance(batch, Mapping) else f"is a {type(batch).__name__}"
    raise MixfeedError(f"{caller} needs a batch with {list(keys)}, as a loader gives without output=. This one {held}.")


def class_key(batch: Mapping[str, Any], row: int) -> str:
    """The field that has a class for each of the row's boxes."""
    count = len(batch["boxes"][row])
    for key in ("classes", "labels"):
        if key in batch and len(batch[key][row]) == count:
            return key
    raise MixfeedError(
        f"Row {row} has {counted(count, 'boxes')}, but no 'classes' for them. Give every part's boxes classes."
    )


def masks_of(batch: Mapping[str, Any], row: int) -> torch.Tensor | None:
    """``(n, H, W)``, or None if the batch has no masks for objects."""
    found = [batch[key][row] for key in ("masks", "instance_masks") if key in batch]
    return max(reversed(found), key=len, default=None)


def crowds_of(batch: Mapping[str, Any], row: int) -> torch.Tensor | None:
    """The row's ``iscrowd``, if its dataset has that."""
    if "iscrowd" in batch and len(batch["iscrowd"][row]) == len(batch["boxes"][row]):
        return torch.as_tensor(batch["iscrowd"][row])
    return None


def corners_of(caller: str, batch: Mapping[str, Any]) -> list[torch.Tensor]:
    """Each row's XYXY boxes. A chain's last step may have changed their format, which only torchvision's tell."""
    rows = [_as_corners(boxes) for boxes in batch["boxes"]]
    boxes = boxes_to_check(caller, rows)
    if (boxes[:, 2:] < boxes[:, :2]).any():
        raise MixfeedError(
            f"{caller} takes XYXY boxes in pixels, but one ends before it begins. Do not convert them in the chain."
        )
    check_pixels(caller, boxes)
    return rows


def _as_corners(boxes: Any) -> torch.Tensor:
    if torchvision_type(boxes) != "BoundingBoxes":
        return torch.as_tensor(boxes).reshape(-1, 4)
    from torchvision.transforms.v2.functional import convert_bounding_box_format  # it is installed, since it made them

    return plain_tensor(convert_bounding_box_format(boxes, new_format="XYXY"))


def boxes_to_check(caller: str, rows: list[torch.Tensor]) -> torch.Tensor:
    """All rows' boxes, or none."""
    filled = [boxes for boxes in rows if len(boxes) and not boxes.is_meta]
    if filled and _is_looked_at(f"{caller}'s boxes", filled[0]):
        return torch.cat([boxes.detach().cpu().float() for boxes in filled])
    return torch.empty((0, 4), device="cpu")


def check_pixels(caller: str, boxes: torch.Tensor) -> None:
    """A crop may leave a sliver of a box in the first pixel, but that begins at 0."""
    has_area = (boxes[:, 2:] > boxes[:, :2]).all(dim=1)
    if (boxes[has_area, :2] > 0).any() and boxes.max() <= 1 + _OVERSHOOT:
        raise MixfeedError(
            f"{caller} takes XYXY boxes in pixels, but these run only from 0 to 1. Multiply them by the row's size."
        )


def _is_looked_at(what: str, values: torch.Tensor) -> bool:
    """Reading values waits for a GPU, so only its first batch is checked. A chain treats all batches alike."""
    if values.is_cpu or values.is_meta:
        return values.is_cpu
    is_first = what not in _checked_on_device
    _checked_on_device.add(what)
    return is_first
