"""Several samples in one: partners that are drawn from the row's part, and its neighbour in the global batch."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from mixfeed._base.arguments import check_int, check_number, check_positive, check_probability, check_size
from mixfeed._base.errors import MixfeedError
from mixfeed._sample.drawing import boxes_around, draw_bitmaps
from mixfeed._sample.geometry import BLACK
from mixfeed._sample.joining import check_same_length, editable_images, join_objects, join_tiles, paste_over
from mixfeed._sample.layers import Blend
from mixfeed._sample.operations import check_fill
from mixfeed._sample.sample import Sample
from mixfeed.fields._arrays import as_array
from mixfeed.fields._kind import LEAST_SIDE
from mixfeed.fields._labels import NO_LABEL, Label, Shares, SoftLabel, is_whole
from mixfeed.transforms._arguments import is_coloured
from mixfeed.transforms._draw import Draw
from mixfeed.transforms._objects import masks_of, set_boxes
from mixfeed.transforms._transform import Transform

# Simple Copy-Paste keeps a covered object if its box has moved no more than this, or so many of its pixels are left.
_MOST_BOX_CHANGE = 10
_LEAST_PIXELS_LEFT = 300


ONE_LABEL_FOR_FOUR = (
    "Mosaic joins four images, so one 'label' cannot describe the result. Use source.as_tags(), whose tags are joined, "
    "or mix labelled images with MixUp or CutMix."
)


class Mosaic(Transform):
    """With probability ``p``, put the sample and three partners around a point on a canvas of twice ``size``.

    The point is uniform in the middle half of each side. The tiles keep their sizes, so resize first, and cut the
    output from the canvas with ``RandomAffine(size=)``. Only what stays in view is decoded and drawn. A ``label``
    becomes float32 ``(B, classes)``, with each class's share of the area, and then no crop may follow.

    Args:
        size: Half the canvas's side, or half its (height, width).
        fill: The level or levels between the tiles. Masks get their ignore index.
        p: The probability.

    Example:
        ``[Resize(None, max_size=640), Mosaic(640), RandomAffine(0, scale=(0.5, 1.5), fill=114, size=640)]``
    """

    partners = 3
    has_demands = True

    def __init__(self, size: int | Sequence[int], fill: int | Sequence[int] = 114, p: float = 1) -> None:
        self.size = check_size("size", size)
        self.fill = check_fill(fill)
        self.p = check_probability(p)
        self.needs_rgb = is_coloured(self.fill)

    def apply(self, sample: Sample, draw: Draw) -> None:
        own_label = _class_shares(sample, draw)
        if own_label is not None:  # in rows without a mosaic too
            sample.put(_LABEL, _SOFT_LABEL, own_label)
        if not draw.chance(self.p):
            return
        height, width = sample.in_image_pixels(*self.size)
        y = int(draw.uniform(height / 2, 3 * height / 2))
        x = int(draw.uniform(width / 2, 3 * width / 2))
        partners = [draw.partner() for _ in range(self.partners)]
        for place, tile in enumerate([sample, *partners]):
            is_below, is_right = divmod(place, 2)
            top = y if is_below else y - tile.size[0]
            left = x if is_right else x - tile.size[1]
            tile.crop(-top, -left, 2 * height, 2 * width, self.fill)
        labels = [_class_shares(tile, draw) for tile in (sample, *partners)]
        areas = [tile.window.shown.area if label else 0 for tile, label in zip((sample, *partners), labels)]
        join_tiles(sample, partners, self.fill)
        if any(areas):
            parts = [label.shares * np.float32(area / sum(areas)) for label, area in zip(labels, areas) if label]
            shares = np.sum(parts, axis=0)
            sample.put(_LABEL, _SOFT_LABEL, Shares(shares, next(label.smoothing for label in labels if label)))


def has_one_label(sample: Sample) -> bool:
    kind = type(sample.schema.get(_LABEL))
    return kind is SoftLabel or (kind is Label and is_whole(sample.values[_LABEL]))


def _class_shares(sample: Sample, draw: Draw) -> Shares | None:
    """The sample's label as a share for each class of its source. None if it has no such label."""
    if not has_one_label(sample):
        return None
    label = sample.values[_LABEL]
    if type(label) is Shares:
        return label
    count = draw.context.count_classes()
    if count is None or label >= count:
        raise MixfeedError(f"{ONE_LABEL_FOR_FOUR} A dataset that has `classes` gets each class's share of the area.")
    return Shares((np.arange(count) == int(label)).astype(np.float32), smoothing=0)


class CopyPaste(Transform):
    """Simple Copy-Paste: with probability ``p``, paste some of a partner's objects by their masks, where they lie.

    Their number is uniform from 0 to all, but at most ``max_objects``. What they cover is taken from the sample's own
    masks and boxes. An object stays if its box has changed by at most 10 pixels, or over 300 of its pixels are left.

    Example:
        ``[ScaleJitter(1024), RandomCrop(1024), CopyPaste()]``
    """

    partners = 1
    crops = False

    def __init__(self, p: float = 0.5, max_objects: int = 100) -> None:
        self.p = check_probability(p)
        self.max_objects = check_int("max_objects", max_objects, least=1)

    def check(self, sample: Sample) -> None:
        masks_of(sample, "CopyPaste")
        if sample.schema.is_clip:
            raise MixfeedError("CopyPaste takes stills, not clips. Use CutMix, or put it before the frames are picked.")

    def apply(self, sample: Sample, draw: Draw) -> None:
        if not draw.chance(self.p):
            return
        if sample.schema.is_clip:
            self.check(sample)
        partner = draw.partner()
        partner.crop(0, 0, *sample.size, BLACK if partner.size != sample.size else None)
        partner.flush()
        available = partner.count_objects()
        count = draw.between(0, min(available, self.max_objects))
        if not count:
            return
        partner.keep_objects(np.sort(draw.shuffled(available)[:count]))
        name = masks_of(partner, "CopyPaste")
        pasted = partner.values[name] = draw_bitmaps(partner.values[name], partner.size)
        partner.keep_objects(np.flatnonzero(pasted.any(axis=(1, 2))))

        sample.flush()
        if name in sample.values:
            before = sample.values[name] = draw_bitmaps(sample.values[name], sample.size)
        paste_over(sample, partner, pasted.any(axis=0))
        if name in sample.values:
            _update_covered(sample, before, draw_bitmaps(sample.values[name], sample.size))
        join_objects(sample, [partner])


def _update_covered(sample: Sample, before: np.ndarray, after: np.ndarray) -> None:
    areas = np.array([np.count_nonzero(mask) for mask in after], int)
    covered = np.flatnonzero(areas != [np.count_nonzero(mask) for mask in before])
    boxes = boxes_around([after[row] for row in covered])
    has_moved = abs(boxes - boxes_around([before[row] for row in covered])).max(axis=1, initial=0) > _MOST_BOX_CHANGE
    is_lost = (areas[covered] == 0) | (has_moved & (areas[covered] <= _LEAST_PIXELS_LEFT))
    set_boxes(sample, covered, boxes)
    sample.keep_objects(np.delete(np.arange(len(after)), covered[is_lost]))


_LABEL = "label"
_SOFT_LABEL = SoftLabel()


class Mixer(Transform):
    needs_levels = False
    mixes = True
    crops = False

    def __init__(self, alpha: float = 1.0, *, num_classes: int | None = None, label_smoothing: float = 0) -> None:
        self.alpha = check_positive("alpha", alpha)
        self.num_classes = None if num_classes is None else check_int("num_classes", num_classes, least=1)
        self.label_smoothing = check_number("label_smoothing", label_smoothing, least=0, most=1)

    def _mix(self, sample: Sample, mate: Sample, share: float, draw: Draw) -> float:
        """Mix the pixels. ``share`` is the part that the sample should keep, and the result the part that it kept."""
        raise NotImplementedError

    def check(self, sample: Sample) -> None:
        has_targets = sample.schema.targets or sample.schema.is_partial
        if not has_targets and not _has_class(sample):
            raise MixfeedError(
                f"{type(self).__name__} needs a 'label' or objects, but these samples have only {list(sample.values)}. "
                "Give them labels, or remove it."
            )
        self.make_label_soft(sample.copy())

    def make_label_soft(self, sample: Sample) -> None:
        if not _has_class(sample) or type(sample.values[_LABEL]) is Shares:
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
        sample.put(_LABEL, _SOFT_LABEL, Shares(shares, self.label_smoothing))

    def apply(self, sample: Sample, draw: Draw) -> None:
        self.make_label_soft(sample)
        if draw.context.mate is None:  # the sample is itself only a partner
            return
        mate = draw.context.mate.copy()
        check_same_length([sample, mate])
        if mate.size != sample.size:
            raise MixfeedError(
                f"{type(self).__name__} needs rows of one size, but has {sample.size} and {mate.size}. "
                "Resize or crop first."
            )
        share = self._mix(sample, mate, draw.beta(self.alpha), draw)
        labels = sample.values.get(_LABEL), mate.values.get(_LABEL)
        join_objects(sample, [mate])
        if type(labels[0]) is Shares and type(labels[1]) is Shares:
            shares = share * labels[0].shares + (1 - share) * labels[1].shares
            sample.values[_LABEL] = Shares(shares, self.label_smoothing)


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

    def check(self, sample: Sample) -> None:
        super().check(sample)
        _refuse_pixel_targets(sample)

    def _mix(self, sample: Sample, mate: Sample, share: float, draw: Draw) -> float:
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

    def _mix(self, sample: Sample, mate: Sample, share: float, draw: Draw) -> float:
        height, width = sample.size
        rows = _span(height, share, draw)
        columns = _span(width, share, draw)
        size = rows.stop - rows.start, columns.stop - columns.start
        paste_over(sample, mate, (rows, columns))
        boxes = sample.boxes
        if boxes is not None:
            low, high = (columns.start, rows.start), (columns.stop, rows.stop)
            sides = np.maximum(boxes[..., 2:] - boxes[..., :2], LEAST_SIDE)
            hidden_sides = (boxes[..., 2:].clip(low, high) - boxes[..., :2].clip(low, high)) / sides
            if sample.visibility is not None:
                sample.visibility = sample.visibility * (1 - hidden_sides.prod(axis=-1))
            sample.keep_objects(~((boxes[..., :2] >= low) & (boxes[..., 2:] <= high)).all(axis=-1))
        if not all(size):
            mate.keep_objects([])
        elif mate.count_objects():  # cut them to the rectangle, and leave them where they are
            mate.crop(rows.start, columns.start, *size)
            mate.crop(-rows.start, -columns.start, height, width, BLACK)
            mate.flush()
        return 1 - size[0] * size[1] / (height * width)


def _span(length: int, share: float, draw: Draw) -> slice:
    middle = draw.below(length)
    reach = int(length * math.sqrt(1 - share) / 2)
    return slice(max(0, middle - reach), min(length, middle + reach))


def _has_class(sample: Sample) -> bool:
    """The label of a detection dataset's item is its list or dict of objects."""
    return _LABEL in sample and _LABEL not in sample.schema.nested and not sample.schema.is_partial


def _refuse_pixel_targets(sample: Sample) -> None:
    for name in sample.schema.maps:
        raise MixfeedError(f"MixUp cannot blend {name!r}, which has one value at each pixel. Use CutMix.")
