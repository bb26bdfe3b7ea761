"""A part as workers see it: a source, its chain, and the way from a sample's number to a finished row."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import PIL.Image

from mixfeed._base.arguments import check_choice
from mixfeed._base.errors import MixfeedError
from mixfeed._base.seeding import generators_in, seed_generators, seed_held_generators
from mixfeed._decode.encoded import Decoding
from mixfeed._index.blocks import BlockIndex, Paths
from mixfeed._plan.job import Needs
from mixfeed._sample.adoption import adopt
from mixfeed._sample.sample import Sample
from mixfeed._storage.files import Read
from mixfeed.fields._infer import Use
from mixfeed.fields._items import as_values, with_image
from mixfeed.fields._kind import Kind
from mixfeed.fields._schema import Declared
from mixfeed.sources._adapting import as_source, as_table, wrapped_in
from mixfeed.sources._dataset import check_depth_of_items, deep_image_in
from mixfeed.sources._opening import open_record
from mixfeed.transforms._chain import Chain, Chains
from mixfeed.transforms._draw import Draw
from mixfeed.transforms._function import Function
from mixfeed.transforms._libraries import OnImage
from mixfeed.transforms._step import Step, every_step


class Feed:
    """One part's source and chains.

    Args:
        name: The part's name.
        given: The source or the dataset that the user gave.
        chains: The part's transforms at each step.
        shares_batches: Whether its rows may stand beside those of other parts.
        decode: ``"full"`` or ``"reduced"``.
        weights: Its weight from each of these steps on.
    """

    def __init__(
        self,
        name: str,
        given: Any,
        chains: Chains,
        *,
        shares_batches: bool = False,
        decode: str = "full",
        weights: Mapping[int, float] | None = None,
    ) -> None:
        self.name = name
        self.given = given
        # A function at the head of a chain, or no chain at all, is owed the dataset's own items.
        table = as_table(given) if all(chain.needs_image for chain in chains.all) else None
        self.source = source = table or as_source(name, given)
        self.chains = chains
        self.shares_batches = shares_batches
        self.weights = weights or {0: 1.0}
        self.runs_user_code = source._runs_user_code or any(chain.runs_user_code for chain in chains.all)
        self.is_remote = False
        self.blocks: Any = None
        self.declared = Declared()
        if source._runs_user_code:
            self.declared = source._declared
        else:
            source._prepare_to_load()
            self.is_remote = source._is_remote
            self.blocks = BlockIndex(Paths.of(source._blocks_title))
        self._generators: list[Any] | None = None
        self._is_depth_checked = False
        self._reduces = check_choice("decode", decode, ("full", "reduced")) == "reduced"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_generators": None}

    def seed(self, key: int) -> None:
        """Seed every generator that the user's dataset and functions may draw from."""
        if self._generators is None:
            steps = [step for chain in self.chains.all for step in every_step(chain.steps)]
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
            return {"mask": self.declared.mask, **self.declared.kinds}
        return dict(self.source._checked_schema.kinds)

    @property
    def may_read_before_fork(self) -> bool:
        """Whether loading a sample runs none of the user's code. A list of items has none."""
        *_, innermost = None, *self._users_datasets()
        is_plain = innermost is None or type(innermost) in (list, tuple)
        return is_plain and not any(chain.runs_user_code for chain in self.chains.all)

    @functools.cached_property
    def class_count(self) -> int | None:
        """Where classes have no names, the highest label tells."""
        counts = self.source.classes if len(self.source.classes) else self.source.class_counts
        return None if counts is None else len(counts)

    def is_drawn_at(self, step: int) -> bool:
        begun = [first_step for first_step in self.weights if first_step <= step]
        return bool(begun) and self.weights[max(begun)] > 0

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
        item = with_image(item, self.declared.kinds, decoding)
        if not self._is_depth_checked and deep_image_in(item, self.declared.kinds) is not None:
            check_depth_of_items(self.source)
            self._is_depth_checked = True
        return item

    def transform(self, item: Any, chain: Chain, draw: Draw, steps: Sequence[Step] | None = None) -> Any:
        """What ``read`` gave, through the chain or through these of its steps."""
        if type(item) is Sample or self.changes_items(chain):
            return chain.run(item, draw, steps, self.declared)
        return item

    @staticmethod
    def is_stacked(row: Any) -> bool:
        """Whether ``DataLoader``'s rules suit what a chain has made. They cannot stack PIL images, or boxes."""
        if type(row) is Sample:
            return False
        image = (
            row.get("image") if isinstance(row, Mapping) else row[0] if isinstance(row, (tuple, list)) and row else row
        )
        has_boxes = isinstance(row, Mapping) and getattr(row.get("boxes"), "ndim", 0) == 2
        return not ((has_boxes or isinstance(image, PIL.Image.Image)) and as_values(row))

    def as_sample(self, row: Any) -> Sample:
        """For a row that must stand beside samples, though no chain has made one of it."""
        if type(row) is Sample:
            return row
        values = as_values(row)
        if values is None:
            raise MixfeedError(
                f"A {type(row).__name__} cannot share a batch with images. Let the dataset give a dict with 'image', "
                "an image or (image, label); or set alone=True on its part; or pass a collate_fn."
            )
        return adopt(values, self.declared, Use(moves=False))

    def finished(self, sample: Sample) -> Sample:
        if sample.schema.is_clip or sample.schema.has_views:
            sample.check_frames_are_picked()
        sample.finish()
        if self.runs_user_code:  # which has decoded whole pictures
            sample.shrink()
        return sample
