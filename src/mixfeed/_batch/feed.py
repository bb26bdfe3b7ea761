"""A part as workers see it: a source, its chain, and the way from a sample's number to a finished row."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from mixfeed._base.arguments import check_choice
from mixfeed._base.seeding import generators_in, generators_kept, seed_generators, seed_held_generators
from mixfeed._decode.encoded import Decoding
from mixfeed._decode.pillow import are_all_dark
from mixfeed._index.blocks import BlockIndex, Paths
from mixfeed._plan.job import Needs
from mixfeed._sample.kind import Kind
from mixfeed._sample.opening import open_record
from mixfeed._sample.render import shrink
from mixfeed._sample.sample import LazySample
from mixfeed._sample.table import Example
from mixfeed._storage.files import Read
from mixfeed.fields._conventions import Conventions
from mixfeed.fields._items import with_image
from mixfeed.sources._adapting import as_source, as_table
from mixfeed.sources._dataset import KeyMistake
from mixfeed.sources._depth_survey import spread_rows
from mixfeed.sources._indexed import Indexed
from mixfeed.transforms._base import Step
from mixfeed.transforms._chain import Chain, Chains
from mixfeed.transforms._draw import Draw
from mixfeed.transforms._foreign.function import Function
from mixfeed.transforms._foreign.on_image import OnImage


class Feed:
    """One part's source and chains.

    Args:
        name: The part's.
        given: The source or the dataset that the user gave.
        chains: Its transforms at each step.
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
        source: Any = table or as_source(name, given)
        self.source = source
        self.chains = chains
        self.shares_batches = shares_batches
        self.built_in = isinstance(source, Indexed)
        if self.built_in:
            source._check_depth()
        self.is_remote: bool = self.built_in and source._is_remote
        self.runs_user_code = not self.built_in or any(chain.runs_user_code for chain in chains.all)
        self.conventions: Conventions = Conventions() if self.built_in else source._conventions
        self.examples: dict[Chain, dict[str, Example]] = {}
        """What probing has found so far."""
        self.blocks: Any = BlockIndex(Paths.of(source._blocks_title)) if self.built_in else None
        self._generators: list[Any] | None = None
        self._is_depth_checked = False
        self._reduces = check_choice("decode", decode, ("full", "reduced")) == "reduced"
        self._is_declared: bool = not self.built_in and source._is_declared

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "examples": {}, "_generators": None}

    def seed(self, key: int) -> None:
        """Seed every generator that the user's dataset and functions may draw from."""
        if self._generators is None:
            steps = [step for chain in self.chains.all for step in chain.every_step()]
            functions = [step.transform for step in steps if isinstance(step, (Function, OnImage))]
            self._generators = generators_in(functions if self.built_in else [self.given, *functions])
        seed_generators(key)
        seed_held_generators(self._generators, key)

    @property
    def kinds(self) -> dict[str, Kind]:
        """Those of the source's fields, as far as they are known before any is read."""
        return (
            dict(self.source._schema.kinds)
            if self.built_in
            else {"mask": self.conventions.mask, **self.conventions.kinds}
        )

    def changes_items(self, chain: Chain) -> bool:
        """False if its items are collated just as ``DataLoader`` would."""
        return self.built_in or self._is_declared or bool(chain.steps)

    def decoding(self) -> Decoding:
        return Decoding(self._reduces, self.blocks.marks_of if self.blocks else None)

    def needs(self, step: int) -> Needs:
        chain = self.chains.at(step)
        return Needs(chain.partners, chain.mixes)

    def read(self, sample: int, key: int, chain: Chain, read: Read, decoding: Decoding) -> Any:
        """A lazy sample from a built-in source, or a user's item."""
        if self.runs_user_code:
            self.seed(key)
        if self.built_in:
            return open_record(self.source._entry(sample), read, decoding)
        return self.read_item(sample, chain, decoding)

    def read_item(self, sample: int, chain: Chain, decoding: Decoding) -> Any:
        item = self.source._record(sample)
        looks_for_image = self._is_declared or chain.needs_image
        item = with_image(item, self.conventions.kinds, decoding) if looks_for_image else item
        if looks_for_image and not self._is_depth_checked and self._deep_image_in(item) is not None:
            self._check_depth()
        return item

    def _deep_image_in(self, item: Any) -> np.ndarray | None:
        """The values of a 16-bit PIL image that is to become 8-bit RGB."""
        image = item.get("image") if isinstance(item, dict) else item[0] if type(item) is tuple and item else item
        is_deep = isinstance(image, Image.Image) and image.mode[0] == "I"
        return np.asarray(image) if is_deep and "image" not in self.conventions.kinds else None

    def _check_depth(self) -> None:
        """A few fixed items stand for the dataset, so every worker comes to the same verdict."""
        images = []
        with generators_kept():
            for row in spread_rows(len(self.source)):
                with contextlib.suppress(Exception):  # a sample that fails is reported when it is drawn
                    images.append(self._deep_image_in(self.source._record(row)))
        if are_all_dark(image for image in images if image is not None):
            raise KeyMistake(
                "The dataset's 16-bit PIL images use 12 bits or fewer, so they would be nearly black. Scale them in "
                "the dataset, or keep their values with sources.Dataset(fields={'image': fields.Image()})."
            )
        self._is_depth_checked = True

    def transform(self, item: Any, chain: Chain, draw: Draw, steps: Sequence[Step] | None = None) -> Any:
        """What ``read`` gave, through the chain or through these of its steps."""
        if self.built_in:
            return chain.run(item, draw, steps)
        return chain.run_on_item(item, draw, self.conventions, steps) if self.changes_items(chain) else item

    def finish(self, sample: LazySample) -> None:
        sample.finish()
        if self.runs_user_code:  # which has decoded whole pictures
            shrink(sample)
