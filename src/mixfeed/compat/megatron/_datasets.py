"""Datasets whose augmentation depends on the seed, the epoch and the index alone."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import torch
from torch.utils.data import Dataset

from mixfeed._base.arguments import check_int
from mixfeed._base.errors import MixfeedError
from mixfeed._base.keys import named_key
from mixfeed._base.seeding import generators_kept, seed_generators
from mixfeed.compat.megatron._transforms import (
    IGNORE_INDEX,
    MEAN_STD,
    VitSegmentationImageTransform,
    VitSegmentationJointTransform,
    VitSegmentationTargetTransform,
    arguments,
    seed_from,
)
from mixfeed.sources import Cityscapes
from mixfeed.sources._segmentation import Masked
from mixfeed.transforms._chain import Chain
from mixfeed.transforms._draw import Draw

_OURS = VitSegmentationJointTransform, VitSegmentationImageTransform, VitSegmentationTargetTransform


class RandomSeedSegmentationDataset(Dataset):
    """Transforms the (image, mask) items of ``dataset``, and leaves the caller's random generators as they were.

    The default ``seed`` is Megatron's ``--seed``, or 1234 outside it.
    """

    def __init__(
        self,
        dataset: Any,
        joint_transform: Callable | None,
        image_transform: Callable | None,
        target_transform: Callable | None,
        *,
        seed: int | None = None,
    ) -> None:
        self.dataset = dataset
        self.base_seed = seed_from(seed)
        self.joint_transform = joint_transform
        self.image_transform = image_transform
        self.target_transform = target_transform
        # Shared, so that set_epoch reaches a DataLoader's persistent workers.
        self._epoch = torch.zeros((), dtype=torch.int64, device="cpu").share_memory_()

    def __len__(self) -> int:
        return len(self.dataset)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if not self._epoch.is_shared():
            self._epoch.share_memory_()

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        row = range(len(self))[index]
        key = named_key(self.base_seed, "segmentation", int(self._epoch), row)
        chain = self._folded()
        if chain is not None:
            sample = self.dataset._load_sample(row, lambda sample: chain.run(sample, Draw(key)))
            return sample["image"], sample["mask"]
        with generators_kept():
            seed_generators(key)
            item = self.dataset[row]
            image, mask = (item["image"], item["mask"]) if isinstance(item, Mapping) else item
            if self.joint_transform is not None:
                image, mask = self.joint_transform(image, mask)
            return (
                image if self.image_transform is None else self.image_transform(image),
                mask if self.target_transform is None else self.target_transform(mask),
            )

    def set_epoch(self, epoch: int) -> None:
        """Choose the augmentation, here and in running workers. Call it before a loop."""
        self._epoch.fill_(check_int("epoch", epoch, least=0))

    def _folded(self) -> Chain | None:
        """With no user code involved, the steps fold into one resample of the crop alone."""
        steps: Any = self.joint_transform, self.image_transform, self.target_transform
        if isinstance(self.dataset, Masked) and not self.dataset._runs_user_code and tuple(map(type, steps)) == _OURS:
            return Chain([transform for step in steps for transform in step._steps])
        return None


class _CityscapesSplit(RandomSeedSegmentationDataset):
    num_classes = 19
    ignore_index = IGNORE_INDEX
    mean_std = MEAN_STD

    @property
    def color_table(self) -> torch.Tensor:
        return torch.tensor([*self.dataset.colors, (0, 0, 0)], dtype=torch.float32)


def build_train_valid_datasets(
    data_path: Sequence[str | os.PathLike[str]] | str | os.PathLike[str],
    image_size: int | Sequence[int],
    *,
    seed: int | None = None,
    dtype: torch.dtype | str | None = None,
) -> tuple[Any, Any]:
    """Cityscapes' finely labelled train and val sets under ``data_path[0]``, with items (image, mask).

    Training items are crops of ``image_size`` (height, width); validation items are whole. Both datasets have
    ``num_classes``, ``ignore_index``, ``color_table`` and ``mean_std``. Inside Megatron, its arguments get those four
    too, and ``--seed``, ``--fp16`` and ``--bf16`` give the defaults. Outside it, those are 1234 and float32.
    """
    roots = [data_path] if isinstance(data_path, (str, os.PathLike)) else data_path
    if not roots:
        raise MixfeedError("data_path is empty. Pass a list whose first entry is the Cityscapes folder.")

    def build(split: Literal["train", "val"], train: bool) -> _CityscapesSplit:
        return _CityscapesSplit(
            Cityscapes(roots[0], split=split, ignore_index=IGNORE_INDEX),
            VitSegmentationJointTransform(train, image_size),
            VitSegmentationImageTransform(train, image_size, dtype=dtype),
            VitSegmentationTargetTransform(train, image_size),
            seed=seed,
        )

    # The image transforms read mean_std from Megatron's arguments, as do its own.
    args = arguments()
    args.mean_std = tuple(map(list, MEAN_STD))
    train = build("train", True)
    args.num_classes = train.num_classes
    args.ignore_index = train.ignore_index
    args.color_table = train.color_table.to("cuda" if torch.cuda.is_initialized() else "cpu")  # where its loss runs
    return train, build("val", False)


build_cityscapes_train_valid_datasets = build_train_valid_datasets
