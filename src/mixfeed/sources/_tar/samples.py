"""Going through one tar archive: where its members lie, and which of them make a sample."""

from __future__ import annotations

import re
import tarfile
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple

import numpy as np

from mixfeed._base.errors import SourceError, some, with_remedy
from mixfeed._base.text import decode
from mixfeed._index.index import BuildLog
from mixfeed._index.listing import (
    PLUGINS,
    casefolded,
    ending,
    has_image_ending,
    has_picture_ending,
    has_video_ending,
    split_named,
    stem,
)
from mixfeed._index.lists import compression_of
from mixfeed._storage import files as storage
from mixfeed._storage.files import MAX_FILE_BYTES, checksum_of, is_litter

_LONGEST_LABEL = 64

USUAL_ENDINGS = {"captions": "txt", "json": "json"}
_IMAGE_WORDS = ("image", "img", "rgb", "photo", "input", "video")
_MASK_WORDS = ("mask", "seg", "segmentation", "label")
_KNOWN_WORDS = {*_IMAGE_WORDS, *_MASK_WORDS, "depth", "left", "right", "target"}
_ABSENT = (-1, -1, -1)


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
    """Images and videos that are symbolic links, or otherwise not plain files."""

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
            elif has_picture_ending(name):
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


class Roles(NamedTuple):
    """What the user calls each member. None stands for the usual one."""

    image: str | None
    label: str | None
    pictures: dict[str, str]
    texts: dict[str, str | None]

    @property
    def members(self) -> dict[str, str | None]:
        return {**self.pictures, **self.texts}


class Samples(NamedTuple):
    """One archive's."""

    names: list[str]
    """Each sample's image."""
    images: np.ndarray
    """(n, 3) starts, stops and checksums."""
    members: dict[str, np.ndarray]
    """Likewise for each other field, with -1 where it is absent."""
    labels: np.ndarray
    """As they are written, or NaN."""
    has_named_members: bool
    """Whether a sample's id ends at the first dot. Otherwise dots are just part of a name."""
    version: tuple[int, ...]
    """The archive's size and time."""
    hidden: list[str]
    links: list[str]
    """As in ``Members``, with the archive's name."""
    unreadable: list[str]
    """Images that need a plug-in."""
    are_videos: bool
    """Whether its videos stand in for images, since it has none and the user has named no member."""

    def only(self, is_kept: np.ndarray) -> Samples:
        names = [name for name, kept in zip(self.names, is_kept) if kept]
        members = {name: spans[is_kept] for name, spans in self.members.items()}
        return self._replace(names=names, images=self.images[is_kept], members=members, labels=self.labels[is_kept])


def group(shard: str, members: Members, roles: Roles, build_log: BuildLog) -> Samples:
    by_key: dict[str, list[str]] = defaultdict(list)
    for name in members.spans:
        by_key[casefolded(key_of(name))].append(name)
    has_named_members = bool(roles.image or roles.pictures)

    def samples_by(is_image: Callable[[str], bool]) -> list[dict[str, str]]:
        if has_named_members:
            found = (_by_name(shard, names, roles, members, is_image) for names in _exact_groups(by_key))
            return [sample for sample in found if sample]
        _refuse_several_images(shard, by_key, is_image)
        return _by_stem(members, roles, is_image)

    samples = samples_by(has_image_ending)
    are_videos = not (samples or roles.image) and any(map(has_video_ending, [*members.spans, *members.links]))
    if are_videos:
        samples = samples_by(has_video_ending)

    used = {name for sample in samples for name in sample.values()}
    unused = [name for name in members.spans if name not in used]
    note_unused_videos([f"{shard}:{name}" for name in unused if has_video_ending(name)], build_log)
    unused = [name for name in unused if not has_video_ending(name)]
    what = "members are neither a sample's image nor its cls, txt or json, and were left out"
    build_log.note(what + ": name them with mask= or fields=", f"{shard}:{next(iter(unused), '')}", len(unused))
    build_log.note("shards hold no image", shard, not samples)

    def spans_of(field: str) -> np.ndarray:
        spans = [members.spans[sample[field]] if field in sample else _ABSENT for sample in samples]
        return np.array(spans, np.int64).reshape(-1, 3)

    labels = np.array([members.labels.get(sample.get("label", ""), np.nan) for sample in samples], np.float64)
    others = {field: spans_of(field) for field in (*roles.pictures, *roles.texts)}
    names = [sample["image"] for sample in samples]
    size, modified_ns, changed_ns, identity = members.stamp
    inode = identity % 2**63 if isinstance(identity, int) else 0
    version = size, modified_ns, changed_ns, inode
    hidden = [f"{shard}:{name}" for name in members.hidden if name in used]
    links = [f"{shard}:{name}" for name in members.links]
    if not (are_videos or any(map(has_video_ending, names))):
        note_unused_videos([*filter(has_video_ending, links)], build_log)
        links = [*filter(has_image_ending, links)]
    unreadable = [f"{shard}:{name}" for name in unused if ending(name) in PLUGINS and not has_image_ending(name)]
    images = spans_of("image")
    return Samples(names, images, others, labels, has_named_members, version, hidden, links, unreadable, are_videos)


def note_unused_videos(names: list[str], build_log: BuildLog) -> None:
    what = "videos were left out: to read them in place of the images, name their ending, as in image='mp4'"
    build_log.note(what, next(iter(names), ""), len(names))


def _exact_groups(by_key: dict[str, list[str]]) -> list[list[str]]:
    """Keys that differ only in their spelling are one, unless that would give a sample two members of one name."""
    groups = []
    for names in by_key.values():
        if len({name[len(key_of(name)) :] for name in names}) == len(names):
            groups.append(names)
        else:
            groups += [[name for name in names if key_of(name) == key] for key in dict.fromkeys(map(key_of, names))]
    return groups


def _refuse_several_images(shard: str, by_key: dict[str, list[str]], is_image: Callable[[str], bool]) -> None:
    """Raise if members are like ``0.image.jpg`` and ``0.mask.png``, and not like ``cat.1.jpg`` and ``cat.2.jpg``."""
    seen: Counter[frozenset[str]] = Counter()
    for names in by_key.values():
        words = frozenset(stem(name)[len(key_of(name)) + 1 :].lower() for name in names if is_image(name))
        if len(words) > 1 and all(re.fullmatch(r"[a-z][a-z_-]*\d?", word) for word in words):
            seen[words] += 1
    if not seen:
        return
    words, count = seen.most_common(1)[0]
    if count <= len(by_key) / 2 or (count == 1 and not words & _KNOWN_WORDS):
        return
    image = next((word for word in _IMAGE_WORDS if word in words), None)
    mask = next((word for word in _MASK_WORDS if word in words), None)
    error = SourceError(
        f"each sample in {shard} has several images: {some(sorted(words))}. Name the photo with image=, and the "
        "others with mask= or fields=."
    )
    raise with_remedy(error, image=image, **({"mask": mask} if mask else {})) if image else error


def _by_name(
    shard: str, names: list[str], roles: Roles, members: Members, is_image: Callable[[str], bool]
) -> dict[str, str]:
    """The member of one key that has each field. Empty if it has no image."""
    sample = {}
    for field, called in roles.members.items():
        found = [name for name in names if _has_role(name, field, called)]
        if found:
            sample[field] = found[0]
    free = [name for name in names if name not in sample.values()]
    images = [name for name in free if (is_called(name, roles.image) if roles.image else is_image(name))]
    if len(images) > 1:
        raise SourceError(f"{some(images)} in {shard} could each be the image. Name it in full with image=.")
    lacking = [called for field, called in roles.pictures.items() if field not in sample]
    if images and lacking:
        raise SourceError(f"{shard}:{images[0]} has no member called {lacking[0]!r} among {some(names)}.")
    labels = [name for name in names if name in members.labels]
    return sample | {"image": images[0]} | ({"label": labels[0]} if labels else {}) if images else {}


def _has_role(name: str, field: str, called: str | None) -> bool:
    return is_called(name, called) if called else ending(name) == USUAL_ENDINGS[field]


def _by_stem(members: Members, roles: Roles, is_image: Callable[[str], bool]) -> list[dict[str, str]]:
    """A sample for each image, with the members that share its name, or else its key."""
    images: dict[str, str] = {}
    beside: dict[str, dict[str, str]] = defaultdict(dict)
    for name in members.spans:
        if is_image(name):
            is_photo_of_mask = ending(images.get(stem(name), "")) == "png" and ending(name) in ("jpg", "jpeg")
            if stem(name) not in images or is_photo_of_mask:
                images[stem(name)] = name
        elif name in members.labels:
            beside[key_of(name) if roles.label else stem(name)]["label"] = name
        for field, called in roles.texts.items():
            if _has_role(name, field, called):
                beside[key_of(name) if called else stem(name)][field] = name

    respelt = {casefolded(name): own for name, own in beside.items() if name not in images}
    named = _named_texts(images, beside)
    samples = []
    for image_stem, name in images.items():
        key = key_of(name)
        if image_stem != key and key in images:
            continue  # `a.depth.png` belongs to `a.jpg`. Without one, dots are just part of a name.
        own = beside.get(image_stem) or beside.get(key) or respelt.get(casefolded(image_stem), {})
        samples.append(named.get(key, {}) | own | {"image": name})
    return samples


def _named_texts(images: dict[str, str], beside: dict[str, dict[str, str]]) -> dict[str, dict[str, str]]:
    """By key, texts such as ``0.output.txt`` beside ``0.input.jpg``, where that is the only image and the only text."""
    image_counts = Counter(map(key_of, images))
    found: dict[tuple[str, str], list[str]] = defaultdict(list)
    for own_stem, own in beside.items():
        key = key_of(own_stem)
        if image_counts[key] == 1 and key not in images and re.fullmatch(r"\.[A-Za-z_-]+", own_stem[len(key) :]):
            for field in own.keys() & USUAL_ENDINGS.keys():
                found[key, field].append(own[field])
    named: dict[str, dict[str, str]] = defaultdict(dict)
    for (key, field), names in found.items():
        if len(names) == 1:
            named[key][field] = names[0]
    return named
