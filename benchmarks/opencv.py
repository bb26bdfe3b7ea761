"""PyTorch's DataLoader with OpenCV. Its resizes do not antialias.

detectron2 and MMSegmentation resize the whole image and then crop. The ``crop_only`` contenders are tuned beyond
that: they resize only the pixels that the crop keeps.
"""

import random

import crops
import cv2
import numpy as np
import torch
from coco_boxes import read_coco
from stock import MEAN, STD, Loaded, dataloader, stack_images

cv2.setNumThreads(0)

LEVELS = np.arange(256)


def read(path):
    return cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)


def half_the_time():
    return random.random() < 0.5


def resize_then_crop(pixels, crop, interpolation=cv2.INTER_LINEAR):
    return cv2.resize(pixels, (crop.width, crop.height), interpolation=interpolation)[crop.window]


def crop_then_resize(pixels, crop, interpolation=cv2.INTER_LINEAR):
    return cv2.resize(pixels[crop.in_original], (crop.window.width, crop.window.height), interpolation=interpolation)


def padded(pixels, side, value):
    height, width = pixels.shape[:2]
    return cv2.copyMakeBorder(pixels, 0, side - height, 0, side - width, cv2.BORDER_CONSTANT, value=(value,) * 3)


def detection(data, workers, cut_out=resize_then_crop):
    items = [(image.path, np.array(image.corners)) for image in read_coco(data)]

    def load(item):
        path, boxes = item
        image = read(path)
        crop = crops.detection_crop(*image.shape[:2])
        image = cut_out(image, crop)
        height, width, _ = image.shape
        origin = [crop.window.columns.start, crop.window.rows.start]
        boxes = (boxes * crop.factor - origin * 2).clip(0, [width, height] * 2)
        if half_the_time():
            image = cv2.flip(image, 1)
            boxes[:, [0, 2]] = width - boxes[:, [2, 0]]
        planes = np.full((3, 1024, 1024), 128, np.uint8)
        for channel, levels in enumerate(cv2.split(image)):
            planes[channel, :height, :width] = levels
        in_view = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
        return torch.from_numpy(planes), boxes[in_view]

    return dataloader(Loaded(items, load), 8, workers, collate_fn=stack_images)


def detection_crop_only(data, workers):
    return detection(data, workers, crop_then_resize)


def distort(image):
    """MMSegmentation's four photometric distortions, each through a table of levels."""

    def through(table, levels):
        return cv2.LUT(levels, table.clip(0, 255).astype(np.uint8))

    def in_hsv(image, channel, table):
        hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV)
        hsv[:, :, channel] = through(table, hsv[:, :, channel])
        return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)

    if half_the_time():
        image = through(LEVELS + random.uniform(-32, 32), image)
    if half_the_time():
        image = through(LEVELS * random.uniform(0.5, 1.5), image)
    if half_the_time():
        image = in_hsv(image, 1, LEVELS * random.uniform(0.5, 1.5))
    if half_the_time():
        image = in_hsv(image, 0, (LEVELS + random.randint(-18, 18)) % 180)
    return image


def segmentation(data, workers, cut_out=resize_then_crop):
    frames = sorted(data.glob("streets/leftImg8bit/*/*/*"))
    masks = sorted(data.glob("streets/gtFine/*/*/*"))
    mean = 255 * torch.tensor(MEAN)[:, None, None]
    gain = 1 / (255 * torch.tensor(STD))[:, None, None]

    def load(paths):
        frame_path, mask_path = paths
        image = read(frame_path)
        mask = cv2.imread(str(mask_path), cv2.IMREAD_UNCHANGED)
        crop = crops.segmentation_crop(*mask.shape)
        image = padded(cut_out(image, crop), 768, 0)
        mask = padded(cut_out(mask, crop, cv2.INTER_NEAREST), 768, 255)
        if half_the_time():
            image = cv2.flip(image, 1)
            mask = cv2.flip(mask, 1)
        planes = torch.from_numpy(np.stack(cv2.split(distort(image)))).float()
        return planes.sub_(mean).mul_(gain).bfloat16(), torch.from_numpy(mask).long()

    return dataloader(Loaded(list(zip(frames, masks)), load), 4, workers)


def segmentation_crop_only(data, workers):
    return segmentation(data, workers, crop_then_resize)


def pairs(data, workers):
    """Crops before it converts to float, which BasicSR does not."""

    def load(target):
        down = random.choice([1, -1])
        across = random.choice([1, -1])
        axes = random.choice([(2, 0, 1), (2, 1, 0)])
        pair = []
        for path, window in zip((data / "pairs/lq" / target.name, target), crops.pair_crop()):
            turned = read(path)[window][::down, ::across].transpose(axes)
            pair.append(torch.from_numpy(np.ascontiguousarray(turned, np.float32) / 255))
        return pair

    return dataloader(Loaded(sorted(data.glob("pairs/gt/*")), load), 16, workers)


def sequences(data, workers):
    """REDS's recipe. It too crops before it converts."""

    def load(name):
        first = random.randint(0, 20 - 15)
        down = random.choice([1, -1])
        across = random.choice([1, -1])
        axes = random.choice([(0, 3, 1, 2), (0, 3, 2, 1)])
        pair = []
        for side, window in zip(("lq", "gt"), crops.sequence_crop()):
            paths = (data / f"sequences/{side}/{name}/{number:08}.png" for number in range(first, first + 15))
            turned = np.stack([read(path)[window] for path in paths])[:, ::down, ::across].transpose(axes)
            pair.append(torch.from_numpy(np.ascontiguousarray(turned, np.float32) / 255))
        return pair

    return dataloader(Loaded(sorted(path.name for path in data.glob("sequences/gt/*")), load), 2, workers)
