"""``DataLoader`` with Pillow on very large and very small images."""

import math
import random

import crops
import numpy as np
import torch
from datasets import cifar
from fast_loaders import GAIN, OFFSET
from PIL import Image
from stock import MEAN, STD, Loaded, dataloader
from torchvision import transforms


def camera_photos_in_draft_mode(data, workers):
    """libjpeg decodes at 1/2, 1/4 or 1/8 scale, as long as the crop stays at least twice the output's size."""

    def load(path):
        image = Image.open(path)
        width = image.width
        rows, columns = crop = crops.resized_crop(image.height, width)
        spare = max(1, min(crop.height, crop.width) / (2 * 224))
        _, (_, _, reduced_width, _) = image.draft("RGB", [math.ceil(side / spare) for side in image.size])
        box = [edge * reduced_width / width for edge in (columns.start, rows.start, columns.stop, rows.stop)]
        image = image.resize((224, 224), Image.BILINEAR, box)
        if random.random() < 0.5:
            image = image.transpose(Image.FLIP_LEFT_RIGHT)
        return torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous().float().mul_(GAIN).add_(OFFSET), 0

    return dataloader(Loaded(sorted(data.glob("camera/*/*")), load), 8, workers)


def small_images(data, workers):
    """As torchvision's CIFAR10 does it."""
    images, labels = cifar()
    steps = [transforms.RandomCrop(32, 4), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    transform = transforms.Compose([*steps, transforms.Normalize(MEAN, STD)])

    def load(row):
        return transform(Image.fromarray(images[row])), int(labels[row])

    return dataloader(Loaded(range(len(images)), load), 256, workers)
