"""Pixels with work pending. Every field that covers the image is a layer until its batch is rendered."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from mixfeed._base.errors import MixfeedError
from mixfeed._decode.clip import Clip
from mixfeed._decode.picture import Picture, Planes
from mixfeed._sample.geometry import Warp, Window
from mixfeed._sample.operations import FloatFormat
from mixfeed.fields._rasters import Outline

PendingOperation = tuple[int, tuple[float, ...]]
"""A colour operation's number, and its parameters."""


class Layer:
    """``source`` seen through ``window``, and then changed by ``operations``.

    Attributes:
        source: A picture, or the layer of the work that came before.
        format: For a finished image: its conversion to floating point.
        fill: For anything but an image: the value of padding.
        table: For a mask: the label of each stored value, at least 256 long. Values outside it are their own label.
        may_fold: Whether ``folded`` has anything to do.
    """

    __slots__ = ("fill", "format", "height", "may_fold", "operations", "source", "table", "width", "window")

    def __init__(
        self,
        source: Drawable,
        window: Window | Warp,
        operations: Sequence[PendingOperation] = (),
        format: FloatFormat | None = None,
        fill: Any = 0,
        table: np.ndarray | None = None,
    ) -> None:
        self.source = source
        self.window = window
        self.operations = operations
        self.format = format
        self.fill = fill
        self.table = table
        self.height, self.width = window.size
        beneath: Any = source
        if type(source) is Layer:
            self.may_fold: bool = (window.folds or (beneath.may_fold and beneath.is_only_geometry)) and self._can_fold
        else:
            self.may_fold = window.folds or type(source) is Composite

    @property
    def _can_fold(self) -> bool:
        return self.window.padding_mode == "constant" and (self.window.folds or type(self.window) is Window)

    @property
    def is_only_geometry(self) -> bool:
        """Whether a layer above this one may be joined with it."""
        return not self.operations and self.format is None and self.table is None and self._can_fold

    @property
    def shows_only_source(self) -> bool:
        return not self.operations and self.format is None and self.window.shows_all_of(self.source)


class Composite(NamedTuple):
    """Layers of one size, of which only the content is drawn. In an image, ``fill`` lies between them."""

    pieces: list[Layer]
    height: int
    width: int
    fill: tuple[int, ...]


Drawable = Picture | Planes | Clip | Outline | Layer | Composite


def root_of(drawable: Any) -> Any:
    """The picture at the bottom of a stack of layers. Of a composite's pictures, which are alike, the first."""
    while True:
        if type(drawable) is Layer:
            drawable = drawable.source
        elif type(drawable) is Composite:
            drawable = drawable.pieces[0]
        else:
            return drawable


def with_roots(drawable: Any, change: Callable[[Any], Any]) -> Any:
    """The same stack of layers, with ``change(root)`` in place of each picture or clip at its bottom.

    What shows only roots that become None is None too.
    """
    kind = type(drawable)
    if kind is Layer:
        source = with_roots(drawable.source, change)
        return source and Layer(
            source, drawable.window, drawable.operations, drawable.format, drawable.fill, drawable.table
        )
    if kind is Composite:
        pieces = [piece for old in drawable.pieces if (piece := with_roots(old, change))]
        return drawable._replace(pieces=pieces) if pieces else None
    if kind is Edited:
        edits = (edit._replace(other=edit.other and with_roots(edit.other, change)) for edit in drawable.edits)
        return Edited(with_roots(drawable.base, change), tuple(edits), drawable.type)
    return change(drawable)


def with_pictures(drawable: Any, change: Callable[[Any], Any]) -> Any:
    """The same, with each frame of a clip changed."""

    def changed(root: Any) -> Any:
        return root.map(lambda frame: with_pictures(frame, change)) if type(root) is Clip else change(root)

    return with_roots(drawable, changed)


def frame_of(drawable: Any, number: int) -> Any:
    """One frame of a clip's stack. None if the field has no value there."""
    return drawable and with_roots(drawable, lambda clip: clip.frame(number))


def clip_in(drawable: Any) -> Clip | None:
    """The clip at the bottom of a stack, or None under a still."""
    root = root_of(drawable)
    while type(root) is Edited:
        root = root_of(root.base)
    return root if type(root) is Clip else None


CORE_DTYPES = tuple(map(np.dtype, ("uint8", "uint16", "int32", "int64", "float32", "float64")))
"""In the order of ``Type`` in ``_core/image.hpp``. Each other dtype is worked on as the first that can hold it."""

HALVES = (torch.float16, torch.bfloat16)


class PixelType(NamedTuple):
    channels: int
    dtype: torch.dtype


RGB = PixelType(3, torch.uint8)
_NO_PIXELS = PixelType(1, torch.float32)


def type_of(picture: Any) -> PixelType:
    """That of an image's picture. A clip's frames are opened to tell."""
    if type(picture) is Clip:
        return next((type_of(root_of(frame)) for frame in picture.frames() if frame is not None), _NO_PIXELS)
    return RGB if isinstance(picture, Picture) else PixelType(picture.channels, torch_dtype(picture.dtype))


def pixel_type(name: str, layers: Sequence[Layer]) -> PixelType:
    """What these images become, which must be the same for all."""
    types = set()
    for own, format in distinct_kinds(layers):
        types.add(own if format is None else PixelType(1 if format.luma else own.channels, format.dtype))
    if len(types) > 1:
        raise MixfeedError(
            f"The rows of {name!r} differ in channels or dtype: {sorted(str(tuple(t)) for t in types)}. "
            "Parts that share batches must end their transforms alike."
        )
    return types.pop()


def distinct_kinds(layers: Sequence[Layer]) -> list[tuple[PixelType, Any]]:
    """Each pair of a picture's type and a format that these images have."""
    # Rows mostly share their format object, and its identity is much cheaper than its hash.
    formats = {(type_of(root_of(layer)), id(layer.format)): layer.format for layer in layers}
    return [(own, format) for (own, _), format in formats.items()]


@functools.cache
def torch_dtype(dtype: np.dtype | torch.dtype) -> torch.dtype:
    return dtype if isinstance(dtype, torch.dtype) else torch.from_numpy(np.empty(0, dtype)).dtype


@functools.cache
def working_dtype(dtype: np.dtype | torch.dtype) -> np.dtype:
    """Half precision is rounded to only once, at the end."""
    if isinstance(dtype, torch.dtype):
        dtype = torch.empty(0, dtype=torch.float32 if dtype in HALVES else dtype, device="cpu").numpy().dtype
    candidates = CORE_DTYPES[-2:] if dtype.kind == "f" else CORE_DTYPES
    return next((core for core in candidates if np.can_cast(dtype, core)), CORE_DTYPES[-1])


@functools.cache
def white_of(dtype: torch.dtype) -> float:
    """The brightest value of an image."""
    return 1.0 if dtype.is_floating_point or dtype == torch.bool else float(torch.iinfo(dtype).max)


def planes_of(picture: Any) -> np.ndarray:
    """A decoded picture as (C, h, w), in its working dtype. It is a view where that is possible."""
    if isinstance(picture, Picture):
        return as_planes(picture.whole())
    return workable(picture.values)


def as_picture(values: Any) -> Planes | Clip:
    """From (C, h, w) values, or from a clip's (T, C, h, w)."""
    return Planes(values) if values.ndim == 3 else Clip.of([Planes(frame) for frame in values], values.shape[-2:])


def as_planes(pixels: np.ndarray) -> np.ndarray:
    """The same for a decoder's (h, w, 3) or (h, w) pixels."""
    return workable(pixels[None] if pixels.ndim == 2 else pixels.transpose(2, 0, 1))


def workable(values: Any) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        values = (values.float() if values.dtype == torch.bfloat16 else values).numpy()
    if values.dtype == bool:
        return values.view(np.uint8)
    dtype = working_dtype(values.dtype)
    return values if values.dtype == dtype and values.flags.aligned else values.astype(dtype)


def as_tensor(values: np.ndarray, dtype: torch.dtype) -> torch.Tensor:
    """Values in a working dtype, back in their own."""
    tensor = torch.from_numpy(values)
    if tensor.dtype == dtype:
        return tensor
    if not dtype.is_floating_point and dtype != torch.bool:  # a filter may overshoot
        tensor = tensor.clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return tensor.to(dtype)


def bits(tensor: torch.Tensor) -> np.ndarray:
    """A NumPy view of a tensor. Half-precision floats show as uint16, since NumPy has no bfloat16."""
    return tensor.view(torch.int16).numpy().view(np.uint16) if tensor.dtype in HALVES else tensor.numpy()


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
    """An image that is otherwise finished, and is then erased, blended or pasted over. That may follow ``Normalize``.

    It is ``base``, converted as its format says, and then changed by ``edits``. It stands wherever a picture does.
    """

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
