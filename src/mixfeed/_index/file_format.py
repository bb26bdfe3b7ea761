"""An index on disk: a fixed prefix, a JSON header, and arrays that need no parsing."""

from __future__ import annotations

import contextlib
import json
import math
import os
import struct
from typing import Any, NamedTuple

import numpy as np
from isal import isal_zlib

from mixfeed._index.columns import Columns
from mixfeed._index.mapping import forget_copy, map_steadily
from mixfeed._storage import files as storage

VERSION = 9
"""Goes up when the format changes, or what a build makes of the same files."""

_MAGIC = b"mixfeed\0"
_PREFIX = struct.Struct("<8sIIQ")  # magic, version, CRC-32 of all that follows, length of the header
_ALIGNMENT = 64


class IndexFile(NamedTuple):
    """What ``read`` found, and the stamp that the file had then."""

    columns: Columns
    header: dict[str, Any]
    stamp: storage.Stamp | None


def write(path: str, columns: Columns, header: dict[str, Any]) -> None:
    """Write the file whole or not at all. The caller holds its lock. ``columns`` are contiguous."""
    layout = {name: (column.dtype.str, column.shape) for name, column in columns.items()}
    encoded_header = json.dumps({**header, "layout": layout}).encode()
    arrays = [column.reshape(-1).view(np.uint8).data for column in columns.values()]
    partial = f"{path}.partial"  # the lock makes this name ours, and a killed build's is written over
    try:
        with open(partial, "wb") as file:
            file.seek(_PREFIX.size)
            checksum = 0
            for section in (memoryview(encoded_header), *arrays):
                file.write(section)
                padding = bytes(-file.tell() % _ALIGNMENT)
                file.write(padding)
                checksum = isal_zlib.crc32(padding, isal_zlib.crc32(section, checksum))
            file.seek(0)
            file.write(_PREFIX.pack(_MAGIC, VERSION, checksum, len(encoded_header)))
        os.replace(partial, path)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(partial)


def read(path: str) -> IndexFile | None:
    """None if the file is absent, damaged or of another version."""
    try:
        with open(path, "rb") as file:
            stamp = storage.stamp(path)
            data = map_steadily(file, os.path.basename(path), file.read(_PREFIX.size))
        magic, version, checksum, header_size = _PREFIX.unpack_from(data.data)
        if magic != _MAGIC or version != VERSION or checksum != isal_zlib.crc32(data[_PREFIX.size :].data):
            forget_copy(os.path.basename(path))
            return None
        offset = _PREFIX.size + header_size
        header = json.loads(data[_PREFIX.size : offset].tobytes())
    except (OSError, ValueError, struct.error):
        return None
    columns = {}
    for name, (dtype, shape) in header.pop("layout").items():
        offset += -offset % _ALIGNMENT
        columns[name] = np.frombuffer(data, dtype, math.prod(shape), offset).reshape(shape)
        offset += columns[name].nbytes
    return IndexFile(columns, header, stamp)
