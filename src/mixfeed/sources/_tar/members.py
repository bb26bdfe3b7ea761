"""Going through one tar archive, to learn where its members lie."""

from __future__ import annotations

import re
import tarfile
import threading
from collections.abc import Iterator
from typing import IO, NamedTuple

from mixfeed._base.errors import SourceError
from mixfeed._base.text import decode
from mixfeed._index.index import BuildLog
from mixfeed._index.listing import ending, has_image_ending, split_named
from mixfeed._index.lists import compression_of
from mixfeed._storage import files as storage
from mixfeed._storage.files import MAX_FILE_BYTES, checksum_of, is_litter

_LONGEST_LABEL = 64


class Span(NamedTuple):
    """Where a member's bytes lie in its archive."""

    start: int
    stop: int
    checksum: int
    """Of a remote member, which the index reads in any case; else 0."""


class Members(NamedTuple):
    spans: dict[str, Span]
    labels: dict[str, int]
    """What each member that holds a label says."""
    stamp: storage.Stamp
    hidden: list[str]
    """Those that a later one of the same name, with other bytes, replaces."""
    links: list[str]
    """Images that are symbolic links, or otherwise not plain files."""

    def under(self, split: str) -> Members:
        """Those in the folder of this split. A class of the same name, within another split, is not it."""

        def is_inside(name: str) -> bool:
            folders = name.split("/")[:-1]
            return next((folder for folder in folders if folder == split or split_named(folder)), None) == split

        spans = {name: span for name, span in self.spans.items() if is_inside(name)}
        return self._replace(spans=spans, links=[*filter(is_inside, self.links)])


def read_members(shard: str, label: str | None, build_log: BuildLog, abandoned: threading.Event) -> Members:
    """Read an archive's headers, and its ``cls`` or ``label`` members. Stops early once ``abandoned`` is set."""
    stamp = build_log.watch(shard)
    if stamp is None:
        raise SourceError(f"{shard} does not exist. Check the path or the pattern.")
    members: dict[str, Span] = {}
    labels: dict[str, int] = {}
    hidden = []
    links = []
    with storage.open_file(shard, stamp.size) as file:
        for member in _members(shard, file, stamp.size):
            if abandoned.is_set():
                break
            name = member.name.removeprefix("./")
            target = member.linkname.removeprefix("./")
            if member.isdir() or any(is_litter(part) and part != ".." for part in name.split("/")):
                continue
            earlier = members.get(name)
            if member.islnk() and target in members:  # tar stores a file with two names once
                members[name] = members[target]
            elif member.isfile() and not member.issparse():
                checksum = _checksum(file, member) if storage.is_remote(shard) else 0
                members[name] = Span(member.offset_data, member.offset_data + member.size, checksum)
            elif has_image_ending(name):
                links.append(name)
                continue
            else:
                build_log.note("members are not plain files, and were left out", f"{shard}:{name}")
                continue
            if earlier and not _are_alike(file, earlier, members[name]):
                hidden.append(name)
            if is_called(name, label) if label else ending(name) == "cls":
                labels[name] = _read_label(file, members[name], f"{shard}:{name}")
    return Members(members, labels, stamp, hidden, links)


def key_of(name: str) -> str:
    """WebDataset's: a name up to the first dot after its folder."""
    folder, slash, file = name.rpartition("/")
    return folder + slash + file.partition(".")[0]


def is_called(name: str, called: str) -> bool:
    """Whether what follows a member's key is ``called``. ``a.mask.png`` is called ``mask.png``, and ``mask``."""
    suffix = name[len(key_of(name)) + 1 :].lower()
    return called.lower().lstrip(".") in (suffix, suffix.rpartition(".")[0])


def _members(shard: str, file: IO[bytes], size: int) -> Iterator[tarfile.TarInfo]:
    """``tarfile`` takes a damaged header or a missing end for the end, so what follows the last member is checked."""
    start = file.read(tarfile.BLOCKSIZE)
    kind = compression_of(start)
    if kind and start[257:262] != b"ustar":  # a plain archive begins with a name, which may look like a mark
        raise SourceError(f"{shard} is compressed ({kind}), so it cannot be read in place. Unpack it to a plain .tar.")
    file.seek(0)
    end = 0
    try:
        with tarfile.open(fileobj=file, mode="r:") as archive:
            for member in iter(archive.next, None):
                end = archive.offset
                if end > size:
                    break
                yield member
    except tarfile.TarError as error:
        if not end:
            raise SourceError(f"{shard} is not a tar archive, or is truncated ({error}). Copy it again.") from error
    _check_end(shard, file, end, size)


def _check_end(shard: str, file: IO[bytes], end: int, size: int) -> None:
    """After the last member, which ends at ``end``, must come a block of zeros and nothing else."""
    file.seek(end)
    rest = file.read(min(max(size - end, 0), 1 << 20))
    if len(rest) < tarfile.BLOCKSIZE:
        raise SourceError(f"{shard} is truncated: it ends after {size:,} bytes, with no end mark. Copy it again.")
    if any(rest[: tarfile.BLOCKSIZE]):
        raise SourceError(f"{shard} is damaged or truncated at byte {end:,}. Copy it again.")
    if rest.strip(b"\0"):
        raise SourceError(f"{shard} goes on after its end, as archives joined by `cat` do. Join them with `tar -A`.")


def _checksum(file: IO[bytes], member: tarfile.TarInfo) -> int:
    file.seek(member.offset_data)
    return checksum_of(file.read(member.size)) if member.size <= MAX_FILE_BYTES else 0


def _are_alike(file: IO[bytes], one: Span, other: Span) -> bool:
    size = one.stop - one.start
    if size != other.stop - other.start or size > MAX_FILE_BYTES:
        return False
    return _start_of(file, one, size) == _start_of(file, other, size)


def _start_of(file: IO[bytes], span: Span, most: int) -> bytes:
    file.seek(span.start)
    return file.read(min(span.stop - span.start, most))


def _read_label(file: IO[bytes], span: Span, name: str) -> int:
    text = decode(_start_of(file, span, _LONGEST_LABEL), name).strip()
    if not re.fullmatch(r"-?[0-9]{1,15}", text):
        raise SourceError(f"{name} must hold a whole number, not {text!r}. Names belong in a .txt member.")
    return int(text)
