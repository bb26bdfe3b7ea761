"""A dataset's objects, in no format's terms: their boxes and outlines are checked, repaired and made into columns."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from mixfeed._base.arguments import check_choice
from mixfeed._base.errors import SourceError, counted
from mixfeed._base.log import track
from mixfeed._index.columns import Columns, offsets_of, pack_bytes
from mixfeed._index.index import BuildLog
from mixfeed.fields._boxes import FORMATS, to_corners

BadObjects = Literal["auto", "skip", "skip_image"]
BoxFormat = Literal["xywh", "xyxy", "cxcywh"]
BoxUnits = Literal["auto", "pixels", "fractions", "percent"]
Crowds = Literal["auto", "skip", "keep"]

LONGEST_SIDE = 2**30
TURNED_NOTE = "rotated boxes were replaced by the upright box around them"

_MASKS_AT_ONCE = 256
_ROUNDING_AS_FRACTION = 1e-3

_LARGEST_FRACTION = 1.1
_SLACK = 2  # pixels by which a box may cross the border and still count as inside
_SLACK_AS_FRACTION = 0.01
_SUSPECT_SHARE = 0.25
_NEARLY_ALL = 0.9
_ENOUGH_FOR_PERCENT = 10
_LARGE_SIDE = 200

_FARTHEST = 1e6  # pycocotools allocates in proportion to a polygon's perimeter
_PLAIN_POLYGONS = re.compile(rb"\[(?:\[,(?:,,){2,}\],?)+\]")  # three points or more each, with the numbers taken out
_NUMBER_BYTES = b"0123456789.- \t\r\n"
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789[- \t\r\n", b"000000000,,,,,,")

# Compressed runs are written five bits to a character, from "0" on.
_VALUE_BITS = 0b011111
_SIGN_BIT = 0b010000
_MORE_BIT = 0b100000
_MOST_GROUPS = 7


@dataclass
class Objects:
    """Each sequence has a row for each object."""

    images: np.ndarray
    """The row of each object's image."""
    classes: np.ndarray
    boxes: np.ndarray
    """float64 (n, 4) XYXY, or NaN."""
    describe: Callable[[int], str]
    """Names an object in messages."""
    in_fractions: bool = False
    """Whether all coordinates are fractions of the image's width and height."""
    shapes: list[Any] | None = None
    """The JSON text of a COCO ``segmentation``, if masks are wanted."""
    keypoints: np.ndarray | None = None
    corners: np.ndarray | None = None
    """(n, 4, 2), if oriented boxes are wanted. ``boxes`` then lie around them."""
    fields: dict[str, Sequence[Any]] = field(default_factory=dict)
    slack: float = 0.011
    """Pixels by which the format's own rounding may put a box over the border. COCO keeps two decimals."""
    is_malformed: np.ndarray | None = None
    """Whether it is an object for certain, though its box is not four numbers."""
    is_repeat: np.ndarray | None = None
    """Whether it is an earlier object over again, in a format whose own readers drop those."""


class UsableObjects:
    """The objects that can be trained on.

    Args:
        sizes: Each image's height and width, or zeros.
        bad_objects: The argument of that name.

    Attributes:
        spoilt_images: The rows of the images that ``bad_objects="skip_image"`` leaves out.
    """

    def __init__(self, objects: Objects, sizes: np.ndarray, build_log: BuildLog, bad_objects: str = "auto") -> None:
        self._objects = objects
        self._sizes = sizes
        self._build_log = build_log
        self._bad_objects = bad_objects
        self.spoilt_images: list[int] = []
        if objects.is_malformed is not None:
            self._settle("have a box that is not four numbers", np.flatnonzero(objects.is_malformed))
        rows = self._clip_boxes()
        if objects.corners is not None:
            rows = self._repair_corners(objects.corners, rows)
        if objects.shapes is not None:
            rows = self._repair_masks(objects.shapes, rows)
        self._with_repeats = rows[np.argsort(objects.images[rows], kind="stable")]
        self._rows = self._with_repeats
        if objects.is_repeat is not None:
            self._rows = self._rows[~objects.is_repeat[self._rows]]
            self._note("objects that were written twice were read once", np.flatnonzero(objects.is_repeat))

    def per_image(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Each image's number of objects, or the sum of their ``weights``."""
        own_weights = None if weights is None else weights[self._rows]
        return np.bincount(self._objects.images[self._rows], own_weights, minlength=len(self._sizes))

    def index(self, images: Sequence[int]) -> tuple[Columns, dict[str, Any]]:
        """The columns and facts of these images' objects. Every column has the offsets of ``classes``."""
        objects = self._objects
        rows = self._rows[np.isin(objects.images[self._rows], images)]
        columns = {
            "classes": objects.classes[rows],
            "boxes": objects.boxes[rows].astype(np.float32),
            "classes.offsets": offsets_of(self.per_image()[images]),
        }
        if objects.shapes is not None:
            columns |= pack_bytes("shapes", map(objects.shapes.__getitem__, rows.tolist()))
        if objects.corners is not None:
            columns["oriented_boxes"] = objects.corners[rows].astype(np.float32)
        if objects.keypoints is not None:
            columns["keypoints"] = objects.keypoints[rows]
        for name, values in objects.fields.items():
            columns |= _field_columns(f"object field {name}", [values[row] for row in rows.tolist()])
        return columns, {"in_fractions": objects.in_fractions, "object_fields": list(objects.fields)}

    def written_classes(self, images: Sequence[int]) -> Columns:
        """The column ``classes`` with its repeats. A source's identity comes from this, as in stored states."""
        objects = self._objects
        rows = self._with_repeats[np.isin(objects.images[self._with_repeats], images)]
        counts = np.bincount(objects.images[rows], minlength=len(self._sizes))
        return {"classes": objects.classes[rows], "classes.offsets": offsets_of(counts[images])}

    def _settle(self, fault: str, rows: Any) -> None:
        """Deal with objects that cannot be mended. Merely to drop one would teach that it is background."""
        if not len(rows):
            return
        if self._bad_objects == "auto":
            self._build_log.doubt(
                f"{counted(len(rows), f'objects {fault}')}, such as {self._objects.describe(rows[0])}. Mend them; or "
                "pass bad_objects='skip_image' to leave their images out, or bad_objects='skip' to take them for "
                "background.",
                bad_objects="skip_image",
            )
        elif self._bad_objects == "skip_image":
            self.spoilt_images += self._objects.images[rows].tolist()
        else:
            self._note(f"objects that {fault} were left out", rows)

    def _note(self, what: str, rows: Any) -> None:
        if len(rows):
            self._build_log.note(what, self._objects.describe(rows[0]), len(rows))

    def _clip_boxes(self) -> np.ndarray:
        """Clip the boxes to their images, and return the objects that still have an area."""
        objects = self._objects
        limits = 1 if objects.in_fractions else np.tile(self._sizes[objects.images, ::-1], 2)
        written = objects.boxes if self._bad_objects == "skip" else in_order(objects.boxes)
        is_reversed = (written < objects.boxes).any(axis=1)
        objects.boxes = written.clip(0, np.where(limits > 0, limits, LONGEST_SIDE))
        has_area = (objects.boxes[:, 2:] > objects.boxes[:, :2]).all(axis=1)
        slack = _ROUNDING_AS_FRACTION if objects.in_fractions else objects.slack
        crosses_border = (abs(objects.boxes - written) > slack).any(axis=1)
        if (has_area & is_reversed).any():
            self._build_log.earlier_readings.add('bad_objects="skip"')
        self._note("boxes whose corners were reversed were put in order", np.flatnonzero(has_area & is_reversed))
        self._note("objects whose box has no area were left out", np.flatnonzero(~has_area))
        if objects.corners is None:  # corners may lie beyond the border
            self._note("boxes that cross the border were clipped", np.flatnonzero(has_area & crosses_border))
        return np.flatnonzero(has_area)

    def _repair_corners(self, corners: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Put in order the corners whose sides cross, and return the objects that have an area."""
        written = corners[rows]
        turns = _turns(written)
        is_bow_tie = ((turns > 0).sum(axis=1) == 2) & ((turns < 0).sum(axis=1) == 2)
        # Of the two other orders, the one that goes around the box has the larger area.
        orders = written[is_bow_tie][:, [[0, 1, 3, 2], [0, 2, 1, 3]]]
        best = abs(_turns(orders).sum(axis=-1)).argmax(axis=1)
        corners[rows[is_bow_tie]] = orders[np.arange(len(orders)), best]
        self._note("boxes whose sides crossed had their corners put in order", rows[is_bow_tie])
        has_area = _turns(corners[rows]).sum(axis=1) != 0
        self._note("objects whose box has no area were left out", rows[~has_area])
        return rows[has_area]

    def _repair_masks(self, shapes: list[Any], rows: np.ndarray) -> np.ndarray:
        """Repair ``shapes`` in place, and return the objects that have a usable one."""
        unusable = []
        for start in track(range(0, len(rows), _MASKS_AT_ONCE), "Checking masks"):
            chunk = rows[start : start + _MASKS_AT_ONCE].tolist()
            for number in doubtful([shapes[row] for row in chunk]):
                if not self._repair_mask(shapes, chunk[number]):
                    unusable.append(chunk[number])
        if unusable and len(unusable) == len(rows):
            raise SourceError(
                "masks=True, but none of its objects has a usable `segmentation`: polygons of finite x, y pairs, or "
                "run lengths that fill the image. Mend them, or pass masks=False."
            )
        self._settle("have no usable mask", unusable)
        return rows[~np.isin(rows, unusable)]

    def _repair_mask(self, shapes: list[Any], row: int) -> bool:
        shape, dropped_polygons = read_segmentation(shapes[row])
        if shape is None:
            return False
        image_size = self._sizes[self._objects.images[row]]
        if isinstance(shape, dict) and image_size.any() and shape["size"] != image_size.tolist():
            return False
        self._note("polygons with too few or wrong numbers were left out", [row] * dropped_polygons)
        shapes[row] = msgspec.json.encode(shape)
        return True


def in_order(corners: np.ndarray) -> np.ndarray:
    """Two corners give one box, whichever way it was dragged."""
    first = corners[:, :2]
    second = corners[:, 2:]
    return np.hstack([np.minimum(first, second), np.maximum(first, second)])


def _turns(corners: np.ndarray) -> np.ndarray:
    """The cross product of the two sides at each corner of (..., 4, 2) boxes. They add up to four times the area."""
    sides = np.roll(corners, -1, axis=-2) - corners
    following = np.roll(sides, -1, axis=-2)
    return sides[..., 0] * following[..., 1] - sides[..., 1] * following[..., 0]


def _field_columns(name: str, values: list[Any]) -> Columns:
    """An array if the values are all numbers, and else their JSON."""
    kinds = set(map(type, values))
    if kinds <= {bool, int} and max(map(abs, values), default=0) < 2**63:
        return {name: np.array(values, np.int64)}
    if kinds <= {bool, int, float}:
        return {name: np.array(values, np.float32)}
    return pack_bytes(name, map(msgspec.json.encode, values))


class BoxStyle(NamedTuple):
    """The arguments ``box_format`` and ``box_units``."""

    format: str
    units: str
    is_stated: bool = False
    """Whether the user wrote the format, which is then not doubted."""

    @classmethod
    def checked(cls, format: Any, units: Any, usual: str = "xywh") -> BoxStyle:
        """``usual`` is the format that None stands for."""
        return cls(
            check_choice("box_format", usual if format is None else format, FORMATS),
            check_choice("box_units", units, ("auto", "pixels", "fractions", "percent")),
            is_stated=format is not None,
        )


def read_boxes(written: np.ndarray, sizes: np.ndarray, style: BoxStyle, build_log: BuildLog) -> tuple[np.ndarray, bool]:
    """The (n, 4) boxes as XYXY, and whether they are fractions. ``sizes`` has each one's image's, or zeros."""
    is_whole = np.isfinite(written).all(axis=1)
    in_fractions = style.units in ("fractions", "percent")
    if style.units == "percent":
        written = written / 100
    elif style.units == "auto" and is_whole.any():
        in_fractions = are_fractions(written[is_whole], build_log)
        if not in_fractions:
            _doubt_pixels(written[is_whole], sizes[is_whole], build_log)
    if not style.is_stated:
        limits = np.ones((len(written), 2)) if in_fractions else sizes[:, ::-1]
        is_known = is_whole & limits.all(axis=1)
        slack = _SLACK_AS_FRACTION if in_fractions else _SLACK
        _doubt_format(written[is_known], style.format, limits[is_known], slack, build_log)
    return to_corners(written, style.format), in_fractions


def are_fractions(written: np.ndarray, build_log: BuildLog) -> bool:
    """Whether a dataset's boxes cannot be meant as pixels."""
    if written.max(initial=0) > _LARGEST_FRACTION or not (written % 1).any():
        return False
    build_log.note("boxes lie between 0 and 1, so they were read as fractions", written[0].tolist(), len(written))
    return True


def _doubt_pixels(written: np.ndarray, sizes: np.ndarray, build_log: BuildLog) -> None:
    has_decimals = (written % 1).any(axis=1)
    is_fraction = has_decimals & (written.max(axis=1) <= _LARGEST_FRACTION)
    are_in_corner = written.max() <= 100 and np.median(sizes.min(axis=1)) >= _LARGE_SIDE
    if _are_many(is_fraction):
        build_log.doubt(
            f"{counted(is_fraction.sum(), f'of its {len(written):,} boxes lie')} between 0 and 1, but others do not, "
            f"such as {written[written.max(axis=1).argmax()].tolist()}. Write all in one unit, or pass "
            "box_units='fractions' or 'pixels'."
        )
    elif len(written) >= _ENOUGH_FOR_PERCENT and are_in_corner and has_decimals.any():
        build_log.doubt(
            f"none of its {counted(len(written), 'boxes')} has a number over 100, though its images are large. Pass "
            "box_units='percent' if they are percentages, and else box_units='pixels'.",
            box_units="percent",
        )


def _doubt_format(written: np.ndarray, format: str, limits: np.ndarray, slack: float, build_log: BuildLog) -> None:
    has_numbers = written.any(axis=1)  # four zeros stand for no box
    written = written[has_numbers]
    limits = limits[has_numbers]
    is_misfit = ~_fit(to_corners(written, format), limits, slack)
    if not _are_many(is_misfit):
        return
    fitting = [other for other in FORMATS if _fit(to_corners(written, other), limits, slack).mean() >= _NEARLY_ALL]
    if fitting:
        # Corners often fit as a centre and a size too, but a size is seldom beyond its centre in nearly every box.
        likeliest = "xyxy" if "xyxy" in fitting else fitting[0]
        build_log.doubt(
            f"{is_misfit.sum():,} of its {len(written):,} boxes, such as {written[is_misfit][0].tolist()}, do not fit "
            f"their images as {format}, but nearly all do as {' or '.join(fitting)}. Pass box_format={likeliest!r}; "
            f"or box_format={format!r}, if that is right all the same.",
            box_format=likeliest,
        )


def _are_many(is_odd: np.ndarray) -> bool:
    return bool(is_odd.sum() > max(1, _SUSPECT_SHARE * len(is_odd)))


def _fit(corners: np.ndarray, limits: np.ndarray, slack: float) -> np.ndarray:
    top_left, bottom_right = corners[:, :2], corners[:, 2:]
    return ((top_left >= -slack) & (bottom_right > top_left) & (bottom_right <= limits + slack)).all(axis=1)


def around_turned(corners: np.ndarray, radians: np.ndarray) -> np.ndarray:
    """The upright box around each box, once that is turned about its centre."""
    centres = (corners[:, :2] + corners[:, 2:]) / 2
    reach = corners[:, 2:] - centres
    turned = reach * abs(np.cos(radians))[:, None] + reach[:, ::-1] * abs(np.sin(radians))[:, None]
    return np.concatenate([centres - turned, centres + turned], axis=1)


class _Runs(msgspec.Struct):
    size: tuple[int, int]
    counts: str | list[int]


class Segmentation(NamedTuple):
    """What is usable of an object's outline."""

    shape: list[list[float]] | dict[str, Any] | None
    """Polygons, compressed runs, or None if nothing is."""
    dropped_polygons: int = 0


_decode = msgspec.json.Decoder(list[list[float] | float] | _Runs | None).decode


def doubtful(raws: Sequence[Any]) -> list[int]:
    """Which of these JSON texts are not plainly good polygons. Parsing all would take five times as long."""
    joined = b"\0".join(raws)
    if b",0000000" in joined.translate(_DIGITS_AS_ZEROS):  # a number may be past _FARTHEST
        return list(range(len(raws)))
    skeletons = joined.translate(None, _NUMBER_BYTES).split(b"\0")
    odd = {skeleton for skeleton in set(skeletons) if not _PLAIN_POLYGONS.fullmatch(skeleton)}
    return [number for number, skeleton in enumerate(skeletons) if skeleton in odd] if odd else []


def read_segmentation(raw: Any) -> Segmentation:
    """Parse and check the JSON text of one ``segmentation``."""
    try:
        written: Any = _decode(raw)
    except msgspec.ValidationError:
        return Segmentation(None)
    if isinstance(written, _Runs):
        return Segmentation(_compressed(written))
    if not written:
        return Segmentation(None)
    polygons = [written] if isinstance(written[0], float) else written  # some tools leave out the outer list
    usable = [polygon for polygon in polygons if _is_polygon(polygon)]
    return Segmentation(usable or None, dropped_polygons=len(polygons) - len(usable))


def _is_polygon(points: Any) -> bool:
    if not isinstance(points, list) or len(points) < 6 or len(points) % 2:
        return False
    try:
        return min(points) > -_FARTHEST and max(points) < _FARTHEST
    except TypeError:  # numbers and lists side by side
        return False


def _compressed(runs: _Runs) -> dict[str, Any] | None:
    """The runs in their compressed form, or None unless they add up to the image's area."""
    from pycocotools import mask as coco_mask

    height, width = runs.size
    if min(height, width) < 1 or height * width >= 2**31:
        return None
    lengths = _decompress(runs.counts) if isinstance(runs.counts, str) else runs.counts
    if not lengths or min(lengths) < 0 or sum(lengths) != height * width:
        return None
    shape: Any = {"size": [height, width], "counts": runs.counts}
    if not isinstance(runs.counts, str):
        shape["counts"] = coco_mask.frPyObjects(shape, height, width)["counts"].decode()
    return shape


def _decompress(counts: str) -> list[int] | None:
    """The runs' lengths, or None if ``counts`` is malformed."""
    groups = np.frombuffer(counts.encode(), np.uint8).astype(np.int64) - ord("0")
    if not groups.size or groups.min() < 0 or groups.max() >= 64 or groups[-1] & _MORE_BIT:
        return None
    lasts = np.flatnonzero(groups < _MORE_BIT)
    firsts = np.append(0, lasts[:-1] + 1)
    widths = lasts - firsts + 1
    if widths.max() > _MOST_GROUPS:
        return None
    shifts = 5 * (np.arange(len(groups)) - firsts.repeat(widths))
    lengths = np.add.reduceat((groups & _VALUE_BITS) << shifts, firsts)
    lengths -= (groups[lasts] & _SIGN_BIT) << (shifts[lasts] + 1)
    for first in (1, 2):  # later runs are written as the difference from the last run of their colour
        lengths[first::2] = lengths[first::2].cumsum()
    return lengths.tolist()


def box_around(shape: Any) -> tuple[float, ...]:
    """XYXY, for what ``read_segmentation`` gives."""
    from pycocotools import mask as coco_mask

    if isinstance(shape, list):
        points = np.concatenate(shape).reshape(-1, 2)
        return (*points.min(axis=0), *points.max(axis=0))
    x, y, width, height = coco_mask.toBbox(shape)
    return x, y, x + width, y + height
