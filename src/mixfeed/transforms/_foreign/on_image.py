"""Any callable on the image alone."""

from __future__ import annotations

from typing import Any

import torch

from mixfeed._base.annotations import ImageFunction
from mixfeed._base.checks import check_flag
from mixfeed._base.errors import MixfeedError
from mixfeed._sample.sample import LazySample
from mixfeed.transforms._draw import Draw
from mixfeed.transforms._foreign.library import Library, Targets, to_pillow


class OnImage(Library):
    """Run ``function`` on the image alone, with the global generators seeded for the draw.

    Boxes and masks stay as they are, so with those it must move nothing.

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

    def __call__(self, image: Any) -> Any:
        return self.transform(image)

    def __repr__(self) -> str:
        return f"OnImage({super().__repr__()})"

    def _move(self, image: torch.Tensor, targets: Targets, key: int) -> tuple[Any, Targets]:
        return self.transform(to_pillow(image) if self.pil else image), targets

    def _moves_nothing(self, sample: LazySample) -> bool:
        return bool(_targets_of(sample))

    def _run(self, sample: LazySample, draw: Draw) -> LazySample:
        result = super()._run(sample, draw)
        targets = _targets_of(sample)
        if targets and result.size != sample.size:
            raise MixfeedError(
                f"{self!r} changed the image's size, but {targets[0]!r} cannot follow. Resize with mixfeed's own."
            )
        return result


def _targets_of(sample: LazySample) -> list[str]:
    held = [name for name, field in sample.held.items() if field.kind._moves or field.kind._is_nested]
    return [name for name, kind in sample.schema.moving if not kind._is_image] + held
