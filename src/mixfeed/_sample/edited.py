"""An image that is otherwise finished, and is then erased, blended or pasted over. That may follow ``Normalize``."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch

from mixfeed._base.errors import MixfeedError
from mixfeed._sample.layer import Layer
from mixfeed._sample.pixel_types import PixelType, pixel_type

Where = Any
"""(rows, columns) slices, or a bool (h, w) array."""


class Erase(NamedTuple):
    where: Where
    values: np.ndarray
    other: None = None


class Blend(NamedTuple):
    other: Edited
    own_share: float


class Paste(NamedTuple):
    other: Edited
    where: Where


class Edited:
    """``base``, converted as its format says, and then changed by ``edits``. It stands wherever a picture does."""

    held_bytes = 0

    def __init__(self, base: Layer, edits: tuple[Any, ...] = (), type: PixelType | None = None) -> None:
        self.base = base
        self.edits = edits
        self.height = base.height
        self.width = base.width
        self.type = type or pixel_type("image", [base])

    def with_edit(self, edit: Erase | Blend | Paste) -> Edited:
        if edit.other is not None and edit.other.type != self.type:
            kinds = f"{tuple(self.type)} and {tuple(edit.other.type)}"
            raise MixfeedError(f"Images that are mixed must have the same channels and dtype, not {kinds}.")
        return Edited(self.base, (*self.edits, edit), self.type)

    @property
    def channels(self) -> int:
        return self.type.channels

    @property
    def dtype(self) -> torch.dtype:
        return self.type.dtype


def scaled_region(where: Where, scale: int) -> Where:
    """The same region of an image that is ``scale`` times as large."""
    if isinstance(where, np.ndarray):
        return where if scale == 1 else where.repeat(scale, axis=0).repeat(scale, axis=1)
    return tuple(slice(span.start * scale, span.stop * scale) for span in where)
