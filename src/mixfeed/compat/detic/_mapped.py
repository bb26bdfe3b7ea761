"""Records and a mapper, as a dataset that the core can load."""

from __future__ import annotations

import copy
import logging
import pickle
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mixfeed._base.errors import MixfeedError
from mixfeed._index.columns import RaggedColumn, pack_bytes
from mixfeed._plan.stream import Stream
from mixfeed.compat.detic._errors import OptionError
from mixfeed.compat.detic._groupers import source_of
from mixfeed.sources._dataset import length_of

_log = logging.getLogger("mixfeed")
_RETRIES = 100


class Mapped:
    """Gives the mapper a fresh copy of a record. Where it returns None, others of that source are tried.

    ``sources`` and ``landscape`` are each record's bucket; no record counts as landscape unless ``by_aspect``.
    """

    def __init__(self, records: Any, mapper: Callable[[Any], Any] | None, *, by_source: bool, by_aspect: bool) -> None:
        if mapper is not None and not callable(mapper):
            raise OptionError(f"mapper must be a function of a record, or None, not {mapper!r}.")
        length, listed = length_of("dataset", records), isinstance(records, (list, tuple))
        self._mapper = mapper
        self.sources, self.landscape = np.zeros(length, np.int64), np.zeros(length, bool)
        # Any other dataset may decode images as it is indexed, so it is not read through without need.
        if listed or by_source or by_aspect:
            self._sort(records, by_aspect)
        # Forked workers share one buffer, but would each come to own a copy of a list of dicts.
        self._packed = pack_bytes("records", [pickle.dumps(record) for record in records]) if listed else None
        self._records: Any = None if listed else records
        self._buckets: dict[tuple[int, bool], np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, index: int) -> Any:
        for candidate in self._candidates(index):
            if self._packed is None:
                record = copy.deepcopy(self._records[candidate])
            else:
                record = pickle.loads(RaggedColumn(self._packed, "records")[candidate])
            if self._mapper is None or (record := self._mapper(record)) is not None:
                return record
        raise MixfeedError(
            f"a mapper that returned None for record {index} and for each of up to {_RETRIES} others of dataset "
            f"{self.sources[index]}. Mend the mapper, or leave out the records that it refuses."
        )

    def _candidates(self, index: int) -> Iterator[int]:
        yield index
        bucket = int(self.sources[index]), bool(self.landscape[index])
        if bucket not in self._buckets:
            self._buckets[bucket] = np.flatnonzero((self.sources == bucket[0]) & (self.landscape == bucket[1]))
        members = self._buckets[bucket]
        # The core seeds `random` for each draw, so a replay tries the same records.
        stream = Stream(len(members), random.getrandbits(64), members=members)
        yield from stream.draw(np.arange(min(len(members), _RETRIES)))[0].tolist()

    def _sort(self, records: Any, by_aspect: bool) -> None:
        unsized = 0
        for index in range(len(self)):
            record = records[index]
            self.sources[index] = source_of(record)
            if by_aspect:
                try:
                    self.landscape[index] = record["width"] > record["height"]
                except (KeyError, TypeError, IndexError):
                    unsized += 1
        if self.sources.min() < 0:
            raise OptionError(f"dataset_source must be a number from 0 up, not {self.sources.min()}.")
        if unsized:
            _log.warning("%d records lack a width or height, so they are grouped with portrait images.", unsized)


class Subset:
    """Some of the records, as one of the core's parts."""

    def __init__(self, mapped: Mapped, members: np.ndarray | range) -> None:
        self._mapped, self._members = mapped, members

    def __len__(self) -> int:
        return len(self._members)

    def __getitem__(self, index: int) -> Any:
        return self._mapped[int(self._members[index])]

    @property
    def sizes(self) -> np.ndarray:
        """Heights and widths that show orientation, and no more."""
        landscape = self._mapped.landscape[self._members]
        return np.stack([np.ones(len(self), np.uint8), landscape.astype(np.uint8) + 1], axis=1)
