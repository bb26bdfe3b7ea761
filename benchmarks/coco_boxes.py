"""COCO's boxes for the peers: the images and objects that mixfeed's source has by default."""

import json
from pathlib import Path
from typing import NamedTuple


class Annotated(NamedTuple):
    path: Path
    height: int
    width: int
    corners: list[list[float]]
    """XYXY, in pixels."""
    classes: list[int]


def read_coco(data):
    """The images that have an object other than a crowd."""
    coco = json.loads((data / "coco/annotations/instances_train2017.json").read_text())
    classes = {category["id"]: number for number, category in enumerate(coco["categories"])}
    images = {
        image["id"]: Annotated(data / "coco/train2017" / image["file_name"], image["height"], image["width"], [], [])
        for image in coco["images"]
    }
    for annotation in coco["annotations"]:
        if annotation.get("iscrowd"):
            continue
        x, y, width, height = annotation["bbox"]
        image = images[annotation["image_id"]]
        image.corners.append([x, y, x + width, y + height])
        image.classes.append(classes[annotation["category_id"]])
    return [image for image in images.values() if image.corners]
