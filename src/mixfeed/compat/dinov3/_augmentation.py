"""DINOv3's multi-crop augmentation, as nested ``Views`` of built-in transforms."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from mixfeed import transforms as T
from mixfeed._base.arguments import check_int
from mixfeed._sample.sample import Sample
from mixfeed._sample.table import render
from mixfeed.compat._common import OptionError
from mixfeed.transforms._chain import Chain
from mixfeed.transforms._containers import Container
from mixfeed.transforms._draw import Draw


class DataAugmentationDINO(Container):
    """Two global crops of an image and some local ones, with DINOv3's arguments and keys.

    Call it on an image, or make it the last of a loader's transforms. The result has ``global_crops``,
    ``global_crops_teacher`` and ``local_crops``, which are lists of normalised float32 ``(3, side, side)`` tensors;
    ``gram_teacher_crops``, if they have a size; ``offsets``; and ``weak_flag``.

    Args:
        global_crops_scale: The least and the greatest share of the image's area in a global crop.
        local_crops_scale: The same for a local crop.
        local_crops_number: How many local crops there are.
        global_crops_size: A side, in pixels, as the next two are.
        local_crops_size: A local crop's side.
        gram_teacher_crops_size: Also give each global crop's window at this size.
        gram_teacher_no_distortions: Leave colour and blur out of those.
        teacher_no_color_jitter: Leave them out of ``global_crops_teacher``, which otherwise are ``global_crops``.
        local_crops_subset_of_global_crops: Cut the local crops from the global windows, half from each. ``offsets``
            then has each one's top and left.
        patch_size: Those offsets are multiples of this.
        share_color_jitter: Change the image's colours once, for all crops.
        horizontal_flips: Flip half of the crops.
        mean: Of each channel, on the scale from 0 to 1.
        std: Likewise.
        blur_probabilities: For the first global crop, the second, and local ones. The default is what DINOv3's code
            does. What it writes, and DINOv2's paper has, is ``(1, 0.1, 0.5)``.

    Example:
        ``DataAugmentationDINO((0.32, 1), (0.05, 0.32), 8)(image)["local_crops"]`` has 8 tensors of ``(3, 96, 96)``.
    """

    def __init__(
        self,
        global_crops_scale: Sequence[float],
        local_crops_scale: Sequence[float],
        local_crops_number: int,
        global_crops_size: int = 224,
        local_crops_size: int = 96,
        gram_teacher_crops_size: int | None = None,
        gram_teacher_no_distortions: bool = False,
        teacher_no_color_jitter: bool = False,
        local_crops_subset_of_global_crops: bool = False,
        patch_size: int = 16,
        share_color_jitter: bool = False,
        horizontal_flips: bool = True,
        mean: Sequence[float] = (0.485, 0.456, 0.406),
        std: Sequence[float] = (0.229, 0.224, 0.225),
        *,
        blur_probabilities: Sequence[float] = (0.0, 0.9, 0.5),
    ) -> None:
        self.global_crops_scale = tuple(global_crops_scale)
        self.local_crops_scale = tuple(local_crops_scale)
        self.local_crops_number = check_int("local_crops_number", local_crops_number, least=0)
        self.global_crops_size = check_int("global_crops_size", global_crops_size, least=1)
        self.local_crops_size = check_int("local_crops_size", local_crops_size, least=1)
        self.gram_teacher_crops_size = gram_teacher_crops_size
        self.gram_teacher_no_distortions = gram_teacher_no_distortions
        self.teacher_no_color_jitter = teacher_no_color_jitter
        self.local_crops_subset_of_global_crops = local_crops_subset_of_global_crops
        self.patch_size = check_int("patch_size", patch_size, least=1)
        self.share_color_jitter = share_color_jitter
        self.horizontal_flips = horizontal_flips
        self.mean = tuple(mean)
        self.std = tuple(std)
        self.blur_probabilities = tuple(blur_probabilities)
        self._check_options()

        self._keys: list[str] = []
        """Under which key each view goes. Building the views fills it."""
        first, second, local = (T.RandomApply([T.GaussianBlur(9, (0.1, 2.0))], p) for p in self.blur_probabilities)
        views = [self._global_view([first], local), self._global_view([second, T.RandomSolarize(128, 0.2)], local)]
        if not local_crops_subset_of_global_crops:
            crop = self._crop(local_crops_size, self.local_crops_scale)
            views += [self._view("local_crops", *crop, *self._own_colour(), local) for _ in range(local_crops_number)]
        shared = _colour() if share_color_jitter else []
        super().__init__([Chain([*shared, T.Views(views), T.Normalize(self.mean, self.std)])])

    def __call__(self, image: Any) -> dict[str, Any]:
        """The crops of one image, with random numbers from torch's generator."""
        draw = Draw(int(torch.randint(2**63 - 1, (), device="cpu")))
        return Chain([self]).run({"image": image}, draw)

    def _check_options(self) -> None:
        if len(self.blur_probabilities) != 3:
            raise OptionError("blur_probabilities needs three numbers: for each global crop, and for the local ones.")
        has_room = self.global_crops_size - self.local_crops_size >= self.patch_size
        if self.local_crops_subset_of_global_crops and (self.local_crops_number % 2 or not has_room):
            raise OptionError(
                "local_crops_subset_of_global_crops needs an even local_crops_number, and a local_crops_size that is "
                "at least one patch less than global_crops_size."
            )

    # Building the views.

    def _global_view(self, ending: list[Any], local_blur: Any) -> list[Any]:
        """One window of the image, and every crop that is made from it."""
        gram_size = self.gram_teacher_crops_size
        side = max(self.global_crops_size, gram_size or 0)
        distortion = [*self._own_colour(), *ending]
        to_global = _resize(side, self.global_crops_size)
        if gram_size is None:
            views = [self._view("global_crops", *distortion)]
        elif self.gram_teacher_no_distortions:
            views = [self._view("global_crops", *to_global, *distortion)]
            views.append(self._view("gram_teacher_crops", *_resize(side, gram_size)))
        else:
            twins = [
                self._view("global_crops", *to_global),
                self._view("gram_teacher_crops", *_resize(side, gram_size)),
            ]
            views = [[*distortion, T.Views(twins)]]
        if self.teacher_no_color_jitter:
            views.append(self._view("global_crops_teacher"))
        if self.local_crops_subset_of_global_crops:
            count = self.local_crops_number // 2
            views += [self._view("local_crops", *self._own_colour(), local_blur) for _ in range(count)]
        return [*self._crop(side, self.global_crops_scale), *(views[0] if len(views) == 1 else [T.Views(views)])]

    def _view(self, key: str, *steps: Any) -> list[Any]:
        self._keys.append(key)
        return list(steps)

    def _crop(self, side: int, scale: Sequence[float]) -> list[Any]:
        flip = [T.RandomHorizontalFlip()] if self.horizontal_flips else []
        return [T.RandomResizedCrop(side, scale, interpolation="bicubic"), *flip]

    def _own_colour(self) -> list[Any]:
        return [] if self.share_color_jitter else _colour()

    # Running them.

    def run(self, sample: Sample, draw: Draw) -> dict[str, Any]:
        row = render(self._chains[0].run(sample, draw))
        crops: dict[str, Any] = {"weak_flag": True, "local_crops": [], "offsets": ()}
        for key, view in zip(self._keys, row.pop("views"), strict=True):
            crops.setdefault(key, []).append(view)
        crops.setdefault("global_crops_teacher", list(crops["global_crops"]))
        if self.local_crops_subset_of_global_crops:
            side = self.local_crops_size
            crops["offsets"] = list(self._offsets(draw))
            windows = zip(crops["local_crops"], crops["offsets"])
            crops["local_crops"] = [view[:, top : top + side, left : left + side] for view, (top, left) in windows]
        return {name: value for name, value in row.items() if name not in ("size", "original_size")} | crops

    def _offsets(self, draw: Draw) -> Iterator[tuple[int, int]]:
        places = (self.global_crops_size - self.local_crops_size) // self.patch_size
        for _ in range(self.local_crops_number):
            yield draw.below(places) * self.patch_size, draw.below(places) * self.patch_size


def _colour() -> list[Any]:
    return [T.RandomApply([T.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8), T.RandomGrayscale(0.2)]


def _resize(side: int, new_side: int) -> list[Any]:
    return [] if new_side == side else [T.Resize(new_side, interpolation="bicubic")]
