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
    return mix(key ^ mix((counter + _GOLDEN) & _MASK))


class Dice:
    """The random numbers of one draw, all decided by its key."""

    __slots__ = ("_state",)

    def __init__(self, key: int) -> None:
        self._state = key

    def bits(self) -> int:
        """64 random bits."""
        self._state = state = (self._state + _GOLDEN) & _MASK
        return mix(state)

    def uniform(self, low: float = 0.0, high: float = 1.0) -> float:
        return low + (high - low) * (self.bits() >> 11) * 2.0**-53

    def below(self, count: int) -> int:
        """One of ``0 .. count - 1``."""
        return self.bits() % count

    def chance(self, p: float) -> bool:
        return self.bits() < p * 2.0**64
