"""The crop-major batch that DINOv3's trainer takes."""

from __future__ import annotations

import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from mixfeed import MixfeedError
from mixfeed._base.arguments import check_int, check_number
from mixfeed.compat.dinov3._masks import MaskingGenerator

_GLOBAL_VIEWS = 2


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
