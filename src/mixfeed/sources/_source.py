"""The base of every source, and the views that its methods give."""

from __future__ import annotations

import abc
import bisect
import contextlib
import functools
import hashlib
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypedDict

import numpy as np

from mixfeed._base.arguments import Classes, check_flag, check_int, check_number, check_positive, check_range
from mixfeed._base.errors import BadFile, SampleError, SourceError, some
from mixfeed._base.log import track, warn
from mixfeed._base.text import check_encoding
from mixfeed._decode.cache import DecodedCache, entry_key
from mixfeed._decode.encoded import Decoding
from mixfeed._decode.picture import USUAL, Interpretation
from mixfeed._index.archives import ZipDirectory
from mixfeed._index.blocks import build_block_index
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
from mixfeed.sources._labels import LabelColumn, LabelLists, Relabelling, as_label_column, as_labels, view_identity
from mixfeed.sources._records import Entry, FieldMistake, InMemory, LocatedFile, Record, check_record, check_schema
from mixfeed.sources._splitting import check_groups, check_rows, first_share, ids_of_copies
from mixfeed.sources._surveys import doubt_depth, may_be_deep, read_sizes, size_in_header, spread_rows

if TYPE_CHECKING:
    from mixfeed._sample.sample import Sample

_INHERITED = ("ignore_index", "scale")
_PER_CLASS = ("category_ids", "colors", "is_thing")


class Storage(TypedDict, total=False):
    """The arguments of ``Source``, which every format passes on."""

    cache: float
    storage_options: Mapping[str, Any] | None
    disk_cache: float
    encoding: str | None
    exif: bool
    value_range: Sequence[float] | None


class Source(abc.ABC):
    """Samples by number. A subclass gives ``schema``, ``__len__`` and ``record``, and is then as quick as a built-in.

    It need not call ``__init__``, which takes the arguments that all sources of files share.

    Args:
        cache: Bytes of memory for decoded images, which this process's workers share.
        storage_options: fsspec's options for URLs, such as credentials.
        disk_cache: Bytes of local disk for what is read from URLs.
        encoding: That of the text files, such as ``"gbk"``, if they are not Unicode.
        exif: Whether images are turned upright as their EXIF data says.
        value_range: The stored values of black and white in images of more than 8 bits, such as ``(0, 4095)``.

    Attributes:
        schema: The kind of each field, from ``mixfeed.fields``. It has at least one ``Image``. None says that the
            records are a PyTorch dataset's items, whose kinds are inferred.
        classes: The name of each label. Empty if there are none.

    Example:
        ::

            class Photos(Source):
                schema = {"image": fields.Image(), "label": fields.Plain()}

                def __len__(self):
                    return 1000

                def record(self, index):
                    return {"image": File(f"photos/{index}.jpg"), "label": index % 10}
    """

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
        self._encoding = check_encoding(encoding)
        self._locations = Locations(storage_options, functools.partial(ZipDirectory, encoding=self._encoding))
        self._interpretation = Interpretation(check_flag("exif", exif), _check_value_range(value_range))
        self._cache_bytes = int(check_number("cache, in bytes,", cache or 0, least=0, most=2**46))
        self._disk_cache_bytes = int(check_number("disk_cache, in bytes,", disk_cache or 0, least=0))

    # What a subclass gives.

    @abc.abstractmethod
    def __len__(self) -> int:
        """The number of samples."""

    @abc.abstractmethod
    def record(self, index: int) -> Any:
        """A dict with a value, or None, for each field of the schema. A picture is a ``File``, bytes or an array.

        It is called on several threads, and more than once for a sample. So it should only look things up, and must
        give the same each time: randomness belongs in transforms.
        """

    def column(self, name: str) -> Any:
        """A value for each sample, without reading any; or None, which has them worked out from the records.

        Args:
            name: ``"labels"``, for a class or a list of classes each; or ``"sizes"``, for a height and a width each.
        """
        return None

    @cached_property
    def identity(self) -> str:
        """Text that changes when the samples or their order do. A state holds it, and resumes only if it is the same.

        The default is a digest of a few records' ``id`` and ``label``.
        """
        digest = hashlib.sha256()
        for row in spread_rows(len(self)) if self.schema is not None else ():
            with contextlib.suppress(Exception):  # a sample that fails is reported when it is drawn
                record = self.record(row)
                values = (record.get(name) for name in ("id", "label"))
                digest.update(ascii([str(one) for one in values if isinstance(one, (str, int, np.integer))]).encode())
        return digest.hexdigest()[:16]

    # What every source offers.

    def __getitem__(self, index: int) -> Any:
        """The decoded sample: a dict of tensors, with ``image`` as uint8 ``(3, H, W)``."""
        if self.schema is None:
            return self.record(index)
        return self._load_sample(range(len(self))[operator.index(index)])

    def __repr__(self) -> str:
        return f"<{self._title}, {len(self):,} samples>"

    @property
    def sizes(self) -> np.ndarray | None:
        """``(n, 2)`` heights and widths, or None if they are not known. Headers are read once, and then cached."""
        return vars(self)["sizes"] if "sizes" in vars(self) else self._own_sizes()

    @sizes.setter
    def sizes(self, sizes: Any) -> None:
        vars(self)["sizes"] = sizes

    @property
    def labels(self) -> np.ndarray | list[np.ndarray] | None:
        """int64 ``(n,)``, with -100 for none; or, with objects or tags, an array for each sample; or None."""
        if "labels" in vars(self):
            return vars(self)["labels"]
        column = self._own_labels()
        if isinstance(column, LabelLists):
            return np.split(column.labels.values, column.labels.offsets[1:-1])
        return None if column is None else np.where(column >= 0, column, NO_LABEL)

    @labels.setter
    def labels(self, labels: Any) -> None:
        vars(self)["labels"] = labels

    @cached_property
    def class_counts(self) -> np.ndarray | None:
        """int64 ``(classes,)``: the number of images that hold each class.

        None if that takes decoding, as masks do, or if the labels have no names and run past a million.
        """
        labels = self._sampled_labels()
        if labels is None or (labels.are_sparse and not len(self.classes)):
            return None
        counts = labels.images_per_class()
        return np.pad(counts, (0, max(0, len(self.classes) - len(counts))))

    def select(self, indices: Iterable[int] | slice) -> Source:
        """A source of these samples, in this order.

        Args:
            indices: Samples' numbers, a slice, or a bool for each sample.

        Example:
            ``source.select(range(1000))``, or ``source.select(source.labels < 100)``
        """
        rows = check_rows(indices, len(self))
        return View(f"{self._title}.select({len(rows):,})", [self], rows)

    def split(
        self, share: float, seed: int = 0, stratify: bool = False, groups: Iterable[Any] | Literal[False] | None = None
    ) -> tuple[Source, Source]:
        """Two sources that have no sample in common. Which goes where depends only on the samples' ids and ``seed``.

        Args:
            share: The first one's share of the samples, between 0 and 1.
            seed: Another gives another split.
            stratify: Give each class that share. An image with several classes counts for its rarest.
            groups: A key for each sample, such as its patient or video, which then decides in place of its id. Samples
                with one key stay together. By default the augmented copies in a Roboflow export do; False parts them.

        Example:
            ``train, val = ImageFolder("flowers").split(0.9, stratify=True)``
        """
        share = check_number("share", share, least=0, most=1)
        labels = self._sampled_labels() if check_flag("stratify", stratify) else None
        if stratify and labels is None:
            raise SourceError(f"stratify needs a label, tags or objects for each sample, which {self._title} lacks.")
        keys: Iterable[Any] = map(self._id_or_row, range(len(self)))
        copies = ids_of_copies(map(self._id_and_name, range(len(self)))) if groups is None else {}
        if copies:
            keys = (copies.get(id, id) for id in keys)
        elif groups is not None and groups is not False:
            keys = check_groups(groups, len(self))
        is_first = first_share(keys, share, check_int("seed", seed), labels)
        if is_first.all() or not is_first.any():
            raise SourceError(
                f"A share of {share} of the {len(self):,} samples of {self._title} leaves a side empty. Samples that "
                "have one id or one group stay together."
            )
        first = View(f"{self._title}.split({share:g})[0]", [self], np.flatnonzero(is_first))
        second = View(f"{self._title}.split({share:g})[1]", [self], np.flatnonzero(~is_first))
        for side in (first, second) if copies else ():
            side._earlier_reading = " and ".join(filter(None, [self._earlier_reading, "split(groups=False)"]))
        if stratify and len(self.classes):
            _warn_of_absent_classes(self, max(first, second, key=len))
        return first, second

    def map_classes(self, mapping: Mapping[str, str | None], classes: Classes | None = None) -> Source:
        """A source whose classes are renamed, merged or dropped.

        A dropped class takes its objects and tags with it, and its pixels become ``ignore_index``. An image goes too
        if that was its label, or if no object is left and the source leaves such images out.

        Args:
            mapping: Old name -> new name, or None to drop the class. Others keep their names.
            classes: The new label space. The default is the new names, in the order of the old.

        Example:
            ``coco.map_classes({"truck": "vehicle", "car": "vehicle", "kite": None})``
        """
        labels = self._sampled_labels() if self._labels_tell_all else None
        relabelling = Relabelling.by_name(self._title, self.classes, labels, mapping, classes)
        return View(f"{self._title}.map_classes()", [self], self._rows_left(relabelling), relabelling)

    def as_tags(self) -> Source:
        """A source that gives each ``label`` as a list of ``tags``, as a detector's image-level loss takes them.

        Example:
            ``imagenet.map_classes(lvis_name_of_wnid, classes=lvis.classes).as_tags()``
        """
        if not isinstance(self._label_column(), np.ndarray):
            raise SourceError(f"as_tags needs one label for each image, which {self._title} lacks.")
        return View(f"{self._title}.as_tags()", [self], None, Relabelling(None, list(self.classes)))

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
        if self.schema is None:
            raise SourceError(f"{self._title} reads its own files, so it can have no block index.")
        return build_block_index(self._blocks_title, self._record_count, self._image_files)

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
    def _labels_tell_all(self) -> bool:
        """Whether a class that is not in the column ``labels`` is in no sample."""
        kinds = self.schema or {}
        has_two_lists = "classes" in kinds and ("tags" in kinds or "label" in kinds)
        return not has_two_lists and not any(isinstance(kind, Mask) for kind in kinds.values())

    def _for_evaluation(self) -> Source:
        """The source as an ``EvalLoader`` reads it."""
        return self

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
        return SourceError(f"{self._title}'s column({name!r}) must have {entry} for each of its {len(self):,} samples.")

    def _indexed_sizes(self) -> np.ndarray | None:
        """The sizes, if they take no reading."""
        return None

    @cached_property
    def _labels_in_records(self) -> LabelColumn | None:
        name = next((name for name in ("label", "classes", "tags") if name in self._checked_schema), None)
        if name is None:
            return None
        rows = track(range(self._record_count), "Reading labels")
        values = (self._named_entry(row).record.get(name) for row in rows)
        nothing: Any = NO_LABEL if name == "label" else []
        return as_label_column([nothing if value is None else value for value in values], self._record_count)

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
        if type(image) is not LocatedFile:
            picture = kind.picture(name, image)
            return picture.height, picture.width
        # A mask has its image's size, whichever way up that is stored.
        masks = [file for field, file in entry.files().items() if isinstance(entry.schema[field], Mask)]
        return size_in_header([image, *masks][-1].blob, self._interpretation.exif)

    def _rows_left(self, relabelling: Relabelling) -> np.ndarray | None:
        """The rows that a class map keeps, or None for all."""
        before = self._label_column()
        if before is None or (isinstance(before, LabelLists) and (self._keeps_empty or self._runs_user_code)):
            return None
        counts_before = np.diff(as_labels(before).offsets)
        counts_after = np.diff(as_labels(relabelling.of_column(before)).offsets)
        is_emptied = (counts_before > 0) & (counts_after == 0)
        if is_emptied.all():
            raise SourceError(f"map_classes drops every sample of {self._title}. Keep a class that it has.")
        return np.flatnonzero(~is_emptied) if is_emptied.any() else None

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

    def _prepare_to_load(self) -> None:
        """Look at a few records. This waits until pixels are wanted, so that merely opening a source reads no image."""
        if self._is_prepared:
            return
        schema = self._checked_schema
        entries = self._usable_entries(spread_rows(self._record_count))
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
            self._decoded_cache = DecodedCache(self._cache_bytes, self._record_count)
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
        return Downloads(wanted)

    def _forget_download(self, row: int) -> None:
        """A sample that proved bad may have been a server's passing fault, so the next try asks the server again."""
        for entry in self._usable_entries([row]):
            if entry.disk_cache is not None:
                for blob in joined(entry.blobs_to_read(is_cached=False)):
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


class View(Source):
    """The samples of ``members``, one after another; of those, ``rows``; with their classes changed.

    A view copies nothing, and is read in the way that its members are. They have the same fields.
    """

    def __init__(
        self, title: str, members: Sequence[Source], rows: np.ndarray | None, relabelling: Relabelling | None = None
    ) -> None:
        first = members[0]
        self.members = list(members)
        self._title = title
        self._starts = [0, *itertools.accumulate(map(len, members))]
        self._chosen = rows
        self._relabelling = relabelling
        self._schemas: dict[int, Schema] = {}
        self.schema = None
        if not first._runs_user_code:
            kinds = first._checked_schema.kinds
            self.schema = relabelling.of_kinds(kinds) if relabelling else dict(kinds)
        earlier_readings = dict.fromkeys(member._earlier_reading for member in members)
        self._earlier_reading = " and ".join(filter(None, earlier_readings))
        if first._runs_user_code:
            self._former_identities = tuple(view_identity(one, rows, relabelling) for one in first._former_identities)
            self._declared = first._declared
        self._keeps_empty = first._keeps_empty
        self._is_declared = first._is_declared
        self._checks_records = False
        self.classes = relabelling.classes if relabelling else first.classes
        for name in (*_INHERITED, *_PER_CLASS):
            if hasattr(first, name):
                value = getattr(first, name)
                setattr(self, name, self._per_class(value) if name in _PER_CLASS else value)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_schemas": {}}

    def __len__(self) -> int:
        return self._starts[-1] if self._chosen is None else len(self._chosen)

    def record(self, index: int) -> Any:
        row = range(len(self))[index]
        if self.schema is not None:
            return self._entry_of(row).record
        member, row = self._origin(row)
        item = member[row]
        return self._relabelling.of_item(item, self._declared, self._title) if self._relabelling else item

    def column(self, name: str) -> Any:
        if name == "sizes":
            return self._of_rows([member._size_column() for member in self.members])
        columns: list[Any] = [member._label_column() for member in self.members]
        if name != "labels" or any(column is None for column in columns):
            return None
        if all(isinstance(column, np.ndarray) for column in columns):
            column: Any = self._of_rows(columns)
        else:
            labels = Labels.joined([*map(as_labels, columns)])
            column = LabelLists(labels if self._chosen is None else labels.of_images(self._chosen))
        return self._relabelling.of_column(column) if self._relabelling else column

    @cached_property
    def identity(self) -> str:
        return view_identity(" ".join(map(identity_of_source, self.members)), self._chosen, self._relabelling)

    def _per_class(self, values: Sequence[Any]) -> Sequence[Any]:
        """A merged class has the value of the first that went into it."""
        if self._relabelling is None or self._relabelling.table is None:
            return values
        by_label = dict(reversed(list(zip(self._relabelling.table.tolist(), values))))
        return [by_label.get(label) for label in range(len(self.classes))]

    @property
    def _labels_tell_all(self) -> bool:
        return all(member._labels_tell_all for member in self.members)

    @property
    def _is_users(self) -> bool:
        return any(member._is_users for member in self.members)

    @property
    def _is_remote(self) -> bool:
        return any(member._is_remote for member in self.members)

    @property
    def _blocks_title(self) -> str:
        return " + ".join(member._blocks_title for member in self.members)

    @property
    def _index_notes(self) -> dict[str, tuple[int, str]]:
        return {what: note for member in self.members for what, note in member._index_notes.items()}

    def _indexed_sizes(self) -> np.ndarray | None:
        return self._of_rows([member._indexed_sizes() for member in self.members])

    def _of_rows(self, columns: list[Any]) -> np.ndarray | None:
        if any(column is None for column in columns):
            return None
        joined = np.concatenate(columns)
        return joined if self._chosen is None else joined[self._chosen]

    def _prepare_to_load(self) -> None:
        for member in self.members:
            member._prepare_to_load()

    def _for_evaluation(self) -> View:
        """A selection names rows of its member as that is, so it stays."""
        if self._chosen is not None and self._relabelling is None:
            return self
        members = [member._for_evaluation() for member in self.members]
        if all(map(operator.is_, members, self.members)):
            return self
        return View(self._title, members, None, self._relabelling)

    def _origin(self, row: int) -> tuple[Source, int]:
        if self._chosen is not None:
            row = self._chosen.item(row)
        number = bisect.bisect_right(self._starts, row) - 1
        return self.members[number], row - self._starts[number]

    def _entry_of(self, row: int) -> Entry:
        member, row = self._origin(row)
        entry = member._entry_of(row)
        if self._relabelling is None:
            return entry
        schema = self._schemas.get(id(entry.schema))
        if schema is None:
            # Of threads that get here at once all use the first's, so that a view of this view may go by its id.
            schema = self._schemas.setdefault(id(entry.schema), Schema(self._relabelling.of_kinds(entry.schema.kinds)))
        return entry._replace(record=self._relabelling.of_record(entry.record, entry.schema), schema=schema)

    def _id_of(self, row: int) -> Any:
        member, row = self._origin(row)
        return member._id_or_row(row)

    def _file_of(self, row: int) -> str | None:
        member, row = self._origin(row)
        return member._file_of(row)


def identity_of_source(source: Source) -> str:
    identity = source.identity
    if not isinstance(identity, str):
        raise SourceError(f"{source._title}'s identity must be text, such as its version, not {identity!r}.")
    return identity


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


def _check_value_range(value_range: Any) -> tuple[float, float] | None:
    if value_range is None:
        return None
    black, white = check_range("value_range", value_range, least=None)
    check_positive("value_range's white less its black", white - black)
    return black, white


def _warn_of_absent_classes(whole: Source, side: Source) -> None:
    counts = zip(whole.classes, np.asarray(whole.class_counts), np.asarray(side.class_counts))
    absent = [name for name, before, after in counts if before and not after]
    if absent:
        warn(f"{side._title} has no image of some classes, which have too few to share: {some(absent)}.", once=True)
