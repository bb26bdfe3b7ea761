"""A COCO file's images, categories and annotations, with the ids that link them turned into row numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from mixfeed._base.errors import SourceError
from mixfeed._index.index import BuildLog
from mixfeed.sources._coco.file import File, Id, Image
from mixfeed.sources._objects.objects import LONGEST_SIDE


class Tables:
    """Images and categories are in the order of their ids, and annotations in the file's.

    Attributes:
        sizes: (images, 2) heights and widths. Both are 0 where the file lacks either.
        image_rows: For each annotation, its image's row, or -1.
        classes: For each annotation, its category's row, or -1.
    """

    def __init__(self, file: File, build_log: BuildLog) -> None:
        self.build_log = build_log
        self.annotations = file.annotations or []
        self.images = _in_id_order(file.images, "images", "file_name", build_log)
        self.categories = _in_id_order(file.categories or [], "categories", "name", build_log)
        if not self.images:
            raise SourceError("it lists no images.")
        self.sizes = _sizes(self.images)
        self._category_rows = _RowsById(self.categories)
        self.image_rows = self.column("image_id", _RowsById(self.images).__getitem__, np.int64)
        self.classes = self.column("category_id", self._category_rows.__getitem__, np.int64)
        self._check_references()
        self._note_repeated_ids()

    def column(self, field: str, convert: Callable[[Any], Any] = bool, dtype: Any = bool) -> np.ndarray:
        """One field of every annotation. By default, whether it is set."""
        return np.fromiter(map(convert, map(attrgetter(field), self.annotations)), dtype, len(self.annotations))

    def class_of(self, id: Id, where: str) -> int:
        """A category's row. ``where`` names what refers to it, in an error."""
        row = self._category_rows[id]
        if row < 0:
            raise SourceError(f"{where} has the category id {id!r}, which `categories` does not list. Add it there.")
        return row

    def describe(self, row: int) -> str:
        """An annotation, as a message names it."""
        annotation = self.annotations[row]
        name = f"annotation {annotation.id!r}" if annotation.id is not None else f"annotations[{row}]"
        return f"{name} of image {annotation.image_id!r}"

    def note(self, what: str, rows: np.ndarray) -> None:
        """Count annotations that were repaired or left out."""
        if len(rows):
            self.build_log.note(what, self.describe(rows[0]), len(rows))

    def doubt_strays(self) -> None:
        """Annotations with no image are ordinary, and so are images with no annotation. Together, ids are amiss."""
        strays = np.flatnonzero(self.image_rows < 0)
        if not strays.size:
            return
        bare = np.setdiff1d(np.arange(len(self.images)), self.image_rows)
        if bare.size:
            self.build_log.doubt(
                f"{len(strays):,} annotations are of images that it does not list, such as {self.describe(strays[0])}, "
                f"while {len(bare):,} images have none, such as image {self.images[bare[0]].id!r}. Correct the "
                "`image_id`s; or, if those images are empty, pass missing='skip'."
            )

    def _check_references(self) -> None:
        self.note("annotations of images that are not listed were left out", np.flatnonzero(self.image_rows < 0))
        for row in np.flatnonzero((self.classes < 0) & (self.image_rows >= 0)).tolist():
            category_id = self.annotations[row].category_id
            if category_id is not None:  # a caption has none
                self.class_of(category_id, self.describe(row))

    def _note_repeated_ids(self) -> None:
        ids = [annotation.id for annotation in self.annotations if annotation.id is not None]
        repeats = len(ids) - len(set(ids))
        if not repeats:
            return
        seen: set[Id] = set()
        for id in ids:
            if id in seen:
                self.build_log.note("annotations repeat another's id, and were kept", f"id {id}", repeats)
                return
            seen.add(id)


class _RowsById(dict):
    """Each entry's row, whichever way its id is spelt. An unknown id gives -1."""

    def __init__(self, entries: Sequence[Any]) -> None:
        super().__init__((_canonical(entry.id), row) for row, entry in enumerate(entries))

    def __missing__(self, id: Id | None) -> int:
        row = -1 if id is None else self.get(_canonical(id), -1)
        self[id] = row
        return row


def _canonical(id: Id) -> int | str:
    """One spelling for 7, 7.0 and "7"."""
    if isinstance(id, str):
        return int(id) if id.isascii() and id.isdigit() and len(id) < 100 else id
    return int(id) if id == int(id) else str(id)


def _in_id_order(entries: Sequence[Any], kind: str, field: str, build_log: BuildLog) -> list[Any]:
    """Numbers come before names. Entries that share an id are merged if they agree in ``field``."""
    unique: dict[int | str, Any] = {}
    for entry in entries:
        first = unique.setdefault(_canonical(entry.id), entry)
        if first is entry:
            continue
        if getattr(first, field) != getattr(entry, field):
            raise SourceError(
                f"two {kind} have the id {entry.id!r}: {getattr(first, field)!r} and {getattr(entry, field)!r}. "
                "Give each an id of its own."
            )
        build_log.note(f"repeated entries among the {kind} were merged", f"id {entry.id}")
    return [unique[id] for id in sorted(unique, key=lambda id: (isinstance(id, str), id))]


def _sizes(images: Sequence[Image]) -> np.ndarray:
    written = np.array([(image.height or 0, image.width or 0) for image in images], np.float64)
    is_known = (written > 0).all(axis=1, keepdims=True)
    return np.where(is_known, written, 0).clip(0, LONGEST_SIDE).round()
