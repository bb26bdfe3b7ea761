"""Images' sizes, from their headers."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Sequence

import numpy as np

from mixfeed._base.errors import BadFile
from mixfeed._base.log import track
from mixfeed._decode import pillow
from mixfeed._decode.picture import Undecodable, upright
from mixfeed._storage import files as storage
from mixfeed._storage.files import Blob

_HEADERS_PER_TASK = 64
_USUAL_HEADER = 1 << 14
_HEADER_FIRST = (b"\xff\xd8", b"\x89PNG")  # other formats may keep their size or orientation at the end


def read_sizes(blobs: Sequence[Blob], exif: bool) -> np.ndarray:
    """Each image's upright (height, width), or (0, 0) if it has no readable header."""
    tasks = [blobs[start : start + _HEADERS_PER_TASK] for start in range(0, len(blobs), _HEADERS_PER_TASK)]
    done = track(
        storage.concurrently(lambda task: [_size(blob, exif) for blob in task], tasks),
        "Reading image sizes",
        len(tasks),
    )
    return np.array([size for sizes in done for size in sizes], np.int32).reshape(-1, 2)


def _size(blob: Blob, exif: bool) -> tuple[int, int]:
    for is_whole in (False, True):
        with contextlib.suppress(Undecodable, BadFile):
            data = blob.read().tobytes() if is_whole else storage.read_start(blob, _USUAL_HEADER)
            if is_whole or data.startswith(_HEADER_FIRST):
                height, width, orientation = pillow.read_header(io.BytesIO(data))
                return upright(height, width, orientation if exif else 1, None)[:2]
    return 0, 0
