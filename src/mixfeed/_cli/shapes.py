"""The demo's datasets: pictures of shapes, written in the real formats."""

from __future__ import annotations

import colorsys
import json
import math
import random
from pathlib import Path

from PIL import Image, ImageDraw

CLASSES = ["disc", "square", "star", "triangle"]

_CORNERS = {"disc": 24, "square": 4, "star": 10, "triangle": 3}
_SCENE_SHARES = (10, 6, 1, 6)  # stars are rare, for repeat factors to act on
_SMOOTHING = 2  # pictures are painted this many times too large, and then reduced


def write_scenes(folder: Path, count: int) -> Path:
    """A COCO dataset with boxes and polygons. Returns its annotation file."""
    generator = random.Random(0)
    (folder / "images").mkdir(parents=True, exist_ok=True)
    images: list[dict] = []
    annotations: list[dict] = []
    for number in range(1, count + 1):
        width, height = generator.choice([(256, 192), (192, 256)])
        spots = generator.sample([(x, y) for x in (0.27, 0.73) for y in (0.27, 0.73)], generator.randint(2, 4))
        names = generator.choices(CLASSES, _SCENE_SHARES, k=len(spots))
        outlines = [_outline(name, x * width, y * height, 44, generator) for name, (x, y) in zip(names, spots)]
        picture = _paint((width, height), dict(zip(outlines, names)), generator)
        picture.save(folder / f"images/{number:04}.jpg", quality=92)
        images.append({"id": number, "file_name": f"{number:04}.jpg", "width": width, "height": height})
        for name, outline in zip(names, outlines):
            xs = outline[0::2]
            ys = outline[1::2]
            box = [min(xs), min(ys), round(max(xs) - min(xs), 2), round(max(ys) - min(ys), 2)]
            links = {"id": len(annotations) + 1, "image_id": number, "category_id": CLASSES.index(name) + 1}
            annotations.append({**links, "bbox": box, "segmentation": [outline], "iscrowd": 0})
    categories = [{"id": number, "name": name} for number, name in enumerate(CLASSES, 1)]
    file = folder / "instances.json"
    file.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    return file


def write_portraits(folder: Path, per_class: int) -> Path:
    """An image folder with one shape in each picture."""
    generator = random.Random(1)
    for name in CLASSES:
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(per_class):
            outline = _outline(name, 80, 80, 66, generator)
            _paint((160, 160), {outline: name}, generator).save(folder / name / f"{number:03}.jpg", quality=92)
    return folder


def _outline(name: str, x: float, y: float, reach: float, generator: random.Random) -> tuple[float, ...]:
    """A shape around (x, y), as COCO's flat list of corners."""
    radius = reach * generator.uniform(0.6, 1)
    turn = generator.uniform(0, math.tau)
    corners = _CORNERS[name]
    points = []
    for corner in range(corners):
        is_dent = name == "star" and corner % 2
        length = 0.45 * radius if is_dent else radius
        angle = turn + math.tau * corner / corners
        points += [round(x + length * math.cos(angle), 2), round(y + length * math.sin(angle), 2)]
    return tuple(points)


def _paint(size: tuple[int, int], shapes: dict[tuple[float, ...], str], generator: random.Random) -> Image.Image:
    def colour(hue: float, saturation: float, value: float) -> tuple[int, ...]:
        return tuple(round(255 * level) for level in colorsys.hsv_to_rgb(hue % 1, saturation, value))

    corners = bytes(level for _ in range(4) for level in colour(generator.random(), 0.35, generator.uniform(0.2, 0.5)))
    picture = Image.frombytes("RGB", (2, 2), corners).resize((size[0] * _SMOOTHING, size[1] * _SMOOTHING))
    for outline, name in shapes.items():
        fill = colour(CLASSES.index(name) / 4 + generator.uniform(-0.07, 0.07), 0.6, 0.95)
        ImageDraw.Draw(picture).polygon([value * _SMOOTHING for value in outline], fill)
    return picture.reduce(_SMOOTHING)
