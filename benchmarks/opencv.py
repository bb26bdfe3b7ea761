"""PyTorch's DataLoader with OpenCV, as detectron2, MMSegmentation and BasicSR use it. Its resizes do not antialias."""

import json
import random
from collections import defaultdict

import cv2
import numpy as np
import torch
from stock import MEAN, STD, Loaded, dataloader

cv2.setNumThreads(0)


def read(path):
    return cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)


def heads():
    return random.random() < 0.5


def window(height, width, side):
    top, left = (random.randint(0, max(0, length - side)) for length in (height, width))
    return slice(top, top + side), slice(left, left + side)


def padded(pixels, side, value):
    bottom, right = side - pixels.shape[0], side - pixels.shape[1]
    return cv2.copyMakeBorder(pixels, 0, bottom, 0, right, cv2.BORDER_CONSTANT, value=(value,) * 3)


def detection(data, workers):
    coco = json.loads((data / "coco/annotations/instances_train2017.json").read_text())
    boxes = defaultdict(list)
    for annotation in coco["annotations"]:
        x, y, width, height = annotation["bbox"]
        boxes[annotation["image_id"]].append([x, y, x + width, y + height])
    items = [
        (data / "coco/train2017" / i["file_name"], np.array(boxes[i["id"]])) for i in coco["images"] if boxes[i["id"]]
    ]

    def load(item):
        image = read(item[0])
        factor = random.uniform(0.1, 2) * 1024 / max(image.shape)
        image = cv2.resize(image, None, fx=factor, fy=factor)
        rows, columns = window(*image.shape[:2], 1024)
        image = image[rows, columns]
        height, width, _ = image.shape
        moved = (item[1] * factor - [columns.start, rows.start] * 2).clip(0, [width, height] * 2)
        if heads():
            image, moved[:, ::2] = cv2.flip(image, 1), width - moved[:, 2::-2]
        planes = np.full((3, 1024, 1024), 128, np.uint8)
        for channel, levels in enumerate(cv2.split(image)):
            planes[channel, :height, :width] = levels
        return torch.from_numpy(planes), moved[(moved[:, 2:] > moved[:, :2]).all(axis=1)]

    def collate(samples):
        return torch.utils.data.default_collate([image for image, _ in samples]), [moved for _, moved in samples]

    return dataloader(Loaded(items, load), 8, workers, collate_fn=collate)


def segmentation(data, workers):
    frames, masks = sorted(data.glob("streets/leftImg8bit/*/*/*")), sorted(data.glob("streets/gtFine/*/*/*"))
    mean, std = 255 * torch.tensor([MEAN, STD])[:, :, None, None]

    def affine(levels, gain=1.0, offset=0.0):
        return (levels.astype(np.float32) * gain + offset).clip(0, 255).astype(np.uint8)

    def in_hsv(image, channel, change):
        hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV)
        hsv[:, :, channel] = change(hsv[:, :, channel])
        return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)

    distortions = [
        lambda image: affine(image, offset=random.uniform(-32, 32)),
        lambda image: affine(image, random.uniform(0.5, 1.5)),
        lambda image: in_hsv(image, 1, lambda saturation: affine(saturation, random.uniform(0.5, 1.5))),
        lambda image: in_hsv(image, 0, lambda hue: (hue.astype(np.int16) + random.randint(-18, 18)) % 180),
    ]

    def load(item):
        image, mask, factor = read(item[0]), cv2.imread(str(item[1]), cv2.IMREAD_UNCHANGED), random.uniform(0.5, 2)
        image = cv2.resize(image, None, fx=factor, fy=factor)
        mask = cv2.resize(mask, image.shape[1::-1], interpolation=cv2.INTER_NEAREST)
        kept = window(*mask.shape, 768)
        image, mask = padded(image[kept], 768, 0), padded(mask[kept], 768, 255)
        if heads():
            image, mask = cv2.flip(image, 1), cv2.flip(mask, 1)
        for distort in distortions:
            image = distort(image) if heads() else image
        planes = torch.from_numpy(np.stack(cv2.split(image))).float()
        return planes.sub_(mean).div_(std).bfloat16(), torch.from_numpy(mask).long()

    return dataloader(Loaded(list(zip(frames, masks)), load), 4, workers)


def pairs(data, workers):
    """Crops before it converts to float, which BasicSR does not."""

    def load(target):
        top, left = (random.randint(0, 120 - 32) for _ in range(2))
        down, across, axes = random.choice([1, -1]), random.choice([1, -1]), random.choice([(2, 0, 1), (2, 1, 0)])
        crops = (
            read(path)[k * top : k * (top + 32), k * left : k * (left + 32)][::down, ::across].transpose(axes)
            for path, k in ((data / "pairs/lq" / target.name, 1), (target, 4))
        )
        return [torch.from_numpy(np.ascontiguousarray(crop, np.float32) / 255) for crop in crops]

    return dataloader(Loaded(sorted(data.glob("pairs/gt/*")), load), 16, workers)
