"""How often each sample should come in a pass: repeat factors, class balance and sample weights."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_LARGEST_DENSE = 2**20


class Labels(NamedTuple):
    """The classes in each image: image ``i`` holds ``values[offsets[i]:offsets[i + 1]]``, repeats allowed."""

    values: np.ndarray
    offsets: np.ndarray

    @classmethod
    def one_each(cls, values: np.ndarray) -> Labels:
        """A negative value marks an image with no class."""
        labelled = values >= 0
        return cls(values[labelled], np.append(0, np.cumsum(labelled)))

    @classmethod
    def joined(cls, columns: Sequence[Labels]) -> Labels:
        """The labels of several sources' images, one source after another."""
        counts = np.concatenate([np.diff(labels.offsets) for labels in columns])
        return cls(np.concatenate([labels.values for labels in columns]), np.append(0, np.cumsum(counts)))

    def of_images(self, images: np.ndarray) -> Labels:
        """The labels of these images, in this order."""
        counts = np.diff(self.offsets)[images]
        offsets = np.append(0, np.cumsum(counts))
        shifts = np.repeat(self.offsets[images] - offsets[:-1], counts)
        return Labels(self.values[np.arange(offsets[-1]) + shifts], offsets)

    @property
    def are_sparse(self) -> bool:
        """Whether the labels are so large, as article numbers are, that a table by label would fill the memory."""
        return bool(self.values.max(initial=0) >= _LARGEST_DENSE)

    def compact(self) -> Labels:
        """With sparse labels replaced by their ranks."""
        return Labels(np.unique(self.values, return_inverse=True)[1], self.offsets) if self.are_sparse else self

    def images_per_class(self, weights: np.ndarray | None = None) -> np.ndarray:
        """For each class, the number (or the summed ``weights``) of the images that hold it."""
        counts = np.diff(self.offsets)
        images = np.repeat(np.arange(len(counts)), counts)
        classes = self.values
        if counts.max(initial=0) > 1:  # an image counts once for a class, however often it holds it
            span = int(classes.max()) + 1
            pairs = np.sort(images * span + classes)
            images, classes = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], span)
        return np.bincount(classes, None if weights is None else weights[images])

    def largest(self, per_class: np.ndarray, default: float) -> np.ndarray:
        """For each image, the largest of ``per_class`` among its classes, or ``default`` if it has none."""
        labelled = np.diff(self.offsets) > 0
        result = np.full(len(labelled), default, np.float64)
        if labelled.any():
            result[labelled] = np.maximum.reduceat(per_class[self.values], self.offsets[:-1][labelled])
        return result


def repeat_factors(labels: Labels, threshold: float) -> np.ndarray:
    """LVIS's rule: max(1, sqrt(threshold / share of images with the class)), for each image's rarest class."""
    frequency = np.maximum(labels.images_per_class(), 1) / (len(labels.offsets) - 1)
    return labels.largest(np.maximum(1.0, np.sqrt(threshold / frequency)), default=1.0)


def balancing_weights(labels: Labels) -> np.ndarray:
    """One over the number of images of each image's rarest class. Images with no class form a class of their own."""
    unlabelled = np.count_nonzero(np.diff(labels.offsets) == 0)
    return labels.largest(1 / np.maximum(labels.images_per_class(), 1), default=1 / max(1, int(unlabelled)))


def with_mean_one(weights: np.ndarray) -> np.ndarray:
    """Scale weights so that a pass stays as long as the source."""
    return weights * (len(weights) / math.fsum(weights))  # fsum rounds alike on every machine
