"""Records and a function of them, as a dataset that a loader can load."""

from __future__ import annotations

import copy
import pickle
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mixfeed._base.errors import MixfeedError
from mixfeed._index.columns import RaggedColumn, pack_bytes
from mixfeed._plan.stream import Stream

_MOST_STAND_INS = 100


class MappedRecords:
    """Gives ``mapper`` a fresh copy of a record. Where it returns None, others of the record's group stand in.

    This is apart from ``on_error="replace"``. A refusal is the mapper's answer and no fault, so it has no warning or
    budget, while the mapper's exceptions must still be raised. And a job's substitutes are planned ahead, whereas
    saved runs rely on stand-ins that depend on what the mapper drew before it refused.

    Args:
        records: A list, or any map-style dataset.
        mapper: A function of a record, or None.
        groups: A whole number for each record.
    """

    def __init__(self, records: Any, mapper: Callable[[Any], Any] | None, groups: np.ndarray) -> None:
        self._mapper = mapper
        self._groups = groups
        self._members: dict[int, np.ndarray] = {}
        self._records = _PackedRecords(records) if isinstance(records, (list, tuple)) else records

    def __len__(self) -> int:
        return len(self._groups)

    def __getitem__(self, index: int) -> Any:
        if self._mapper is None:
            return self._copy_of(index)
        for candidate in self._candidates(index):
            mapped = self._mapper(self._copy_of(candidate))
            if mapped is not None:
                return mapped
        raise MixfeedError(
            f"a mapper that returned None for record {index} and for each of up to {_MOST_STAND_INS} others of its "
            "dataset. Mend the mapper, or leave out the records that it refuses."
        )

    def _copy_of(self, index: int) -> Any:
        record = self._records[index]
        return record if isinstance(self._records, _PackedRecords) else copy.deepcopy(record)

    def _candidates(self, index: int) -> Iterator[int]:
        yield index
        group = int(self._groups[index])
        if group not in self._members:
            self._members[group] = np.flatnonzero(self._groups == group)
        members = self._members[group]
        # A loader seeds `random` for each draw, so a replay tries the same records.
        stream = Stream(len(members), random.getrandbits(64), members=members)
        stand_ins, _ = stream.draw(np.arange(min(len(members), _MOST_STAND_INS)))
        yield from stand_ins.tolist()


class _PackedRecords:
    """Forked workers share one buffer, but would each come to own a copy of a list of dicts."""

    def __init__(self, records: list[Any] | tuple[Any, ...]) -> None:
        self._columns = pack_bytes("records", [pickle.dumps(record) for record in records])

    def __getitem__(self, index: int) -> Any:
        return pickle.loads(RaggedColumn(self._columns, "records")[index])
