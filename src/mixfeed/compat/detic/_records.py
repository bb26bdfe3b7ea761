"""Gathering the records of named datasets: filters, precomputed proposals and a log of their classes."""

from __future__ import annotations

import logging
import os
import pickle
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from mixfeed._base.arguments import check_int
from mixfeed._base.errors import SourceError, some
from mixfeed.compat._errors import OptionError
from mixfeed.compat.detic._catalog import look_up
from mixfeed.compat.detic._pickles import load_plain

_log = logging.getLogger("mixfeed")

Record = dict[str, Any]
_XYXY_ABS = 0  # equal to detectron2's BoxMode.XYXY_ABS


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
    """A video's record has a list for each frame, and here gives those of all its frames."""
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
