"""What all built-in formats share: a cached index, and reading the files that a record names."""

from __future__ import annotations

import functools
import hashlib
import inspect
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar

import numpy as np

from mixfeed._base.arguments import check_flag, check_number, check_positive, check_range
from mixfeed._base.errors import BadFile, SampleError
from mixfeed._base.text import check_encoding
from mixfeed._decode.cache import DecodedCache, entry_key
from mixfeed._decode.picture import Interpretation, ToValues
from mixfeed._index.archives import ZipDirectory
from mixfeed._index.columns import RaggedColumn
from mixfeed._index.index import Build, BuildLog, cache_name, open_index
from mixfeed._index.listing import plugin_endings
from mixfeed._plan.factors import Labels
from mixfeed._sample.kind import Kind, Schema
from mixfeed._sample.record import Entry, Record, blobs_to_read, picture_blobs
from mixfeed._storage.downloads import DiskCache, Downloads
from mixfeed._storage.files import Blob, joined, read_blob
from mixfeed._storage.locations import Locations
from mixfeed.fields import Mask
from mixfeed.fields._conventions import KINDS
from mixfeed.sources._base import Source
from mixfeed.sources._depth_survey import check_depth
from mixfeed.sources._relabelling import Relabelling
from mixfeed.sources._sizes import read_sizes

if TYPE_CHECKING:
    from mixfeed._sample.sample import LazySample

_Format = TypeVar("_Format", bound=type)

_STORAGE_ARGUMENTS = """\
cache: Bytes of memory for decoded images, which this process's workers share.
storage_options: fsspec's options for URLs, such as credentials.
disk_cache: Bytes of local disk for what is read from URLs.
encoding: That of the text files, such as ``"gbk"``, if they are not Unicode.
exif: Whether images are turned upright as their EXIF data says.
value_range: The stored values of black and white in images of more than 8 bits, such as ``(0, 4095)``."""


class Storage(TypedDict, total=False):
    """The arguments that every format passes on to ``Indexed``."""

    cache: float
    storage_options: Mapping[str, Any] | None
    disk_cache: float
    encoding: str | None
    exif: bool
    value_range: Sequence[float] | None


class Indexed(Source):
    """A dataset of files. A format calls ``_open``, sets ``_schema`` and gives ``_record``, which reads nothing.

    Its index has the column ``names`` and the fact ``identity``, and perhaps the columns ``labels`` and ``sizes``.
    """

    _schema: Schema
    _complete: Callable[[Record], None] | None = None
    _to_values: ToValues | None = None
    _is_depth_checked = False

    def __init__(
        self,
        *,
        cache: float = 0,
        storage_options: Mapping[str, Any] | None = None,
        disk_cache: float = 0,
        encoding: str | None = None,
        exif: bool = True,
        value_range: Sequence[float] | None = None,
    ) -> None:
        self.classes = []
        self._encoding = check_encoding(encoding)
        self._locations = Locations(storage_options, functools.partial(ZipDirectory, encoding=self._encoding))
        self._interpretation = Interpretation(check_flag("exif", exif), _check_value_range(value_range))
        self._cache_bytes = int(check_number("cache, in bytes,", cache or 0, least=0, most=2**46))
        self._disk_cache_bytes = int(check_number("disk_cache, in bytes,", disk_cache or 0, least=0))
        self._decoded: DecodedCache | None = None
        self._disk_cache: DiskCache | None = None

    def _open(self, place: str, key: list[Any] | None, build: Build) -> None:
        """Load the index that ``key`` names, or ``build`` it. ``place`` names the source in messages.

        Without a key, the index is not cached.
        """
        self._title = f"{type(self).__name__}({place})"
        self._key = key and [*key, self._interpretation.exif, plugin_endings()]
        self._index = open_index(self._title, self._key, build, self._locations, self._encoding)
        self._former_identities = (self._index.facts["identity"],)
        self._earlier_reading = self._index.facts.get("earlier_reading", "")
        self.classes = list(self._index.facts.get("classes", ()))
        if self._disk_cache_bytes and self._locations.any_remote:
            self._disk_cache = DiskCache(cache_name(key), self._index.stamps, self._disk_cache_bytes)
        if self._cache_bytes:
            self._decoded = DecodedCache(self._cache_bytes, len(self._names))

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> dict[str, Any]:
        """The decoded sample: a dict of tensors, with ``image`` as uint8 ``(3, H, W)``."""
        return self._load(range(len(self))[operator.index(index)])

    def build_block_index(self) -> dict[str, Any]:
        """Read each JPEG once, and record where its blocks begin. Loaders made afterwards decode crops quicker.

        The pixels stay the same. The index goes into the cache folder, and takes at most 5% of the files' bytes.
        Calling this again goes on after an interruption, and reads only the files that are new or have changed.

        Returns:
            The number of ``files``; how many are ``indexed``, and how many were ``read`` now; and the index's
            ``bytes`` and ``path``.

        Example:
            ``ImageFolder("imagenet/train").build_block_index()``
        """
        from mixfeed._index.blocks import build_block_index

        def image_blobs(row: int) -> list[Blob]:
            record = self._record(row)
            return picture_blobs({name: record[name] for name in self._schema.images})

        return build_block_index(self._blocks_title, self._count, image_blobs)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_names", "_rows")}

    @functools.cached_property
    def _rows(self) -> dict[str, RaggedColumn]:
        columns = self._index.columns
        return {name: RaggedColumn(columns, name) for name in columns if f"{name}.offsets" in columns}

    @functools.cached_property
    def _names(self) -> RaggedColumn:
        return self._rows["names"]

    @property
    def _count(self) -> int:
        """A subclass may have a length of its own."""
        return len(self._names)

    @property
    def _identity(self) -> str:
        """What makes labels of a mask's values counts too."""
        samples = self._index.facts["identity"]
        masks = [kind for kind in self._schema.values() if isinstance(kind, Mask)]
        if not masks:
            return samples
        digest = hashlib.sha256(f"{samples} {self._to_values!r}".encode())
        for kind in masks:
            table = np.arange(2**16) if kind._table is None else kind._table
            digest.update(np.append(table, kind.ignore_index).astype("<i8").tobytes())
        return digest.hexdigest()[:16]

    @property
    def _has_one_label(self) -> bool:
        return "labels" in self._index.columns

    @property
    def _labels_tell_all(self) -> bool:
        return "mask" not in self._schema and not {"classes", "tags"} <= self._schema.keys()

    @property
    def _is_remote(self) -> bool:
        return self._locations.any_remote

    @property
    def _blocks_title(self) -> str:
        """Names the block index."""
        return self._title

    @property
    def _notes(self) -> dict[str, tuple[int, str]]:
        return self._index.notes

    def _remedy(self) -> dict[str, Any]:
        """Further arguments that the dataset plainly needs, for ``mixfeed init`` to write."""
        return self._index.facts.get("remedy", {})

    def _view(self, how: str, rows: np.ndarray | None, relabelling: Relabelling | None) -> Source:
        # Both are built on this class.
        from mixfeed.sources._dataset import Dataset
        from mixfeed.sources._view import View

        if is_built_in(self):
            return View(f"{self._title}.{how}", [self], rows, relabelling)
        return Dataset(self)._view(how, rows, relabelling)

    def _check_depth(self) -> None:
        """For when pixels are first wanted, so that merely opening a source reads no image."""
        if not self._is_depth_checked:
            check_depth(self)
            self._is_depth_checked = True

    def _for_evaluation(self) -> Indexed:
        """The source as an ``EvalLoader`` reads it."""
        return self

    def _record(self, row: int) -> Record:
        raise NotImplementedError

    def _entry(self, row: int) -> Entry:
        record = self._record(row)
        return Entry(record, self._schema, row, self._decoded, self._disk_cache, self._interpretation, self._complete)

    def _id(self, row: int) -> Any:
        return self._record(row)["id"]

    def _file(self, row: int) -> str | None:
        return str(picture_blobs(self._record(row))[0])

    def _column(self, name: str) -> Any:
        return {"labels": self._labels, "sizes": self._sizes}[name]()

    def _labels(self) -> Labels | None:
        labels = self._index.columns.get("labels")
        return None if labels is None else Labels.one_each(labels)

    def _known_sizes(self) -> np.ndarray | None:
        """``_sizes``, if that takes no reading."""
        return self._index.columns.get("sizes")

    def _sizes(self) -> np.ndarray:
        """0 for an image whose header cannot be read. Read once, then cached."""

        def build(build_log: BuildLog) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
            # A mask has its image's size, whichever way that is stored.
            blobs = [picture_blobs(self._record(row))[-1] for row in range(len(self._names))]
            sizes = read_sizes(blobs, self._interpretation.exif)
            for row in np.flatnonzero(sizes[:, 0] == 0):
                build_log.note("images have no readable size, and count as square", blobs[row])
            return {"sizes": sizes}, {}

        # Only what the source's own index watches counts, or every rank would ask about every file at every start.
        key = self._key and ["sizes", self._key, self._index.stamps]
        return open_index(self._title, key, build, self._locations).columns["sizes"]

    def _download(self, rows: Iterable[int], reduces: bool = False) -> Downloads:
        """Begin to fetch these samples' remote files."""
        wanted = []
        for entry in map(self._entry, rows):
            is_cached = entry.cache is not None and entry.cache.holds(entry_key(entry.row, reduces))
            wanted += [(blob, entry.disk_cache) for blob in joined(blobs_to_read(entry.record, is_cached))]
        return Downloads(wanted)

    def _forget_download(self, row: int) -> None:
        """A sample that proved bad may have been a server's passing fault, so the next try asks the server again."""
        entry = self._entry(row)
        if entry.disk_cache is not None:
            for blob in joined(blobs_to_read(entry.record, False)):
                entry.disk_cache.spoil(blob)

    def _load(self, row: int, transform: Callable[[LazySample], LazySample] = lambda sample: sample) -> dict[str, Any]:
        # These need torch, which merely opening a source should not wait for.
        from mixfeed._decode.encoded import Decoding
        from mixfeed._sample.opening import open_record
        from mixfeed._sample.render import render

        self._check_depth()
        read = self._download([row]).read if self._is_remote else read_blob
        try:
            return render(transform(open_record(self._entry(row), read, Decoding())))
        except BadFile as error:
            self._forget_download(row)
            advice = "" if error.advises_option else " Mend or remove the file."
            message = f"Sample {row} of {self._title}: {error}.{advice}"
            raise SampleError(message, self._title, row, error.file) from error


def is_built_in(source: Any) -> bool:
    """A subclass with a ``__getitem__`` of its own is user code, which the fast path must not skip."""
    kind = type(source)
    return isinstance(source, Indexed) and kind.__getitem__ is Indexed.__getitem__ and kind.__len__ is Indexed.__len__


def _check_value_range(value_range: Any) -> tuple[float, float] | None:
    if value_range is None:
        return None
    black, white = check_range("value_range", value_range, least=None)
    check_positive("value_range's white less its black", white - black)
    return black, white


def schema_of(*names: str, **kinds: Kind) -> Schema:
    """The schema of an image, its ``id``, the usual fields of these names, and these others."""
    return Schema({name: KINDS[name] for name in ("image", "id", *names)} | kinds)


def with_storage_arguments(format: _Format) -> _Format:
    """Spell out a format's ``**storage_arguments`` in its signature and docstring, for readers and recipes."""
    constructor = vars(format)["__init__"]
    own = inspect.signature(constructor, eval_str=True)
    *named, _ = own.parameters.values()
    _, *shared = inspect.signature(Indexed.__init__, eval_str=True).parameters.values()
    constructor.__signature__ = own.replace(parameters=[*named, *shared])
    if format.__doc__:
        lines = "\n    ".join(_STORAGE_ARGUMENTS.splitlines())
        format.__doc__ = inspect.cleandoc(format.__doc__).replace("{storage}", lines)
    return format
