"""Rendering one sample by itself: for user code, and to let go of pictures that are larger than what they show."""

from __future__ import annotations

from typing import Any

import numpy as np

from mixfeed._decode.picture import Picture, Planes
from mixfeed._sample.drawing import draw_bitmaps, draw_labels, draw_values
from mixfeed._sample.edited import Edited
from mixfeed._sample.layer import Layer, root_of
from mixfeed._sample.renderer import Renderer
from mixfeed._sample.sample import LazySample
from mixfeed._sample.table import Table
from mixfeed._sample.window import Window

_SMALL = 1 << 20  # holding fewer bytes than this costs less than drawing twice


def render(sample: LazySample, *, nested: bool = True, placed: bool = False) -> dict[str, Any]:
    """Finish the sample, and give it as users see it: one row of a batch.

    Args:
        sample: It takes no more work afterwards.
        nested: If False, fields that only serve to rebuild a nested target are given too, and that is not rebuilt.
        placed: Add ``content`` and ``affine``.
    """
    sample.finish()
    table = Table([sample], placed=placed)
    for error in table.render().values():
        raise error
    columns = table.complete(nested=nested)
    kinds = sample.schema.kinds
    return {
        name: kinds[name]._row(column, sample.values[name]) if name in kinds else column[0]
        for name, column in columns.items()
        if name in sample.values or name not in kinds  # a shard's sample may lack a member that others have
    }


def shrink(sample: LazySample) -> None:
    """Draw now those layers of a finished sample whose decoded pictures would otherwise wait for the whole batch."""
    for name, kind in sample.schema.moving:
        sample.values[name] = kind._shrink(sample.values[name], _WHERE_WASTEFUL)
    for branch in sample.branches or ():
        shrink(branch)


def draw_now(sample: LazySample, renderer: Renderer | None = None) -> None:
    """Draw all that needs decoding, so that the sample can be used twice and cannot fail later. It takes more work.

    Given a renderer, this only adds to its present row.
    """
    shrinker = Shrinker(always=True, renderer=renderer)
    sample.prepare_to_move()
    sample.flush()
    for name, kind in sample.schema.moving:
        sample.values[name] = kind._shrink(sample.values[name], shrinker)


class Shrinker:
    """Each method gives a layer that shows the same as ``layer``, and holds no more than it must.

    Unless ``always``, a layer is drawn only where that frees much memory.
    """

    def __init__(self, always: bool, renderer: Renderer | None = None) -> None:
        self._renderer = renderer
        self._always = always

    def image(self, layer: Layer) -> Layer:
        if type(layer.source) is Edited and layer.shows_only_source:
            return _instead_of(layer, self._edited(layer.source))
        return self.values(layer)

    def values(self, layer: Layer) -> Layer:
        return _instead_of(layer, Planes(draw_values(layer, self._renderer))) if self._should_draw(layer) else layer

    def labels(self, layer: Layer) -> Layer:
        return _instead_of(layer, Picture(draw_labels(layer, self._renderer))) if self._should_draw(layer) else layer

    def bitmaps(self, layers: list[Layer]) -> list[Layer] | np.ndarray:
        holds_pixels = any(root_of(layer).held_bytes for layer in layers)
        return draw_bitmaps(layers, (layers[0].height, layers[0].width), self._renderer) if holds_pixels else layers

    def _edited(self, image: Edited) -> Edited:
        """The edits stay pending, since 8-bit pictures take less room than their result."""
        edits = [edit._replace(other=edit.other and self._edited(edit.other)) for edit in image.edits]
        return Edited(self.image(image.base), tuple(edits), image.type)

    def _should_draw(self, layer: Layer) -> bool:
        picture = root_of(layer)
        return self._always or (
            picture.held_bytes > _SMALL and picture.height * picture.width > 2 * layer.height * layer.width
        )


_WHERE_WASTEFUL = Shrinker(always=False)


def _instead_of(layer: Layer, picture: Picture | Planes) -> Layer:
    return Layer(picture, Window(layer.height, layer.width), format=layer.format, fill=layer.fill)
