"""Mixing a row with a neighbour in the global batch."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from mixfeed._base.arguments import check_int, check_number, check_positive
from mixfeed._base.errors import MixfeedError
from mixfeed._sample.edited import Blend
from mixfeed._sample.joining import editable_images, join_objects, paste_over
from mixfeed._sample.sample import LazySample
from mixfeed._sample.window import BLACK
from mixfeed.fields._arrays import as_array
from mixfeed.fields._plain import NO_LABEL, Mixture, SoftLabel
from mixfeed.transforms._base import Geometry
from mixfeed.transforms._draw import Draw

_LABEL = "label"
_SOFT_LABEL = SoftLabel()


class Mixer(Geometry):
    _needs_levels = False
    _mixes = True
    _has_demands = True

    def __init__(self, alpha: float = 1.0, *, num_classes: int | None = None, label_smoothing: float = 0) -> None:
        self.alpha = check_positive("alpha", alpha)
        self.num_classes = None if num_classes is None else check_int("num_classes", num_classes, least=1)
        self.label_smoothing = check_number("label_smoothing", label_smoothing, least=0, most=1)

    def _mix(self, sample: LazySample, mate: LazySample, share: float, draw: Draw) -> float:
        """Mix the pixels. ``share`` is the part that the sample should keep, and the result the part that it kept."""
        raise NotImplementedError

    def _check(self, sample: LazySample) -> None:
        has_targets = any(not kind._is_image for _, kind in sample.schema.moving) or sample.may_lack_fields
        if not has_targets and not _has_class(sample):
            raise MixfeedError(
                f"{type(self).__name__} needs a 'label' or objects, but these samples have only {list(sample.values)}. "
                "Give them labels, or remove it."
            )
        self._soften(sample.copy())

    def _soften(self, sample: LazySample) -> None:
        if not _has_class(sample) or type(sample.values[_LABEL]) is Mixture:
            return
        name = type(self).__name__
        if self.num_classes is None:
            raise MixfeedError(f"{name} needs num_classes=, to mix these samples' labels.")
        label = as_array(sample.values[_LABEL])
        shares = np.zeros(self.num_classes, np.float32)
        if label.shape == shares.shape:
            shares[:] = label
        elif label.shape == () and label.dtype.kind in "iu" and 0 <= label < self.num_classes:
            shares[label] = 1
        else:
            problem = "has no label" if label.shape == () and label == NO_LABEL else f"has the label {label.tolist()!r}"
            raise MixfeedError(f"{name} has num_classes={self.num_classes}, but a sample {problem}.")
        sample.add(_LABEL, _SOFT_LABEL, Mixture(shares, self.label_smoothing))

    def _apply(self, sample: LazySample, draw: Draw) -> None:
        self._soften(sample)
        if draw.setting.mate is None:  # the sample is itself only a partner
            return
        mate = draw.setting.mate.copy()
        if mate.size != sample.size:
            raise MixfeedError(
                f"{type(self).__name__} needs rows of one size, but has {sample.size} and {mate.size}. "
                "Resize or crop first."
            )
        share = self._mix(sample, mate, draw.beta(self.alpha), draw)
        labels = sample.values.get(_LABEL), mate.values.get(_LABEL)
        join_objects(sample, [mate])
        if type(labels[0]) is Mixture and type(labels[1]) is Mixture:
            shares = share * labels[0].shares + (1 - share) * labels[1].shares
            sample.values[_LABEL] = Mixture(shares, self.label_smoothing)


class MixUp(Mixer):
    """Blend each row with a neighbour from its own part in the global batch, so the world size changes nothing.

    ``label`` becomes float32 ``(B, num_classes)``, and the two rows' objects are joined. It may follow ``Normalize``.
    Each row draws its own share; inside ``PerStep``, a whole step has one.

    Args:
        alpha: The row keeps a share that is drawn from Beta(alpha, alpha).
        num_classes: Needed where samples have a ``label``.
        label_smoothing: The part of each label that is spread evenly over all classes.

    Example:
        ``MixUp(0.8, num_classes=1000, label_smoothing=0.1)``
    """

    def _check(self, sample: LazySample) -> None:
        super()._check(sample)
        _refuse_pixel_targets(sample)

    def _mix(self, sample: LazySample, mate: LazySample, share: float, draw: Draw) -> float:
        _refuse_pixel_targets(sample)
        mates_images = editable_images(mate)
        for name, image in editable_images(sample).items():
            sample.values[name] = image.with_edit(Blend(mates_images[name], share))
        return share


class CutMix(Mixer):
    """Paste a rectangle of a neighbouring row, with its masks and objects. The label's shares are those of the area.

    The arguments, and the choice of the neighbour, are those of ``MixUp``. An object that is wholly covered is dropped.

    Example:
        ``PerStep(RandomChoice([MixUp(0.8, num_classes=1000), CutMix(1.0, num_classes=1000)]))``
    """

    def _mix(self, sample: LazySample, mate: LazySample, share: float, draw: Draw) -> float:
        height, width = sample.size
        rows = _span(height, share, draw)
        columns = _span(width, share, draw)
        size = rows.stop - rows.start, columns.stop - columns.start
        paste_over(sample, mate, (rows, columns))
        boxes = sample.boxes()
        if boxes is not None:
            is_covered = (boxes[:, :2] >= (columns.start, rows.start)) & (boxes[:, 2:] <= (columns.stop, rows.stop))
            sample.keep_objects(np.flatnonzero(~is_covered.all(axis=1)))
        if mate.count_objects():  # cut them to the rectangle, and leave them where they are
            mate.crop(rows.start, columns.start, *size)
            mate.crop(-rows.start, -columns.start, height, width, BLACK)
            mate.flush()
        return 1 - size[0] * size[1] / (height * width)


def _span(length: int, share: float, draw: Draw) -> slice:
    middle = draw.below(length)
    reach = int(length * math.sqrt(1 - share) / 2)
    return slice(max(0, middle - reach), min(length, middle + reach))


def _has_class(sample: LazySample) -> bool:
    """The label of a detection dataset's item is its list or dict of objects."""
    label: Any = sample.values.get(_LABEL)
    is_target = label is not None and (sample.schema[_LABEL]._is_nested or sample.may_lack_fields)
    return label is not None and not is_target


def _refuse_pixel_targets(sample: LazySample) -> None:
    for name in sample.schema.pictures:
        if not sample.schema[name]._is_image:
            raise MixfeedError(f"MixUp cannot blend {name!r}, which has one value at each pixel. Use CutMix.")
