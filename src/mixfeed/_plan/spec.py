"""Everything that decides the order of samples."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from mixfeed._base.keys import named_key
from mixfeed._plan.stream import Stream, fixed_point


@dataclass(frozen=True)
class PartSpec:
    """What the order depends on of one part. It holds no source."""

    name: str
    length: int
    identity: str
    """A digest of the source's ids and labels, or "" where they are unknown."""
    sampling: str
    """A digest of whatever else decides the part's own order."""
    batch_size: int
    alone: bool
    """Whether the part's batches hold no other part."""
    weights: Mapping[int, float]
    """The weight from each of these steps on; 0 before the first."""
    streams: tuple[Stream, ...]
    """One for each aspect group."""
    former_identities: tuple[str, ...] = ()
    """What states of earlier releases hold for the same source."""
    earlier_reading: str = ""
    """The argument that makes the source what it was in earlier releases, if it is now read otherwise."""
    has_written_weight: bool = True
    """False if its weight follows from its length."""

    def weight_at(self, step: int) -> float:
        """The weight that was written for ``step``."""
        begun = [first for first in self.weights if first <= step]
        return self.weights[max(begun)] if begun else 0.0


@dataclass(frozen=True)
class Spec:
    """The parts, and the loader's arguments that bear on the order."""

    parts: tuple[PartSpec, ...]
    """Sorted by name, so that the order in which they were written has no effect."""
    seed: int
    mixing: str
    weight_unit: str
    aspect_edges: tuple[float, ...]


def make_streams(
    name: str,
    length: int,
    *,
    seed: int,
    factors: np.ndarray | None,
    groups: np.ndarray | None,
    group_count: int,
    shuffle: bool,
    replacement: bool,
    repeats: int = 1,
    runs: int = 1,
) -> tuple[tuple[Stream, ...], str]:
    """A part's streams, and the digest that tells whether another part samples in the same way."""
    if factors is not None:
        factors = fixed_point(factors)
    streams = []
    for group in range(group_count):
        members = None if groups is None else np.flatnonzero(groups == group)
        streams.append(
            Stream(
                length if members is None else len(members),
                named_key(seed, "stream", name, group),
                members=members,
                factors=factors if factors is None or members is None else factors[members],
                shuffle=shuffle,
                replacement=replacement,
                repeats=repeats,
                runs=runs,
            )
        )
    digest = hashlib.sha256(f"{shuffle} {replacement} {group_count}".encode())
    if repeats > 1:
        digest.update(f"repeats {repeats}".encode())
    if runs > 1:
        digest.update(f"runs {runs}".encode())
    for column in (factors, groups):
        digest.update(b"none" if column is None else column.astype("<i8", copy=False).data)
    return tuple(streams), digest.hexdigest()[:16]
