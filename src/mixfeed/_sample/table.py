"""Finished samples to the columns of a batch. Pixels are drawn straight into the batch's own memory."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from mixfeed._base.errors import MixfeedError
from mixfeed._decode.picture import Planes
from mixfeed._sample.deferred import Unconverted
from mixfeed._sample.items import Allocate, allocate_new, collate_items
from mixfeed._sample.kind import Kind
from mixfeed._sample.layer import Layer
from mixfeed._sample.operations import FloatFormat
from mixfeed._sample.pixel_types import HALVES, RGB, bits, distinct_kinds, pixel_type, torch_dtype, working_dtype
from mixfeed._sample.renderer import Progress, Renderer
from mixfeed._sample.sample import LazySample
from mixfeed._sample.values import ValuesColumn


class Example(NamedTuple):
    """A field that a batch must have even if none of its rows does."""

    kind: Kind
    value: Any


_Drawer = Callable[[Renderer, int], None]
"""Draws one row of a column."""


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
        self._drawers: list[_Drawer] = []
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

    def render(self, progress: Progress | None = None) -> dict[int, Exception]:
        """Draw every row, and return those that failed."""
        renderer = Renderer(progress)
        for row in range(len(self.samples)):
            renderer.begin_row(row)
            try:
                for draw in self._drawers:
                    draw(renderer, row)
            except Exception as error:
                renderer.fail(error)
        failures = renderer.run()
        self._rendered = set(range(len(self.samples))) - failures.keys()
        return failures

    def complete(self, *, nested: bool = True) -> dict[str, Any]:
        """The batch, once every row has been rendered. With ``nested=False``, nested targets stay in pieces."""
        columns = dict(self.columns)
        for name, kind in self.kinds.items():
            if nested and kind._is_nested:
                kind._complete(name, columns, self)
        return columns

    # What kinds make their columns with.

    def images(self, layers: Sequence[Layer | None], example: Layer, scale: int = 1) -> torch.Tensor | Unconverted:
        """(B, C, H, W), padded with 0. ``scale`` is their size over the first image's."""
        present = [layer for layer in layers if layer is not None] or [example]
        channels, dtype = pixel_type(self.name, present)
        later = _common_rgb_format(present) if self._convert_later else None
        height = _rounded_up(max(layer.height for layer in present), self._multiple * scale)
        width = _rounded_up(max(layer.width for layer in present), self._multiple * scale)
        if dtype not in HALVES and torch_dtype(working_dtype(dtype)) != dtype:  # the core cannot write this dtype
            return self.values(layers, example, "chw", (height, width))
        dtype = torch.uint8 if later else dtype
        tensor, done = self._image_memory((len(layers), channels, height, width), dtype)
        memory = bits(tensor)

        def draw(renderer: Renderer, row: int) -> None:
            if row not in done:
                renderer.image(layers[row], memory[row], dtype, later is None)

        self._drawers.append(draw)
        if later is None:
            return tensor
        return Unconverted(tensor, later, [(layer.height, layer.width) if layer else (0, 0) for layer in layers])

    def labels(self, layers: Sequence[Layer | None], fill: int) -> torch.Tensor:
        """int64 (B, H, W). Each row is padded with its own ``fill``."""
        tensor = self._allocate((len(layers), *self.size), torch.int64)
        memory = tensor.numpy()[:, None]
        self._drawers.append(lambda renderer, row: renderer.labels(layers[row], memory[row], fill))
        return tensor

    def values(
        self, layers: Sequence[Layer | None], example: Layer, axes: str, size: tuple[int, int] | None = None
    ) -> torch.Tensor:
        """Stacked and padded, in the dtype of the pictures. ``axes`` is each row's order: "hw", "chw" or "hwc"."""
        column = ValuesColumn(layers, example, axes, (len(layers), *(size or self.size)), self._allocate)
        self._drawers.append(lambda renderer, row: column.draw(row))
        return column.tensor

    def bitmaps(self, rows: Sequence[Sequence[Any]]) -> list[torch.Tensor]:
        """For each row, bool (n, H, W). An array that is this already is not copied."""
        is_ready = [isinstance(row, np.ndarray) and row.shape[1:] == self.size for row in rows]
        counts = [0 if ready else len(row) for row, ready in zip(rows, is_ready)]
        memory = self._allocate((sum(counts), *self.size), torch.bool).numpy()
        outs = np.split(memory, np.cumsum(counts)[:-1])

        def draw(renderer: Renderer, row: int) -> None:
            for bitmap, out in zip(rows[row], outs[row]):
                renderer.bitmap(Planes(bitmap[None]) if isinstance(bitmap, np.ndarray) else bitmap, out[None])

        self._drawers.append(draw)
        return [
            self.tensor(np.ascontiguousarray(row) if ready else out) for row, ready, out in zip(rows, is_ready, outs)
        ]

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


def _common_rgb_format(layers: Sequence[Layer]) -> FloatFormat | None:
    """The conversion that can be left to the batch's receiver, if all rows have the same."""
    format = layers[0].format
    alike = all(kind == (RGB, format) for kind in distinct_kinds(layers))
    return format if alike and format is not None and not format.luma else None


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
