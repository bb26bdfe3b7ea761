"""A dataset's files and folders, wherever they lie, and the guesses that are made about them."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from mixfeed._index.listing import ending, has_image_ending, has_video_ending, split_in, stem
from mixfeed._storage import files as storage
from mixfeed._storage.files import is_litter

Guess = dict[str, Any]
"""A source, as a recipe has it."""

PREDICTIONS = "it holds a model's predictions"

_DEEPEST = 4
_FOLDERS_FOLLOWED = 24  # in each folder: a thousand class folders hold nothing that the first few do not
_START_BYTES = 1 << 16


@dataclass
class Reading:
    """One way to read one split's labels."""

    format: str
    """Its name for ``--as``."""
    labels: Node
    """The file or the folder that holds them."""
    guesses: list[Guess]
    """The sources that might read them, the likeliest first."""
    split: str | None = None
    """``train``, ``val`` or ``test``, where the labels' path does not tell."""
    is_variant: bool = False
    """Whether it gives way to a more usual reading, as COCO's captions do to its instances."""
    doubt: str = ""
    """Why it is taken only if the user asks for it."""


@dataclass(frozen=True, order=True)
class Node:
    """A file or a folder. It stands for its path wherever a source takes one."""

    path: str

    def __fspath__(self) -> str:
        return self.path

    def __str__(self) -> str:
        return str(self.path)

    def __truediv__(self, name: str) -> Node:
        return Node(storage.join(self.path, name)) if name else self

    @property
    def name(self) -> str:
        return storage.name_of(self.path)

    @property
    def stem(self) -> str:
        return stem(self.name)

    @property
    def ending(self) -> str:
        return ending(self.name)

    @property
    def parent(self) -> Node:
        return Node(storage.parent(self.path))

    @property
    def kind(self) -> str | None:
        return storage.kind_of(self.path)

    @functools.cached_property
    def _listing(self) -> storage.Listing:
        return storage.scan(self.path) or storage.Listing([], [], None)

    @functools.cached_property
    def folders(self) -> list[Node]:
        return [self / name for name in self._listing.folders if not is_litter(name)]

    @functools.cached_property
    def files(self) -> list[Node]:
        return [self / name for name in self._listing.files if not is_litter(name)]

    @functools.cached_property
    def images(self) -> list[Node]:
        return [file for file in self.files if has_image_ending(file.name)]

    @functools.cached_property
    def videos(self) -> list[Node]:
        return [file for file in self.files if has_video_ending(file.name)]

    def below(self, top: Node) -> str:
        """The path from ``top``."""
        return self.path.removeprefix(top.path).strip("/")

    def split_below(self, top: Node) -> str | None:
        """The split that the path from ``top`` names last."""
        return next(filter(None, map(split_in, reversed(self.below(top).split("/")))), None)

    def read(self) -> bytes:
        return storage.file_at(self.path).read().tobytes()

    def start(self) -> str:
        """Enough of a file to tell its format by."""
        data = storage.read_start(storage.file_at(self.path), _START_BYTES)
        return data.replace(b"\0", b"").decode("ascii", "ignore")  # UTF-16 then reads as ASCII

    def walk(self, depth: int = _DEEPEST) -> Iterator[Node]:
        """This folder and those under it, the nearest first."""
        level = [self]
        for _ in range(depth + 1):
            yield from level
            level = [inner for folder in level for inner in folder.folders[:_FOLDERS_FOLLOWED]]

    def first_images(self) -> list[Node]:
        """Those of the nearest folder that has any."""
        return next((folder.images for folder in self.walk(3) if folder.images), [])


def named(pattern: str, nodes: Iterable[Node]) -> list[Node]:
    return [node for node in nodes if re.search(pattern, node.name.lower())]


def shared_start(names: list[str]) -> str:
    return os.path.commonprefix(names)  # noqa: RUF071 (these are not paths)


def pattern_for(files: list[Node]) -> Node | list[Node]:
    """One pattern that takes these files and no others; or else the files."""
    folder = files[0].parent
    start = shared_start([file.name for file in files]).rstrip("0123456789")
    taken = [file for file in folder.files if file.name.startswith(start) and file.name.endswith(f".{files[0].ending}")]
    if len(files) == 1:
        return files[0]
    is_plain = not re.search(r"[*?\[\]{}]", start) and not storage.is_remote(folder.path)
    return folder / f"{start}*.{files[0].ending}" if taken == files and is_plain else files
