"""What a source learns by looking at its images: their sizes, and whether deep ones would be nearly black."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from PIL import Image

from mixfeed._base.errors import BadFile
from mixfeed._base.log import track
from mixfeed._decode import pillow
from mixfeed._decode.encoded import EncodedPicture
from mixfeed._decode.picture import Interpretation, Undecodable, upright
from mixfeed._index.index import BuildLog
from mixfeed._index.listing import has_video_ending
from mixfeed._storage import files as storage
from mixfeed._storage.files import Blob

_LOOKED_AT = 8
_HEADERS_PER_TASK = 64
_USUAL_HEADER = 1 << 14
_JPEG_START = b"\xff\xd8"
_PNG_START = b"\x89PNG"
_PNG_DEPTH = 24  # the place of the byte that holds it
_NEVER_DEEP = (".jpg", ".jpeg", ".webp", ".bmp", ".gif")


def spread_rows(count: int) -> range:
    """The few rows that stand for a source."""
    return range(0, count, max(1, -(-count // _LOOKED_AT)))


def read_sizes(count: int, size_of: Callable[[int], tuple[int, int]]) -> np.ndarray:
    """int32 (count, 2): each row's size, read on several threads."""
    tasks = [range(count)[start : start + _HEADERS_PER_TASK] for start in range(0, count, _HEADERS_PER_TASK)]
    done = track(storage.concurrently(lambda rows: [*map(size_of, rows)], tasks), "Reading image sizes", len(tasks))
    return np.array([size for sizes in done for size in sizes], np.int32).reshape(-1, 2)


def size_in_header(blob: Blob, exif: bool) -> tuple[int, int]:
    """An image's upright height and width, or (0, 0) if it has no readable header."""
    with contextlib.suppress(Undecodable, BadFile):
        start = storage.read_start(blob, _USUAL_HEADER)
        if start.startswith((_JPEG_START, _PNG_START)):  # other formats may keep their size or orientation at the end
            height, width, orientation = pillow.read_header(io.BytesIO(start))
            return upright(height, width, orientation if exif else 1, None)[:2]
    with contextlib.suppress(BadFile):  # as when it is loaded, which allows more pixels than Pillow does
        picture = EncodedPicture(blob.read(), blob, interpretation=Interpretation(exif))
        return picture.height, picture.width
    return 0, 0


def may_be_deep(image: Blob | EncodedPicture | Image.Image) -> bool:
    """Whether an image may have more than 8 bits, as far as that shows with nothing read or decoded."""
    if isinstance(image, Image.Image):
        return image.mode[0] == "I"
    if isinstance(image, EncodedPicture):
        start = image.data[: _PNG_DEPTH + 1].tobytes()
        return start[_PNG_DEPTH] == 16 if start.startswith(_PNG_START) else not start.startswith(_JPEG_START)
    return not (str(image).lower().endswith(_NEVER_DEEP) or has_video_ending(str(image)))


def doubt_depth(images: Iterable[tuple[str, Any]], build_log: BuildLog, advice: str | None = None) -> None:
    """Doubt a source whose deep images do not have the usual black and white. One dark frame is ordinary.

    Args:
        images: A few that ``may_be_deep``, each with its name.
        advice: In place of ``value_range=``, for a source that does not take it.
    """
    deep = {name: values for name, image in images if (values := _deep_values(image)) is not None}
    for name, values in deep.items():
        try:
            pillow.check_usual_range(values)
        except Undecodable as error:
            build_log.doubt(f"{name} {error}. {advice or ''}".rstrip())
            return
    if pillow.are_all_dark(deep.values()):
        white = 2 ** max(8, max(int(values.max()) for values in deep.values()).bit_length()) - 1
        name, values = next(iter(deep.items()))
        advice = advice or f"Name their black and white, as in value_range=(0, {white})."
        build_log.doubt(
            f"its {8 * values.itemsize}-bit images, such as {name}, stay below {white + 1:,}, so they would be nearly "
            f"black. {advice}",
            value_range=[0, white],
        )


def _deep_values(image: Blob | EncodedPicture | Image.Image) -> np.ndarray | None:
    if isinstance(image, Image.Image):
        return np.asarray(image)
    try:
        return pillow.deep_values(image.data if isinstance(image, EncodedPicture) else image.read())
    except (BadFile, Undecodable):  # which a loader reports, with the step that draws it
        return None
