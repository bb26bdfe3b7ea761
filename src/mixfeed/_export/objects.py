"""A row's objects, whose fields have mixfeed's names or torchvision's. Parts that share a batch may use both."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from mixfeed._base.errors import MixfeedError
from mixfeed._base.log import warn
from mixfeed.fields._arrays import plain_tensor, torchvision_type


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
    raise MixfeedError(f"Row {row} has {count} boxes, but no 'classes' for them. Give every part's boxes classes.")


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
    if any(boxes.is_cpu and (boxes[:, 2:] < boxes[:, :2]).any() for boxes in rows):
        warn(f"{caller} takes XYXY boxes, but one ends before it begins. Do not convert them in the chain.", once=True)
    warn_of_shares(caller, rows)
    return rows


def _as_corners(boxes: Any) -> torch.Tensor:
    if torchvision_type(boxes) != "BoundingBoxes":
        return torch.as_tensor(boxes).reshape(-1, 4)
    from torchvision.transforms.v2.functional import convert_bounding_box_format  # it is installed, since it made them

    return plain_tensor(convert_bounding_box_format(boxes, new_format="XYXY"))


def warn_of_shares(caller: str, rows: list[torch.Tensor]) -> None:
    """Boxes on a GPU are not looked at, since that would wait for it."""
    if all(boxes.is_cpu for boxes in rows) and any(boxes.numel() for boxes in rows) and torch.cat(rows).max() <= 1:
        warn(f"{caller} takes boxes in pixels, but these run only from 0 to 1. Multiply by the row's size.", once=True)
