"""Where the labels of a tar's samples come from."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from mixfeed._base.errors import SourceError, some
from mixfeed._index.classes import LabelSpace, doubt_near_twins, numbered_classes, sorted_classes, whole_labels
from mixfeed._index.index import BuildLog
from mixfeed._index.listing import stem
from mixfeed._storage import files as storage

_CLASS_NAME = re.compile(r"n\d{8}|(?!.*(?<![a-z])(train(ing)?|val(id|idation)?|test|shard|part)(?![a-z]))\D+", re.I)


class Labelling(NamedTuple):
    """The arguments of ``Tar`` that say how samples are labelled."""

    label_from: str
    space: LabelSpace | None
    order: str | None
    no_label: list[str]


class Found(NamedTuple):
    """The samples of all archives."""

    shards: list[str]
    homes: np.ndarray
    """Each sample's place in ``shards``."""
    names: list[str]
    written: np.ndarray
    """What each sample's ``cls`` says, or NaN."""
    has_other_members: bool


def label_samples(found: Found, labelling: Labelling, build_log: BuildLog) -> tuple[np.ndarray | None, list[str]]:
    """Each sample's label, or -1, and the classes. None if there are no labels."""
    archives = [stem(storage.name_of(shard)) for shard in found.shards]
    label_from = _likely_origin(found, archives, build_log) if labelling.label_from == "auto" else labelling.label_from
    if label_from == "none":
        return None, numbered_classes(labelling.space, 0)
    if label_from == "cls":
        marks = [int(mark) for mark in labelling.no_label if re.fullmatch(r"-?[0-9]+", mark)]
        written = np.where(np.isin(found.written, marks), np.nan, found.written)
        labels = whole_labels(written, "its member for labels", build_log)
        return labels, numbered_classes(labelling.space, int(labels.max()) + 1)
    if label_from == "archive":
        labels, classes = _numbered(archives, labelling, build_log)
        return labels[found.homes], classes
    for loose in (name for name in found.names if "/" not in name):
        raise SourceError(f"its member {loose} lies in no folder. Choose another label_from.")
    return _numbered([name.split("/")[-2] for name in found.names], labelling, build_log)


def _likely_origin(found: Found, archives: list[str], build_log: BuildLog) -> str:
    if (found.written >= 0).any():
        return "cls"
    if len(archives) < 2 or found.has_other_members or not all(map(_CLASS_NAME.fullmatch, archives)):
        return "none"
    folders = {name.split("/")[-2] for name in found.names if "/" in name}
    if len(folders) > 1 and not folders <= set(archives):
        build_log.doubt(
            f"its classes could be the archives ({some(archives)}) or the folders in them ({some(sorted(folders))}). "
            "Pass label_from='folder' or label_from='archive'.",
            label_from="folder",
        )
    return "archive"


def _numbered(names: list[str], labelling: Labelling, build_log: BuildLog) -> tuple[np.ndarray, list[str]]:
    own = sorted(set(names))
    space = labelling.space
    if space is None:
        doubt_near_twins(own, build_log)
        space = LabelSpace.of(sorted_classes(own, labelling.order, build_log))
    places = dict(zip(own, space.labels_of(own, range(len(own)))))
    return np.array([places[name] for name in names], np.int64), space.names
