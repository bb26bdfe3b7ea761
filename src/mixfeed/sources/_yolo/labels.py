"""YOLO's label files. A line is a class, and then a box, a polygon, or a box with keypoints, all in fractions."""

from __future__ import annotations

import re
from array import array
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from mixfeed._base.errors import SourceError, counted
from mixfeed._base.text import decode
from mixfeed._index.index import BuildLog
from mixfeed._index.lists import meaningful_lines
from mixfeed.sources._objects import BoxStyle, Objects, read_boxes

_BOX = 5  # numbers on a line
_SCORED_BOX = 6
_LEAST_POLYGON = 7
_ORIENTED_BOX = 9
_SCORED_ORIENTED_BOX = 10
_FARTHEST_FRACTION = 2
_VISIBLE = 2
_CROOKED = 0.1  # by which a drawn box may miss being a parallelogram, as a share of its diagonal
_REACH = 0.55  # from a box's centre to its farthest keypoint, as a share of its side


class Wanted(NamedTuple):
    masks: bool
    keypoints: bool
    oriented: bool
    keypoint_shape: Sequence[int] | None
    """The number of keypoints, and 2 or 3 for the numbers that each has."""
    style: BoxStyle


class Lines:
    """The numbers on every line of some label files.

    Args:
        files: For each file, its image's row, its name and its bytes.
    """

    def __init__(self, files: Iterable[tuple[int, str, bytes]], build_log: BuildLog) -> None:
        self._build_log = build_log
        self._names: dict[int, str] = {}
        numbers = array("d")
        lengths = array("q")
        is_repeat = array("b")
        counts = []
        for image, name, data in files:
            try:
                lines = [[*map(float, words)] for words in map(bytes.split, data.splitlines()) if words]
            except ValueError:
                lines = _untidy_lines(data, name, build_log)
            seen = set()
            for line in map(tuple, lines):
                is_repeat.append(line in seen)
                seen.add(line)
                numbers.extend(line)
                lengths.append(len(line))
            self._names[image] = name
            counts.append(len(lines))
        self._numbers = np.array(numbers)
        self._lengths = np.array(lengths, np.int64)
        self._is_repeat = np.array(is_repeat, bool)
        self._starts = np.cumsum(self._lengths) - self._lengths
        self._images = np.repeat(np.array(list(self._names), np.int64), counts)

    def check_classes(self, count: int) -> None:
        is_beyond = self._numbers[self._starts] >= count
        self._refuse(is_beyond, f"has a class that is not among the {counted(count, 'names')}, which count from 0")

    def objects(self, wanted: Wanted) -> Objects:
        if wanted.oriented:
            self._check_oriented()
        lengths = self._lengths
        shape = None if wanted.oriented else wanted.keypoint_shape or self._guess_keypoint_shape(wanted.keypoints)
        has_keypoints = lengths == _BOX + shape[0] * shape[1] if shape else np.zeros(len(lengths), bool)
        is_polygon = (lengths >= _LEAST_POLYGON) & (lengths % 2 == 1) & (shape is None)
        is_box = has_keypoints | (lengths == _BOX) | (lengths == _SCORED_BOX)
        expected = (
            f"a box with {shape[0]} keypoints has {_BOX + shape[0] * shape[1]}" if shape else "a polygon an odd number"
        )
        self._refuse(~(is_box | is_polygon), f"has the wrong count of numbers. A box has 5, and {expected}")
        self._note("lines have a sixth number, such as a confidence, which was not read", lengths == _SCORED_BOX)

        boxes = np.zeros((len(lengths), 4))
        written = self._columns(is_box, 1, _BOX)
        boxes[is_box], _ = read_boxes(written, np.zeros((len(written), 2)), wanted.style, self._build_log)
        polygons = {row: self._line(row)[1:] for row in np.flatnonzero(is_polygon).tolist()}
        for row, polygon in polygons.items():
            boxes[row] = polygon[0::2].min(), polygon[1::2].min(), polygon[0::2].max(), polygon[1::2].max()
        in_pixels = "is not in fractions from 0 to 1, as YOLO's are. Divide by the image's width and height"
        self._refuse(~(abs(boxes) <= _FARTHEST_FRACTION).all(axis=1), in_pixels)

        if polygons and not (wanted.masks or wanted.oriented):
            self._doubt_polygons(is_polygon)

        objects = Objects(self._images, self._classes(), boxes, self._describe, in_fractions=True)
        objects.is_repeat = self._is_repeat
        if wanted.oriented:
            objects.corners = boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
            objects.corners[is_polygon] = self._columns(is_polygon, 1, _ORIENTED_BOX).reshape(-1, 4, 2)
        if wanted.masks:
            if len(lengths) and not polygons:
                raise SourceError("masks=True, but its labels are boxes, not polygons. Pass masks=False.")
            shapes = ([polygons[row].tolist()] if row in polygons else None for row in range(len(lengths)))
            objects.shapes = list(map(msgspec.json.encode, shapes))
        if wanted.keypoints:
            objects.keypoints = self._keypoints(has_keypoints, shape)
        return objects

    def remedy(self, keypoint_shape: Sequence[int] | None) -> dict[str, bool]:
        """The argument that would deliver all that the lines hold."""
        if keypoint_shape or self._guess_keypoint_shape(False):
            return {"keypoints": True}
        if self._are_turned_boxes():
            return {"oriented": True}
        return {"masks": True} if len(self._lengths) and (self._lengths >= _LEAST_POLYGON).all() else {}

    def _check_oriented(self) -> None:
        """Each line must be four corners, or an upright box. A confidence after the corners is cut off."""
        is_scored = self._lengths == _SCORED_ORIENTED_BOX
        self._note("lines have a tenth number, such as a confidence, which was not read", is_scored)
        self._lengths[is_scored] = _ORIENTED_BOX
        is_oriented = self._lengths == _ORIENTED_BOX
        wrong_count = "is no oriented box, which is a class and the x and y of four corners. Check oriented="
        self._refuse(~is_oriented & (self._lengths != _BOX), wrong_count)
        if len(is_oriented) and not is_oriented.any():
            raise SourceError("oriented=True, but its labels are upright boxes. Pass oriented=False.")

    def _are_turned_boxes(self) -> bool:
        """Whether all lines are four corners, most of parallelograms, as rectangles are in fractions of any image."""
        is_oriented = self._lengths == _ORIENTED_BOX
        if not len(is_oriented) or not is_oriented.all():
            return False
        first, second, third, fourth = self._columns(is_oriented, 1, _ORIENTED_BOX).reshape(-1, 4, 2).swapaxes(0, 1)
        gaps = np.hypot(*(first + third - second - fourth).T)
        is_turned = (first != second).all(axis=1)
        return bool(is_turned.any() and (gaps < _CROOKED * np.hypot(*(first - third).T)).mean() > 0.5)

    def _guess_keypoint_shape(self, are_wanted: bool) -> tuple[int, int] | None:
        """From lines of one length. Only visibilities tell keypoints from a polygon."""
        if not len(self._lengths) or np.ptp(self._lengths) or self._lengths[0] < _LEAST_POLYGON:
            return None
        count = int(self._lengths[0]) - _BOX
        thirds = self._numbers.reshape(len(self._lengths), -1)[:, _BOX + 2 :: 3]
        if count % 3 == 0 and np.isin(thirds, (0, 1, 2)).all() and (are_wanted or count % 2 or _VISIBLE in thirds):
            return count // 3, 3
        return (count // 2, 2) if are_wanted and count % 2 == 0 else None

    def _doubt_polygons(self, is_polygon: np.ndarray) -> None:
        """A box and its keypoints have as many numbers as a polygon, whose second corner would be the box's size."""
        lengths = self._lengths[is_polygon]
        if np.ptp(lengths):
            return
        points = self._columns(is_polygon, 1, int(lengths[0])).reshape(len(lengths), -1, 2)
        is_in_box = (abs(points - points[:, :1]) <= points[:, 1:2] * _REACH).all(axis=2)
        is_unlabelled = (points <= 0).all(axis=2)
        is_like_pose = (is_in_box | is_unlabelled)[:, 2:].all(axis=1) & ~is_in_box[:, 1]
        if is_like_pose.mean() > 0.5:
            row = np.flatnonzero(is_polygon)[is_like_pose.argmax()]
            self._build_log.doubt(
                f"most of its lines, such as {self._describe(row)}, may be a box with keypoints in it, or a polygon. "
                "Pass keypoints=True or write `kpt_shape` for the first, or pass masks=True for the second.",
                keypoints=True,
            )

    def _classes(self) -> np.ndarray:
        written = self._numbers[self._starts]
        is_label = (written >= 0) & (written < 2**31) & (written == written.round())
        self._refuse(~is_label, "does not begin with a class's number, from 0")
        return written.astype(np.int64)

    def _keypoints(self, has_keypoints: np.ndarray, shape: Sequence[int] | None) -> np.ndarray:
        if shape is None or (len(has_keypoints) and not has_keypoints.any()):
            raise SourceError("keypoints=True, but its labels have none. Check kpt_shape, or pass keypoints=False.")
        count, width = shape
        keypoints = np.zeros((len(has_keypoints), count, 3), np.float32)
        keypoints[has_keypoints, :, :width] = self._columns(has_keypoints, _BOX, _BOX + count * width).reshape(
            -1, *shape
        )
        if width == 2:
            keypoints[..., 2] = _VISIBLE * ((keypoints[..., :2] >= 0).all(axis=2) & keypoints[..., :2].any(axis=2))
        keypoints[keypoints[..., 2] <= 0] = 0
        self._refuse(
            (abs(keypoints[..., :2]) > _FARTHEST_FRACTION).any(axis=(1, 2)), "has keypoints that are not fractions"
        )
        return keypoints

    def _line(self, row: int) -> np.ndarray:
        return self._numbers[self._starts[row] :][: self._lengths[row]]

    def _columns(self, is_chosen: np.ndarray, first: int, stop: int) -> np.ndarray:
        return self._numbers[self._starts[is_chosen, None] + np.arange(first, stop)]

    def _describe(self, row: int) -> str:
        start = " ".join(f"{number:g}" for number in self._line(row)[:_LEAST_POLYGON])
        more = " ..." if self._lengths[row] > _LEAST_POLYGON else ""
        return f"the line '{start}{more}' of {self._names[self._images[row]]}"

    def _refuse(self, is_wrong: Any, problem: str) -> None:
        if is_wrong.any():
            raise SourceError(f"{self._describe(int(is_wrong.argmax()))} {problem}.")

    def _note(self, what: str, is_affected: np.ndarray) -> None:
        if is_affected.any():
            self._build_log.note(what, self._describe(int(is_affected.argmax())), is_affected.sum())


def _is_heading(line: str) -> bool:
    """Words, and not an object such as ``cat 10 20 30 40``."""
    has_coordinates = re.search(r"\d[.,]\d|(?<!\w)\d+([\s,;|]+\d+){3}", line)
    return not has_coordinates and bool(re.search("[A-Za-z]{2}", line))


def _untidy_lines(data: bytes, name: str, build_log: BuildLog) -> list[list[float]]:
    """For a file with a byte-order mark, a comment, a heading, another separator or decimal commas."""
    lines: list[list[float]] = []
    for number, line in meaningful_lines(decode(data, name, build_log.encoding)):
        if not lines and _is_heading(line):
            build_log.note("headings were passed over", f"{line!r} in {name}")
            continue
        text = line.partition("#")[0].replace('"', "")
        words = [word.strip(",") for word in re.split(r"[\s;|]+", text) if word.strip(",")]
        if len(words) < _BOX:
            words = text.replace(",", " ").split()
        try:
            lines.append([float(word.replace(",", ".")) for word in words])
        except ValueError as error:
            raise SourceError(
                f"line {number} of {name} is {line[:80]!r}, but a YOLO line is all numbers: a class, then x, y, width "
                "and height. Read DOTA's labels with Dota; KITTI's must be converted."
            ) from error
    return lines
