"""Ultralytics' default training augmentation, from its own dataset class.

As shipped, it decodes one file for a mosaic, and takes the other three tiles from the last 128 images that the worker
decoded. YOLOX, MMDetection and mixfeed draw all four from the whole dataset.
"""

import json
import os
import random
import shutil

import cv2
from coco_boxes import read_coco
from stock import dataloader

BATCH_SIZE = 16
FILES = 5000
"""Far more than Ultralytics keeps decoded, so that its buffer is hit as rarely as on a real dataset."""


def mosaic(data, workers, fresh=False):
    go_offline(data / "ultralytics")
    from ultralytics.cfg import get_cfg
    from ultralytics.data import YOLODataset, augment

    cv2.setNumThreads(0)
    # These extras run only where Albumentations is installed, and are no part of the workload.
    augment.Albumentations.__call__ = lambda self, labels: labels
    if fresh:
        augment.Mosaic.get_indexes = lambda self: random.choices(range(len(self.dataset)), k=3)

    images = read_coco(data)[:FILES]
    class_count = 1 + max(max(image.classes) for image in images)
    dataset = YOLODataset(
        img_path=str(lay_out(images, data / "yolo")),
        data={"names": {number: str(number) for number in range(class_count)}, "channels": 3},
        imgsz=640,
        batch_size=BATCH_SIZE,
        augment=True,
        hyp=get_cfg(),
    )

    def collate(samples):
        batch = dataset.collate_fn(samples)
        return batch["img"], batch

    return dataloader(dataset, BATCH_SIZE, workers, collate_fn=collate)


def mosaic_of_fresh_files(data, workers):
    return mosaic(data, workers, fresh=True)


def go_offline(folder):
    """No telemetry, no installs, and none of the user's own settings. Ultralytics reads these as it is imported."""
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false", YOLO_CONFIG_DIR=str(folder))
    settings = folder / "Ultralytics/settings.json"
    settings.parent.mkdir(parents=True, exist_ok=True)
    settings.write_text(json.dumps({"sync": False}))


def lay_out(images, root):
    """The folder of ``FILES`` images in YOLO's layout. They are copies, as Ultralytics rewrites a damaged JPEG."""
    if not (root / "ready").exists():
        shutil.rmtree(root, ignore_errors=True)
        (root / "images").mkdir(parents=True)
        (root / "labels").mkdir()
        for first, image in enumerate(images):
            copy = shutil.copyfile(image.path, root / f"{first}.jpg")
            for number in range(first, FILES, len(images)):
                (root / f"images/{number}.jpg").symlink_to(copy)
                (root / f"labels/{number}.txt").write_text(label_text(image))
        (root / "ready").touch()
    return root / "images"


def label_text(image):
    """A line for each object: its class, and its centre and size as shares of the image."""
    lines = []
    for label, (left, top, right, bottom) in zip(image.classes, image.corners):
        x = (left + right) / 2 / image.width
        y = (top + bottom) / 2 / image.height
        width = (right - left) / image.width
        height = (bottom - top) / image.height
        lines.append(f"{label} {x:.6f} {y:.6f} {width:.6f} {height:.6f}\n")
    return "".join(lines)
