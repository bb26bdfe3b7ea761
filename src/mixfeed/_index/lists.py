"""Reading annotation files, and the lines of those that are lists.

``csv.Sniffer`` would find separators worse. It takes the commas of ``a.png (480,480,3)`` for separators, finds none in
a list of bare paths, and cannot tell the space before a label from those in a path. So a line is read from its end.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from mixfeed._base.errors import SourceError
from mixfeed._base.log import track
from mixfeed._base.text import decode, lines_of
from mixfeed._index.index import BuildLog
from mixfeed._index.listing import has_picture_ending
from mixfeed._index.matching import Finder
from mixfeed._storage import files as storage

_MAX_ANNOTATION_BYTES = 32 * 2**30

_MAX_LABEL_FILE_BYTES = 2**24

_ARCHIVE_MARKS = {
    b"\x1f\x8b": "gzip",
    b"PK\x03\x04": "zip",
    b"BZh9": "bzip2",
    b"\xfd7zXZ": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
}
_LABELLED_LINE = re.compile(
    r"""
    (?P<name>.*?)
    (?:\s*[,;|]\s*|\s+)
    ["']?(?P<label>[-+]?[0-9]{1,18})(?:\.0+)?["']?  # pandas writes 3.0 for 3
    [\s,;]*                                         # a spreadsheet's empty columns
    """,
    re.VERBOSE,
)
_NOTHING_LISTED = re.compile(
    r"""
    \#(?:[ \t\#]|$)  # a comment, which "#1.png" is not
    | [,;][\s,;]*$   # a spreadsheet's empty row
    | sep=.?$        # tells Excel the separator
    """,
    re.VERBOSE,
)
_SEPARATORS = re.compile(r"[\s,;|\"']+")
_WORDS_ONLY = re.compile(r"[A-Za-z_\s,;|\"']+")
_SHAPE_AND_LEVEL = re.compile(r"[\s,;]*\"?\(\s*\d+\s*,\s*\d+\s*(,\s*\d+\s*)?\)\"?[\s,;]*\d*$")  # " (480,480,3) 1"


class ListEntry(NamedTuple):
    """One line of a list of images."""

    number: int
    """The line's number, from 1."""
    name: str
    """The path as it is written, which may not exist."""
    label: int | None


def compression_of(start: bytes) -> str | None:
    """The kind of archive that a file with these first bytes is, if it is one."""
    return next((kind for mark, kind in _ARCHIVE_MARKS.items() if start.startswith(mark)), None)


def read_annotations(path: str, build_log: BuildLog) -> bytes:
    """A file's bytes. Refuses what is often given by mistake: an archive, or a Git LFS pointer."""
    stamp = build_log.watch(path)
    size = stamp.size if stamp else 0
    if size > _MAX_ANNOTATION_BYTES:
        raise SourceError(
            f"{path} has {size:,} bytes, which is over the limit of {_MAX_ANNOTATION_BYTES // 2**30} GiB. "
            "Split it into several files, each a part of its own."
        )
    with storage.open_file(path, size) as file:
        data = file.read()
    compression = compression_of(data)
    if compression:
        raise SourceError(f"{path} is a {compression} archive. Unpack it first.")
    if data.startswith(b"version https://git-lfs"):
        raise SourceError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    return data


def read_small_files(paths: Sequence[str], build_log: BuildLog) -> Iterable[bytes]:
    """The bytes of label files, one for each image. Their folders have been scanned."""
    build_log.watch_many(paths)
    each = storage.concurrently if any(map(storage.is_remote, paths[:1])) else map
    return track(each(_read_small_file, paths), "Reading labels", len(paths))


def _read_small_file(path: str) -> bytes:
    data = storage.read_start(storage.file_at(path), _MAX_LABEL_FILE_BYTES + 1)
    if len(data) > _MAX_LABEL_FILE_BYTES:
        raise SourceError(f"{path} is over the limit of {_MAX_LABEL_FILE_BYTES >> 20} MiB for one image's labels.")
    return data


def read_text(path: str, build_log: BuildLog) -> str:
    text = decode(read_annotations(path, build_log), path, build_log.encoding)
    if "\0" in text:
        raise SourceError(f"{path} is not a text file.")
    return text


def read_lines(path: str, build_log: BuildLog) -> Iterator[tuple[int, str]]:
    """Each line's number and stripped text, apart from blank lines, comments and what spreadsheets add."""
    return meaningful_lines(read_text(path, build_log))


def meaningful_lines(text: str) -> Iterator[tuple[int, str]]:
    """``read_lines`` for text that has been read."""
    for number, line in enumerate(lines_of(text), 1):
        line = line.strip().lstrip("\ufeff")  # files joined by `cat` have a byte-order mark each
        if line and not (line[0] in "#,;s" and _NOTHING_LISTED.match(line)):  # most lines are spared the pattern
            yield number, line


def read_image_list(path: str, finder: Finder, build_log: BuildLog) -> Iterator[ListEntry]:
    """The lines of a list, which are ``path`` or ``path label``. There is at least one, and all have a label or none.

    ``finder`` settles whether ``photo 12`` is a file, or the file ``photo`` and a label.
    """
    lines = read_lines(path, build_log)
    opening = list(itertools.islice(lines, 2))
    if len(opening) > 1:
        (_, first), (_, second) = opening
        if _is_heading(first, second, finder):
            build_log.note("heading was passed over", first)
            del opening[0]
    if not opening:
        raise SourceError("it names no images. Write a line for each: `path`, or `path label`.")
    _refuse_table(*opening[-1], finder)

    first_labelled = None
    first_unlabelled = None
    for number, line in track(itertools.chain(opening, lines), f"Reading {path}"):
        name = unquote(line)
        match = _LABELLED_LINE.fullmatch(line)
        if match and not _is_file(name, match["name"], finder):
            entry = ListEntry(number, unquote(match["name"]), int(match["label"]))
            first_labelled = first_labelled or number
        else:
            entry = ListEntry(number, name, None)
            first_unlabelled = first_unlabelled or number
        if first_labelled and first_unlabelled:
            raise SourceError(
                f"line {first_labelled} ends in a whole-number label but line {first_unlabelled} does not. "
                "Give every line a label, or none."
            )
        yield entry


def _is_file(line: str, before_label: str, finder: Finder) -> bool:
    return not has_picture_ending(before_label) and finder.holds(line)


def _refuse_table(number: int, line: str, finder: Finder) -> None:
    """Without this, a line such as ``3,cat.jpg`` would be reported as an absent file."""
    labelled = _LABELLED_LINE.fullmatch(line)
    name = unquote(labelled["name"] if labelled else line)
    cells = [unquote(cell) for cell in re.split(r"[,;|\t]", name)]
    words = name.split()
    has_other_cells = len(cells) > 1 and any(map(has_picture_ending, cells))
    has_other_words = len(words) > 1 and (any(map(has_picture_ending, words[:-1])) or finder.holds(words[-1]))
    if (has_other_cells or has_other_words) and not finder.find(name):
        raise SourceError(
            f"line {number} is {line!r}, but a list's lines are `path` or `path number`. For other columns, another "
            "order or classes by name, read it with sources.Table."
        )


def _is_heading(line: str, next_line: str, finder: Finder) -> bool:
    """Whether this is a line such as ``path,label``: words only, above a line that names an image."""
    names_image = any(map(has_picture_ending, _SEPARATORS.split(next_line)))
    return names_image and bool(_WORDS_ONLY.fullmatch(line)) and not finder.holds(line)


def read_meta_info(file: str, build_log: BuildLog) -> Iterator[tuple[int, list[str]]]:
    """Each line's number, and the one or two names on it. BasicSR's shape and compression level are dropped."""
    for number, line in read_lines(file, build_log):
        yield number, _split_pair(_SHAPE_AND_LEVEL.sub("", line).rstrip(",; \t"))


def _split_pair(line: str) -> list[str]:
    """Names may hold spaces and commas, so a line is split only where that gives two images."""
    for separator in (r"\s*[,;\t]\s*", r"\s+"):
        names = [unquote(name) for name in re.split(separator, line)]
        if len(names) == 2 and all(map(has_picture_ending, names)):
            return names
    return [unquote(line)]


def unquote(field: str) -> str:
    """Without the spaces and the pair of quotes around it."""
    field = field.strip()
    is_quoted = len(field) > 1 and field[0] == field[-1] and field[0] in "\"'"
    return field[1:-1] if is_quoted else field
