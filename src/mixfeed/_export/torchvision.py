"""A batch in the form that torchvision's detection models take."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from mixfeed._base.errors import MixfeedError
from mixfeed._base.log import warn
from mixfeed._export.objects import class_key, corners_of, crowds_of, masks_of
from mixfeed._loader.device import values_of


def to_torchvision(batch: Mapping[str, Any]) -> tuple[list[torch.Tensor], list[dict[str, torch.Tensor]]]:
    """The ``images`` and ``targets`` for torchvision's Faster R-CNN, Mask R-CNN, RetinaNet and the like.

    Those models normalise by themselves, so the batch must be uint8 or come from ``ToFloat``.

    Returns:
        ``images``: float ``(3, h, w)`` from 0 to 1, without the batch's padding.
        ``targets``: ``boxes`` ``(n, 4)`` and ``labels`` ``(n,)``, which are the classes plus one, since 0 is the
        background. A dataset's own ``labels`` follow torchvision already, and are unchanged. Where the batch has them,
        also ``masks``, uint8 ``(n, h, w)``, ``keypoints`` ``(n, K, 3)`` and ``iscrowd``.

    Example:
        ``losses = model(*to_torchvision(batch))``
    """
    keys = batch.keys() if isinstance(batch, Mapping) else set()
    if not ({"image", "boxes", "size"} <= keys and {"classes", "labels"} & keys):
        held = f"has {list(batch)}" if isinstance(batch, Mapping) else f"is a {type(batch).__name__}"
        raise MixfeedError(f"to_torchvision needs a batch with 'image', 'boxes' and 'classes'. This one {held}.")
    if batch["image"].is_cpu and batch["image"].is_floating_point() and batch["image"].min() < 0:
        warn("to_torchvision got values under 0, but its models normalise by themselves. Remove Normalize.", once=True)
    corners = corners_of("to_torchvision", batch)
    images = []
    targets = []
    for row, (height, width) in enumerate(values_of(batch["size"])):
        image = batch["image"][row, :, :height, :width]
        images.append(image if image.is_floating_point() else image / 255)
        target = {"boxes": corners[row], "labels": _labels(batch, row)}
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


def _labels(batch: Mapping[str, Any], row: int) -> torch.Tensor:
    key = class_key(batch, row)
    background = 1 if key == "classes" else 0
    return torch.as_tensor(batch[key][row], dtype=torch.int64) + background
