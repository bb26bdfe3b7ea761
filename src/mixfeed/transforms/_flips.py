"""Flips and quarter turns, which resample nothing."""

from __future__ import annotations

from mixfeed._base.arguments import check_probability
from mixfeed._sample.sample import LazySample
from mixfeed.transforms._base import Geometry
from mixfeed.transforms._draw import Draw


class _Flip(Geometry):
    _needs_levels = False

    def __init__(self, p: float = 0.5) -> None:
        self.p = check_probability(p)


class RandomHorizontalFlip(_Flip):
    """Mirror left to right with probability ``p``. Left and right keypoints change places."""

    def _apply(self, sample: LazySample, draw: Draw) -> None:
        if draw.chance(self.p):
            sample.flip_horizontally()


class RandomVerticalFlip(_Flip):
    """Mirror top to bottom with probability ``p``. Left and right keypoints change places, as in any mirror."""

    def _apply(self, sample: LazySample, draw: Draw) -> None:
        if draw.chance(self.p):
            sample.flip_vertically()


class RandomDihedral(Geometry):
    """One of the eight flips and quarter turns, each as likely as the others. Height and width may change places."""

    _needs_levels = False

    def _apply(self, sample: LazySample, draw: Draw) -> None:
        symmetry = draw.below(8)
        if symmetry & 1:
            sample.flip_horizontally()
        if symmetry & 2:
            sample.flip_vertically()
        if symmetry & 4:
            sample.transpose()
