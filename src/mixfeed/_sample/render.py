"""Drafts to the batch table: pixels are painted straight into the batch's own memory."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from mixfeed._base.errors import MixfeedError
from mixfeed._pixels.decode.picture import Picture
from mixfeed._pixels.output import FloatFormat, bits
from mixfeed._sample.draft import Draft, TensorPicture
from mixfeed._sample.objects import Objects, draw_shapes
from mixfeed._sample.painting import Painting
from mixfeed._sample.window import Window, fill_around

Allocate = Callable[[Sequence[int], torch.dtype], torch.Tensor]
"""Gives an uninitialised, contiguous CPU tensor."""


def allocate_new(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty(tuple(shape), dtype=dtype, device="cpu")


class Unconverted(NamedTuple):
    """Images that stay uint8 until they have crossed a bus or a network."""

    levels: torch.Tensor
    format: FloatFormat
    sizes: list[tuple[int, int]]

    def convert(self) -> torch.Tensor:
        images = self.format.convert(self.levels)
        for image, (height, width) in zip(images, self.sizes):
            if (height, width) != image.shape[1:]:
                image[:, height:] = image[:, :, width:] = 0
        return images


_Layer = tuple[Draft, Picture, Window]


class _Images:
    """One (B, C, H, W) tensor, with a row for each layer. A row whose layer is None stays 0."""

    def __init__(self, key: str, layers: Sequence[_Layer | None], allocate: Allocate, convert_later: bool) -> None:
        self.sizes = [(layer[2].y.size, layer[2].x.size) if layer else (0, 0) for layer in layers]
        self.size = tuple(map(max, zip(*self.sizes)))
        present = [layer for layer in layers if layer]
        # Rows mostly share their format object, and comparing identities is much the cheaper.
        distinct = {id(picture if draft.from_user else draft.format): (draft, picture) for draft, picture, _ in present}
        kinds = {_kind(draft, picture) for draft, picture in distinct.values()}
        if len(kinds) > 1:
            raise MixfeedError(
                f"The rows of {key!r} differ in channels or dtype: {sorted(map(str, kinds))}. "
                "Parts that share batches must end their transforms alike."
            )
        (channels, dtype), format = kinds.pop(), present[0][0].format
        self._later = convert_later and channels == 3 and all(draft.format == format for draft, _ in distinct.values())
        later = format if self._later else None
        self._tensor = allocate((len(layers), channels, *self.size), torch.uint8 if later else dtype)
        self.value = Unconverted(self._tensor, later, self.sizes) if later else self._tensor
        self.painters = [self._painter(*row) for row in zip(layers, bits(self._tensor), self.sizes)]
        """A function for each row, which fills it."""

    def _painter(self, layer: _Layer | None, out: np.ndarray, size: tuple[int, int]) -> Callable[[], None]:
        if size != self.size:
            fill_around(out, slice(size[0]), slice(size[1]), 0)
        if layer is None:
            return lambda: None
        draft, picture, window = layer
        if type(picture) is TensorPicture:
            kept = np.s_[:, : size[0], : size[1]]
            return lambda: np.copyto(out[kept], bits(picture.tensor)[kept])
        return Painting(picture, window, draft.colour, None if self._later else draft.format, out).paint


def _kind(draft: Draft, picture: Picture) -> tuple[int, torch.dtype]:
    if type(picture) is TensorPicture:
        return len(picture.tensor), picture.tensor.dtype
    return (3, torch.uint8) if draft.format is None else (draft.format.channels, draft.format.dtype)


class Table:
    """The spatial columns of a batch. They are laid out at once, and whole when each row has been painted."""

    def __init__(self, drafts: Sequence[Draft], allocate: Allocate, *, convert_later: bool = False) -> None:
        self._drafts = drafts
        self.columns: dict[str, Any] = {}
        self._images: list[_Images] = []

        def images(key: str, layers: Sequence[_Layer | None]) -> Any:
            self._images.append(_Images(key, layers, allocate, convert_later))
            return self._images[-1].value

        if any(draft.views for draft in drafts):
            if len({len(draft.views or ()) for draft in drafts}) > 1:
                raise MixfeedError("Parts that share batches must have the same number of views.")
            by_view = zip(*(draft.views or () for draft in drafts))
            self.columns["views"] = [images("views", [(v, v.image, v.window) for v in views]) for views in by_view]
        else:
            self.columns["image"] = images("image", [(draft, draft.image, draft.window) for draft in drafts])
        if any(draft.target for draft in drafts):
            layers = [(d, d.target, d.window.scaled(d.scale)) if d.target else None for d in drafts]
            self.columns["target"] = images("target", layers)

        sizes = _pairs([draft.size for draft in drafts])
        self._size = tuple(sizes.max(axis=0).tolist())
        self.columns["size"] = torch.from_numpy(sizes)
        self.columns["original_size"] = torch.from_numpy(_pairs([draft.original_size for draft in drafts]))
        self._ignored = next((draft.mask.ignore_index for draft in drafts if draft.mask), None)
        if self._ignored is not None:
            self.columns["mask"] = allocate((len(drafts), *self._size), torch.int64)
        self._objects: list[Objects] = []
        if any(draft.objects for draft in drafts):
            self._objects = [draft.objects.moved(draft.window) if draft.objects else Objects() for draft in drafts]
            self.columns.update(self._object_columns(allocate))

    def paint(self, row: int) -> None:
        for images in self._images:
            images.painters[row]()
        if self._ignored is not None:
            draft, labels = self._drafts[row], self.columns["mask"].numpy()[row]
            if draft.mask is None:
                labels[...] = self._ignored
            else:
                draft.mask.draw(draft.window, labels)
                fill_around(labels, slice(draft.size[0]), slice(draft.size[1]), draft.mask.ignore_index)
        if self._objects and (shapes := self._objects[row].shapes):
            draw_shapes(shapes, self._drafts[row].window, self.columns["instance_masks"][row].numpy())

    def _object_columns(self, allocate: Allocate) -> Iterator[tuple[str, list[torch.Tensor]]]:
        for key in ("boxes", "classes", "keypoints"):
            arrays = [getattr(objects, key) for objects in self._objects]
            if (model := next((array for array in arrays if array is not None), None)) is not None:
                yield key, [_tensor(np.array(model[:0] if array is None else array)) for array in arrays]
        if any(objects.shapes is not None for objects in self._objects):
            counts = [len(objects.shapes or ()) for objects in self._objects]
            bitmaps = allocate((sum(counts), *self._size), torch.bool).numpy()
            yield "instance_masks", [_tensor(part) for part in np.split(bitmaps, np.cumsum(counts)[:-1])]


def _pairs(pairs: list[tuple[int, int]]) -> np.ndarray:
    return np.fromiter(itertools.chain.from_iterable(pairs), np.int64).reshape(-1, 2)


def _tensor(array: np.ndarray) -> torch.Tensor:
    tensor = torch.from_numpy(array)
    return tensor if array.size else allocate_new(array.shape, tensor.dtype)  # NumPy gives empty arrays odd strides


def realise(draft: Draft) -> dict[str, Any]:
    """The sample as users see it: one row of the batch table."""
    table = Table([draft], allocate_new)
    table.paint(0)
    row = {key: [view[0] for view in v] if key == "views" else v[0] for key, v in table.columns.items()}
    if type(label := draft.fields.get("label")) is int:
        row["label"] = torch.from_numpy(np.array(label))
    return {**draft.fields, **row}
