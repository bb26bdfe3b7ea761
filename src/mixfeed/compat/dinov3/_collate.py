"""The crop-major batch that DINOv3's trainer takes, with iBOT's block masks."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from mixfeed._base.arguments import check_int, check_number, check_positive
from mixfeed._base.errors import MixfeedError

_GLOBAL_VIEWS = 2
_ATTEMPTS = 10


def collate_data_and_cast(
    samples_list: Sequence[Any],
    mask_ratio_tuple: tuple[float, float],
    mask_probability: float,
    dtype: torch.dtype,
    n_tokens: int | None = None,
    mask_generator: Callable[[int], np.ndarray] | None = None,
    random_circular_shift: bool = False,
    local_batch_size: int | None = None,
    *,
    patch_size: int = 16,
) -> dict[str, Any]:
    """Stack crops so that view v of sample b is row vB + b, and mask some of the global ones.

    Args:
        samples_list: Samples made by ``Views``, whose first two views are global and the rest local; or pairs of a dict
            of ``global_crops``, ``local_crops`` and optional ``gram_teacher_crops``, and a target.
        mask_ratio_tuple: Masked rows lose evenly spaced shares of their tokens, above the first up to the second.
        mask_probability: The share of rows that are masked.
        dtype: Of the crops.
        n_tokens: In a global crop. By default, those of ``mask_generator``.
        mask_generator: By default, one for the global crops' size, so that one function serves all resolutions.
        random_circular_shift: Roll each mask by a random offset.
        local_batch_size: The number of samples to make masks for, one for each global crop, if not the batch's own.
        patch_size: In pixels, for the default ``mask_generator``.

    Example:
        ``collate_fn=partial(collate_data_and_cast, mask_ratio_tuple=(0.1, 0.5), mask_probability=0.5, dtype=dtype)``
    """
    samples = [_crops_of(sample) for sample in samples_list]
    batch: dict[str, Any] = {}
    for kind in ("global_crops", "local_crops", "gram_teacher_crops"):
        if samples[0].get(kind) is not None:
            crops = [crop for view in zip(*(sample[kind] for sample in samples), strict=True) for crop in view]
            batch[f"collated_{kind}"] = torch.stack(crops).to(dtype) if crops else torch.empty(0, dtype=dtype)
    rows, _, height, width = batch["collated_global_crops"].shape
    if mask_generator is None:
        check_int("patch_size", patch_size, least=1)
        mask_generator = MaskingGenerator((height // patch_size, width // patch_size))
    empty = np.asarray(mask_generator(0))
    if n_tokens not in (None, empty.size):
        raise MixfeedError(f"n_tokens is {n_tokens}, but masks have {empty.size}. Check mask_generator and patch_size.")

    if local_batch_size is not None:
        rows = len(samples[0]["global_crops"]) * check_int("local_batch_size", local_batch_size, least=1)
    low, high = (check_number("mask_ratio_tuple", ratio, least=0, most=1) for ratio in mask_ratio_tuple)
    masked_rows = int(rows * check_number("mask_probability", mask_probability, least=0, most=1))
    targets = [int(empty.size * ratio) for ratio in np.linspace(low, high, masked_rows + 1)[1:]]
    masks = torch.zeros((rows, empty.size), dtype=torch.bool)
    for row, target in zip(random.sample(range(rows), masked_rows), targets):
        mask = np.asarray(mask_generator(target), bool)
        if random_circular_shift:
            mask = np.roll(mask, [random.randrange(side) for side in mask.shape], axis=(0, 1))
        masks[row] = torch.from_numpy(mask.flatten())
    counts = masks.sum(1)
    return {
        **batch,
        "collated_masks": masks,
        "mask_indices_list": masks.flatten().nonzero().flatten(),
        "masks_weight": (1 / counts.clamp(min=1)).repeat_interleave(counts),
        "upperbound": sum(targets),
        "n_masked_patches": counts.sum().reshape(1),
    }


def _crops_of(sample: Any) -> Mapping[str, Any]:
    crops = sample[0] if isinstance(sample, (tuple, list)) else sample
    if isinstance(crops, Mapping) and "global_crops" in crops:
        return crops
    views = crops.get("views", ()) if isinstance(crops, Mapping) else ()
    if len(views) >= _GLOBAL_VIEWS:
        return {**crops, "global_crops": views[:_GLOBAL_VIEWS], "local_crops": views[_GLOBAL_VIEWS:]}
    raise MixfeedError(
        "A sample has neither 'global_crops' nor two or more 'views'. "
        "Put Views([global, global, *local]) in the loader's transform."
    )


class MaskingGenerator:
    """Masks an exact number of a grid's cells, in rectangles as far as they fit.

    It draws from ``random``, which a ``Loader`` seeds for each call of its ``collate_fn``.

    Args:
        input_size: The grid's side, or its height and width, in patches.
        num_masking_patches: The default of ``max_num_patches``.
        min_num_patches: A rectangle's least area.
        max_num_patches: The most cells that one rectangle may add. Without either limit, half of the grid.
        min_aspect: A rectangle's least height / width.
        max_aspect: Its greatest; by default 1 / ``min_aspect``.

    Example:
        ``MaskingGenerator(14)(40)`` is a bool ``(14, 14)`` array with 40 cells set.
    """

    def __init__(
        self,
        input_size: int | tuple[int, int],
        num_masking_patches: int | None = None,
        min_num_patches: int = 4,
        max_num_patches: float | None = None,
        min_aspect: float = 0.3,
        max_aspect: float | None = None,
    ) -> None:
        sides = input_size if isinstance(input_size, (tuple, list)) else (input_size, input_size)
        if len(sides) != 2:
            raise MixfeedError(f"input_size must be a side, or a height and a width, not {input_size!r}.")
        self.height, self.width = (check_int("input_size", side, least=1) for side in sides)
        self.num_patches = self.height * self.width
        self.min_num_patches = check_number("min_num_patches", min_num_patches, least=0)
        most = max_num_patches or num_masking_patches or self.num_patches / 2
        self.max_num_patches = check_positive("max_num_patches", most)
        self._least_log_aspect = math.log(check_positive("min_aspect", min_aspect))
        if max_aspect is None:
            self._most_log_aspect = -self._least_log_aspect
        else:
            self._most_log_aspect = math.log(check_positive("max_aspect", max_aspect))

    def get_shape(self) -> tuple[int, int]:
        """The grid's height and width, in patches."""
        return self.height, self.width

    def __call__(self, num_masking_patches: int = 0) -> np.ndarray:
        """A bool ``(height, width)`` array with that many cells set."""
        remaining = check_int("num_masking_patches", num_masking_patches, least=0, most=self.num_patches)
        mask = np.zeros(self.get_shape(), bool)
        while remaining:
            added = self._add_rectangle(mask, min(remaining, self.max_num_patches))
            if not added:
                break
            remaining -= added
        mask.flat[random.sample(np.flatnonzero(~mask).tolist(), remaining)] = True
        return mask

    def _add_rectangle(self, mask: np.ndarray, limit: float) -> int:
        """Mask a rectangle that adds from 1 to ``limit`` cells, and say how many; 0 if none is found."""
        for _ in range(_ATTEMPTS):
            area = random.uniform(self.min_num_patches, limit)
            aspect = math.exp(random.uniform(self._least_log_aspect, self._most_log_aspect))
            height = round(math.sqrt(area * aspect))
            width = round(math.sqrt(area / aspect))
            if height >= self.height or width >= self.width:
                continue
            top = random.randint(0, self.height - height)
            left = random.randint(0, self.width - width)
            block = mask[top : top + height, left : left + width]
            added = block.size - int(block.sum())
            if 0 < added <= limit:
                block[:] = True
                return added
        return 0
