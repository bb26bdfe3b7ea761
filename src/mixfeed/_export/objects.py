"""A row's objects, whose fields have mixfeed's names or torchvision's. Parts that share a batch may use both."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from mixfeed._base.errors import MixfeedError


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
