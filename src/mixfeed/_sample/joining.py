"""Making one sample of several: side by side, blended, or one pasted over another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from mixfeed._base.errors import MixfeedError
from mixfeed._decode.picture import Picture, Planes
from mixfeed._sample.affine import NO_MAP, Rectangle
from mixfeed._sample.drawing import draw_bitmaps
from mixfeed._sample.edited import Edited, Paste, scaled_region
from mixfeed._sample.kind import Kind
from mixfeed._sample.layer import Composite, Layer
from mixfeed._sample.pixel_types import as_tensor, pixel_type, planes_of
from mixfeed._sample.render import Shrinker
from mixfeed._sample.sample import LazySample
from mixfeed._sample.table import join_kinds
from mixfeed._sample.window import Window


def editable_images(sample: LazySample) -> dict[str, Edited]:
    """Close the sample's stage, its conversion included. Put edited images back into its ``values``."""
    sample.flush(converts=True)
    images = {}
    for name in sample.schema.images:
        layer = sample.values[name]
        beneath = layer
        while type(beneath) is Layer and beneath.shows_only_source:
            beneath = beneath.source
        images[name] = sample.values[name] = beneath if type(beneath) is Edited else Edited(layer)
    return images


def join_objects(sample: LazySample, others: Sequence[LazySample]) -> None:
    """Add the others' objects, tags and the like. All samples must have been flushed, and have one size."""
    everyone = [sample, *others]
    count = sample.count_objects()
    if count and any(other.count_objects() for other in others):
        for name, kind in sample.schema.kinds.items():
            if not kind._per_object:
                kind._objects_dropped(sample, name, count)
    for name, kind in _all_kinds(everyone).items():
        if kind._covers_image and not kind._per_object:
            continue
        if kind._per_object and any(
            one.values.get(name) is None and one.count_objects(kind._group) for one in everyone
        ):
            raise MixfeedError(f"A sample with objects lacks {name!r}, which its partner has. Give every sample that.")
        values = [one.values[name] for one in everyone if one.values.get(name) is not None]
        if values:
            sample.add(name, kind, kind._join(values, sample, name))
    lefts, tops, rights, bottoms = zip(*(one.placement.content for one in everyone))
    sample.place(sample.placement._replace(content=Rectangle(min(lefts), min(tops), max(rights), max(bottoms))))


def join_tiles(sample: LazySample, others: Sequence[LazySample], fill: tuple[int, ...]) -> None:
    """Each sample is a tile, padded to the size of the canvas. Only the tiles' content is drawn."""
    tiles = [sample, *others]
    for tile in tiles:
        tile.flush(folds=True)
    for name, kind in _all_kinds(tiles).items():
        layers = [tile.values[name] for tile in tiles if tile.values.get(name) is not None]
        if kind._covers_image and not kind._per_object and layers:
            if kind._is_image:
                pixel_type(name, layers)  # which refuses tiles that differ
            size = layers[0].height, layers[0].width
            sample.add(name, kind, Layer(Composite(layers, *size, fill), Window(*size), fill=layers[0].fill))
    join_objects(sample, others)
    sample.place(sample.placement._replace(affine=NO_MAP))


def paste_over(sample: LazySample, other: LazySample, where: Any) -> None:
    """Put the other's pixels over the sample's, in every field that has pixels. Its objects are not added.

    ``where`` is (rows, columns) slices, or a bool (h, w) array.
    """
    others_images = editable_images(other)
    for name, image in editable_images(sample).items():
        sample.values[name] = image.with_edit(
            Paste(others_images[name], scaled_region(where, sample.schema[name]._scale))
        )
    if len(sample.schema.moving) == len(sample.schema.images):
        return

    sample.flush()
    other.flush()
    covered = np.zeros(sample.size, bool)
    covered[where] = True
    for name, kind in sample.schema.moving:
        value = sample.values[name]
        if kind._covers_image and kind._per_object:
            sample.values[name] = draw_bitmaps(value, sample.size) & ~covered
        elif kind._covers_image and not kind._is_image:
            sample.values[name] = _pasted_layer(kind, value, other.values.get(name), covered)
        else:
            sample.values[name] = kind._covered(value, covered)


def _pasted_layer(kind: Kind, own: Layer, other: Layer | None, covered: np.ndarray) -> Layer:
    drawer = Shrinker(always=True)
    under = kind._shrink(own, drawer).source
    values = planes_of(under).copy()
    np.copyto(values, own.fill if other is None else planes_of(kind._shrink(other, drawer).source), "unsafe", covered)
    picture = Picture(values[0]) if isinstance(under, Picture) else Planes(as_tensor(values, under.dtype))
    return Layer(picture, Window(*covered.shape), fill=own.fill)


def _all_kinds(samples: Sequence[LazySample]) -> dict[str, Kind]:
    return join_kinds(list({id(sample.schema): sample.schema.kinds for sample in samples}.values()))
