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
from mixfeed._sample.drawing import filter_of, pixels_of
from mixfeed._sample.frames import lengthen
from mixfeed._sample.geometry import Window
from mixfeed._sample.layers import (
    HALVES,
    RGB,
    Layer,
    PixelType,
    bits,
    distinct_kinds,
    frame_of,
    pixel_type,
    torch_dtype,
    working_dtype,
)
from mixfeed._sample.operations import FloatFormat
from mixfeed._sample.renderer import Progress, Renderer
from mixfeed._sample.sample import Sample
from mixfeed._sample.stacking import Allocate, allocate_new, stack_items
from mixfeed._sample.views import with_views
from mixfeed.fields._arrays import has_rows, is_array, is_tensor
from mixfeed.fields._frames import PerFrame
from mixfeed.fields._kind import Kind, Plain, Points, Raster, Size
from mixfeed.fields._labels import Label, SoftLabel
from mixfeed.fields._nested import Nested
from mixfeed.fields._rasters import AlignedViews, Views, as_drawables
from mixfeed.fields._schema import Absent, Schema, join_kinds

SAME_NUMBER_OF_VIEWS = "All samples of a part must have the same number of views."


class Example(NamedTuple):
    """A field that a batch must have even if none of its rows does.

    Attributes:
        value: Some sample's. For ``views``, a ``ViewExample`` for each.
        stacks: False if it cannot be stacked in some batches, and so is a list in all.
    """

    kind: Kind
    value: Any
    stacks: bool = True


class ViewExample(NamedTuple):
    """A view that a batch must have even if it is padding in every row.

    Attributes:
        fields: Its image too.
        size: The batch's height and width in that case.
    """

    image_name: str
    fields: Mapping[str, Example]
    size: Size


_Drawer = Callable[[Renderer, int], None]
"""Draws one row of a column."""


class Table:
    """The columns are laid out when the table is made, and are whole after ``render`` and ``complete``.

    Args:
        samples: Finished samples.
        allocate: Gives the memory for large columns.
        examples: The fields of all parts that may share the batch.
        convert_later: Leave images as ``Unconverted`` where that is possible.
        pad_to_multiple: Pad heights and widths up to a multiple of this.
        placed: Add the columns ``content`` and ``affine``.
        earlier: A table of the same rows, some of which failed and have been replaced. Its other images are kept if
            the layout is still the same.
        empty_size: The height and width if every row is a view's padding.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        allocate: Allocate = allocate_new,
        *,
        examples: Mapping[str, Example] | None = None,
        convert_later: bool = False,
        pad_to_multiple: int = 1,
        placed: bool = False,
        earlier: Table | None = None,
        empty_size: Size = (0, 0),
    ) -> None:
        examples = examples or {}
        self._view_examples: Sequence[ViewExample] = ()
        if "views" in examples and isinstance(examples["views"].kind, Views):
            kind, self._view_examples, _ = examples["views"]
            options: dict[str, Any] = {
                "are_aligned": type(kind) is AlignedViews,
                "moved": self._view_examples[0].fields,
            }
            samples = [with_views(sample, len(self._view_examples), **options) for sample in samples]
        self._schemas = list(dict.fromkeys([sample.schema for sample in samples]))
        self._frames: tuple[int, ...] = ()
        """The axis that clips have before a still's."""
        expected_frames = examples.get("frames")
        if any(schema.is_clip for schema in self._schemas) or (
            expected_frames and expected_frames.kind.frame_axis == 0
        ):
            length = max(sample.length for sample in samples)
            self._frames = (max(length, len(expected_frames.value)) if expected_frames else length,)
            samples = [as_clip(sample, *self._frames) for sample in samples]
            self._schemas = list(dict.fromkeys([sample.schema for sample in samples]))
        self._samples = samples
        self._views: list[Table] = []
        self._placed = placed
        self._allocate = allocate
        self._convert_later = convert_later
        self._multiple = pad_to_multiple
        self._earlier = earlier
        self._tensors: list[torch.Tensor] = []
        self._drawers: list[_Drawer] = []
        self._rendered: set[int] = set()
        sizes = _pairs([sample.size for sample in samples])
        height, width = sizes.max(axis=0).tolist() if sizes.any() else empty_size
        self._size = _rounded_up(height, pad_to_multiple), _rounded_up(width, pad_to_multiple)
        self.kinds = self._kinds(examples)
        self._columns = {name: self._column(name, kind, examples.get(name)) for name, kind in self.kinds.items()}
        self._columns["size"] = torch.from_numpy(sizes)
        self._columns["original_size"] = torch.from_numpy(_pairs([sample.original_size for sample in samples]))
        if placed:
            affines, contents = zip(*(sample.placement for sample in samples))
            self._columns.setdefault("content", _floats(contents).reshape(-1, 4))
            self._columns.setdefault("affine", _floats(affines).reshape(-1, 2, 3))
        self._earlier = None

    def render(self, progress: Progress | None = None) -> dict[int, Exception]:
        """Draw every row, and return those that failed."""
        renderer = Renderer(progress)
        for row in range(len(self._samples)):
            renderer.begin_row(row)
            try:
                for draw in self._drawers:
                    draw(renderer, row)
            except Exception as error:
                renderer.fail(error)
        failures = renderer.run()
        for table in (self, *self._views):
            table._rendered = set(range(len(self._samples))) - failures.keys()
        return failures

    def complete(self) -> dict[str, Any]:
        """The batch, once every row has been rendered."""
        if any(schema.bitmaps or schema.nested for schema in self._schemas):
            for row, sample in enumerate(self._samples):
                self._drop_cut_off_objects(row, sample)
                self._pack(row, sample)
        if self._views:
            fields = [table.complete() for table in self._views]
            names = [view.image_name for view in self._view_examples or self._schemas_of_views]
            self._columns["views"] = [own.pop(name) for own, name in zip(fields, names)]
            if self._placed or any(len(table.kinds) > 1 for table in self._views):
                self._columns["view_fields"] = fields
        nested = [f"{name}." for name, kind in self.kinds.items() if isinstance(kind, Nested)]
        return {name: column for name, column in self._columns.items() if not str(name).startswith(tuple(nested))}

    def _kinds(self, examples: Mapping[str, Example]) -> dict[str, Kind]:
        if any(schema.has_views for schema in self._schemas):
            counts = {len(one.views) for one in self._samples} | ({len(self._view_examples)} - {0})
            if len(counts) > 1:
                raise MixfeedError(f"{SAME_NUMBER_OF_VIEWS} These have {sorted(counts)}.")
        expected = {name: example.kind for name, example in examples.items()}
        kinds = join_kinds([*(schema.kinds for schema in self._schemas), expected])
        return {name: kind.kind if type(kind) is Absent else kind for name, kind in kinds.items()}

    # Laying columns out.

    def _column(self, name: str, kind: Kind, expected: Example | None) -> Any:
        values = [sample.values.get(name) for sample in self._samples]
        example: Any = next((value for value in values if value is not None), expected and expected.value)
        if isinstance(kind, Views):
            return self._lay_out_views(values)
        if isinstance(kind, Raster):
            if kind.per_object:
                return self._bitmaps([[] if value is None else value for value in values])
            return (self._images if kind.is_image else self._maps)(name, kind, values, example)
        column = kind.collate(values, example)
        if isinstance(column, np.ndarray):
            return _tensor(column)
        if kind.per_object or isinstance(kind, Points):
            if kind.frame_axis == 1:  # a row without objects may not tell how many frames it has
                column = [value if len(value) else _no_tracks(value, *self._frames) for value in column]
            return [_own_copy(value) for value in column]
        stacks = isinstance(kind, Plain) and kind.stacks and (expected is None or expected.stacks)
        return stack_items(column, self._allocate) if stacks and can_stack(column) else column

    def _lay_out_views(self, rows: Sequence[Any]) -> None:
        """Each view is a table of its own, and is drawn with this one."""
        options: dict[str, Any] = {"convert_later": self._convert_later, "pad_to_multiple": self._multiple}
        for number, views in enumerate(zip(*rows)):
            earlier = self._earlier._views[number] if self._earlier else None
            if self._view_examples:
                _, options["examples"], options["empty_size"] = self._view_examples[number]
            self._views.append(Table(views, self._allocate, placed=self._placed, earlier=earlier, **options))
            self._drawers += self._views[-1]._drawers

    @property
    def _schemas_of_views(self) -> list[Schema]:
        return [view.schema for view in self._samples[0].views]

    def _images(self, name: str, kind: Raster, layers: Sequence[Layer | None], example: Layer) -> Any:
        """(B, C, H, W) or (B, T, C, H, W), padded with 0."""
        frames = self._frames
        if frames and kind.is_of_middle_frame:  # which stands in every place
            frames = ()
            layers = [frame_of(layer, 0) for layer in layers]
        present = [layer for layer in layers if layer is not None]
        if not present:
            present = [Layer(example.source, Window(*self._size).scaled(kind.upscale), format=example.format)]
        channels, dtype = pixels = pixel_type(name, present)
        height = _rounded_up(max(layer.height for layer in present), self._multiple * kind.upscale)
        width = _rounded_up(max(layer.width for layer in present), self._multiple * kind.upscale)
        if dtype not in HALVES and torch_dtype(working_dtype(dtype)) != dtype:  # the core cannot write this dtype
            return self._values(kind, layers, pixels, "chw", (height, width), frames)
        later = _common_rgb_format(present) if self._convert_later else None
        dtype = torch.uint8 if later else dtype
        tensor, done = self._image_memory((len(layers), *frames, channels, height, width), dtype)
        memory = bits(tensor)

        def draw(renderer: Renderer, row: int) -> None:
            if row not in done:
                renderer.image(layers[row], memory[row], dtype, later is None)

        self._drawers.append(draw)
        if later is None:
            return tensor
        return Unconverted(tensor, later, [(layer.height, layer.width) if layer else (0, 0) for layer in layers])

    def _maps(self, name: str, kind: Raster, layers: Sequence[Layer | None], example: Layer | None) -> torch.Tensor:
        types = {pixels_of(kind, layer) for layer in (*layers, example) if layer is not None}
        types = types or {pixels_of(kind, Layer(Planes(np.zeros((kind.channels, 1, 1), np.float32)), Window(1, 1)))}
        if len(types) > 1:
            raise MixfeedError(
                f"The rows of {name!r} differ in channels or dtype: {sorted(str(tuple(own)) for own in types)}. "
                "Give it the same in every sample, or declare it as InstanceMasks() if it has a mask for each object."
            )
        pixels = types.pop()
        axes = next((own.axes for schema in self._schemas if (own := schema.maps.get(name)) and own.axes), kind.axes)
        if axes is None or (axes == "hw" and pixels.channels > 1):
            axes = "hw" if pixels.channels == 1 else "chw"
        return self._values(kind, layers, pixels, axes, self._size, self._frames)

    def _values(
        self,
        kind: Raster,
        layers: Sequence[Layer | None],
        pixels: PixelType,
        axes: str,
        size: tuple[int, int],
        frames: tuple[int, ...],
    ) -> torch.Tensor:
        """Stacked, with each row in the order of ``axes`` and padded with its own fill."""
        lengths = {"c": pixels.channels, "h": size[0], "w": size[1]}
        tensor = self._allocate((len(layers), *frames, *(lengths[axis] for axis in axes)), pixels.dtype)
        memory = bits(tensor)
        memory = memory[..., None, :, :] if axes == "hw" else np.moveaxis(memory, axes.index("c") - 3, -3)
        filter = filter_of(kind)

        def draw(renderer: Renderer, row: int) -> None:
            layer = layers[row]
            fill = kind.fill if layer is None or layer.fill is None else layer.fill
            renderer.values(layer, memory[row], pixels, filter, fill)

        self._drawers.append(draw)
        return tensor

    def _bitmaps(self, rows: Sequence[Sequence[Any]]) -> list[torch.Tensor]:
        """For each row, bool (n, H, W). An array that is this already is not copied."""
        is_ready = [isinstance(row, np.ndarray) and row.shape[1:] == (*self._frames, *self._size) for row in rows]
        counts = [0 if ready else len(row) for row, ready in zip(rows, is_ready)]
        memory = self._allocate((sum(counts), *self._frames, *self._size), torch.bool).numpy()
        outs = np.split(memory, np.cumsum(counts)[:-1])

        def draw(renderer: Renderer, row: int) -> None:
            for bitmap, out in zip(() if is_ready[row] else as_drawables(rows[row]), outs[row]):
                renderer.bitmap(bitmap, out)

        self._drawers.append(draw)
        return [_tensor(np.ascontiguousarray(row) if ready else out) for row, ready, out in zip(rows, is_ready, outs)]

    def _image_memory(self, shape: tuple[int, ...], dtype: torch.dtype) -> tuple[torch.Tensor, Collection[int]]:
        """Memory for the next column of images, and the rows that it holds already."""
        earlier = self._earlier
        candidates = earlier._tensors[len(self._tensors) :][:1] if earlier else []
        if earlier and candidates and candidates[0].shape == shape and candidates[0].dtype == dtype:
            self._tensors.append(candidates[0])
            return candidates[0], earlier._rendered
        self._tensors.append(self._allocate(shape, dtype))
        return self._tensors[-1], ()

    # Once the pixels are drawn.

    def _drop_cut_off_objects(self, row: int, sample: Sample) -> None:
        """A crop may leave some of an object's box and none of its mask, which shows only now."""
        name = next((name for name, kind in sample.schema.bitmaps.items() if not kind.group), None)
        if name is None or sample.visibility is None:
            return
        masks = self._columns[name][row].numpy()
        is_lost = sample.may_be_cut_off()
        is_lost[is_lost] = [_is_blank(masks[tuple(place)]) for place in np.argwhere(is_lost)]
        if is_lost.any():
            stays = ~is_lost
            if sample.schema.is_clip:
                self._columns["visible"][row] &= torch.from_numpy(stays)
                for field in {sample.schema.leaders[""], "boxes"} & self._columns.keys():
                    self._columns[field][row][torch.from_numpy(is_lost)] = 0
                stays = self._columns["visible"][row].numpy().any(axis=1)
            if not stays.all():
                sample.check_none_is_per_object(len(masks))
            kept = np.flatnonzero(stays)
            for field in sample.schema.objects[""]:
                self._columns[field][row] = sample.schema[field].select(self._columns[field][row], kept)

    def _pack(self, row: int, sample: Sample) -> None:
        for name, nested in sample.schema.nested.items():
            if nested.moves:
                moved = [self._columns[member.field][row] for member in nested.members]
                self._columns[name][row] = nested.pack(sample.values[name], moved, sample.size)


def render(sample: Sample, *, placed: bool = False) -> dict[str, Any]:
    """Finish the sample, and give it as users see it: one row of a batch. ``placed`` adds content and affine."""
    sample.finish()
    table = Table([sample], placed=placed)
    for error in table.render().values():
        raise error
    return _row_of(sample, table.complete())


def _row_of(sample: Sample, columns: Mapping[str, Any]) -> dict[str, Any]:
    """From the columns of a table that has only this sample."""
    kinds = sample.schema.kinds
    row = {}
    for name, column in columns.items():
        if name == "view_fields" and sample.views:
            row[name] = [_row_of(view, fields) for view, fields in zip(sample.views, column)]
        elif name not in kinds:
            row[name] = column[0]
        elif name in sample.values:  # a shard's sample may lack a member that others have
            row[name] = _value_of(kinds[name], column, sample.values[name])
    return row


def _value_of(kind: Kind, column: Any, value: Any) -> Any:
    if isinstance(kind, Views):
        return [view[0] for view in column]
    is_untouched = (
        isinstance(kind, Plain) and not kind.per_object and not isinstance(kind, (Nested, SoftLabel, PerFrame))
    )
    return value if is_untouched and not (type(kind) is Label and type(value) is int) else column[0]


def as_clip(sample: Sample, length: int) -> Sample:
    """A finished sample with its last frame repeated up to this length. A still is a clip of one frame."""
    if not sample.schema.is_clip or sample.length != length:
        sample = sample.copy()
        lengthen(sample, length)
    return sample


def _no_tracks(value: Any, length: int = 0) -> Any:
    return np.empty((0, length, *value.shape[2:]), value.dtype) if isinstance(value, np.ndarray) else value


def can_stack(values: Sequence[Any]) -> bool:
    """Whether they are all numbers, or numeric arrays of one shape."""
    are_numbers = all(isinstance(value, (int, float, np.number)) or _is_numeric_array(value) for value in values)
    return are_numbers and len({np.shape(value) for value in values}) == 1


def _is_numeric_array(value: Any) -> bool:
    return is_array(value) and (is_tensor(value) or value.dtype.kind in "biufc")


def _is_blank(mask: np.ndarray) -> bool:
    flat = mask.ravel()
    return not flat[flat.argmax()]  # which stops at the first pixel


def _own_copy(value: Any) -> Any:
    """A batch must not share memory with a dataset."""
    if is_tensor(value):
        return value.clone()
    if isinstance(value, np.ndarray):
        return _tensor(np.array(value)) if value.dtype.kind in "biufc" else value.tolist()
    return list(value) if has_rows(value) else value


def _tensor(array: np.ndarray) -> torch.Tensor:
    """A tensor on the array's memory."""
    tensor = torch.from_numpy(array if array.flags.writeable else array.copy())
    return tensor if array.size else allocate_new(array.shape, tensor.dtype)  # NumPy gives empty arrays odd strides


def _common_rgb_format(layers: Sequence[Layer]) -> FloatFormat | None:
    """The conversion that can be left to the batch's receiver, if all rows have the same."""
    format = layers[0].format
    alike = all(kind == (RGB, format) for kind in distinct_kinds(layers))
    return format if alike and format is not None and not format.luma else None


def _pairs(pairs: list[tuple[int, int]]) -> np.ndarray:
    return np.fromiter(itertools.chain.from_iterable(pairs), np.int64).reshape(-1, 2)


def _floats(rows: Sequence[Sequence[float]]) -> torch.Tensor:
    values = np.fromiter(itertools.chain.from_iterable(rows), np.float32)
    return torch.from_numpy(values + 0)  # a flip's -0.0 becomes 0.0


def _rounded_up(length: int, multiple: int) -> int:
    return length + -length % multiple
