"""A batch in the form that Hugging Face's detectors take.

On a GPU, no tensor's values are read here, only shapes. So nothing waits for it.
"""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any

import torch

from mixfeed._base.errors import MixfeedError
from mixfeed._export.objects import class_key, corners_of, crowds_of, masks_of, require_keys

_INT64 = torch.iinfo(torch.int64)


def to_detr(batch: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of Hugging Face's DETR, Deformable DETR, RT-DETR, D-FINE and the like, on the batch's device.

    The chain must end in ``Normalize`` or ``ToFloat``. A row's picture is all of its ``batch["size"]``: padding that a
    transform such as ``RandomZoomOut`` has added belongs to it, and padding that fills up the batch does not.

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
    require_keys("to_detr", batch, "image", "size", "original_size")
    images = batch["image"]
    if not images.is_floating_point():
        raise MixfeedError(f"to_detr needs float images, not {images.dtype}. End the chain with Normalize or ToFloat.")
    inputs = {"pixel_values": images, "pixel_mask": _pixel_mask(batch["size"], *images.shape[2:])}
    if "boxes" in batch:
        image_ids = _image_ids(batch)
        rows = enumerate(corners_of("to_detr", batch))
        inputs["labels"] = [{**_labels(batch, row, boxes), "image_id": image_ids[row, None]} for row, boxes in rows]
    elif "instance_masks" in batch or "masks" in batch:
        raise MixfeedError(f"to_detr needs 'boxes' for the objects' masks. This batch has {list(batch)}.")
    return inputs


def _pixel_mask(sizes: torch.Tensor, height: int, width: int) -> torch.Tensor:
    in_rows = torch.arange(height, device=sizes.device) < sizes[:, :1]
    in_columns = torch.arange(width, device=sizes.device) < sizes[:, 1:]
    return (in_rows[:, :, None] & in_columns[:, None, :]).long()


def _labels(batch: Mapping[str, Any], row: int, boxes: torch.Tensor) -> dict[str, torch.Tensor]:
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
            raise MixfeedError(f"Row {row} has {len(boxes)} boxes, but {len(masks)} masks. Give every part masks.")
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
