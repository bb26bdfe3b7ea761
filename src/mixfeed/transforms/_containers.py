"""The transforms that hold lists of others."""

from __future__ import annotations

from typing import Any

from mixfeed._base.annotations import TransformLists, Transforms
from mixfeed._base.checks import check_probability
from mixfeed._base.errors import MixfeedError
from mixfeed._pixels.decode.picture import Picture
from mixfeed._sample.layer import root_of
from mixfeed._sample.sample import LazySample
from mixfeed.fields import _views
from mixfeed.transforms._base import Draw, Transform
from mixfeed.transforms._chain import Chain, check_view


class Container(Transform):
    def __init__(self, chains: list[Chain]) -> None:
        self._chains = chains
        self._needs_levels = any(chain.needs_levels for chain in chains)
        self._makes_float = any(chain.makes_float for chain in chains)
        self._needs_rgb = any(chain.needs_rgb for chain in chains)
        self._moves = any(chain.moves for chain in chains)
        self._runs_user_code = any(chain.runs_user_code for chain in chains)

    def _prepare(self, sample: LazySample) -> None:
        """Whichever chain runs, or none, a sample's fields end with the same kinds and channels."""
        if self._moves:
            sample.prepare_to_move()
        if self._needs_levels and not self._runs_user_code:
            sample.prepare_for_built_ins()


class RandomApply(Container):
    """With probability ``p``, apply all of ``transforms``.

    Example:
        ``RandomApply([GaussianBlur(9)], p=0.5)``
    """

    def __init__(self, transforms: Transforms, p: float = 0.5) -> None:
        super().__init__([Chain(transforms)])
        self.transforms = transforms
        self.p = check_probability(p)

    def _run(self, sample: LazySample, draw: Draw) -> Any:
        self._prepare(sample)
        return self._chains[0].run(sample, draw) if draw.chance(self.p) else sample


class Views(Container):
    """Several augmented views from one decode: a list of transforms for each.

    The batch gets ``views``, a list with one ``(B, 3, h, w)`` tensor per view, in place of ``image``. Transforms
    before this one are shared by the views, and those after it run on each view. Boxes, masks and ``size`` stay as
    they were before it.

    Example:
        ``[Views([[RandomResizedCrop(224)]] * 2 + [[RandomResizedCrop(96)]] * 8), Normalize()]``
    """

    def __init__(self, views: TransformLists) -> None:
        if not isinstance(views, (list, tuple)) or not views:
            raise MixfeedError(f"Views takes a list with one list of transforms for each view, not {views!r}.")
        super().__init__([Chain(view) for view in views])
        self.views = views
        self._needs_levels = True
        self._moves = False

    def _apply(self, sample: LazySample, draw: Draw) -> None:
        if sample.operations:
            sample.flush()
        name = sample.schema.images[0]
        kind = _views.Views(sample.schema[name])  # type: ignore[arg-type]
        picture = sample.remove(name)
        if self._runs_user_code and isinstance(root_of(picture), Picture):
            root_of(picture).whole()  # each view that is rendered early would decode it again

        views = []
        for chain in self._chains:
            view = kind._branch(picture)
            view.window = sample.window.copy()
            views.append(check_view(chain.run(view, draw.branch())))
        sample.add("views", kind, views)
