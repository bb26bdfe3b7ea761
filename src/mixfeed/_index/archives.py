"""A zip's directory as a cached index, so that workers share it and no rank parses it twice."""

from __future__ import annotations

import bisect
import contextlib
import functools
import posixpath
import re
import struct
import zipfile
import zlib
from typing import Any

import numpy as np

from mixfeed._base.errors import SourceError
from mixfeed._index.columns import Columns, RaggedColumn, key_of, pack_strings
from mixfeed._index.index import BuildLog, open_index
from mixfeed._index.listing import has_image_ending
from mixfeed._storage import files as storage
from mixfeed._storage.files import MAX_FILE_BYTES
from mixfeed._storage.locations import Locations
from mixfeed._storage.zip import ALWAYS_ALLOWED_BYTES, ENCRYPTED, MAX_RATIO, TOO_LARGE, Archive, Packing

_IS_ENCRYPTED = 1 << 0
_NAME_IS_UTF8 = 1 << 11
_LONGEST_LOCAL_HEADER = 30 + 2 * 0xFFFF
_EXTRA_FIELD = struct.Struct("<HH")  # its kind and its length
_UNICODE_PATH = 0x7075
# What is no accented letter in code page 437; and 0x5C after one, which in Shift JIS is half of a letter.
_UNLIKE_437 = re.compile(rb"[\xa6-\xe0\xe2-\xff]|[\x80-\xff]\\|[\x80-\xff]{3}|(?:\x83.){2}", re.S)


class ZipDirectory(Archive):
    """Names are sorted, so a folder is a run of them, and a table of their hashes finds a file.

    Args:
        encoding: The encoding of the names which the archive does not give in Unicode.
    """

    def __init__(self, path: str, locations: Locations, encoding: str | None = None) -> None:
        self.path = path
        self._index = open_index(str(path), ["zip", path], functools.partial(_build, path), locations, encoding)

    def __getstate__(self) -> dict[str, Any]:
        return {"path": self.path, "_index": self._index}

    @functools.cached_property
    def _names(self) -> RaggedColumn:
        return RaggedColumn(self._index.columns, "names")

    @property
    def earlier_readings(self) -> list[str]:
        return list(filter(None, [self._index.facts.get("earlier_reading")]))

    def has_changed(self) -> bool:
        return list(storage.stamp(self.path) or ()) != self._index.facts["stamp"]

    def packing_of(self, name: str) -> Packing | None:
        columns = self._index.columns
        place = int(columns["keys"].searchsorted(key_of(name)))
        row = columns["rows"].item(place) if place < len(self._names) else None
        if row is None or self._names.string(row) != name:
            return None
        return Packing(*columns["packings"][row].tolist())

    def entries_of(self, folder: str) -> dict[str, bool] | None:
        prefix = f"{folder}/" if folder else ""
        entries = {}
        row = self._first_from(prefix)
        while row < len(self._names) and (name := self._names.string(row)).startswith(prefix):
            entry, slash, _ = name.removeprefix(prefix).partition("/")
            entries[entry] = bool(slash)
            row = self._first_from(f"{prefix}{entry}0") if slash else row + 1  # "0" is the character after "/"
        return {name: is_folder for name, is_folder in entries.items() if name} if entries else None

    def _first_from(self, name: str) -> int:
        return bisect.bisect_left(range(len(self._names)), name, key=self._names.string)


def _build(path: str, build_log: BuildLog) -> tuple[Columns, dict[str, Any]]:
    stamp = build_log.watch(path)
    try:
        with storage.open_file(path, stamp.size if stamp else 0) as file, zipfile.ZipFile(file) as archive:
            members = sorted(archive.infolist(), key=lambda member: member.header_offset)
            ends = [member.header_offset for member in members[1:]] + [archive.start_dir]
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise SourceError(f"it is not a whole zip archive ({error}). Copy it again, or join its parts.") from error
    packings: dict[str, Packing] = {}
    for member, written, end in zip(members, _written_names(members, build_log), ends):
        name = _path_of(written)
        if name != "./":
            build_log.note("members are hidden by later ones of the same name", name, name in packings)
            packings[name] = _packing_of(member, name, end)
    names = sorted(packings)
    keys = np.fromiter(map(key_of, names), np.int64, len(names))
    rows = np.argsort(keys)
    columns = {"keys": keys[rows], "rows": rows, "packings": np.array([packings[name] for name in names], np.int64)}
    return columns | pack_strings("names", names), {"stamp": list(stamp or ())}


def _path_of(written: str) -> str:
    """A member's relative path. That of a folder ends in a slash."""
    written = written.replace("\\", "/")
    name = posixpath.normpath(written.lstrip("/"))
    if name.partition("/")[0] == "..":
        raise SourceError(f"its member {written} points outside the archive. Pack it again from inside its folder.")
    return f"{name}/" if written.endswith("/") else name


def _written_names(members: list[zipfile.ZipInfo], build_log: BuildLog) -> list[str]:
    """For names with no mark of Unicode the standard says code page 437, but most tools write their own system's."""
    names = [member.filename for member in members]
    unmarked: dict[int, bytes] = {}
    for row, member in enumerate(members):
        if member.flag_bits & _NAME_IS_UTF8 or (member.orig_filename.isascii() and not member.extra):
            continue
        stored = member.orig_filename.encode("cp437")  # which is how zipfile read them
        in_field = _unicode_path(member.extra, stored)
        if in_field:
            names[row] = in_field.decode(errors="surrogateescape")
        elif not stored.isascii():
            unmarked[row] = stored
    for row, name in zip(unmarked, _decoded(list(unmarked.values()), build_log)):
        names[row] = name
    return names


def _decoded(names: list[bytes], build_log: BuildLog) -> list[str]:
    """All in one encoding, since a short name in a code page may be valid UTF-8 by chance."""
    with contextlib.suppress(UnicodeDecodeError):
        return [name.decode() for name in names]
    build_log.earlier_readings.add('encoding="utf-8"')
    if build_log.encoding:
        with contextlib.suppress(UnicodeDecodeError):
            return [name.decode(build_log.encoding, "surrogateescape") for name in names]
    for name in filter(_UNLIKE_437.search, names):
        raise SourceError(
            f"it does not say how its members' names are encoded, such as {name!r}. Name their code page, as in "
            "encoding='gbk', 'shift_jis' or 'cp437'."
        )
    return [name.decode("cp437") for name in names]


def _unicode_path(extra: bytes, stored: bytes) -> bytes | None:
    """The name in Info-ZIP's extra field, unless the member was renamed after that was written."""
    opening = struct.pack("<BI", 1, zlib.crc32(stored))
    while len(extra) >= _EXTRA_FIELD.size:
        kind, length = _EXTRA_FIELD.unpack_from(extra)
        content = extra[_EXTRA_FIELD.size :][:length]
        if kind == _UNICODE_PATH and content.startswith(opening):
            return content.removeprefix(opening)
        extra = extra[_EXTRA_FIELD.size + length :]
    return None


def _packing_of(member: zipfile.ZipInfo, name: str, end: int) -> Packing:
    """``end`` is where the next member begins. One that cannot be read, and is no image, matters only if it is read."""
    start = member.header_offset
    size = member.file_size
    if start < 0 or start + member.compress_size > end:
        raise SourceError(f"its member {name} overlaps the next, so it is damaged. Copy it again.")
    method = member.compress_type
    if member.flag_bits & _IS_ENCRYPTED:
        method = ENCRYPTED
    elif size > MAX_FILE_BYTES or size > max(ALWAYS_ALLOWED_BYTES, MAX_RATIO * member.compress_size):
        method = TOO_LARGE
    stop = min(end, start + _LONGEST_LOCAL_HEADER + member.compress_size)
    packing = Packing(start, stop, member.compress_size, min(size, 2**63 - 1), method, member.CRC)
    if not packing.obstacle:
        return packing
    if has_image_ending(name):
        raise SourceError(f"its member {name} {packing.obstacle}.")
    return packing._replace(stop=start + 1)  # so that nothing is fetched in vain
