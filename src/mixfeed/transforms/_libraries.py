"""The adapters of torchvision, Albumentations and functions of an image, and choosing one for a transform."""

from __future__ import annotations

import copy
from typing import Any, NamedTuple

import numpy as np
import torch

from mixfeed._base.arguments import ImageFunction, check_flag
from mixfeed._base.errors import MixfeedError
from mixfeed._base.log import warn
from mixfeed._sample.sample import Sample
from mixfeed.fields._arrays import as_array
from mixfeed.transforms._draw import Draw
from mixfeed.transforms._function import Foreign, Function
from mixfeed.transforms._library import Library, Targets, leaves, to_pillow

_TENSORS_ONLY = {"Normalize", "RandomErasing", "ConvertImageDtype", "LinearTransformation", "ToPILImage"}
MOVE_NOTHING = _TENSORS_ONLY | {
    *("ToTensor", "PILToTensor", "ColorJitter", "Grayscale", "RandomGrayscale", "GaussianBlur", "RandomInvert"),
    *("RandomPosterize", "RandomSolarize", "RandomAdjustSharpness", "RandomAutocontrast", "RandomEqualize"),
    *("ToImage", "ToDtype", "ToPureTensor", "RandomPhotometricDistort", "RandomChannelPermutation", "RGB"),
    *("GaussianNoise", "JPEG"),
}


class TorchvisionV1(Library):
    """These take an image alone."""

    def __init__(self, transform: Any) -> None:
        super().__init__(transform)
        names = _leaf_names(transform)
        self._wants_pillow = not _TENSORS_ONLY.intersection(names[:1])
        self.crops = any("Crop" in name for name in names)
        self._mover = next((name for name in names if name not in MOVE_NOTHING), None)

        self.moves = self._mover is not None

    def run(self, sample: Sample, draw: Draw) -> Sample:
        for name in sample.schema.targets if self.moves else ():
            raise MixfeedError(
                f"torchvision's v1 {self._mover} would move the image but not its {name}. "
                "Use torchvision.transforms.v2 or mixfeed's own transform."
            )
        return super().run(sample, draw)

    def move(self, image: torch.Tensor, targets: Targets, key: int) -> tuple[Any, Targets]:
        return self.transform(to_pillow(image) if self._wants_pillow else image), targets


class TorchvisionV2(Library):
    def __init__(self, transform: Any) -> None:
        super().__init__(transform)
        names = _leaf_names(transform)
        for name in {"MixUp", "CutMix"}.intersection(names):
            raise MixfeedError(f"torchvision's {name} needs a whole batch. Use mixfeed.transforms.{name}.")
        self._wants_pillow = "ToTensor" in names  # it passes tensors through unscaled
        self.crops = any("Crop" in name for name in names)
        self.moves = not MOVE_NOTHING.issuperset(names)

    def move(self, image: torch.Tensor, targets: Targets, key: int) -> tuple[Any, Targets]:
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


_BOX_FILTERS = "min_area", "min_visibility", "min_width", "min_height", "max_accept_ratio", "check_each_transform"


class _Inputs(NamedTuple):
    boxes: bool
    points: bool
    plane_keys: tuple[str, ...]


class Albumentations(Library):
    def __init__(self, transform: Any) -> None:
        super().__init__(transform)
        if not hasattr(transform, "set_random_seed"):
            raise MixfeedError("This Albumentations is too old to be seeded for each draw. Install 1.4.21 or later.")
        self._pipelines: dict[_Inputs, Any] = {}

    def move(self, image: torch.Tensor, targets: Targets, key: int) -> tuple[Any, Targets]:
        inputs = {"image": np.stack(tuple(as_array(image)), axis=-1)}
        if targets.boxes is not None:
            inputs["bboxes"] = np.column_stack([targets.boxes.numpy(), np.arange(len(targets.boxes))])
        if targets.points is not None:
            inputs["keypoints"] = targets.points.numpy()
        if any(map(len, targets.bitmaps)):
            inputs["masks"] = torch.cat(targets.bitmaps).numpy()
        plane_keys = tuple(f"mask{number or ''}" for number in range(len(targets.planes)))
        for name, plane in zip(plane_keys, targets.planes):
            inputs[name] = (plane.int() if plane.dtype == torch.int64 else plane).numpy()  # OpenCV has no int64

        pipeline = self._pipeline(_Inputs("bboxes" in inputs, "keypoints" in inputs, plane_keys))
        pipeline.set_random_seed(key >> 32)
        outputs = pipeline(**inputs)

        moved = Targets(planes=[outputs[name] for name in plane_keys], bitmaps=targets.bitmaps)
        if "bboxes" in inputs:
            numbered = np.reshape(outputs["bboxes"], (-1, 5))
            moved.boxes = numbered[:, :4]
            moved.kept = numbered[:, 4].round().astype(np.int64)
        if "keypoints" in inputs:
            if len(outputs["keypoints"]) != len(targets.points):
                raise MixfeedError(
                    f"{self!r} repeats or removes points, as a reflecting border and a distortion do, so keypoints, "
                    "oriented boxes and flow cannot follow it. Use a constant border, or mixfeed's own transform."
                )
            moved.points = outputs["keypoints"]
        if "masks" in inputs:
            bitmaps = np.stack([np.asarray(bitmap) for bitmap in outputs["masks"]])
            by_field = np.split(bitmaps, np.cumsum([len(own) for own in targets.bitmaps])[:-1])
            moved.bitmaps = [own if moved.kept is None else own[moved.kept] for own in by_field]
        return outputs["image"], moved

    def _pipeline(self, inputs: _Inputs) -> Any:
        """The same steps and box filters, taking boxes and points in our formats whatever the original takes."""
        import albumentations

        if inputs not in self._pipelines:
            original = copy.deepcopy(self.transform)
            is_composed = isinstance(original, albumentations.Compose)
            params = getattr(original.processors.get("bboxes"), "params", None) if is_composed else None
            filters = {name: getattr(params, name) for name in _BOX_FILTERS if hasattr(params, name)}
            self._pipelines[inputs] = albumentations.Compose(
                list(original.transforms) if is_composed else [original],
                p=original.p if is_composed else 1.0,
                bbox_params=albumentations.BboxParams("pascal_voc", clip=True, **filters) if inputs.boxes else None,
                keypoint_params=albumentations.KeypointParams("xy", remove_invisible=False) if inputs.points else None,
                additional_targets=dict.fromkeys(inputs.plane_keys[1:], "mask"),
            )
        return self._pipelines[inputs]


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

    def __init__(self, function: ImageFunction, pil: bool = True) -> None:
        if not callable(function):
            raise MixfeedError(f"OnImage takes a function of an image, not {function!r}.")
        super().__init__(function)
        self.pil = check_flag("pil", pil)
        self._may_move = [_may_move(leaf) for leaf in leaves(function)]
        self.moves = any(self._may_move)

    def __call__(self, image: Any) -> Any:
        return self.transform(image)

    def __repr__(self) -> str:
        return f"OnImage({super().__repr__()})"

    def move(self, image: torch.Tensor, targets: Targets, key: int) -> tuple[Any, Targets]:
        return self.transform(to_pillow(image) if self.pil else image), targets

    def moves_nothing(self, sample: Sample) -> bool:
        return bool(_targets_of(sample))

    def run(self, sample: Sample, draw: Draw) -> Sample:
        targets = _targets_of(sample)
        if targets and self.moves:
            raise MixfeedError(f"{self!r} would move the image but not its {targets[0]}. Use mixfeed's own transform.")
        if targets and None in self._may_move:
            warn(f"{self!r} leaves {targets[0]!r} where it is. Make sure that it only changes colours.", once=True)
        size = sample.size
        super().run(sample, draw)
        if targets and sample.size != size:
            raise MixfeedError(
                f"{self!r} changed the image's size, but {targets[0]!r} cannot follow. Resize with mixfeed's own."
            )
        return sample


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


def _targets_of(sample: Sample) -> list[str]:
    return list(sample.schema.placed)


_ADAPTERS = {
    "torchvision.transforms.v2": TorchvisionV2,
    "torchvision.transforms": TorchvisionV1,
    "albumentations": Albumentations,
}


def wrap(transform: Any) -> Foreign:
    if isinstance(transform, type):
        raise MixfeedError(f"A transform must be an instance: write {transform.__name__}(), not {transform.__name__}.")
    if not callable(transform):
        raise MixfeedError(f"{transform!r} is not a transform. Pass mixfeed's, another library's, or a function.")
    telling = next(leaves(transform), transform) if type(transform) is torch.nn.Sequential else transform
    modules = [base.__module__ for base in type(telling).__mro__]
    for package, adapter in _ADAPTERS.items():
        if any(module.startswith(package) for module in modules):
            return adapter(transform)
    return Function(transform)
