"""DeiT's recipe from timm's own transform and Mixup."""

import torch
from stock import dataloader
from timm.data import Mixup, create_transform
from torchvision.datasets import ImageFolder


def with_timm(data, workers):
    """DeiT mixes in its training loop. Here the workers do, so that both sides deliver finished batches."""
    transform = create_transform(
        224,
        is_training=True,
        auto_augment="rand-m9-mstd0.5-inc1",
        interpolation="bicubic",
        re_prob=0.25,
        re_mode="pixel",
    )
    mix = Mixup(mixup_alpha=0.8, cutmix_alpha=1.0, label_smoothing=0.1, num_classes=1000)

    def collate(samples):
        images, labels = torch.utils.data.default_collate(samples)
        return mix(images, labels)

    return dataloader(ImageFolder(data / "imagenet", transform), 64, workers, collate_fn=collate)
