"""A JPEG's coded data as a stream of bits, the first of which is the highest of its byte.

In a file, each byte of 0xFF in that data is followed by a stuffed 0, which tells it from a marker. A stream has none.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types, uint64
from numba.extending import intrinsic

from mixfeed._pixels.decode.jpeg.markers import FIRST_RESTART
from mixfeed._pixels.kernel import borrower
from mixfeed._pixels.simd import address

CHUNK = 32
"""Bytes are moved this many at a time, so each buffer that is written needs as many to spare."""

_WORD = ir.VectorType(ir.IntType(8), 8)
_CHUNK = ir.VectorType(ir.IntType(8), CHUNK)


@intrinsic
def peek(_: Any, stream: Any, position: Any) -> Any:
    """At least 57 bits from ``position`` on, at the top of a word."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data, at = arguments
        eight = builder.load(address(context, builder, stream, data, builder.lshr(at, at.type(3)), _WORD), align=1)
        return builder.shl(builder.bswap(builder.bitcast(eight, at.type)), builder.and_(at, at.type(7)))

    return types.uint64(stream, types.int64), emit


@intrinsic
def _store_word(_: Any, stream: Any, index: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data, at, value = arguments
        eight = builder.bitcast(builder.bswap(value), _WORD)
        builder.store(eight, address(context, builder, stream, data, at, _WORD), align=1)

    return types.none(stream, types.int64, types.uint64), emit


@intrinsic
def _copy_chunk(_: Any, source: Any, index: Any, out: Any, out_index: Any) -> Any:
    """Copy a chunk, and count its bytes before the first 0xFF."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source_data, at, out_data, out_at = arguments
        chunk = builder.load(address(context, builder, source, source_data, at, _CHUNK), align=1)
        builder.store(chunk, address(context, builder, out, out_data, out_at, _CHUNK), align=1)
        are_ff = builder.icmp_unsigned("==", chunk, ir.Constant(_CHUNK, [0xFF] * CHUNK))
        return builder.zext(builder.cttz(builder.bitcast(are_ff, ir.IntType(CHUNK)), ir.IntType(1)(0)), at.type)

    return types.int64(source, types.int64, out, types.int64), emit


@borrower
def put(out: np.ndarray, position: int, bits: int) -> None:
    """Write the top 57 of ``bits`` at ``position``. What follows them is overwritten."""
    used = position & 7
    kept = uint64(out[position >> 3] & (0xFF00 >> used)) << 56
    _store_word(out, position >> 3, kept | uint64(bits) >> used)


@borrower
def copy_bits(stream: np.ndarray, start: int, stop: int, out: np.ndarray, position: int) -> int:
    """Returns the position in ``out`` after them."""
    put(out, position, peek(stream, start))
    index = (position >> 3) + 1
    at = start + 8 * index - position
    while at < stop:
        _store_word(out, index, peek(stream, at))
        index += 7
        at += 56
    return position + stop - start


@borrower
def unstuff(data: np.ndarray, at: int, stream: np.ndarray, ends: np.ndarray) -> tuple[int, int]:
    """Make a stream of the coded data at ``at``. ``ends`` gets the bit at which each restart interval ends.

    Returns the number of intervals found, and where the marker is that ends the last.
    """
    size = 0
    count = 0
    while at + 1 < len(data):
        if at + CHUNK < len(data):
            plain = _copy_chunk(data, at, stream, size)
            if plain == CHUNK:  # a branch of its own, so that the next load need not wait for the count
                at += CHUNK
                size += CHUNK
                continue
            at += plain
            size += plain
        stream[size] = data[at]
        if data[at] != 0xFF:
            at += 1
            size += 1
        elif data[at + 1] == 0:
            at += 2
            size += 1
        elif data[at + 1] == FIRST_RESTART + count % 8 and count + 1 < len(ends):
            ends[count] = 8 * size
            count += 1
            at += 2
        else:
            break
    ends[count] = 8 * size
    return count + 1, at


@borrower
def stuff(stream: np.ndarray, size: int, out: np.ndarray, at: int) -> int:
    """Write ``size`` bytes of a stream at ``at``, as a file has them. Returns where they end."""
    index = 0
    while index < size:
        plain = _copy_chunk(stream, index, out, at)
        if plain == CHUNK:
            index += CHUNK
            at += CHUNK
            continue
        index += plain + 1
        at += plain + 1
        if index <= size:
            out[at] = 0
            at += 1
    return at - (index - size)
