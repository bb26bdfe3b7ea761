"""torchvision's two generations of transforms."""

from __future__ import annotations

from typing import Any

import torch

from mixfeed._base.errors import MixfeedError
from mixfeed._base.log import warn
from mixfeed._sample.sample import LazySample
from mixfeed.transforms._draw import Draw
from mixfeed.transforms._foreign.library import Library, Targets, leaves, to_pillow

_TENSORS_ONLY = {"Normalize", "RandomErasing", "ConvertImageDtype", "LinearTransformation", "ToPILImage"}
MOVE_NOTHING = _TENSORS_ONLY | {
    *("ToTensor", "PILToTensor", "ColorJitter", "Grayscale", "RandomGrayscale", "GaussianBlur", "RandomInvert"),
    *("RandomPosterize", "RandomSolarize", "RandomAdjustSharpness", "RandomAutocontrast", "RandomEqualize"),
    *("ToImage", "ToDtype", "ToPureTensor", "RandomPhotometricDistort", "RandomChannelPermutation", "RGB"),
    *("GaussianNoise", "JPEG"),
}


class TorchvisionV1(Library):
    """These take an image alone."""

    _moves = False

    def __init__(self, transform: Any) -> None:
        super().__init__(transform)
        names = _leaf_names(transform)
        self._wants_pillow = not _TENSORS_ONLY.intersection(names[:1])
        self._mover = next((name for name in names if name not in MOVE_NOTHING), None)

    def _run(self, sample: LazySample, draw: Draw) -> LazySample:
        if self._mover is not None:
            self._check_nothing_must_follow(sample)
        return super()._run(sample, draw)

    def _moves_nothing(self, sample: LazySample) -> bool:
        return self._mover is None

    def _check_nothing_must_follow(self, sample: LazySample) -> None:
        kinds = dict(sample.schema.moving) | {name: held.kind for name, held in sample.held.items()}
        for name, kind in kinds.items():
            if kind._is_image or (kind._per_object and not kind._moves):
                continue
            problem = (
                f"torchvision's v1 {self._mover} would move the image but not its {name}. "
                "Use torchvision.transforms.v2 or mixfeed's own transform."
            )
            if not (kind._inferred and name in sample.held):
                raise MixfeedError(problem)
            warn(problem, once=True)
            del sample.held[name]

    def _move(self, image: torch.Tensor, targets: Targets, key: int) -> tuple[Any, Targets]:
        return self.transform(to_pillow(image) if self._wants_pillow else image), targets


class TorchvisionV2(Library):
    def __init__(self, transform: Any) -> None:
        super().__init__(transform)
        names = _leaf_names(transform)
        for name in {"MixUp", "CutMix"}.intersection(names):
            raise MixfeedError(f"torchvision's {name} needs a whole batch. Use mixfeed.transforms.{name}.")
        self._wants_pillow = "ToTensor" in names  # it passes tensors through unscaled
        self._moves = not MOVE_NOTHING.issuperset(names)

    def _move(self, image: torch.Tensor, targets: Targets, key: int) -> tuple[Any, Targets]:
        from torchvision import tv_tensors

        size = tuple(image.shape[1:])
        picture = to_pillow(image) if self._wants_pillow else image
        inputs: dict[str, Any] = {"image": tv_tensors.Image(image) if picture is image else picture}
        if not targets:
            return self.transform(inputs["image"]), targets  # a Compose may hold steps that take an image alone
        if targets.boxes is not None:
            inputs["boxes"] = tv_tensors.BoundingBoxes(targets.boxes, format="XYXY", canvas_size=size)
            inputs["labels"] = torch.arange(len(targets.boxes))  # SanitizeBoundingBoxes filters these too
        if targets.points is not None:
            inputs["points"] = tv_tensors.KeyPoints(targets.points, canvas_size=size)
        bitmap_keys = _keys("instance_masks", len(targets.bitmaps))
        plane_keys = _keys("mask", len(targets.planes))
        inputs.update(zip(bitmap_keys + plane_keys, map(tv_tensors.Mask, targets.bitmaps + targets.planes)))

        outputs = self.transform(inputs)
        return outputs["image"], Targets(
            boxes=outputs.get("boxes"),
            kept=outputs.get("labels"),
            bitmaps=[outputs[name] for name in bitmap_keys],
            planes=[outputs[name] for name in plane_keys],
            points=outputs.get("points"),
        )


def _keys(name: str, count: int) -> list[str]:
    return [f"{name}{number or ''}" for number in range(count)]


def _leaf_names(transform: Any) -> list[str]:
    return [type(leaf).__name__ for leaf in leaves(transform)]
