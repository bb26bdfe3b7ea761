"""A split's images, and the label file of each."""

from __future__ import annotations

import functools
import posixpath
import re
from collections.abc import Iterable
from typing import NamedTuple

from mixfeed._base.errors import SourceError
from mixfeed._index.index import BuildLog
from mixfeed._index.listing import bare, ending, has_image_ending, images_among, list_files
from mixfeed._index.lists import read_lines, read_small_files, unquote
from mixfeed._index.matching import Finder
from mixfeed._storage import files as storage
from mixfeed.sources._yolo.names import NAMES_FILE
from mixfeed.sources._yolo.places import exists, relocate_all

_IMAGES_FOLDER = re.compile(r"(.*/)(images|jpegimages)(/.*)", re.I)
_LABEL_LINE = re.compile(rb"^\W*\d+(\.0*)?([ \t,;]+[-\d.e]+){4}", re.M)


class Pair(NamedTuple):
    """Paths from the dataset's base."""

    image: str
    """As the dataset gives it. It may be absent."""
    label: str | None


class Split:
    """Finds the pairs under ``base``.

    Args:
        has_images: False if the images lie elsewhere, so that the label files say which there are.
        missing: The argument of that name.
    """

    def __init__(self, base: str, has_images: bool, missing: str, build_log: BuildLog) -> None:
        self.finder = Finder(base, build_log)
        self._base = base
        self._has_images = has_images
        self._missing = missing
        self._build_log = build_log
        self._labels_folder = functools.cache(self._find_labels_folder)

    def pairs(self, entry: str) -> list[Pair]:
        if ending(entry) == "txt":
            pairs = [Pair(image, self._label_of(image)) for image in self._listed(entry)]
            if self._has_images and not all(pair.label for pair in pairs):
                self._settle_strays(pairs, self._unlisted_strays(pairs))
            return pairs
        prefix = "" if entry == "." else f"{entry}/"
        if not self._has_images:
            folder = self._labels_folder(prefix)
            labels = self._labels_in(folder if exists(self._base, folder.rstrip("/"), self._build_log) else prefix)
            return [Pair(label[: -len(".txt")], label) for label in labels]

        folder = storage.join(self._base, entry) if prefix else self._base
        files = list_files(folder, self._build_log)
        names = images_among(files, folder, self._build_log, _is_of_labels, self._missing)
        if not names:
            raise SourceError(f"{folder} holds no images. If they lie elsewhere, set images= to their folder.")
        pairs = [Pair(prefix + name, self._label_of(prefix + name)) for name in names]
        _check_one_image_each(pairs)
        apart = self._labels_folder(prefix)
        present = {*self._labels_beside(pairs), *(self._labels_in(apart) if apart != prefix else ())}
        self._settle_strays(pairs, present - {pair.label for pair in pairs if pair.label})
        return pairs

    def _listed(self, entry: str) -> list[str]:
        """Lines are relative to the list, to the dataset, or to wherever the trainer ran."""
        lines = read_lines(storage.join(self._base, entry), self._build_log)
        paths = [posixpath.split(unquote(line).replace("\\", "/")) for _, line in lines]
        moved = relocate_all(self._base, [folder or "." for folder, _ in paths], self._build_log)

        @functools.cache
        def folder_of(written: str) -> str:
            beside = posixpath.normpath(posixpath.join(posixpath.dirname(entry), written))
            if not exists(self._base, beside, self._build_log):
                beside = moved.get(written or ".", beside)
            return "" if beside == "." else f"{beside.removeprefix(f'{self._base}/')}/"

        return [folder_of(folder) + name for folder, name in paths]

    def _find_labels_folder(self, folder: str) -> str:
        """The folder with ``labels`` for the last ``images`` in its path, which may lie above the base."""
        base = "/" + self._base.split("://")[-1].lstrip("/")
        found = _IMAGES_FOLDER.fullmatch(posixpath.normpath(posixpath.join(base, folder)) + "/")
        if found is None:
            return folder
        labels = f"{found[1]}labels{found[3]}"
        return labels if folder.startswith("/") else posixpath.relpath(labels, base) + "/"

    def _label_of(self, image: str) -> str | None:
        folder, slash, name = image.rpartition("/")
        folder += slash
        file = f"{bare(name)}.txt"
        return self.finder.find(self._labels_folder(folder) + file, folder + file, f"{folder}labels/{file}")

    def _labels_in(self, folder: str) -> list[str]:
        names = list_files(storage.join(self._base, folder.rstrip("/")) if folder else self._base, self._build_log)
        return [folder + name for name in names if _is_label(name)]

    def _files_beside(self, paths: Iterable[str]) -> list[str]:
        """All the files in these files' folders."""
        files = []
        for folder in sorted({path[: path.rfind("/") + 1] for path in paths}):
            names = self._build_log.files_in(storage.join(self._base, folder.rstrip("/")) if folder else self._base)
            files += [folder + name for name in names or ()]
        return files

    def _labels_beside(self, pairs: list[Pair]) -> set[str]:
        return set(filter(_is_label, self._files_beside(pair.label for pair in pairs if pair.label)))

    def _unlisted_strays(self, pairs: list[Pair]) -> set[str]:
        """A list leaves out other splits' images, whose label files are no strays."""
        images = filter(has_image_ending, self._files_beside(pair.image for pair in pairs))
        owned = {*map(self._label_of, images), *(pair.label for pair in pairs)}
        return {label for label in self._labels_beside(pairs) if label not in owned}

    def _settle_strays(self, pairs: list[Pair], strays: set[str]) -> None:
        """Label files with no image are ordinary, and so are images with none. Together, their names are amiss."""
        self._build_log.note("label files have no image, and were left out", min(strays, default=""), len(strays))
        unlabelled = [pair.image for pair in pairs if pair.label is None]
        if not (strays and unlabelled) or self._missing == "skip":
            return
        names = sorted(strays)
        contents = read_small_files([storage.join(self._base, name) for name in names], self._build_log)
        with_objects = [name for name, data in zip(names, contents) if _LABEL_LINE.search(data.replace(b"\0", b""))]
        if with_objects:
            self._build_log.doubt(
                f"{len(with_objects):,} label files have no image, such as {with_objects[0]}, while "
                f"{len(unlabelled):,} images have no label file, such as {unlabelled[0]}. Name each as its image is "
                "named; or, if those images are backgrounds, pass missing='skip'."
            )


def _check_one_image_each(pairs: list[Pair]) -> None:
    owners: dict[str, str] = {}
    for image, label in pairs:
        if label and owners.setdefault(label, image) != image:
            raise SourceError(
                f"{owners[label]} and {image} would share the label file {label}. Rename or remove one; or, if it "
                "suits both, give a list of the images."
            )


def _is_label(name: str) -> bool:
    file = posixpath.basename(name)
    return ending(file) == "txt" and not NAMES_FILE.fullmatch(file) and not file.lower().startswith(("readme", "."))


def _is_of_labels(name: str) -> bool:
    return ending(name) in ("txt", "names", "labels", "data", "yaml", "yml", "cache")
