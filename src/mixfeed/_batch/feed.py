"""A part as workers see it: a source, its chain, and the way from a sample's number to a finished row."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from mixfeed._base.arguments import check_choice
from mixfeed._base.seeding import generators_in, seed_generators, seed_held_generators
from mixfeed._decode.encoded import Decoding
from mixfeed._index.blocks import BlockIndex, Paths
from mixfeed._plan.job import Needs
from mixfeed._sample.kind import Kind
from mixfeed._sample.render import shrink
from mixfeed._sample.sample import LazySample
from mixfeed._sample.table import Example
from mixfeed._storage.files import Read
from mixfeed.fields._conventions import Conventions
from mixfeed.fields._items import with_image
from mixfeed.sources._adapting import as_source, as_table, wrapped_in
from mixfeed.sources._dataset import check_depth_of_items, deep_image_in
from mixfeed.sources._opening import open_record
from mixfeed.transforms._base import Step
from mixfeed.transforms._chain import Chain, Chains
from mixfeed.transforms._draw import Draw
from mixfeed.transforms._foreign.function import Function
from mixfeed.transforms._foreign.on_image import OnImage


class Feed:
    """One part's source and chains.

    Args:
        name: The part's name.
        given: The source or the dataset that the user gave.
        chains: The part's transforms at each step.
        shares_batches: Whether its rows may stand beside those of other parts.
        decode: ``"full"`` or ``"reduced"``.
    """

    def __init__(
        self, name: str, given: Any, chains: Chains, *, shares_batches: bool = False, decode: str = "full"
    ) -> None:
        self.name = name
        self.given = given
        # A function at the head of a chain, or no chain at all, is owed the dataset's own items.
        table = as_table(given) if all(chain.needs_image for chain in chains.all) else None
        self.source = source = table or as_source(name, given)
        self.chains = chains
        self.shares_batches = shares_batches
        self.runs_user_code = source._runs_user_code or any(chain.runs_user_code for chain in chains.all)
        self.is_remote = False
        self.blocks: Any = None
        self.conventions = Conventions()
        if source._runs_user_code:
            self.conventions = source._conventions
        else:
            source._prepare_to_load()
            self.is_remote = source._is_remote
            self.blocks = BlockIndex(Paths.of(source._blocks_title))
        self.examples: dict[Chain, dict[str, Example]] = {}
        """What probing has found so far."""
        self._generators: list[Any] | None = None
        self._is_depth_checked = False
        self._reduces = check_choice("decode", decode, ("full", "reduced")) == "reduced"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "examples": {}, "_generators": None}

    def seed(self, key: int) -> None:
        """Seed every generator that the user's dataset and functions may draw from."""
        if self._generators is None:
            steps = [step for chain in self.chains.all for step in chain.every_step()]
            functions = [step.transform for step in steps if isinstance(step, (Function, OnImage))]
            self._generators = generators_in([*self._users_datasets(), *functions])
        seed_generators(key)
        seed_held_generators(self._generators, key)

    def _users_datasets(self) -> Iterator[Any]:
        """The user's dataset, and each wrapper around it."""
        dataset = self.given if self.source._runs_user_code else None
        while dataset is not None:
            yield dataset
            dataset = wrapped_in(dataset)

    @property
    def kinds(self) -> dict[str, Kind]:
        """The kinds of the source's fields, as far as they are known before any sample is read."""
        if self.source._runs_user_code:
            return {"mask": self.conventions.mask, **self.conventions.kinds}
        return dict(self.source._checked_schema.kinds)

    def changes_items(self, chain: Chain) -> bool:
        """False if its items are collated just as ``DataLoader`` would."""
        return not self.source._runs_user_code or self.source._is_declared or bool(chain.steps)

    def decoding(self) -> Decoding:
        return Decoding(self._reduces, self.blocks.marks_of if self.blocks else None)

    def needs(self, step: int) -> Needs:
        chain = self.chains.at(step)
        return Needs(chain.partners, chain.mixes)

    def read(self, sample: int, key: int, chain: Chain, read: Read, decoding: Decoding) -> Any:
        """The lazy sample of a record, or a user's item."""
        if self.runs_user_code:
            self.seed(key)
        if self.source._runs_user_code:
            return self.read_item(sample, chain, decoding)
        return open_record(self.source._entry_of(sample), read, decoding)

    def read_item(self, sample: int, chain: Chain, decoding: Decoding) -> Any:
        item = self.source[sample]
        if not (self.source._is_declared or chain.needs_image):
            return item
        item = with_image(item, self.conventions.kinds, decoding)
        if not self._is_depth_checked and deep_image_in(item, self.conventions.kinds) is not None:
            check_depth_of_items(self.source)
            self._is_depth_checked = True
        return item

    def transform(self, item: Any, chain: Chain, draw: Draw, steps: Sequence[Step] | None = None) -> Any:
        """What ``read`` gave, through the chain or through these of its steps."""
        if not self.source._runs_user_code:
            return chain.run(item, draw, steps)
        return chain.run_on_item(item, draw, self.conventions, steps) if self.changes_items(chain) else item

    def finish(self, sample: LazySample) -> None:
        sample.finish()
        if self.runs_user_code:  # which has decoded whole pictures
            shrink(sample)
