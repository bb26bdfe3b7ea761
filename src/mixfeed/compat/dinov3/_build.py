"""``make_data_loader``, as an endless ``Loader``."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from mixfeed import Loader
from mixfeed._base.arguments import check_int
from mixfeed._loader.part import Part
from mixfeed._loader.ranks import Ranks
from mixfeed.compat._collate import collate_contiguous
from mixfeed.compat._errors import OptionError
from mixfeed.compat.dinov3._augmentation import DataAugmentationDINO

_ENDLESS = ("INFINITE", "SHARDED_INFINITE", "SHARDED_INFINITE_NEW")
_DECODING_GETTER = "ExtendedVisionDataset.__getitem__"


def make_data_loader(
    *,
    dataset: Any,
    batch_size: int,
    num_workers: int,
    shuffle: bool = True,
    seed: int = 0,
    sampler_type: Any = "INFINITE",
    sampler_size: int = -1,
    sampler_advance: int = 0,
    drop_last: bool = True,
    persistent_workers: bool = False,
    collate_fn: Callable[[list[Any]], Any] | None = None,
    worker_init_fn: None = None,
) -> Loader:
    """An endless ``Loader`` for DINOv3's training. It pins its batches where there is a GPU.

    One of DINOv3's own datasets whose transform is our ``DataAugmentationDINO`` hands its files over undecoded.

    Args:
        dataset: Any map-style dataset.
        batch_size: On one rank.
        num_workers: On one rank.
        shuffle: Whether each pass has a new order.
        seed: Decides order and augmentation. It must be the same on every rank.
        sampler_type: One of the three infinite members of DINOv3's ``SamplerType``, or its name.
        sampler_size: Must stay negative, as an endless order has no size.
        sampler_advance: How many samples this rank has had already. No file is read to skip them.
        drop_last: Has no effect: every batch is full.
        persistent_workers: Has no effect: workers always persist.
        collate_fn: Makes a batch from a list of the dataset's items.
        worker_init_fn: Must be None. Each sample is seeded by itself.
    """
    if getattr(sampler_type, "name", sampler_type) not in _ENDLESS or sampler_size > 0 or worker_init_fn is not None:
        raise OptionError(
            f"This make_data_loader is for training: it takes the sampler types {', '.join(_ENDLESS)}, and no "
            "sampler_size or worker_init_fn. For evaluation, keep DINOv3's own, or use mixfeed.EvalLoader."
        )
    steps, rest = divmod(
        check_int("sampler_advance", sampler_advance, least=0), check_int("batch_size", batch_size, least=1)
    )
    if rest:
        raise OptionError(f"sampler_advance is {sampler_advance}. Make it a multiple of batch_size, {batch_size}.")
    collate_fn = collate_fn or collate_contiguous
    part = Part(dataset, shuffle=shuffle)
    if _can_hand_over_files(dataset):
        part = Part(_Undecoded(dataset), shuffle=shuffle, transform=[dataset.transform])
        collate_fn = functools.partial(_collate_as_pairs, collate_fn)
    _, world_size = Ranks().look_up()
    loader = _Loader(
        part,
        global_batch_size=batch_size * world_size,
        seed=seed,
        endless=True,
        num_workers=num_workers,
        pin_memory=torch.cuda.is_available(),
        collate_fn=collate_fn,
    )
    loader.dataset = dataset
    loader.batch_size = batch_size
    loader.seek(steps)
    return loader


class _Loader(Loader):
    batch_size: int
    """On one rank. DINOv3's own ``CombinedDataLoader`` asks for it."""


def _can_hand_over_files(dataset: Any) -> bool:
    """Whether all that its ``__getitem__`` does is to decode a file as RGB, and to call our augmentation."""
    return (
        getattr(type(dataset).__getitem__, "__qualname__", "") == _DECODING_GETTER
        and getattr(dataset.image_decoder, "__name__", "") == "ImageDataDecoder"
        and type(dataset.transform) is DataAugmentationDINO
        and getattr(dataset.transforms, "transform", None) is dataset.transform
    )


class _Undecoded:
    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> dict[str, Any]:
        dataset = self._dataset
        target = dataset.target_decoder(dataset.get_target(index)).decode()
        if dataset.target_transform is not None:
            target = dataset.target_transform(target)
        return {"image": dataset.get_image_data(index), "kept": _Kept(target)}


class _Kept:
    """Takes a target through a chain as it is, whatever it looks like."""

    def __init__(self, target: Any) -> None:
        self.target = target


def _collate_as_pairs(collate_fn: Callable[[list[Any]], Any], rows: list[dict[str, Any]]) -> Any:
    targets = [row.pop("kept").target for row in rows]
    return collate_fn(list(zip(rows, targets)))
