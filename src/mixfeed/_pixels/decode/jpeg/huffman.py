"""Huffman tables for stepping over a block's coefficients, which is several times quicker than decoding them.

A step is what one look at the stream tells, in 16 bits: how many bits to pass, how many coefficients those hold, and
whether they end the block. The fields do not overlap, so the sum of two steps is the step over both. In a DC table,
the count is instead the size of the difference.
"""

from __future__ import annotations

import numpy as np
from numba import int64, uint64

from mixfeed._pixels.decode.jpeg.bits import peek
from mixfeed._pixels.kernel import borrower

LONGEST_CODE = 16
DC_SIZES = 12
"""A difference between 8-bit blocks has up to 11 bits."""

_COUNT_SHIFT = 6
_LENGTH_MASK = 63
_ENDS_BLOCK = 256
_TOO_LONG = 64 << _COUNT_SHIFT  # overshoots any block, which sends its reader to the single steps
_SIXTEEN_ZEROS = 0xF0

# A table is one row of uint16, in four parts.
_SINGLE_BITS = 9
_JOINED_BITS = 12
_CODE_COUNTS = 1 << _SINGLE_BITS  # before it: one symbol's step by the next 9 bits, or 0 for a longer code
_STEPS = _CODE_COUNTS + LONGEST_CODE  # each symbol's, in the order of the codes
_JOINED = _STEPS + 256  # from 2**n on: the step over all the symbols whose codes lie in the next n bits
TABLE_SIZE = _JOINED + (2 << _JOINED_BITS)


@borrower
def build_table(data: np.ndarray, at: int, is_ac: bool, table: np.ndarray) -> bool:
    """From a file's definition: the number of codes of each length, and their symbols. False if it is not valid."""
    for index in range(_CODE_COUNTS):
        table[index] = 0
    code = 0
    number = 0
    for length in range(1, LONGEST_CODE + 1):
        count = int64(data[at + length - 1])
        table[_CODE_COUNTS + length - 1] = count
        if code + count >= 1 << length or number + count > 256:
            return False
        for _ in range(count):
            symbol = int64(data[at + LONGEST_CODE + number])
            if not is_ac and symbol >= DC_SIZES:
                return False
            coefficients = (symbol >> 4) + 1 if symbol & 15 or symbol == _SIXTEEN_ZEROS else _ENDS_BLOCK + 1
            step = length + (symbol & 15) + ((coefficients if is_ac else symbol) << _COUNT_SHIFT)
            table[_STEPS + number] = step
            if length <= _SINGLE_BITS:
                spare = _SINGLE_BITS - length
                for index in range(code << spare, (code + 1) << spare):
                    table[uint64(index)] = step
            code += 1
            number += 1
        code <<= 1
    if is_ac:
        _join_steps(table)
    return True


@borrower
def _join_steps(table: np.ndarray) -> None:
    """After a symbol, what is left of n bits is looked up in the part for fewer bits, which is done already."""
    table[_JOINED + 1] = 0
    for width in range(1, _JOINED_BITS + 1):
        out = _JOINED + (1 << width)
        stop = _JOINED + (2 << width)
        number = 0
        for length in range(1, width + 1):
            for _ in range(table[_CODE_COUNTS + length - 1]):
                step = table[_STEPS + number]
                left = 0 if step >> _COUNT_SHIFT & _ENDS_BLOCK else max(0, width - length_of(step))
                rest = _JOINED + (1 << left)
                for index in range(1 << (width - length)):
                    table[uint64(out + index)] = step + table[uint64(rest + (index & (1 << left) - 1))]
                out += 1 << (width - length)
                number += 1
        for index in range(out, stop):
            table[uint64(index)] = _TOO_LONG if width == _JOINED_BITS else 0


@borrower
def length_of(step: int) -> int:
    return int64(step) & _LENGTH_MASK


@borrower
def single_step(table: np.ndarray, bits: int) -> int:
    """The step over the symbol at the top of ``bits``. 0 if no code matches."""
    step = int64(table[bits >> (64 - _SINGLE_BITS)])
    if step:
        return step
    first_code = 0
    number = 0
    for length in range(1, LONGEST_CODE + 1):
        count = int64(table[_CODE_COUNTS + length - 1])
        place = int64(bits >> (64 - length)) - first_code
        if place < count:
            return int64(table[_STEPS + number + place])
        first_code = (first_code + count) << 1
        number += count
    return 0


@borrower
def dc_difference(step: int, bits: int) -> int:
    """The value that a DC table's ``step`` passes."""
    size = step >> _COUNT_SHIFT
    value = int64(bits >> 32) >> (32 - length_of(step)) & (1 << size) - 1
    return value if value >= (1 << size) >> 1 else value - (1 << size) + 1


@borrower
def skip_ac(stream: np.ndarray, position: int, bits: int, table: np.ndarray) -> int:
    """The position after a block's AC coefficients, of which ``bits`` has the first 16 bits or more. -1 if damaged."""
    done = 1
    while True:
        # The stream is read while the table is, so that neither load waits for the other.
        ahead = peek(stream, position)
        step = int64(table[uint64(_JOINED + (1 << _JOINED_BITS)) + (bits >> (64 - _JOINED_BITS))])
        count = done + (step >> _COUNT_SHIFT)
        if count >= 64:
            if count % _ENDS_BLOCK > 64:  # a block that is full has no end code, so the step ran into the next one
                step = single_step(table, bits)
                count = done + (step >> _COUNT_SHIFT)
                if not step or count % _ENDS_BLOCK > 64:
                    return -1
            if count >= 64:
                return position + length_of(step)
        done = count
        position += length_of(step)
        bits = ahead << length_of(step)
