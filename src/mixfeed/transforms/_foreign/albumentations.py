"""Albumentations' pipelines."""

from __future__ import annotations

import copy
from typing import Any, NamedTuple

import numpy as np
import torch

from mixfeed._base.errors import MixfeedError
from mixfeed.fields._arrays import as_array
from mixfeed.transforms._foreign.library import Library, Targets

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

    def _move(self, image: torch.Tensor, targets: Targets, key: int) -> tuple[Any, Targets]:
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
                raise MixfeedError(f"{self!r} added or removed keypoints, so they no longer match their objects.")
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
