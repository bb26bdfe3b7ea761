"""Reading only some ranges of a large file. It is gone through once, which leaves a checksum for each of its chunks.

A range is then read as whole chunks. So a file that has changed is noticed, and the disk cache has pieces that recur.
"""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mixfeed._base.errors import BadFile
from mixfeed._storage import files as storage
from mixfeed._storage.files import Blob, ChangedFile, Extent, Read, SeekableReads, checksum_of
from mixfeed._storage.zip import Member

CHUNK_BYTES = 1 << 15

_PIECE_BYTES = 256 * CHUNK_BYTES  # the most that is read at once
_PIECES_KEPT = 2


class Chunks(NamedTuple):
    """The blob of some chunks of one file, one after another."""

    path: str
    extents: tuple[Extent, ...]

    def __str__(self) -> str:
        return str(self.path)

    def read(self) -> np.ndarray:
        runs: list[list[Extent]] = []
        for extent in self.extents:
            if not runs or runs[-1][-1].stop != extent.start or len(runs[-1]) * CHUNK_BYTES >= _PIECE_BYTES:
                runs.append([])
            runs[-1].append(extent)
        return np.concatenate([blob.read() for run in runs for blob in storage.joined(run)])


class Layout(NamedTuple):
    """Where a blob's bytes lie in its file. One that does not lie there plainly has no checksums, and is read whole."""

    start: int
    size: int
    checksums: np.ndarray
    """uint32: one for each chunk."""

    def read_ranges(self, blob: Blob, read: Read, ranges: Sequence[tuple[int, int]]) -> list[np.ndarray]:
        """The bytes from each start up to its stop. Offsets count from the blob's first byte."""
        if not len(self.checksums):
            data = read(blob)
            return [data[start:stop] for start, stop in ranges]
        spans = (range(start // CHUNK_BYTES, (stop - 1) // CHUNK_BYTES + 1) for start, stop in ranges)
        numbers = sorted({number for span in spans for number in span})
        try:
            data = read(Chunks(blob.path, tuple(self.chunk(blob, number) for number in numbers)))
        except BadFile as error:
            raise BadFile(str(blob), error.reason) from error
        except ChangedFile as error:
            if str(blob) != blob.path:  # an archive's other members have moved too
                raise
            reason = "has changed since it was indexed. Open the source again, which indexes it anew"
            raise BadFile(str(blob), reason, advises_option=True) from error
        skipped = {number: (number - place) * CHUNK_BYTES for place, number in enumerate(numbers)}
        return [data[start - skipped.get(start // CHUNK_BYTES, 0) :][: stop - start] for start, stop in ranges]

    def chunk(self, blob: Blob, number: int) -> Extent:
        start = self.start + number * CHUNK_BYTES
        stop = min(start + CHUNK_BYTES, self.start + self.size)
        return Extent(blob.path, "", start, stop, self.checksums.item(number))


NO_CHECKSUMS = np.empty(0, np.uint32)


class SurveyedFile(SeekableReads):
    """A blob as a seekable file, which learns its ``layout`` as it is read. Call ``open_for_survey`` to get one."""

    def __init__(self, extent: Extent, content: np.ndarray | None = None) -> None:
        assert extent.stop is not None
        super().__init__(extent.stop - extent.start)
        self._extent = extent
        self._content = content
        self._checksums: dict[int, list[int]] = {}
        self._pieces: dict[int, np.ndarray] = {}

    def layout(self) -> Layout:
        """Reads whatever has not been read yet."""
        numbers = range(-(-self.size // _PIECE_BYTES))
        for number in numbers:
            if number not in self._checksums:
                self._piece(number)
        checksums = [checksum for number in numbers for checksum in self._checksums[number]]
        return Layout(self._extent.start, self.size, np.array(checksums, np.uint32))

    def bytes_between(self, start: int, stop: int) -> bytes:
        firsts = range(start - start % _PIECE_BYTES, stop, _PIECE_BYTES)
        return b"".join(
            self._piece(first // _PIECE_BYTES).data[max(0, start - first) : stop - first] for first in firsts
        )

    def _piece(self, number: int) -> np.ndarray:
        piece = self._pieces.pop(number, None)
        if piece is None:
            piece = self._read_piece(number * _PIECE_BYTES, min((number + 1) * _PIECE_BYTES, self.size))
            starts = range(0, len(piece), CHUNK_BYTES)
            self._checksums[number] = [checksum_of(piece.data[start : start + CHUNK_BYTES]) for start in starts]
        self._pieces[number] = piece
        if len(self._pieces) > _PIECES_KEPT:
            del self._pieces[next(iter(self._pieces))]
        return piece

    def _read_piece(self, start: int, stop: int) -> np.ndarray:
        if self._content is not None:
            return self._content[start:stop]
        first = self._extent.start
        return self._extent._replace(start=first + start, stop=first + stop).read()


class _Unpacked(io.BytesIO):
    def layout(self) -> Layout:
        return Layout(0, self.seek(0, io.SEEK_END), NO_CHECKSUMS)


def open_for_survey(blob: Blob, file_size: int) -> SurveyedFile | _Unpacked:
    """``file_size`` is that of the file that holds the blob, or 0 if there is none."""
    if type(blob) is Extent and file_size > blob.start and not storage.is_in_archive(blob.path):
        seal = None if type(blob.seal) is int else blob.seal  # a checksum holds only for the whole
        return SurveyedFile(blob._replace(stop=blob.stop or file_size, seal=seal))
    content = blob.read()  # which checks a zip's member, and tells of a file that is absent
    if type(blob) is Member and (extent := blob.in_place()):
        return SurveyedFile(extent, content)
    return _Unpacked(content.data)
