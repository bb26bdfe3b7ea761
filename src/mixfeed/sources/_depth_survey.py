"""Looking at a few of a source's images, to catch deep ones whose black and white are not the usual values."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from mixfeed._base.errors import BadFile
from mixfeed._decode import pillow
from mixfeed._decode.picture import Undecodable
from mixfeed._decode.pillow import are_all_dark, check_usual_range
from mixfeed._index.index import BuildLog, open_index
from mixfeed._sample.record import PictureFile
from mixfeed._storage.files import Blob

if TYPE_CHECKING:
    from mixfeed.sources._indexed import Indexed

_LOOKED_AT = 8
_NEVER_DEEP = (".jpg", ".jpeg", ".webp", ".bmp", ".gif")


def spread_rows(count: int) -> range:
    """The few rows that stand for a source."""
    return range(0, count, max(1, -(-count // _LOOKED_AT)))


def check_depth(source: Indexed) -> None:
    """Refuse a source of files that needs ``value_range=``."""
    files = [source._record(row)[name] for row in spread_rows(source._count) for name in source._schema.images]
    blobs = [file.blob for file in files if type(file) is PictureFile]
    blobs = [blob for blob in blobs if not str(blob).lower().endswith(_NEVER_DEEP)]
    if blobs and source._interpretation.value_range is None:
        key = source._key and ["depth", source._key, source._index.stamps]
        open_index(source._title, key, lambda build_log: _survey(blobs, build_log), source._locations)


def _survey(blobs: Sequence[Blob], build_log: BuildLog) -> tuple[dict[str, Any], dict[str, Any]]:
    deep = {}
    for blob in blobs:
        with contextlib.suppress(BadFile, Undecodable):  # which a loader reports, with the step that draws it
            if (values := pillow.deep_values(blob.read())) is not None:
                deep[str(blob)] = values
    for file, values in deep.items():
        try:
            check_usual_range(values)
        except Undecodable as error:
            build_log.doubt(f"{file} {error}.")
            return {}, {}
    if are_all_dark(deep.values()):
        white = 2 ** max(8, max(int(values.max()) for values in deep.values()).bit_length()) - 1
        file, values = next(iter(deep.items()))
        build_log.doubt(
            f"its {8 * values.itemsize}-bit images, such as {file}, stay below {white + 1:,}, "
            "so they would be nearly black. "
            f"Name their black and white, as in value_range=(0, {white}).",
            value_range=[0, white],
        )
    return {}, {}
