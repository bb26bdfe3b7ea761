"""Making one sample of several: side by side, blended, or one pasted over another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from mixfeed._base.errors import MixfeedError
from mixfeed._sample.drawing import draw_bitmaps, draw_values
from mixfeed._sample.geometry import NO_MAP, Rectangle, Window
from mixfeed._sample.layers import (
    Composite,
    Edited,
    Layer,
    Paste,
    as_picture,
    as_tensor,
    pixel_type,
    scaled_region,
    workable,
)
from mixfeed._sample.sample import Sample
from mixfeed.fields._kind import Kind, Raster
from mixfeed.fields._nested import Nested
from mixfeed.fields._schema import join_kinds


def editable_images(sample: Sample) -> dict[str, Edited]:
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


def check_same_length(samples: Sequence[Sample]) -> None:
    lengths = [sample.length if sample.schema.is_clip else "a still" for sample in samples]
    if len(set(lengths)) > 1:
        raise MixfeedError(f"Clips that are mixed must have one length, not {lengths}. Pick their frames first.")


def join_objects(sample: Sample, others: Sequence[Sample]) -> None:
    """Add the others' objects, tags and the like. All samples must have been flushed, and have one size."""
    everyone = [sample, *others]
    counts = [one.count_objects() for one in everyone]
    if any(counts[1:]):
        for one, count in zip(everyone, counts):
            if count:
                one.check_none_is_per_object(count)
    if any(one.visibility is not None for one in everyone):
        shares = [
            np.ones((count, *one.shape[:-2])) if one.visibility is None else one.visibility
            for one, count in zip(everyone, counts)
        ]
        sample.visibility = np.concatenate(shares)
    joined = {}
    for name, kind in _all_kinds(everyone).items():
        holders = [one for one in everyone if name in one]
        if kind.per_object and any(name not in one and one.count_objects(kind.group) for one in everyone):
            raise MixfeedError(f"A sample with objects lacks {name!r}, which its partner has. Give every sample that.")
        if isinstance(kind, Nested):  # an empty target cannot show how to pack the others' objects
            holders = [one for one in holders if one.schema[name] is kind]
        if holders and (kind.per_object or not isinstance(kind, Raster)):
            joined[name] = kind, kind.join([one.values[name] for one in holders])
    if "tracks" in joined and sample.schema.is_clip:
        joined["tracks"] = joined["tracks"][0], _distinct_tracks([one.values.get("tracks", ()) for one in everyone])
    for name, (kind, value) in joined.items():
        sample.put(name, kind, value)
    lefts, tops, rights, bottoms = zip(*(one.placement.content for one in everyone))
    sample.place(sample.placement._replace(content=Rectangle(min(lefts), min(tops), max(rights), max(bottoms))))


def _distinct_tracks(tracks: Sequence[Any]) -> np.ndarray:
    """Each clip's numbers go on from the highest before them, so that no two tracks share one."""
    joined = np.empty(0, np.int64)
    for own in tracks:
        joined = np.append(joined, np.asarray(own, np.int64) + (joined.max() + 1 if len(joined) else 0))
    return joined


def join_tiles(sample: Sample, others: Sequence[Sample], fill: tuple[int, ...]) -> None:
    """Each sample is a tile, padded to the size of the canvas. Only the tiles' content is drawn."""
    tiles = [sample, *others]
    check_same_length(tiles)
    for tile in tiles:
        tile.flush(folds=True)
    for name, kind in _all_kinds(tiles).items():
        if isinstance(kind, Raster) and not kind.per_object:
            layers = [tile.values[name] for tile in tiles if name in tile]
            if kind.is_image:
                pixel_type(name, layers)  # which refuses tiles that differ
            size = layers[0].height, layers[0].width
            sample.put(name, kind, Layer(Composite(layers, *size, fill), Window(*size), fill=layers[0].fill))
    join_objects(sample, others)
    sample.place(sample.placement._replace(affine=NO_MAP))


def paste_over(sample: Sample, other: Sample, where: Any) -> None:
    """Put the other's pixels over the sample's, in every field that has pixels. Its objects are not added.

    ``where`` is (rows, columns) slices, or a bool (h, w) array.
    """
    others_images = editable_images(other)
    for name, image in editable_images(sample).items():
        region = scaled_region(where, sample.schema.images[name].upscale)
        sample.values[name] = image.with_edit(Paste(others_images[name], region))
    if not sample.schema.targets:
        return
    covered = np.zeros(sample.size, bool)
    covered[where] = True
    values = sample.values
    for name in sample.schema.bitmaps:
        values[name] = draw_bitmaps(values[name], sample.shape) & ~covered
    for name, raster in sample.schema.maps.items():
        values[name] = _pasted_layer(raster, values[name], other.values.get(name), covered)
    for name, kind in sample.schema.points.items():
        values[name] = kind.covered(values[name], covered)


def _pasted_layer(kind: Raster, own: Layer, other: Layer | None, covered: np.ndarray) -> Layer:
    under = draw_values(kind, own)
    values = workable(under)
    over = own.fill if other is None else workable(draw_values(kind, other))
    np.copyto(values, over, "unsafe", covered)
    return Layer(as_picture(as_tensor(values, under.dtype)), Window(*covered.shape), fill=own.fill)


def _all_kinds(samples: Sequence[Sample]) -> dict[str, Kind]:
    return join_kinds([schema.kinds for schema in dict.fromkeys(sample.schema for sample in samples)])
