"""What a loader asks of any source, and what every source offers its user."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, Literal, TypeVar

import numpy as np

from mixfeed._base.arguments import Classes, check_flag, check_int, check_number
from mixfeed._base.errors import SourceError, some
from mixfeed._base.log import warn
from mixfeed._plan.factors import Labels
from mixfeed.fields._plain import NO_LABEL
from mixfeed.sources._relabelling import Relabelling
from mixfeed.sources._splitting import check_groups, check_rows, first_share, ids_of_copies

_T = TypeVar("_T")


class column(Generic[_T]):
    """A property that yields to an attribute of the same name, which a user's subclass may set."""

    def __init__(self, getter: Callable[[Any], _T]) -> None:
        self._getter = getter
        self.__doc__ = getter.__doc__

    def __get__(self, source: Any, owner: type | None = None) -> _T:
        return self if source is None else self._getter(source)  # type: ignore[return-value]


class Source:
    """Samples by number. A loader wraps anything else in ``Dataset``, so it knows only this.

    Attributes:
        classes: The name of each label. Empty if there are none.
    """

    classes: Sequence[str] = ()
    _title: str
    """Names the source in messages."""
    _former_identities: tuple[str, ...] = ()
    """What states that were saved by earlier releases hold in place of ``_identity``."""
    _earlier_reading = ""
    """The arguments with which this source gives the samples that release 0.1 gave, if they now differ."""
    _keeps_empty = True
    """Whether an image stays when a class map has dropped all its objects."""

    def __len__(self) -> int:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<{self._title}, {len(self):,} samples>"

    @column
    def sizes(self) -> np.ndarray | None:
        """``(n, 2)`` heights and widths, or None if they are not known. Headers are read once, and then cached."""
        sizes = self._column("sizes")
        return None if sizes is None else np.asarray(sizes)

    @column
    def labels(self) -> np.ndarray | list[np.ndarray] | None:
        """int64 ``(n,)``, with -100 for none; or, with objects or tags, an array for each sample; or None."""
        labels = self._column("labels")
        if labels is None:
            return None
        if not self._has_one_label:
            return np.split(labels.values, labels.offsets[1:-1])
        one_each = np.full(len(self), NO_LABEL, np.int64)
        one_each[np.diff(labels.offsets) > 0] = labels.values
        return one_each

    @column
    def class_counts(self) -> np.ndarray | None:
        """int64 ``(classes,)``: the number of images that hold each class.

        None if that takes decoding, as masks do, or if the labels have no names and run past a million.
        """
        labels = self._column("labels")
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
        return self._view(f"select({len(rows):,})", rows, None)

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
        labels = self._column("labels") if check_flag("stratify", stratify) else None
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
        first = self._view(f"split({share:g})[0]", np.flatnonzero(is_first), None)
        second = self._view(f"split({share:g})[1]", np.flatnonzero(~is_first), None)
        for side in (first, second) if copies else ():
            side._earlier_reading = " and ".join(filter(None, [self._earlier_reading, "split(groups=False)"]))
        if stratify and len(self.classes):
            self._warn_of_classes_not_in(max(first, second, key=len))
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
        labels = self._column("labels") if self._labels_tell_all else None
        relabelling = Relabelling.by_name(self._title, self.classes, labels, mapping, classes)
        return self._view("map_classes()", self._rows_left(relabelling), relabelling)

    def as_tags(self) -> Source:
        """A source that gives each ``label`` as a list of ``tags``, as a detector's image-level loss takes them.

        Example:
            ``imagenet.map_classes(lvis_name_of_wnid, classes=lvis.classes).as_tags()``
        """
        if not self._has_one_label:
            raise SourceError(f"as_tags needs one label for each image, which {self._title} lacks.")
        return self._view("as_tags()", None, Relabelling(None, list(self.classes)))

    def _id_or_row(self, row: int) -> Any:
        id = self._id(row)
        return row if id is None else id

    def _id_and_name(self, row: int) -> tuple[Any, str]:
        """Most ids are the file's name, but COCO's are numbers."""
        id = self._id_or_row(row)
        return id, id if isinstance(id, str) else self._file(row) or ""

    def _warn_of_classes_not_in(self, side: Source) -> None:
        counts = zip(self.classes, np.asarray(self.class_counts), np.asarray(side.class_counts))
        absent = [name for name, before, after in counts if before and not after]
        if absent:
            warn(f"{side._title} has no image of some classes, which have too few to share: {some(absent)}.", once=True)

    def _rows_left(self, relabelling: Relabelling) -> np.ndarray | None:
        before: Labels | None = self._column("labels")
        if before is None or (self._keeps_empty and not self._has_one_label):
            return None
        is_emptied = (np.diff(before.offsets) > 0) & (np.diff(relabelling.of_column(before).offsets) == 0)
        if is_emptied.all():
            raise SourceError(f"map_classes drops every sample of {self._title}. Keep a class that it has.")
        return np.flatnonzero(~is_emptied) if is_emptied.any() else None

    def _view(self, how: str, rows: np.ndarray | None, relabelling: Relabelling | None) -> Source:
        """``how`` reads on from the title."""
        raise NotImplementedError

    @property
    def _identity(self) -> str:
        """Changes when the samples or their order do. Saved states hold it."""
        raise NotImplementedError

    @property
    def _has_one_label(self) -> bool:
        raise NotImplementedError

    @property
    def _labels_tell_all(self) -> bool:
        """Whether a class that is not in the column ``labels`` is in no sample."""
        return True

    def _record(self, row: int) -> Any:
        raise NotImplementedError

    def _column(self, name: str) -> Any:
        """``"sizes"``, as (n, 2) heights and widths, or ``"labels"``, as ``Labels``. None if it is not known."""
        raise NotImplementedError

    def _id(self, row: int) -> Any:
        raise NotImplementedError

    def _file(self, row: int) -> str | None:
        """The file of a sample's image, for messages."""
        raise NotImplementedError
