"""Datasets by name, and gathering their records: filters, precomputed proposals and a log of their classes."""

from __future__ import annotations

import logging
import os
import pickle
import sys
from collections import Counter, UserDict
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import IO, Any

import numpy as np

from mixfeed._base.arguments import check_int
from mixfeed._base.errors import SourceError, nearest, some
from mixfeed.compat._common import NotRegistered, OptionError

_log = logging.getLogger("mixfeed")

Record = dict[str, Any]
_XYXY_ABS = 0  # equal to detectron2's BoxMode.XYXY_ABS
_NUMPY_CORE = {"multiarray._reconstruct", "multiarray.scalar", "numeric._frombuffer"}
_ALLOWED = {
    *(f"numpy.{core}.{name}" for core in ("core", "_core") for name in _NUMPY_CORE),
    "numpy.dtype",
    "numpy.ndarray",
    "collections.OrderedDict",
}


class _Catalog(UserDict):
    """A mapping from datasets' names, which suggests the nearest for one that it lacks."""

    def list(self) -> Any:
        """The registered names."""
        return [*self]

    def remove(self, name: str) -> None:
        """Forget ``name``."""
        self.pop(name)

    def __missing__(self, name: str) -> Any:
        hint = f"{nearest(name, self.data)} " if self.data else ""
        raise NotRegistered(f"No dataset is named {name!r}. {hint}Add one with DatasetCatalog.register(name, func).")


class _Datasets(_Catalog):
    """Maps a name to a function that returns the dataset's records."""

    def register(self, name: str, func: Callable[[], Any]) -> None:
        """Have ``func()`` give the records of the dataset ``name``."""
        if not callable(func):
            raise OptionError(f"Register {name!r} with a function that returns records, not a {type(func).__name__}.")
        if name in self:
            raise OptionError(f"Dataset {name!r} is already registered. Use another name, or remove it first.")
        self[name] = func

    def get(self, name: str) -> Any:  # type: ignore[override]
        """Call the function registered under ``name``."""
        return self[name]()


class _Metadata(SimpleNamespace):
    """Facts about one dataset, such as ``thing_classes``, as attributes."""

    def set(self, **facts: Any) -> _Metadata:
        """Add these facts, and return the metadata."""
        vars(self).update(facts)
        return self

    def get(self, key: str, default: Any = None) -> Any:
        """One fact, or ``default``."""
        return vars(self).get(key, default)

    def as_dict(self) -> dict[str, Any]:
        """A copy of all facts."""
        return dict(vars(self))


class _Metadatas(_Catalog):
    """Maps a name to the dataset's metadata."""

    def get(self, name: str) -> _Metadata:  # type: ignore[override]
        """The metadata of ``name``, which starts empty."""
        return self.data.setdefault(name, _Metadata(name=name))


DatasetCatalog = _Datasets()
MetadataCatalog = _Metadatas()


def look_up(name: str) -> tuple[Any, Any]:
    """A dataset's records and class names. A program that has imported detectron2 may have registered it there."""
    datasets = DatasetCatalog
    metadata = MetadataCatalog
    theirs: Any = sys.modules.get("detectron2.data")
    if name not in datasets and name in getattr(theirs, "DatasetCatalog", ()):
        datasets = theirs.DatasetCatalog
        metadata = theirs.MetadataCatalog
    records = datasets.get(name)
    class_names = metadata[name].get("thing_classes") if name in metadata else None
    return records, class_names


def get_detection_dataset_dicts_with_source(
    dataset_names: str | Sequence[str],
    filter_empty: bool = True,
    min_keypoints: int = 0,
    proposal_files: Sequence[str | os.PathLike[str]] | None = None,
) -> list[Record]:
    """Copies of the named datasets' records, joined, each with its dataset's position as ``dataset_source``.

    Args:
        dataset_names: Names in ``DatasetCatalog``.
        filter_empty: Leave out images with no object but crowds. Those with tags or captions stay.
        min_keypoints: Leave out images with fewer visible keypoints. Those with only tags or captions stay.
        proposal_files: A pickle for each dataset, of NumPy's arrays and plain values. No code in it is run.
    """
    names = [dataset_names] if isinstance(dataset_names, str) else list(dataset_names)
    check_int("min_keypoints", min_keypoints, least=0)
    files = [proposal_files] if isinstance(proposal_files, (str, os.PathLike)) else proposal_files
    if not names:
        raise OptionError("No dataset is named. Give at least one name that is in DatasetCatalog.")
    if files is not None and len(files) != len(names):
        raise OptionError(f"proposal_files needs one file for each of {names}, but has {len(files)}.")
    joined = []
    for source, name in enumerate(names):
        registered, class_names = look_up(name)
        records = [{**record, "dataset_source": source} for record in registered]
        if not records:
            raise SourceError(f"Dataset {name!r} is empty. Check the function that it was registered with.")
        records = _filtered(name, records, filter_empty, min_keypoints)
        if files is not None:
            _add_proposals(records, files[source])
        if _log.isEnabledFor(logging.INFO):
            _log_classes(name, records, class_names)
        joined += records
    return joined


def annotations_of(record: Record) -> list[Record]:
    """The record's annotations. A video's record has a list for each frame, and these are joined."""
    entries = record.get("annotations", ())
    return [found for entry in entries for found in (entry if isinstance(entry, (list, tuple)) else [entry])]


def _objects(record: Record) -> list[Record]:
    return [annotation for annotation in annotations_of(record) if not annotation.get("iscrowd")]


def _visible_keypoints(record: Record) -> int:
    annotations = annotations_of(record)
    return sum(visibility > 0 for annotation in annotations for visibility in annotation.get("keypoints", ())[2::3])


def _filtered(name: str, records: list[Record], filter_empty: bool, min_keypoints: int) -> list[Record]:
    def passes(record: Record) -> bool:
        if not _objects(record):
            if len(record.get("pos_category_ids", ())) or record.get("captions"):
                return True
            if filter_empty:
                return False
        return not min_keypoints or _visible_keypoints(record) >= min_keypoints

    if not (filter_empty or min_keypoints) or not any("annotations" in record for record in records):
        return records
    kept = [record for record in records if passes(record)]
    if not kept:
        raise SourceError(
            f"No image of dataset {name!r} passes filter_empty={filter_empty} and min_keypoints={min_keypoints}. "
            "Loosen these filters, or leave the dataset out."
        )
    _log.info("Dataset %r: the filters left out %d of %d images.", name, len(records) - len(kept), len(records))
    return kept


def _add_proposals(records: list[Record], file: str | os.PathLike[str]) -> None:
    try:
        with open(file, "rb") as stream:
            found = load_plain(stream)
        # Detectron's first release had two other key names.
        ids = found["ids" if "ids" in found else "indexes"]
        boxes = found["boxes"]
        scores = found["objectness_logits" if "objectness_logits" in found else "scores"]
    except (OSError, EOFError, pickle.UnpicklingError, KeyError, TypeError, ValueError) as error:
        raise SourceError(
            f"The proposals in {file} cannot be read ({error!r}). "
            "Give a pickled dict with 'ids', 'boxes' and 'objectness_logits'."
        ) from error
    rows = {str(image): row for row, image in enumerate(ids)}
    missing = [record.get("image_id") for record in records if str(record.get("image_id")) not in rows]
    if missing:
        raise SourceError(f"{file} has no proposals for image_id {some(missing)}. Give this dataset's own file.")
    for record in records:
        row = rows[str(record["image_id"])]
        best_first = np.argsort(-np.asarray(scores[row]), kind="stable")
        record["proposal_boxes"] = np.asarray(boxes[row])[best_first]
        record["proposal_objectness_logits"] = np.asarray(scores[row])[best_first]
        record["proposal_bbox_mode"] = found.get("bbox_mode", _XYXY_ABS)


def _log_classes(name: str, records: list[Record], class_names: Sequence[str] | None) -> None:
    counts = Counter(annotation.get("category_id") for record in records for annotation in _objects(record))
    names: dict[Any, str] = dict(enumerate(class_names or ()))
    if counts:
        listed = ", ".join(f"{names.get(category, category)}: {count}" for category, count in counts.most_common())
        _log.info("Objects in dataset %r, by class: %s", name, listed)


def load_plain(stream: IO[bytes]) -> Any:
    """Raises ``UnpicklingError`` for any other class or function."""
    return _Unpickler(stream, encoding="latin1").load()  # Detectron's first release wrote with Python 2


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        path = f"{module}.{name}"
        if path in _ALLOWED:
            return super().find_class(module, name)
        if path in ("_codecs.encode", "__builtin__.bytes"):  # how protocols up to 2 spell bytes
            return _as_bytes
        if path == "detectron2.structures.boxes.BoxMode":
            return getattr(sys.modules.get(module), name, int)
        raise pickle.UnpicklingError(f"it names {path}, but only NumPy's arrays and plain values are read")


def _as_bytes(text: str = "", encoding: str = "latin1") -> bytes:
    return text.encode("latin1")


def source_of(record: Any) -> int:
    """The record's ``dataset_source``; 0 if it has none."""
    return record.get("dataset_source", 0) if hasattr(record, "get") else 0
