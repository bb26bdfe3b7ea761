"""The compiled core: decoding JPEGs, unfiltering PNGs, and drawing. ``interface.pyi`` says what it offers.

It is built once for each instruction set, and all builds give the same bits.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mixfeed._core import interface as core
else:
    from mixfeed._core import portable as core

    if core.can_run_avx2():
        from mixfeed._core import avx2 as core

__all__ = ["core"]
