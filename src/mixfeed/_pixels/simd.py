"""Short vectors for kernels, where LLVM's own vectoriser does not find them.

These are LLVM's portable vector types, so they compile to SSE, AVX or NEON alike. Arrays are flat and indices count
elements. ``NUMBA_BOUNDSCHECK=1`` checks every access, as it does for plain indexing.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

_BYTE, _INT, _FLOAT = ir.IntType(8), ir.IntType(32), ir.FloatType()


class Floats(types.Type):
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"mixfeed.Floats({lanes})")


@register_model(Floats)
class _FloatsModel(models.PrimitiveModel):
    def __init__(self, manager: Any, floats: Floats) -> None:
        super().__init__(manager, floats, ir.VectorType(_FLOAT, floats.lanes))


def address(context: Any, builder: Any, array_type: Any, array: Any, index: Any, vector: ir.VectorType) -> Any:
    array = context.make_array(array_type)(context, builder, array)
    if context.enable_boundscheck:
        for element in (index, builder.add(index, index.type(vector.count - 1))):
            cgutils.do_boundscheck(context, builder, element, array.nitems)
    return builder.bitcast(builder.gep(array.data, [index]), vector.as_pointer())


def _shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INT, len(lanes)), lanes))


def _multiply_add(builder: Any, running: Any, scalar: Any, values: Any) -> Any:
    weights = _shuffle(builder, builder.insert_element(running, scalar, _INT(0)), [0] * running.type.count)
    return builder.fadd(running, builder.fmul(weights, values, flags=["contract"]), flags=["contract"])


def _clamp(builder: Any, vector: Any) -> Any:
    for comparison, bound in ((">", 0.0), ("<", 255.0)):
        bounds = ir.Constant(vector.type, [bound] * vector.type.count)
        vector = builder.select(builder.fcmp_ordered(comparison, vector, bounds), vector, bounds)
    return vector


@intrinsic(prefer_literal=True)
def zeros(_: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return ir.Constant(ir.VectorType(_FLOAT, lanes.literal_value), [0.0] * lanes.literal_value)

    return Floats(lanes.literal_value)(lanes), emit


@intrinsic
def add_product(_: Any, total: Any, weight: Any, source: Any, index: Any) -> Any:
    """``total + weight * source[index : index + lanes]``, from a float32 or a uint8 array."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        running, scalar, data, at = arguments
        stored = ir.VectorType(_BYTE if source.dtype == types.uint8 else _FLOAT, total.lanes)
        values = builder.load(address(context, builder, source, data, at, stored), align=1)
        if source.dtype == types.uint8:
            values = builder.uitofp(values, running.type)
        return _multiply_add(builder, running, scalar, values)

    return total(total, types.float32, source, types.intp), emit


@intrinsic
def add_scaled(_: Any, total: Any, weight: Any, vector: Any) -> Any:
    """``total + weight * vector``."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        running, scalar, values = arguments
        return _multiply_add(builder, running, scalar, values)

    return total(total, types.float32, vector), emit


@intrinsic
def store_clamped(_: Any, floats: Any, index: Any, vector: Any) -> Any:
    """``floats[index : index + lanes] = clip(vector, 0, 255)``."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data, at, values = arguments
        builder.store(_clamp(builder, values), address(context, builder, floats, data, at, values.type), align=4)

    return types.none(floats, types.intp, vector), emit


@intrinsic
def store_rounded(_: Any, levels: Any, index: Any, vector: Any) -> Any:
    """``levels[index : index + lanes] = round(clip(vector, 0, 255))``, into a uint8 array."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data, at, values = arguments
        raised = builder.fadd(values, ir.Constant(values.type, [0.5] * vector.lanes))
        whole = builder.fptosi(raised, ir.VectorType(_INT, vector.lanes))
        for comparison, bound in ((">", 0), ("<", 255)):  # as integers, since narrowing them saturates for free
            bounds = ir.Constant(whole.type, [bound] * vector.lanes)
            whole = builder.select(builder.icmp_signed(comparison, whole, bounds), whole, bounds)
        narrow = builder.trunc(whole, ir.VectorType(_BYTE, vector.lanes))
        builder.store(narrow, address(context, builder, levels, data, at, narrow.type), align=1)

    return types.none(levels, types.intp, vector), emit


def _splitter(direction: int) -> Any:
    @intrinsic
    def split(_: Any, planes: Any, index: Any, plane_size: Any, rgb: Any, rgb_index: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            out, at, stride, source, source_at = arguments
            pixels = builder.load(address(context, builder, rgb, source, source_at, ir.VectorType(_BYTE, 48)), align=1)
            for channel in range(3):
                levels = _shuffle(builder, pixels, list(range(channel, 48, 3))[::direction])
                builder.store(levels, address(context, builder, planes, out, at, levels.type), align=1)
                at = builder.add(at, stride)

        return types.none(planes, types.intp, types.intp, rgb, types.intp), emit

    return split


split_16_pixels = _splitter(1)
"""Deal 16 interleaved pixels from ``rgb[rgb_index:]`` out to ``planes[index + channel * plane_size:]``."""
split_16_pixels_mirrored = _splitter(-1)


@intrinsic
def pointer_to(_: Any, location: Any) -> Any:
    """An address as the pointer that ``numba.carray`` takes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], cgutils.voidptr_t)

    return types.voidptr(types.int64), emit
