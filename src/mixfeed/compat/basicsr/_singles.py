"""The images of a flat folder, a meta file or an LMDB database, as a source."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mixfeed._errors import SourceError
from mixfeed._pixels.picture import Picture
from mixfeed._sample.draft import Draft
from mixfeed.sources import _lmdb, _storage
from mixfeed.sources._base import Source
from mixfeed.sources._columns import Columns, identity_of, pack_strings
from mixfeed.sources._index import Survey
from mixfeed.sources._listing import list_images
from mixfeed.sources._paired import read_meta_info
from mixfeed.sources._places import Places
from mixfeed.sources._storage import Extent, Read


class Singles(Source):
    def __init__(self, root: Any, meta_info: Any) -> None:
        self._places = Places()
        self._root = self._places.folder("dataroot_lq", root)
        listing = None if meta_info is None else self._places.file("meta_info_file", meta_info)
        self._database = _lmdb.open_database(self._root) if _lmdb.is_database(self._root) else None
        self._open(self._root, ["Singles", self._root, listing], lambda survey: self._build(listing, survey))

    def _build(self, listing: str | None, survey: Survey) -> tuple[Columns, dict[str, Any]]:
        if self._database is not None:
            survey.watch(_storage.join(self._root, "data.mdb"))
            names = self._database.keys()
        elif listing is not None:
            names = [listed[0] for _, listed in read_meta_info(listing, survey)]
        else:
            names = [name for name in list_images(self._root, survey) if "/" not in name]
        if not names:
            raise SourceError("it holds no images. Check dataroot_lq; subfolders are not searched.")
        columns = pack_strings("names", names)
        return columns, {"identity": identity_of(columns, "names")}

    def _extents(self, row: int) -> Sequence[Extent]:
        name = self._names.string(row)
        return (Extent(_storage.join(self._root, name)) if self._database is None else Extent(self._root, name),)

    def _draft(self, row: int, read: Read) -> Draft:
        return super()._draft(row, read if self._database is None else self._database.read)

    def _compose(self, row: int, pictures: list[Picture]) -> Draft:
        return Draft(pictures[0], {"id": self._id(row)})
