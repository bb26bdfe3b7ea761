"""What all built-in formats share: an index that is built once and cached, from which they make their records."""

from __future__ import annotations

import functools
import hashlib
import math
from typing import Any

import numpy as np

from mixfeed._decode.picture import ToValues
from mixfeed._index.columns import RaggedColumn
from mixfeed._index.index import Build, open_index
from mixfeed._index.listing import plugin_endings
from mixfeed._plan.factors import Labels
from mixfeed.fields import Mask
from mixfeed.fields._infer import KINDS
from mixfeed.fields._kind import Kind
from mixfeed.sources._labels import LabelLists
from mixfeed.sources._source import Source

_MADE_FROM_INDEX = ("_names", "_rows")
_WORKED_OUT = (
    "_surveys",
    "_decoded_cache",
    "_disk_cache",
    "_is_prepared",
    "_videos",
    "_has_sought_videos",
    "identity",
    "class_counts",
)


class Indexed(Source):
    """A format calls ``_open``, sets ``schema``, and gives ``record``.

    Its index has the column ``names`` and the fact ``identity``, and perhaps the columns ``labels``, ``classes``,
    ``tags``, ``sizes`` and ``lengths``. A format that takes video files gives the fact ``names_videos``.
    """

    schema: dict[str, Kind]
    _to_values: ToValues | None = None
    _folders_above_frames = math.inf
    """How many folders lie above a frame, in a format that has ``clips=``."""

    def _open(self, place: str, key: list[Any] | None, build: Build) -> None:
        """Load the index that ``key`` names, or ``build`` it. ``place`` names the source in messages.

        Without a key, the index is not cached.
        """
        for name in (*_MADE_FROM_INDEX, *_WORKED_OUT):  # a copy may be opened again with other options
            vars(self).pop(name, None)
        self._title = f"{type(self).__name__}({place})"
        self._key = key and [*key, self._interpretation.exif, plugin_endings()]
        self._index = open_index(self._title, self._key, build, self._locations, self._encoding)
        self._former_identities = (self._index.facts["identity"],)
        self._earlier_reading = self._index.facts.get("earlier_reading", "")
        self.classes = list(self._index.facts.get("classes", ()))
        self._names_videos = self._index.facts.get("names_videos")
        self._make_caches()

    def __len__(self) -> int:
        return self._record_count

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _MADE_FROM_INDEX}

    def column(self, name: str) -> Any:
        columns = self._index.columns
        if name == "sizes":
            sizes = self._indexed_sizes()
            return sizes if sizes is None or sizes.all() else np.where(sizes > 0, sizes, self._sizes_in_headers())
        if name == "lengths":
            return columns["lengths"] if "lengths" in columns else self._video_lengths()
        if name != "labels":
            return columns.get(name) if name == "lengths" else None
        if "labels" in columns:
            return columns["labels"]
        lists = next((lists for lists in ("classes", "tags") if len(columns.get(lists, ()))), None)
        return LabelLists(Labels(columns[lists], columns[f"{lists}.offsets"])) if lists else None

    @functools.cached_property
    def identity(self) -> str:
        samples = self._index.facts["identity"]
        masks = [kind for kind in self.schema.values() if isinstance(kind, Mask)]
        if not masks:
            return samples
        # What makes labels of a mask's values counts too.
        digest = hashlib.sha256(f"{samples} {self._to_values!r}".encode())
        for kind in masks:
            table = np.arange(2**16) if kind.table is None else kind.table
            digest.update(np.append(table, kind.ignore_index).astype("<i8").tobytes())
        return digest.hexdigest()[:16]

    @functools.cached_property
    def _rows(self) -> dict[str, RaggedColumn]:
        columns = self._index.columns
        return {name: RaggedColumn(columns, name) for name in columns if f"{name}.offsets" in columns}

    @functools.cached_property
    def _names(self) -> RaggedColumn:
        return self._rows["names"]

    @property
    def _record_count(self) -> int:
        return len(self._names)

    @property
    def _may_be_frames(self) -> bool:
        return self._index.facts.get("lists_videos") or self._names.string(0).count("/") >= self._folders_above_frames

    @property
    def _blocks_title(self) -> str:
        return self._title

    @property
    def _index_notes(self) -> dict[str, tuple[int, str]]:
        return self._index.notes | (self._videos.notes if self._videos else {})

    def _remedy(self) -> dict[str, Any]:
        """Further arguments that the dataset plainly needs, for ``mixfeed init`` to write."""
        return self._index.facts.get("remedy", {})

    def _indexed_sizes(self) -> np.ndarray | None:
        return self._sizes_in_headers() if self._has_only_videos else self._index.columns.get("sizes")

    def _suspects(self) -> np.ndarray:
        columns = self._index.columns
        has_column = "is_unreadable" in columns and len(self) == self._record_count
        return super()._suspects() | (columns["is_unreadable"] if has_column else False)

    def _disk_cache_key(self) -> tuple[Any, str]:
        return self._key, self._index.stamps

    def _survey_key(self, question: list[Any]) -> list[Any] | None:
        # Only what the source's own index watches counts, or every rank would ask about every file at every start.
        return None if self._key is None or self._checks_records else [question, self._key, self._index.stamps]


def schema_of(*names: str, **kinds: Kind) -> dict[str, Kind]:
    """The schema of an image, its ``id``, the usual fields of these names, and these others."""
    return {name: KINDS[name] for name in ("image", "id", *names)} | kinds
