"""All that a loader asks of a source, worked out from the few public members that the source gives."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from mixfeed._base.errors import BadFile, SampleError, SourceError, counted
from mixfeed._base.log import track
from mixfeed._decode.cache import DecodedCache, entry_key
from mixfeed._decode.encoded import Decoding
from mixfeed._decode.picture import USUAL
from mixfeed._index.archives import ZipDirectory
from mixfeed._index.index import Build, BuildLog, Index, cache_name, open_index
from mixfeed._plan.factors import Labels
from mixfeed._storage.downloads import DiskCache, Downloads
from mixfeed._storage.files import Blob, joined, read_blob
from mixfeed._storage.locations import Locations
from mixfeed.fields import Keypoints, Mask
from mixfeed.fields._infer import KINDS
from mixfeed.fields._kind import Kind
from mixfeed.fields._labels import NO_LABEL
from mixfeed.fields._rasters import IGNORE_INDEX
from mixfeed.fields._schema import Declared, Schema
from mixfeed.sources._frame_files import FrameFiles
from mixfeed.sources._labels import LabelColumn, as_label_column, as_labels
from mixfeed.sources._records import ClipFiles, Entry, FieldMistake, InMemory, LocatedFile, Record, check_schema
from mixfeed.sources._surveys import doubt_depth, may_be_deep, read_sizes, size_in_header, spread_rows
from mixfeed.sources._user_records import check_record

if TYPE_CHECKING:
    from mixfeed._sample.sample import Sample


class Readable(abc.ABC):
    """The private half of ``Source``, which describes the public members."""

    # Users' subclasses have attributes of their own, so private names here avoid the likely ones, such as `_labels`.

    schema: Mapping[str, Kind] | None
    classes: Sequence[str] = ()

    _former_identities: tuple[str, ...] = ()
    """What states that were saved by earlier releases hold in place of ``identity``."""
    _earlier_reading = ""
    """The arguments with which this source gives the samples that release 0.1 gave, if they now differ."""
    _keeps_empty = True
    """Whether an image stays when a class map has dropped all its objects."""
    _is_declared = False
    """Whether the user has asked for its items to be read as samples, even where no transform needs that."""
    _optional_fields: Sequence[str] = ()
    """The fields that a record may leave out."""
    _complete_record: Callable[[Record, Mapping[str, LocatedFile]], None] | None = None
    _interpretation = USUAL
    _cache_bytes = 0
    _disk_cache_bytes = 0
    _decoded_cache: DecodedCache | None = None
    _disk_cache: DiskCache | None = None
    _is_prepared = False
    _caches_frames = False
    """Whether the decoded cache has an entry for each frame, and not for each row."""

    @property
    @abc.abstractmethod
    def identity(self) -> str: ...

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def record(self, index: int) -> Any: ...

    @abc.abstractmethod
    def column(self, name: str) -> Any: ...

    # What the source is.

    @cached_property
    def _title(self) -> str:
        """Names the source in messages."""
        return type(self).__name__

    @cached_property
    def _locations(self) -> Locations:
        """For a subclass that has not called ``__init__``."""
        return Locations(None, ZipDirectory)

    @cached_property
    def _runs_user_code(self) -> bool:
        """Whether a loader calls ``source[i]``, seeded and in a process, in place of opening the records itself."""
        if not hasattr(self, "schema"):
            raise SourceError(f"{self._title} has no schema. Give it one, such as {{'image': fields.Image()}}.")
        return self.schema is None or self._is_overridden("__getitem__")

    @cached_property
    def _checks_records(self) -> bool:
        """Whether the records are a user's."""
        return self._is_overridden("record")

    @property
    def _is_users(self) -> bool:
        """Whether a user's code makes the samples, so that any error in it may be one sample's fault."""
        return self._runs_user_code or self._checks_records

    def _is_overridden(self, method: str) -> bool:
        """Whether a class outside mixfeed has defined this method."""
        owner = next(base for base in type(self).__mro__ if method in vars(base))
        return not owner.__module__.startswith("mixfeed.")

    @cached_property
    def _checked_schema(self) -> Schema:
        return check_schema(self._title, self.schema, self._checks_records)

    @cached_property
    def _declared(self) -> Declared:
        """What is known of the fields of ``source[i]``. A subclass may have changed those that have the usual keys."""
        kinds = {name: kind.delivered() for name, kind in (self.schema or {}).items()}
        unusual = {name: kind for name, kind in kinds.items() if name not in (*KINDS, "mask", "keypoints")}
        return declarations_of(self, unusual, kinds.get("keypoints"))

    @property
    def _record_count(self) -> int:
        """A subclass of a format may have another length than its index."""
        return len(self)

    @property
    def _is_remote(self) -> bool:
        """Known once the source is prepared."""
        return self._locations.any_remote

    @property
    def _blocks_title(self) -> str:
        """Names the block index."""
        return f"{self._title} {self.identity}"

    @property
    def _index_notes(self) -> dict[str, tuple[int, str]]:
        """What was repaired or left out when the source was opened."""
        return {}

    @property
    def _may_be_frames(self) -> bool:
        """Whether its stills lie as videos' frames do, so that ``clips=True`` may have been forgotten."""
        return False

    @property
    def _is_cut(self) -> bool:
        """Whether its samples are pieces of those that its records describe."""
        return False

    @property
    def _window_length(self) -> int | None:
        """The number of frames that ``as_clips`` has left of each sample."""
        return None

    @property
    def _labels_tell_all(self) -> bool:
        """Whether a class that is not in the column ``labels`` is in no sample."""
        kinds = self.schema or {}
        has_two_lists = "classes" in kinds and ("tags" in kinds or "label" in kinds)
        return not has_two_lists and not any(isinstance(kind, Mask) for kind in kinds.values())

    # Its columns.

    def _label_column(self) -> LabelColumn | None:
        """The labels that sampling goes by. An attribute that the user has set comes before the source's own."""
        given = self._attribute_or_none("labels")
        if given is None and self._runs_user_code:
            given = getattr(self, "targets", None)  # torchvision's name
        column = as_label_column(given, len(self))
        return as_label_column(self._own_labels(), len(self)) if column is None else column

    def _sampled_labels(self) -> Labels | None:
        column = self._label_column()
        return None if column is None else as_labels(column)

    def _size_column(self) -> np.ndarray | None:
        sizes = as_size_column(self._attribute_or_none("sizes"), len(self))
        return as_size_column(self._own_sizes(), len(self)) if sizes is None else sizes

    def _length_column(self) -> np.ndarray | None:
        """Each sample's number of frames, which is 1 for a still. None for a source of stills."""
        given = self._given_column("lengths")
        if given is None:
            return self._lengths_in_records if self._checks_records and self.schema is not None else None
        lengths = np.asarray(given)
        if lengths.shape != (self._record_count,) or lengths.dtype.kind not in "iu":
            raise self._wrong_column("lengths", "a number of frames")
        return lengths

    def _attribute_or_none(self, name: Literal["labels", "sizes"]) -> Any:
        return getattr(self, name) if self._is_overridden(name) else vars(self).get(name)

    def _own_labels(self) -> LabelColumn | None:
        given = self._given_column("labels")
        if given is None:
            return self._labels_in_records if self._checks_records and self.schema is not None else None
        column = as_label_column(given, self._record_count)
        if column is None:
            raise self._wrong_column("labels", "a whole number, or a list of them,")
        return column

    def _own_sizes(self) -> np.ndarray | None:
        given = self._given_column("sizes")
        if given is None:
            return None if self.schema is None else self._sizes_in_headers()
        sizes = as_size_column(given, self._record_count)
        if sizes is None:
            raise self._wrong_column("sizes", "a height and a width")
        return sizes

    def _given_column(self, name: str) -> Any:
        """A format's columns need not hold for a subclass that changes its records."""
        is_outdated = self._checks_records and not self._is_overridden("column")
        return None if is_outdated else self.column(name)

    def _wrong_column(self, name: str, entry: str) -> SourceError:
        return SourceError(
            f"{self._title}'s column({name!r}) must have {entry} for each of its {counted(len(self), 'samples')}."
        )

    def _indexed_sizes(self) -> np.ndarray | None:
        """The sizes, if they take no reading."""
        return None

    def _suspects(self) -> np.ndarray:
        """A bool for each sample: whether an index that is open has failed to read its file."""
        suspects = np.zeros(len(self), bool)
        for survey in self._surveys.values() if len(self) == self._record_count else ():
            suspects |= survey.columns["sizes"][:, 0] == 0 if "sizes" in survey.columns else False
        return suspects

    @cached_property
    def _labels_in_records(self) -> LabelColumn | None:
        name = next((name for name in ("label", "classes", "tags") if name in self._checked_schema), None)
        if name is None:
            return None
        rows = track(range(self._record_count), "Reading labels")
        values = (self._named_entry(row).record.get(name) for row in rows)
        nothing: Any = NO_LABEL if name == "label" else []
        return as_label_column([nothing if value is None else value for value in values], self._record_count)

    @cached_property
    def _lengths_in_records(self) -> np.ndarray | None:
        name = self._checked_schema.image_name
        entries = map(self._named_entry, track(range(self._record_count), "Counting frames"))
        lengths = np.array([entry.record[name].length if entry.is_clip else 0 for entry in entries])
        return np.maximum(lengths, 1) if lengths.any() else None

    def _sizes_in_headers(self) -> np.ndarray:
        """0 for an image whose header cannot be read."""

        def build(build_log: BuildLog) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
            sizes = read_sizes(self._record_count, self._size_of)
            for row in np.flatnonzero(sizes[:, 0] == 0).tolist():
                build_log.note("images have no readable size, and count as square", self._file_of(row) or row)
            return {"sizes": sizes}, {}

        return self._survey(["sizes"], build).columns["sizes"]

    def _size_of(self, row: int) -> tuple[int, int]:
        entry = self._named_entry(row)
        name, kind = next(iter(entry.schema.images.items()))
        image = entry.record[name]
        if isinstance(image, ClipFiles):
            return size_in_header(image.first_file(), self._interpretation.exif)
        if type(image) is not LocatedFile:
            picture = kind.picture(name, image)
            return picture.height, picture.width
        # A mask has its image's size, whichever way up that is stored.
        masks = [file for field, file in entry.files().items() if isinstance(entry.schema[field], Mask)]
        return size_in_header([image, *masks][-1].blob, self._interpretation.exif)

    # Its samples.

    def _entry_of(self, row: int) -> Entry:
        record = self.record(row)
        schema = self._checked_schema
        needs_checks = self._checks_records
        if needs_checks:
            record = check_record(record, schema, self._locations, self._optional_fields)
        caches = self._decoded_cache, self._disk_cache
        return Entry(record, schema, row, *caches, self._interpretation, self._complete_record, needs_checks)

    def _named_entry(self, row: int) -> Entry:
        """``_entry_of``, outside a loader, which would have named the sample in an error."""
        try:
            return self._entry_of(row)
        except FieldMistake as error:
            raise SampleError(f"Sample {row} of {self._title}: {error}", self._title, row) from error

    def _usable_entries(self, rows: Iterable[int]) -> Iterator[Entry]:
        """Without the records that fail, which are reported when they are drawn."""
        for row in rows:
            try:
                entry = self._entry_of(row)
            except Exception:
                continue
            yield entry

    def _id_of(self, row: int) -> Any:
        """None if the sample has no id."""
        has_id = self.schema is not None and "id" in self.schema and row < self._record_count
        return self._named_entry(row).record.get("id") if has_id else None

    def _id_or_row(self, row: int) -> Any:
        id = self._id_of(row)
        return row if id is None else id

    def _id_and_name(self, row: int) -> tuple[Any, str]:
        """Most ids are the file's name, but COCO's are numbers."""
        id = self._id_or_row(row)
        return id, id if isinstance(id, str) else self._file_of(row) or ""

    def _file_of(self, row: int) -> str | None:
        """The file of a sample's image, for messages."""
        return next(map(str, self._image_files(row)), None) if self.schema is not None else None

    def _image_files(self, row: int) -> list[Blob]:
        blobs = (blob for entry in self._usable_entries([row]) for blob in entry.image_blobs())
        return [blob for blob in blobs if type(blob) is not InMemory]

    def _files_to_index(self, wholes: dict[str, int], row: int) -> list[Blob]:
        """``_image_files``, with every frame of a folder. A video file has no blocks to find.

        ``wholes`` gathers the one row that answers for all the pieces of each sample.
        """
        blobs = []
        for entry in self._usable_entries([row]):
            if entry.cuts and wholes.setdefault(" ".join(map(str, entry.image_blobs())), row) != row:
                break
            for image in map(entry.record.get, entry.schema.images):
                blobs += [image.blob] if type(image) is LocatedFile else []
                blobs += dict.fromkeys(image.every_file()) if type(image) is FrameFiles else []
        return [blob for blob in blobs if type(blob) is not InMemory]

    def _prepare_to_load(self) -> None:
        """Look at a few records. This waits until pixels are wanted, so that merely opening a source reads no image."""
        if self._is_prepared:
            return
        schema = self._checked_schema
        entries = list(self._usable_entries(spread_rows(self._record_count)))
        self._caches_frames |= any(entry.clips() for entry in entries)
        deep = [blob for entry in entries for blob in entry.image_blobs() if may_be_deep(blob)]

        def build(build_log: BuildLog) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
            doubt_depth([(str(blob), blob) for blob in deep], build_log)
            return {}, {}

        if deep and self._interpretation.value_range is None:
            self._survey(["depth", list(schema.images)], build)
        self._make_caches()
        self._is_prepared = True

    def _make_caches(self) -> None:
        if self._cache_bytes and self._decoded_cache is None:
            most_entries = self._cache_bytes if self._caches_frames else self._record_count
            self._decoded_cache = DecodedCache(self._cache_bytes, most_entries)
        if self._disk_cache_bytes and self._disk_cache is None and self._locations.any_remote:
            name, version = self._disk_cache_key()
            self._disk_cache = DiskCache(cache_name(name), version, self._disk_cache_bytes)

    def _disk_cache_key(self) -> tuple[Any, str]:
        """What names the source's downloads, and the version of the dataset that they are of."""
        return [self._title, self._file_of(0)], self.identity

    def _survey(self, question: list[Any], build: Build) -> Index:
        """What ``build`` finds out by reading files. It runs only once."""
        name = cache_name(question)
        if name not in self._surveys:
            self._surveys[name] = open_index(self._title, self._survey_key(question), build, self._locations)
        return self._surveys[name]

    @cached_property
    def _surveys(self) -> dict[str, Index]:
        return {}

    def _survey_key(self, question: list[Any]) -> list[Any] | None:
        """Names the answer in the cache folder. None if nothing would tell when that is out of date."""
        return None

    def _begin_downloads(self, rows: Iterable[int], reduces: bool = False) -> Downloads:
        """Begin to fetch these samples' remote files."""
        wanted = []
        for entry in self._usable_entries(rows):
            is_cached = entry.cache is not None and entry.cache.holds(entry_key(entry.row, reduces))
            wanted += [(blob, entry.disk_cache) for blob in joined(entry.blobs_to_read(is_cached))]
            for name, clip in entry.clips().items():
                wanted += [(blob, entry.disk_cache) for blob in clip.needed_to_open(entry.schema.rasters[name])]
        return Downloads(wanted)

    def _forget_download(self, row: int) -> None:
        """A sample that proved bad may have been a server's passing fault, so the next try asks the server again."""
        for entry in self._usable_entries([row]):
            if entry.disk_cache is not None:
                of_clips = (blob for clip in entry.clips().values() for blob in clip.every_file())
                for blob in (*joined(entry.blobs_to_read(is_cached=False)), *of_clips):
                    entry.disk_cache.spoil(blob)

    def _load_sample(self, row: int, transform: Callable[[Sample], Sample] = lambda sample: sample) -> dict[str, Any]:
        # These need torch, which merely opening a source should not wait for.
        from mixfeed._sample.table import render
        from mixfeed.sources._opening import open_record

        self._prepare_to_load()
        read = self._begin_downloads([row]).read if self._is_remote else read_blob
        try:
            return render(transform(open_record(self._entry_of(row), read, Decoding())))
        except FieldMistake as error:
            raise SampleError(f"Sample {row} of {self._title}: {error}", self._title, row) from error
        except BadFile as error:
            self._forget_download(row)
            advice = "" if error.advises_option else " Mend or remove the file."
            message = f"Sample {row} of {self._title}: {error}.{advice}"
            raise SampleError(message, self._title, row, error.file) from error


def as_size_column(given: Any, length: int) -> np.ndarray | None:
    """From a height and a width for each sample. None for anything else."""
    try:
        sizes = np.asarray(given)
    except ValueError:  # rows of several lengths
        return None
    return sizes if sizes.shape == (length, 2) and sizes.dtype.kind in "iuf" else None


def declarations_of(dataset: Any, declared: Mapping[str, Kind], keypoints: Kind | None = None) -> Declared:
    """With the dataset's attributes ``ignore_index`` and ``keypoint_names``, if it has them."""
    ignore_index = getattr(dataset, "ignore_index", None)
    names = getattr(dataset, "keypoint_names", None)
    if names is not None or not isinstance(keypoints, Keypoints):
        keypoints = Keypoints(None if names is None else list(names))
    return Declared(declared, Mask(IGNORE_INDEX if ignore_index is None else ignore_index), keypoints)
