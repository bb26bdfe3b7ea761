"""A part as workers see it: a source, its chain, and the way from a sample's number to a finished row."""

from __future__ import annotations

import contextlib
from typing import Any

from mixfeed._base.seeding import seed_generators
from mixfeed._pixels.decode.encoded import Stopwatch
from mixfeed._sample.opening import open_record
from mixfeed._sample.render import shrink
from mixfeed._sample.sample import LazySample
from mixfeed._sample.table import Example
from mixfeed._storage.blobs import read_blob
from mixfeed._storage.reading import Read
from mixfeed.fields._adoption import adopt
from mixfeed.fields._conventions import Conventions
from mixfeed.fields._items import as_values, with_image
from mixfeed.sources._dataset import as_source, is_built_in
from mixfeed.transforms._base import Draw
from mixfeed.transforms._chain import Chain

_PROBED_SAMPLES = 4


class Feed:
    """One part's source and chain.

    Args:
        name: The part's.
        given: The source or the dataset that the user gave.
        chain: Its transforms.
        shares_batches: Whether its rows may stand beside those of other parts.
    """

    def __init__(self, name: str, given: Any, chain: Chain, *, shares_batches: bool = False) -> None:
        self.name = name
        self.given = given
        source: Any = as_source(name, given)
        self.source = source
        self.chain = chain
        self.shares_batches = shares_batches
        self.built_in = is_built_in(given)
        self.is_remote: bool = self.built_in and self.source._locations.any_remote
        self.runs_user_code = not self.built_in or chain.runs_user_code
        self.conventions: Conventions = Conventions() if self.built_in else self.source._conventions
        is_declared = not self.built_in and self.source._is_declared
        self.changes_items = self.built_in or is_declared or bool(chain)
        """False if its items are collated just as ``DataLoader`` would."""
        self._looks_for_image = is_declared or chain.needs_image
        self._examples: dict[str, Example] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_examples": None}

    def read(self, sample: int, key: int, read: Read, stopwatch: Stopwatch, notes: list[str]) -> Any:
        """A lazy sample from a built-in source, or a user's item."""
        if self.runs_user_code:
            seed_generators(key)
        source = self.source
        if self.built_in:
            return open_record(source._schema, source._record(sample), read, stopwatch, source._decoded, sample)
        return self.read_item(sample, stopwatch, notes)

    def read_item(self, sample: int, stopwatch: Stopwatch, notes: list[str]) -> Any:
        item = self.source._record(sample)
        return with_image(item, self.conventions.kinds, stopwatch, notes) if self._looks_for_image else item

    def transform(self, item: Any, draw: Draw) -> Any:
        """What ``read`` gave, through the chain."""
        if self.built_in:
            return self.chain.run(item, draw)
        return self.chain.run_on_item(item, draw, self.conventions) if self.changes_items else item

    def finish(self, sample: LazySample) -> None:
        sample.finish()
        if self.runs_user_code:  # which has decoded whole pictures
            shrink(sample)

    def examples(self) -> dict[str, Example]:
        """The fields that this part's rows have, learned from its first few samples.

        A batch has them whichever rows were drawn, so every rank gets the same keys.
        """
        if self._examples is None:
            examples: dict[str, Example] = {}
            for number in range(min(len(self.source), _PROBED_SAMPLES)):
                with contextlib.suppress(Exception):  # a sample that fails is reported when it is drawn
                    with_values = {name: example for name, example in examples.items() if example.value is not None}
                    examples = examples | self._fields_of(number) | with_values
            self._examples = examples
        return self._examples

    def _fields_of(self, number: int) -> dict[str, Example]:
        read = self.source._download([number]).read if self.is_remote else read_blob
        sample = self.transform(self.read(number, number, read, Stopwatch(), []), Draw(number))
        if type(sample) is not LazySample:
            sample = adopt(as_values(sample) or {}, self.conventions)
        self.finish(sample)
        main = sample.schema.branches or sample.schema.images[0]
        kinds = sample.schema.kinds
        return {name: Example(kind, sample.values.get(name)) for name, kind in kinds.items() if name != main}
