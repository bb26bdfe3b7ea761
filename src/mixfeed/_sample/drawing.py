"""Drawing one field now, for the steps that must look at its pixels or want to let go of its picture.

A function that is given a renderer adds to its present row, and the result is whole only once that has run.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from mixfeed._decode.picture import Picture, Planes
from mixfeed._sample.folding import as_folded_layer
from mixfeed._sample.geometry import Window
from mixfeed._sample.layers import Edited, Layer, PixelType, as_picture, bits, clip_in, pixel_type, root_of, type_of
from mixfeed._sample.operations import FILTERS
from mixfeed._sample.outlines import box_around_polygons
from mixfeed._sample.renderer import Renderer
from mixfeed.fields._kind import Raster
from mixfeed.fields._rasters import Mask, Outline

_LABELS = PixelType(1, torch.int64)
_SMALL = 1 << 20  # holding fewer bytes than this costs less than drawing twice


@contextlib.contextmanager
def _rendering(renderer: Renderer | None) -> Iterator[Renderer]:
    if renderer is not None:
        yield renderer
        return
    renderer = Renderer()
    renderer.begin_row()
    yield renderer
    for error in renderer.run().values():
        raise error


def pixels_of(kind: Raster, layer: Layer) -> PixelType:
    """The channels and the dtype that a field is drawn in, before any conversion to floats."""
    return _LABELS if isinstance(kind, Mask) else type_of(root_of(layer))


def filter_of(kind: Raster) -> int | None:
    return None if kind.interpolation is None else FILTERS[kind.interpolation]


def draw_values(kind: Raster, layer: Layer, renderer: Renderer | None = None) -> torch.Tensor:
    """An image or a map as (C, h, w), or (T, C, h, w) for a clip. No format is applied."""
    pixels = pixels_of(kind, layer)
    values = torch.empty(
        (*_frames_of(layer), pixels.channels, layer.height, layer.width), dtype=pixels.dtype, device="cpu"
    )
    with _rendering(renderer) as renderer:
        renderer.values(layer, bits(values), pixels, filter_of(kind), kind.fill)
    return values


def draw_image(kind: Raster, layer: Layer) -> torch.Tensor:
    """An image as (C, h, w), converted as its format says."""
    if layer.format is None:
        return draw_values(kind, layer)
    channels, dtype = pixel_type("image", [layer])
    image = torch.empty((*_frames_of(layer), channels, layer.height, layer.width), dtype=dtype, device="cpu")
    with _rendering(None) as renderer:
        renderer.image(layer, bits(image), dtype)
    return image


def draw_bitmaps(bitmaps: Any, size: tuple[int, ...], renderer: Renderer | None = None) -> np.ndarray:
    """Objects' masks as bool (n, h, w), from a list of drawables or from such an array. Tracks are (n, T, h, w)."""
    if isinstance(bitmaps, np.ndarray):
        return bitmaps
    out = np.empty((len(bitmaps), *(_frames_of(bitmaps[0]) if bitmaps else size[:-2]), *size[-2:]), bool)
    with _rendering(renderer) as renderer:
        for drawable, canvas in zip(bitmaps, out):
            renderer.bitmap(drawable, canvas)
    return out


def drawn(kind: Raster, value: Any, renderer: Renderer | None = None) -> Any:
    """A flushed field's value that shows the same, but has nothing left to decode and holds no more than it shows."""
    if kind.per_object:
        holds_pixels = not isinstance(value, np.ndarray) and any(root_of(layer).held_bytes for layer in value)
        return draw_bitmaps(value, (value[0].height, value[0].width), renderer) if holds_pixels else value
    if type(value.source) is Edited and value.shows_only_source:
        return _instead_of(value, _with_drawn_parts(kind, value.source, renderer))
    return _instead_of(value, as_picture(draw_values(kind, value, renderer)))


def _frames_of(drawable: Any) -> tuple[int, ...]:
    """The axis that a clip has before a still's."""
    clip = clip_in(drawable)
    return () if clip is None else (clip.length,)


def is_wasteful(kind: Raster, value: Any) -> bool:
    """Whether drawing a field now would free much memory."""
    if kind.per_object:
        return True
    picture = root_of(value)
    while type(picture) is Edited:
        picture = root_of(picture.base)
    return picture.held_bytes > _SMALL and picture.height * picture.width > 2 * value.height * value.width


def _with_drawn_parts(kind: Raster, image: Edited, renderer: Renderer | None) -> Edited:
    """The edits stay pending, since 8-bit pictures take less room than their result."""
    edits = [edit._replace(other=edit.other and _with_drawn_parts(kind, edit.other, renderer)) for edit in image.edits]
    return Edited(drawn(kind, image.base, renderer), tuple(edits), image.type)


def _instead_of(layer: Layer, picture: Any) -> Layer:
    return Layer(picture, Window(layer.height, layer.width), format=layer.format, fill=layer.fill)


def keep_decoded(drawable: Any) -> None:
    """Decode a picture once and for all, since several windows of it will be drawn."""
    picture = root_of(drawable)
    if isinstance(picture, Picture) and not picture.is_reducible:
        picture.whole()


def had_pixels(bitmap: Any) -> bool:
    """Whether an object's mask was given with any pixel. One that has been drawn since is taken to have had some."""
    given = root_of(bitmap)
    if given is None:
        return False
    if type(given) is Outline:
        return bool(given.shape)
    return type(given) is not Planes or bool(given.values.any())


def boxes_around(bitmaps: Any) -> np.ndarray:
    """float32 (n, 4) XYXY, tight around each mask's pixels, or (n, T, 4) for tracks. An empty mask gives zeros."""
    if len(bitmaps) and (np.ndim(bitmaps[0]) == 3 if isinstance(bitmaps, np.ndarray) else clip_in(bitmaps[0])):
        return np.stack([boxes_around(frames) for frames in draw_bitmaps(bitmaps, _size_of(bitmaps[0]))])
    return np.array([_box_around(bitmap) for bitmap in bitmaps], np.float32).reshape(-1, 4)


def _size_of(bitmap: Any) -> tuple[int, int]:
    return bitmap.shape[-2:] if isinstance(bitmap, np.ndarray) else (bitmap.height, bitmap.width)


def _box_around(bitmap: Any) -> tuple[float, float, float, float]:
    if not isinstance(bitmap, np.ndarray):
        layer = as_folded_layer(bitmap)
        outline, window = layer.source, layer.window
        is_upright = isinstance(window, Window) and not window.transposed
        if is_upright and type(outline) is Outline and isinstance(outline.shape, list) and outline.shape:
            return box_around_polygons(outline.shape, window)  # type: ignore[arg-type]
        bitmap = draw_bitmaps([layer], (layer.height, layer.width))[0]
    rows = np.flatnonzero(bitmap.any(axis=1))
    if not len(rows):
        return 0, 0, 0, 0
    columns = np.flatnonzero(bitmap[rows[0] : rows[-1] + 1].any(axis=0))
    return columns[0], rows[0], columns[-1] + 1, rows[-1] + 1
