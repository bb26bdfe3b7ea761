"""The base of every source, with the methods that derive others from it."""

from __future__ import annotations

import abc
import contextlib
import functools
import hashlib
import operator
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypedDict

import numpy as np

from mixfeed._base.arguments import (
    Classes,
    check_flag,
    check_int,
    check_number,
    check_positive,
    check_range,
    check_size,
)
from mixfeed._base.errors import SourceError, counted, some
from mixfeed._base.log import warn
from mixfeed._base.mistakes import BY_POSITION, answers_mistakes
from mixfeed._base.text import check_encoding, html_summary
from mixfeed._decode.picture import Interpretation
from mixfeed._index.archives import ZipDirectory
from mixfeed._index.blocks import build_block_index
from mixfeed._storage.locations import Locations
from mixfeed.fields._labels import NO_LABEL
from mixfeed.sources._derived import Cutting, Joining, Unlabelling
from mixfeed.sources._labels import LabelLists, Relabelling, as_labels
from mixfeed.sources._pieces import Frames, Objects, Tiles, Windows
from mixfeed.sources._splitting import check_groups, check_rows, first_share, ids_of_copies
from mixfeed.sources._surveys import spread_rows
from mixfeed.sources._videos import ReadsVideos

_TRANSFORM = "Transforms go to the loader, as in Loader(source, transform=[...]), or to the source's Part."
_ANSWERS = {
    BY_POSITION: f"Name the others. {_TRANSFORM}",
    "transform": _TRANSFORM,
    "transforms": _TRANSFORM,
    "target_transform": (
        "To rename, merge or drop classes, call source.map_classes({...}). For anything else, put a function of the "
        "sample in the Loader's transform."
    ),
    "annFile": "Write Coco('annotations.json', images='folder'): the annotations come first.",
    "batch_size": "It goes to the loader, as in Loader(source, global_batch_size=32).",
}
_PATHS = "source.record(i) has a sample's file and label without decoding it, and source.labels has all the labels."
_TORCHVISION_ATTRIBUTES = {
    "class_to_idx": "Write {name: label for label, name in enumerate(source.classes)}.",
    "targets": "Write source.labels.",
    "samples": _PATHS,
    "imgs": _PATHS,
}


class Storage(TypedDict, total=False):
    """The arguments of ``Source``, which every format passes on."""

    cache: float
    storage_options: Mapping[str, Any] | None
    disk_cache: float
    encoding: str | None
    exif: bool
    value_range: Sequence[float] | None


@answers_mistakes
class Source(ReadsVideos):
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

    _answers: Mapping[str, str] = _ANSWERS

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith("mixfeed.sources.") and "__init__" in vars(cls):
            answers_mistakes(cls, passed_on=Storage.__annotations__)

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
            name: ``"labels"``, for a class or a list of classes each; ``"sizes"``, for a height and a width each; or,
                of clips, ``"lengths"``, for a number of frames each.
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
        return f"<{self._title}, {counted(len(self), 'samples')}>"

    def _repr_html_(self) -> str:
        """What a notebook shows. No file is read."""
        facts = {"Fields": ", ".join(getattr(self, "schema", None) or ()), "Classes": some(self.classes, 20)}
        return html_summary(repr(self), facts | {"To see it": "mixfeed.preview(source)"})

    if not TYPE_CHECKING:  # which would then let any attribute pass

        def __getattr__(self, name: str) -> Any:
            if name in _TORCHVISION_ATTRIBUTES and not hasattr(type(self), name):
                raise AttributeError(
                    f"{type(self).__name__} has no attribute {name!r}. {_TORCHVISION_ATTRIBUTES[name]}"
                )
            # Looking again raises the first error, which may have come from inside a property.
            return getattr(super(), "__getattr__", super().__getattribute__)(name)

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

        Samples without an ``id`` go by their numbers. A stratified split warns if its larger side is left with no image
        of some class.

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
                f"A share of {share} of the {counted(len(self), 'samples')} of {self._title} leaves a side empty. "
                "Samples that have one id or one group stay together."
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

    def as_objects(self, margin: float = 1.25, aspect: float | None = None) -> Source:
        """A sample for each object, which holds that object alone. ``label`` is its class, and ``id`` its image's.

        The sample shows the object's box, widened about its centre and padded where it leaves the image. Only that
        region is decoded, but a later warp sees the pixels around it. ``affine`` maps from the whole file.

        Colour changes that are listed before such a warp act after it.

        Args:
            margin: The region's sides, as multiples of the box's.
            aspect: Widen one side further, to this width / height.

        Example:
            ``people.as_objects(aspect=192 / 256)`` with the chain ``[Resize((256, 192))]``, for top-down pose.
        """
        aspect = None if aspect is None else float(check_positive("aspect", aspect))
        return Pieces(f"{self._title}.as_objects()", self, Objects(float(check_positive("margin", margin)), aspect))

    def as_tiles(self, size: int | Sequence[int], overlap: int | Sequence[int] = 0) -> Source:
        """A sample for each tile of each image, along its rows. The last in each direction ends at the image's edge.

        ``id`` is the image's, and ``affine`` maps from the whole file, so ``to_original`` puts the tiles' results
        in one frame. An object that several tiles show is found in each.

        A tile's top left corner is ``-affine[:, 2]``. Tiles that a worker loads one after another share one decode of
        the whole file.

        Args:
            size: A tile's side, or its height and width, in pixels. A smaller image is not padded.
            overlap: The pixels that neighbours share: one number, or one down and one across.

        Example:
            ``Dota("dota/val").as_tiles(1024, overlap=200)``
        """
        height, width = check_size("size", size)
        shared = list(overlap) if isinstance(overlap, Sequence) and len(overlap) == 2 else [overlap, overlap]
        down, across = (check_int("overlap", one, least=0, most=side - 1) for one, side in zip(shared, (height, width)))
        scale = 1 if self._runs_user_code else self._checked_schema.scale
        if any(length % scale for length in (height, width, down, across)):
            raise SourceError(f"On pairs, size and overlap are the target's, so they must be multiples of {scale}.")
        tiles = Tiles((height // scale, width // scale), (down // scale, across // scale))
        return Pieces(f"{self._title}.as_tiles({size})", self, tiles)

    def without_labels(self) -> Source:
        """A source of the same images, with no labels, objects, masks or texts. Only ``id`` and ``frames`` stay.

        Example:
            ``{"labelled": train.split(0.1)[0], "unlabelled": train.without_labels()}``
        """
        return Unlabelled(self)

    def as_frames(self) -> Source:
        """A still for each frame of each clip, with the objects that are visible in it.

        ``id`` stays the video's, and ``frame`` is the place in it.

        Example:
            ``Coco("train.json", images="JPEGImages", masks=True, clips=True).as_frames()``
        """
        return Pieces(f"{self._title}.as_frames()", self, Frames())

    def as_clips(self, count: int, stride: int = 1, per_video: int | None = None, step: int = 1) -> Source:
        """A sample for each window of each clip, for evaluation. ``id`` stays the video's.

        A clip that is shorter than a window repeats its last frame.

        Args:
            count: The number of frames in a window.
            stride: The distance between them, in frames.
            per_video: Take this many windows, evenly spread from the first to the last. One is the middle window.
            step: Otherwise, the frames from one window's start to the next's. The last ends with the clip.

        Example:
            ``VideoFolder("kinetics/val").as_clips(16, stride=4, per_video=5)``
        """
        per_video = None if per_video is None else check_int("per_video", per_video, least=1)
        if per_video and step != 1:
            raise SourceError("per_video and step are two ways to space windows. Give one of them.")
        count = check_int("count", count, least=1)
        windows = Windows(count, check_int("stride", stride, least=1), per_video, check_int("step", step, least=1))
        return Pieces(f"{self._title}.as_clips({count})", self, windows)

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
        return build_block_index(self._blocks_title, self._record_count, functools.partial(self._files_to_index, {}))

    def _for_evaluation(self) -> Source:
        """The source as an ``EvalLoader`` reads it."""
        return self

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


class View(Joining, Source):
    """What ``select``, ``split``, ``map_classes`` and ``as_tags`` give."""


class Unlabelled(Unlabelling, View):
    """What ``without_labels`` gives."""


class Pieces(Cutting, View):
    """What ``as_objects``, ``as_tiles``, ``as_clips`` and ``as_frames`` give."""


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
