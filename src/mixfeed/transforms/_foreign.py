"""Other people's transforms. Each is handed the sample in its own conventions, and ends a run of folded work."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image

from mixfeed._base.errors import MixfeedError
from mixfeed._base.keys import Generator
from mixfeed._base.seeding import seed_generators
from mixfeed._sample.adopt import IGNORE_INDEX, adopt, as_sample
from mixfeed._sample.draft import Draft
from mixfeed._sample.render import realise

Sample = dict[str, Any]

_PER_OBJECT = ("boxes", "classes", "keypoints", "instance_masks")
_SPATIAL = ("boxes", "keypoints", "instance_masks", "mask")
_TENSORS_ONLY = {"Normalize", "RandomErasing", "ConvertImageDtype", "LinearTransformation", "ToPILImage"}
_MOVE_NOTHING = _TENSORS_ONLY | {
    *("ToTensor", "PILToTensor", "ColorJitter", "Grayscale", "RandomGrayscale", "GaussianBlur", "RandomInvert"),
    *("RandomPosterize", "RandomSolarize", "RandomAdjustSharpness", "RandomAutocontrast", "RandomEqualize"),
}


def wrap(transform: Any) -> Foreign:
    if isinstance(transform, Foreign):
        return transform
    if isinstance(transform, type):
        raise MixfeedError(f"A transform must be an instance: write {transform.__name__}(), not {transform.__name__}.")
    if not callable(transform):
        raise MixfeedError(f"{transform!r} is not a transform. Pass mixfeed's, another library's, or a function.")
    sample = next(_leaves(transform), transform) if type(transform) is torch.nn.Sequential else transform
    modules = [base.__module__ for base in type(sample).__mro__]
    for prefix, adapter in (
        ("torchvision.transforms.v2", _TorchvisionV2),
        ("torchvision.transforms", _TorchvisionV1),
        ("albumentations", _Albumentations),
    ):
        if any(module.startswith(prefix) for module in modules):
            return adapter(transform)
    return Function(transform)


class Foreign:
    def __init__(self, transform: Any) -> None:
        self.transform = transform

    def __repr__(self) -> str:
        return getattr(self.transform, "__name__", type(self.transform).__name__)

    def _run(self, draft: Draft, generator: Generator) -> Draft:
        mirror_order = draft.objects.mirror_order if draft.objects else None
        sample = self._call(realise(draft), generator.bits(), mirror_order)
        result = adopt(sample, draft.mask.ignore_index if draft.mask else IGNORE_INDEX, mirror_order)
        result.original_size = draft.original_size
        return result

    def _call(self, sample: Sample, key: int, mirror_order: np.ndarray | None) -> Sample:
        raise NotImplementedError


class Function(Foreign):
    def _call(self, sample: Sample, key: int, mirror_order: np.ndarray | None) -> Sample:
        returned = self.transform(sample)
        if (result := as_sample(returned)) is None:
            raise MixfeedError(f"{self!r} must return the sample, a dict with 'image', not {type(returned).__name__}.")
        return result


class _Library(Foreign):
    """A library's transform. It knows nothing of pairs, so it is run on the target again with the same seed."""

    def _call(self, sample: Sample, key: int, mirror_order: np.ndarray | None) -> Sample:
        if isinstance(target := sample.get("target"), torch.Tensor) and target.ndim == 3:
            scale = target.shape[1] // sample["image"].shape[1]
            target = self._seeded({"image": target}, key, None)["image"]
            sample = {**self._seeded(sample, key, mirror_order), "target": target}
            if adopt(dict(sample)).scale != scale:
                raise MixfeedError(f"{self!r} changed the pair's scale. Crop and resize pairs with mixfeed's own.")
            return sample
        return self._seeded(sample, key, mirror_order)

    def _seeded(self, sample: Sample, key: int, mirror_order: np.ndarray | None) -> Sample:
        seed_generators(key)
        points = _points(sample) if "keypoints" in sample else None
        moved = self._move(sample, points, key)
        if points is not None:
            sample["keypoints"] = _keypoints(
                moved.pop("points"), sample, adopt({"image": moved["image"]}), mirror_order
            )
        if (kept := moved.pop("kept", None)) is not None:
            sample.update({name: sample[name][kept] for name in _PER_OBJECT if name in sample})
        return {**sample, **moved}

    def _move(self, sample: Sample, points: torch.Tensor | None, key: int) -> Sample:
        """The fields that changed; ``points`` moved; and ``kept``, the objects that are left, if some may be gone."""
        raise NotImplementedError


def _points(sample: Sample) -> torch.Tensor:
    """All keypoints, with pixel centres at whole numbers, and then a small triangle that will show a mirroring."""
    height, width = sample["image"].shape[1:]
    triangle = (torch.tensor([[0, 0], [1, 0], [0, 1]]) / 8 + 0.5) * torch.tensor([width, height])
    return torch.cat([sample["keypoints"][..., :2].reshape(-1, 2), triangle]) - 0.5


def _keypoints(points: Any, before: Sample, after: Draft, mirror_order: np.ndarray | None) -> torch.Tensor:
    points = np.asarray(points, np.float32) + 0.5
    keypoints = before["keypoints"].numpy().copy()
    keypoints[..., :2] = points[:-3].reshape(*keypoints.shape[:2], 2)
    inside = ((keypoints[..., :2] >= 0) & (keypoints[..., :2] <= after.size[::-1])).all(axis=-1)
    keypoints[~inside | (keypoints[..., 2] == 0)] = 0
    if mirror_order is not None and np.linalg.det(points[-2:] - points[-3]) < 0:
        order = mirror_order[None] if mirror_order.ndim == 1 else mirror_order[before["classes"].numpy()]
        keypoints = np.take_along_axis(keypoints, order[..., None], axis=1)
    return torch.from_numpy(keypoints)


def _leaves(transform: Any) -> Iterator[Any]:
    inner = transform if isinstance(transform, torch.nn.Sequential) else getattr(transform, "transforms", None)
    if inner is None:
        yield transform
    else:
        for child in inner:
            yield from _leaves(child)


def _leaf_names(transform: Any) -> list[str]:
    return [type(leaf).__name__ for leaf in _leaves(transform)]


def _to_pillow(image: torch.Tensor) -> Image.Image:
    planes = [Image.fromarray(plane) for plane in image.numpy()]
    return planes[0] if len(planes) == 1 else Image.merge("RGB", planes)


class _TorchvisionV1(_Library):
    def __init__(self, transform: Any) -> None:
        super().__init__(transform)
        names = _leaf_names(transform)
        self._wants_pillow = not _TENSORS_ONLY.intersection(names[:1])
        self._may_move = [name for name in names if name not in _MOVE_NOTHING]

    def _move(self, sample: Sample, points: torch.Tensor | None, key: int) -> Sample:
        if self._may_move and (spatial := [name for name in _SPATIAL if name in sample]):
            raise MixfeedError(
                f"torchvision's v1 {self._may_move[0]} would move the image but not its {spatial[0]}. "
                "Use torchvision.transforms.v2 or mixfeed's own transform."
            )
        image = sample["image"]
        image = self.transform(_to_pillow(image) if self._wants_pillow and image.dtype == torch.uint8 else image)
        return {"image": image} if points is None else {"image": image, "points": points}


class _TorchvisionV2(_Library):
    def __init__(self, transform: Any) -> None:
        super().__init__(transform)
        self._wants_pillow = "ToTensor" in _leaf_names(transform)  # it passes tensors through unscaled

    def _move(self, sample: Sample, points: torch.Tensor | None, key: int) -> Sample:
        from torchvision import tv_tensors

        image, size = sample["image"], tuple(sample["image"].shape[1:])
        wants_pillow = self._wants_pillow and image.dtype == torch.uint8
        inputs = {"image": _to_pillow(image) if wants_pillow else tv_tensors.Image(image)}
        if not any(name in sample for name in _SPATIAL):
            return {"image": self.transform(inputs["image"])}  # a Compose may hold steps that take an image alone
        if "boxes" in sample:
            inputs["boxes"] = tv_tensors.BoundingBoxes(sample["boxes"], format="XYXY", canvas_size=size)
            inputs["labels"] = torch.arange(len(sample["boxes"]))  # SanitizeBoundingBoxes filters these too
        if points is not None:
            inputs["points"] = tv_tensors.KeyPoints(points, canvas_size=size)
        if "instance_masks" in sample:
            inputs["instance_masks"] = tv_tensors.Mask(sample["instance_masks"].to(torch.uint8))
        if "mask" in sample:
            inputs["mask"] = tv_tensors.Mask(sample["mask"])
        moved = dict(self.transform(inputs))
        if "labels" in moved:
            moved["kept"] = moved.pop("labels")
        return moved


class _Albumentations(_Library):
    def __init__(self, transform: Any) -> None:
        super().__init__(transform)
        if not hasattr(transform, "set_random_seed"):
            raise MixfeedError("This Albumentations is too old to be seeded for each draw. Install 1.4.21 or later.")
        self._pipelines: dict[tuple[bool, bool], Any] = {}

    def _pipeline(self, boxes: bool, points: bool) -> Any:
        """The same steps and box filters, taking boxes and points in our formats whatever the original takes."""
        import albumentations

        original = copy.deepcopy(self.transform)
        composed = isinstance(original, albumentations.Compose)
        params = getattr(original.processors.get("bboxes"), "params", None) if composed else None
        names = "min_area", "min_visibility", "min_width", "min_height", "max_accept_ratio", "check_each_transform"
        filters = {name: getattr(params, name) for name in names if hasattr(params, name)}
        return albumentations.Compose(
            list(original.transforms) if composed else [original],
            p=original.p if composed else 1.0,
            bbox_params=albumentations.BboxParams("pascal_voc", clip=True, **filters) if boxes else None,
            keypoint_params=albumentations.KeypointParams("xy", remove_invisible=False) if points else None,
        )

    def _move(self, sample: Sample, points: torch.Tensor | None, key: int) -> Sample:
        inputs = {"image": np.stack(tuple(sample["image"].numpy()), axis=-1)}
        if "boxes" in sample:
            inputs["bboxes"] = np.column_stack([sample["boxes"].numpy(), np.arange(len(sample["boxes"]))])
        if points is not None:
            inputs["keypoints"] = points.numpy()
        if len(sample.get("instance_masks", ())):
            inputs["masks"] = sample["instance_masks"].numpy().astype(np.uint8)
        if "mask" in sample:
            inputs["mask"] = sample["mask"].numpy().astype(np.int32)  # OpenCV has no int64

        kind = "boxes" in sample, points is not None
        if kind not in self._pipelines:
            self._pipelines[kind] = self._pipeline(*kind)
        self._pipelines[kind].set_random_seed(key >> 32)
        outputs = self._pipelines[kind](**inputs)

        moved: Sample = {name: outputs[name] for name in ("image", "mask") if name in inputs}
        kept: Any = slice(None)
        if "bboxes" in inputs:
            boxes = np.reshape(outputs["bboxes"], (-1, 5))
            kept = boxes[:, 4].round().astype(np.int64)
            moved.update(boxes=boxes[:, :4], kept=kept)
        if points is not None:
            if len(outputs["keypoints"]) != len(points):
                raise MixfeedError(f"{self!r} added or removed keypoints, so they no longer match their objects.")
            moved["points"] = outputs["keypoints"]
        if "masks" in inputs:
            moved["instance_masks"] = np.stack([np.asarray(bitmap) for bitmap in outputs["masks"]])[kept]
        return moved
