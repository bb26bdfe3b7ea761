"""The images of a flat folder, a meta file or an LMDB database, as a source."""

from __future__ import annotations

from typing import Any

from mixfeed._base.errors import SourceError
from mixfeed._index.columns import Columns, identity_of, pack_strings
from mixfeed._index.index import BuildLog
from mixfeed._index.listing import list_images
from mixfeed._index.lists import read_meta_info
from mixfeed._storage import databases
from mixfeed._storage import files as storage
from mixfeed.sources._indexed import Indexed, schema_of
from mixfeed.sources._records import LocatedFile, Record


class Singles(Indexed):
    def __init__(self, root: Any, meta_info: Any) -> None:
        super().__init__()
        self.schema = schema_of()
        self._root = self._locations.folder("dataroot_lq", root)
        listing = None if meta_info is None else self._locations.file("meta_info_file", meta_info)
        self._database = databases.open_database(self._root) if databases.is_database(self._root) else None
        self._open(self._root, ["Singles", self._root, listing], lambda build_log: self._build(listing, build_log))

    def _build(self, listing: str | None, build_log: BuildLog) -> tuple[Columns, dict[str, Any]]:
        if self._database is not None:
            build_log.watch(storage.join(self._root, "data.mdb"))
            names = self._database.keys()
        elif listing is not None:
            names = [listed[0] for _, listed in read_meta_info(listing, build_log)]
        else:
            names = [name for name in list_images(self._root, build_log) if "/" not in name]
        if not names:
            raise SourceError("it holds no images. Check dataroot_lq; subfolders are not searched.")
        columns = pack_strings("names", names)
        return columns, {"identity": identity_of(columns, "names")}

    def record(self, index: int) -> Record:
        name = self._names.string(index)
        blob = storage.file_in(self._root, name) if self._database is None else self._database.blob(name)
        return {"image": LocatedFile(blob), "id": name}
