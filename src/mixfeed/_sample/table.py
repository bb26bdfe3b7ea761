"""Finished samples to the columns of a batch. Pixels are drawn straight into the batch's own memory."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from mixfeed._base.errors import MixfeedError
from mixfeed._sample.bitmaps import draw_bitmap
from mixfeed._sample.draw import draw_labels
from mixfeed._sample.images import ImageColumn, Unconverted, common_rgb_format, pixel_type
from mixfeed._sample.items import Allocate, allocate_new, collate_items
from mixfeed._sample.kind import Kind
from mixfeed._sample.layer import Layer
from mixfeed._sample.program import Program
from mixfeed._sample.sample import LazySample
from mixfeed._sample.values import ValuesColumn
from mixfeed._sample.window import fill_around


class Example(NamedTuple):
    """A field that a batch must have even if none of its rows does."""

    kind: Kind
    value: Any


class _Drawing(NamedTuple):
    """Work on one row that the renderer does not do: ``draw(what, out)``."""

    draw: Callable[[Any, Any], None]
    what: Any
    out: Any


class Table:
    """Each kind lays its column out when the table is made. The columns are whole after ``render`` and ``complete``.

    Args:
        samples: Finished samples.
        allocate: Gives the memory for large columns.
        examples: The fields of other parts that may share the batch.
        convert_later: Leave images as ``Unconverted`` where that is possible.
        pad_to_multiple: Pad heights and widths up to a multiple of this.
        placed: Add the columns ``content`` and ``affine``.
        earlier: A table of the same rows, some of which failed and have been replaced. Its other images are kept if
            the layout is still the same.
    """

    def __init__(
        self,
        samples: Sequence[LazySample],
        allocate: Allocate = allocate_new,
        *,
        examples: Mapping[str, Example] | None = None,
        convert_later: bool = False,
        pad_to_multiple: int = 1,
        placed: bool = False,
        earlier: Table | None = None,
    ) -> None:
        self.samples = samples
        self._allocate = allocate
        self._convert_later = convert_later
        self._multiple = pad_to_multiple
        self._earlier = earlier
        self._tensors: list[torch.Tensor] = []
        self._image_columns: list[tuple[ImageColumn, Collection[int]]] = []
        self._drawings: list[list[_Drawing]] = [[] for _ in samples]
        self._rendered: set[int] = set()

        sizes = _pairs([sample.size for sample in samples])
        height, width = sizes.max(axis=0).tolist()
        self.size = _rounded_up(height, pad_to_multiple), _rounded_up(width, pad_to_multiple)
        self.kinds = _join_schemas(samples, examples or {})
        self.columns: dict[str, Any] = {}
        for name, kind in self.kinds.items():
            self.name = name
            """The field that is being laid out."""
            values = [sample.values.get(name) for sample in samples]
            example = next((value for value in values if value is not None), None)
            if example is None and examples and name in examples:
                example = examples[name].value
            self.columns[name] = kind._collate(values, example, self)
        self.columns["size"] = torch.from_numpy(sizes)
        self.columns["original_size"] = torch.from_numpy(_pairs([sample.original_size for sample in samples]))
        if placed:
            affines, contents = zip(*(sample.placement for sample in samples))
            self.columns.setdefault("content", _floats(contents).reshape(-1, 4))
            self.columns.setdefault("affine", _floats(affines).reshape(-1, 2, 3))
        self._earlier = None

    def render(self, begin_row: Callable[[int], None] = lambda row: None) -> dict[int, Exception]:
        """Draw every row, and return those that failed. ``begin_row`` is told of each before its pixels are decoded."""
        failures: dict[int, Exception] = {}
        program = Program()
        for row, drawings in enumerate(self._drawings):
            program.begin_row()
            try:
                for column, done in self._image_columns:
                    if row not in done and column.compile(row, program):
                        drawings.append(_Drawing(ImageColumn.draw, column, row))
            except MixfeedError as error:
                failures[row] = error
                program.abandon_row()
                drawings.clear()
        program.compile()
        for row, drawings in enumerate(self._drawings):
            begin_row(row)
            try:
                program.run(row)
                for draw, what, out in drawings:
                    draw(what, out)
            except Exception as error:
                failures.setdefault(row, error)
        self._rendered = set(range(len(self.samples))) - failures.keys()
        return failures

    def complete(self, *, nested: bool = True) -> dict[str, Any]:
        """The batch, once every row has been rendered. With ``nested=False``, nested targets stay in pieces."""
        columns = {name: c.tensor if type(c) is ValuesColumn else c for name, c in self.columns.items()}
        for name, kind in self.kinds.items():
            if nested and kind._is_nested:
                kind._complete(name, columns, self)
        return columns

    # What kinds make their columns with.

    def images(self, layers: Sequence[Layer | None], example: Layer, scale: int = 1) -> torch.Tensor | Unconverted:
        """(B, C, H, W), padded with 0. ``scale`` is their size over the first image's."""
        present = [layer for layer in layers if layer is not None] or [example]
        channels, dtype = pixel_type(self.name, present)
        later = common_rgb_format(present) if self._convert_later else None
        height = _rounded_up(max(layer.height for layer in present), self._multiple * scale)
        width = _rounded_up(max(layer.width for layer in present), self._multiple * scale)
        tensor, done = self._image_memory((len(layers), channels, height, width), torch.uint8 if later else dtype)
        self._image_columns.append((ImageColumn(layers, tensor, converts=later is None), done))
        if later is None:
            return tensor
        return Unconverted(tensor, later, [(layer.height, layer.width) if layer else (0, 0) for layer in layers])

    def labels(self, layers: Sequence[Layer | None], fill: int) -> torch.Tensor:
        """int64 (B, H, W). Each row is padded with its own ``fill``."""
        tensor = self._allocate((len(layers), *self.size), torch.int64)
        for drawings, layer, out in zip(self._drawings, layers, tensor.numpy()):
            if layer is None:
                out[...] = fill
            else:
                drawings.append(_Drawing(draw_labels, layer, out))
                fill_around(out, slice(layer.height), slice(layer.width), layer.fill)
        return tensor

    def values(self, layers: Sequence[Layer | None], example: Layer, axes: str) -> Any:
        """Stacked and padded, in the dtype of the pictures. ``axes`` is each row's order: "hw", "chw" or "hwc"."""
        column = ValuesColumn(layers, example, axes, (len(layers), *self.size), self._allocate)
        for row, drawings in enumerate(self._drawings):
            drawings.append(_Drawing(ValuesColumn.draw, column, row))
        return column

    def bitmaps(self, rows: Sequence[Sequence[Any]]) -> list[torch.Tensor]:
        """For each row, bool (n, H, W). An array that is this already is not copied."""
        is_ready = [isinstance(row, np.ndarray) and row.shape[1:] == self.size for row in rows]
        counts = [0 if ready else len(row) for row, ready in zip(rows, is_ready)]
        memory = self._allocate((sum(counts), *self.size), torch.bool).numpy()
        column = []
        for drawings, row, ready, out in zip(self._drawings, rows, is_ready, np.split(memory, np.cumsum(counts)[:-1])):
            if len(out):
                drawings.append(_Drawing(_draw_bitmaps, row, out))
            column.append(self.tensor(np.ascontiguousarray(row) if ready else out))
        return column

    def stack(self, values: Sequence[Any]) -> Any:
        """Numbers, or arrays of one shape, as ``DataLoader`` stacks them."""
        return collate_items(values, self._allocate)

    @staticmethod
    def tensor(array: np.ndarray) -> torch.Tensor:
        """A tensor on the array's memory."""
        tensor = torch.from_numpy(array if array.flags.writeable else array.copy())
        return tensor if array.size else allocate_new(array.shape, tensor.dtype)  # NumPy gives empty arrays odd strides

    def _image_memory(self, shape: tuple[int, ...], dtype: torch.dtype) -> tuple[torch.Tensor, Collection[int]]:
        """Memory for the next column of images, and the rows that it holds already."""
        earlier = self._earlier
        candidates = earlier._tensors[len(self._tensors) :][:1] if earlier else []
        if earlier and candidates and candidates[0].shape == shape and candidates[0].dtype == dtype:
            self._tensors.append(candidates[0])
            return candidates[0], earlier._rendered
        self._tensors.append(self._allocate(shape, dtype))
        return self._tensors[-1], ()


def _draw_bitmaps(bitmaps: Any, out: np.ndarray) -> None:
    out[...] = False
    if isinstance(bitmaps, np.ndarray):
        out[:, : bitmaps.shape[1], : bitmaps.shape[2]] = bitmaps
        return
    for drawable, canvas in zip(bitmaps, out):
        draw_bitmap(drawable, canvas)


def _join_schemas(samples: Sequence[LazySample], examples: Mapping[str, Example]) -> dict[str, Kind]:
    schemas = {id(sample.schema): sample.schema.kinds for sample in samples}.values()
    if len({len(sample.branches or ()) for sample in samples}) > 1:
        raise MixfeedError("Parts that share batches must have the same number of views.")
    kinds = join_kinds(schemas)
    for name, example in examples.items():
        if name not in kinds or kinds[name]._is_absent:
            kinds[name] = example.kind
    return {name: kind._declared or kind for name, kind in kinds.items()}


def join_kinds(schemas: Collection[Mapping[str, Kind]]) -> dict[str, Kind]:
    """For each field of any schema, the kind that can hold all its values."""
    kinds: dict[str, Kind] = {}
    for schema in schemas:
        for name, kind in schema.items():
            if kinds.setdefault(name, kind) is not kind:
                kinds[name] = _wider_kind(name, kinds[name], kind)
    return kinds


def _wider_kind(name: str, first: Kind, second: Kind) -> Kind:
    for kind, other in ((second, first), (first, second)) if first._is_absent else ((first, second), (second, first)):
        if kind._can_collate(other):
            return kind
    raise MixfeedError(
        f"{name!r} is {first!r} in one row and {second!r} in another. Give it one kind with sources.Dataset(fields=)."
    )


def _pairs(pairs: list[tuple[int, int]]) -> np.ndarray:
    return np.fromiter(itertools.chain.from_iterable(pairs), np.int64).reshape(-1, 2)


def _floats(rows: Sequence[Sequence[float]]) -> torch.Tensor:
    values = np.fromiter(itertools.chain.from_iterable(rows), np.float32)
    return torch.from_numpy(values + 0)  # a flip's -0.0 becomes 0.0


def _rounded_up(length: int, multiple: int) -> int:
    return length + -length % multiple
