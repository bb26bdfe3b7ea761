"""Any callable on the image alone."""

from __future__ import annotations

from typing import Any

import torch

from mixfeed._base.arguments import ImageFunction, check_flag
from mixfeed._base.errors import MixfeedError
from mixfeed._base.log import warn
from mixfeed._sample.sample import LazySample
from mixfeed.transforms._draw import Draw
from mixfeed.transforms._foreign.library import Library, Targets, leaves, to_pillow
from mixfeed.transforms._foreign.torchvision import MOVE_NOTHING

_TIMM_MOVES = ("Rotate", "Shear", "Translate")


class OnImage(Library):
    """Run ``function`` on the image alone, with the global generators seeded for the draw.

    Boxes and masks stay as they are, so with those it must move nothing. One of torchvision's or timm's that may is an
    error there, and a function that mixfeed does not know is warned of.

    Args:
        function: Takes an image, and returns a PIL image, an ``(H, W, C)`` array or a ``(C, H, W)`` tensor.
        pil: Give it a PIL image. If False, or if the image is not 8-bit, it gets a ``(C, H, W)`` tensor.

    Example:
        ``OnImage(timm.data.auto_augment_transform("v0", {}))``
    """

    _moves = False

    def __init__(self, function: ImageFunction, pil: bool = True) -> None:
        if not callable(function):
            raise MixfeedError(f"OnImage takes a function of an image, not {function!r}.")
        super().__init__(function)
        self.pil = check_flag("pil", pil)
        self._may_move = [_may_move(leaf) for leaf in leaves(function)]

    def __call__(self, image: Any) -> Any:
        return self.transform(image)

    def __repr__(self) -> str:
        return f"OnImage({super().__repr__()})"

    def _move(self, image: torch.Tensor, targets: Targets, key: int) -> tuple[Any, Targets]:
        return self.transform(to_pillow(image) if self.pil else image), targets

    def _moves_nothing(self, sample: LazySample) -> bool:
        return bool(_targets_of(sample))

    def _run(self, sample: LazySample, draw: Draw) -> LazySample:
        targets = _targets_of(sample)
        if targets and any(self._may_move):
            raise MixfeedError(f"{self!r} would move the image but not its {targets[0]}. Use mixfeed's own transform.")
        if targets and None in self._may_move:
            warn(f"{self!r} leaves {targets[0]!r} where it is. Make sure that it only changes colours.", once=True)
        result = super()._run(sample, draw)
        if targets and result.size != sample.size:
            raise MixfeedError(
                f"{self!r} changed the image's size, but {targets[0]!r} cannot follow. Resize with mixfeed's own."
            )
        return result


def _may_move(transform: Any) -> bool | None:
    """None if that is not known."""
    name = type(transform).__name__
    module = type(transform).__module__
    if module.startswith("torchvision.transforms") and name != "Lambda":
        return name not in MOVE_NOTHING
    if module == "timm.data.auto_augment":
        policy = getattr(transform, "policy", [getattr(transform, "ops", [transform])])
        return any(operation.name.startswith(_TIMM_MOVES) for operations in policy for operation in operations)
    return None


def _targets_of(sample: LazySample) -> list[str]:
    held = [name for name, field in sample.held.items() if field.kind._moves or field.kind._is_nested]
    return [name for name, kind in sample.schema.moving if not kind._is_image] + held
