"""Reading annotation files, and the lines of those that are lists."""

from __future__ import annotations

from collections.abc import Iterator

from mixfeed._base import text as _text
from mixfeed._base.errors import SourceError
from mixfeed._index.index import BuildLog
from mixfeed._storage import files as storage

MAX_ANNOTATION_BYTES = 32 * 2**30

_ARCHIVES = {
    b"\x1f\x8b": "gzip",
    b"PK\x03\x04": "zip",
    b"BZh9": "bzip2",
    b"\xfd7zXZ": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
}


def compression_of(start: bytes) -> str | None:
    return next((kind for mark, kind in _ARCHIVES.items() if start.startswith(mark)), None)


def read_annotations(path: str, build_log: BuildLog) -> bytes:
    stamp = build_log.watch(path)
    if stamp and stamp.size > MAX_ANNOTATION_BYTES:
        raise SourceError(
            f"{path} has {stamp.size:,} bytes, which is over the limit of {MAX_ANNOTATION_BYTES // 2**30} GiB. "
            "Split it into several files, each a part of its own."
        )
    with storage.open_file(path, stamp.size if stamp else 0) as file:
        data = file.read()
    if kind := compression_of(data):
        raise SourceError(f"{path} is a {kind} archive. Unpack it first.")
    if data.startswith(b"version https://git-lfs"):
        raise SourceError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    return data


def read_lines(path: str, build_log: BuildLog) -> Iterator[tuple[int, str]]:
    """Each line's number and stripped text, apart from blank lines and those that begin with ``#`` and a space."""
    text = _text.decode(read_annotations(path, build_log))
    if "\0" in text:
        raise SourceError(f"{path} is not a text file.")
    for number, line in enumerate(text.split("\n"), 1):
        line = line.strip().lstrip("\ufeff")
        if line and not (line[0] == "#" and line[1:2] in ("", " ", "\t", "#")):
            yield number, line


def unquote(field: str) -> str:
    field = field.strip()
    return field[1:-1] if len(field) > 1 and field[0] == field[-1] and field[0] in "\"'" else field
