"""Keyed hashing, the only origin of randomness in mixfeed.

NumPy does not promise stable streams, so these few lines are ours. Saved states rely on their never changing.
"""

from __future__ import annotations

import hashlib
from typing import Any

_MASK = 2**64 - 1
_GOLDEN = 0x9E3779B97F4A7C15


def named_key(*words: int | str) -> int:
    """A 64-bit key for a tuple such as ``(seed, "part", name)``."""
    digest = hashlib.blake2b(ascii(words).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little")


def mix(x: Any) -> Any:
    """A bijection on 64 bits with full avalanche (SplitMix64's constants). Takes an int or a uint64 array."""
    x = ((x ^ (x >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
    x = ((x ^ (x >> 27)) * 0x94D049BB133111EB) & _MASK
    return x ^ (x >> 31)


def fold(key: Any, counter: Any) -> Any:
    """The ``counter``-th child of ``key``. Either may be an int or a uint64 array."""
    return mix(key ^ salt(counter))


def salt(counter: Any) -> Any:
    return mix((counter + _GOLDEN) & _MASK)


class Generator:
    """The random numbers of one draw, all decided by its key."""

    __slots__ = ("_block", "_words")

    def __init__(self, key: int) -> None:
        self._block = key.to_bytes(8, "little")
        self._words: list[int] = []

    def bits(self) -> int:
        """64 random bits."""
        return (self._words or self._refill()).pop()

    def uniform(self, low: float = 0.0, high: float = 1.0) -> float:
        return low + (high - low) * ((self._words or self._refill()).pop() >> 11) * 2.0**-53

    def below(self, count: int) -> int:
        """One of ``0 .. count - 1``."""
        return (self._words or self._refill()).pop() % count

    def chance(self, p: float) -> bool:
        return (self._words or self._refill()).pop() < p * 2.0**64

    def _refill(self) -> list[int]:
        # One hash in C gives eight words for what mixing one costs in Python.
        self._block = hashlib.blake2b(self._block).digest()
        self._words = words = memoryview(self._block).cast("Q").tolist()
        return words
