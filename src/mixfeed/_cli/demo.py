"""``mixfeed demo``: the library's main promises, shown on pictures of shapes that it writes in the real formats."""

from __future__ import annotations

import colorsys
import json
import math
import random
from pathlib import Path
from typing import Any

import torch
from PIL import Image, ImageDraw
from torch import nn

import mixfeed as mf
from mixfeed import transforms as T
from mixfeed._base.log import track
from mixfeed._cli.output import Output

_WEIGHTS = {"scenes": 1, "portraits": 4}
_STEPS = 120
_COMPARED_STEPS = 20


CLASSES = ["disc", "square", "star", "triangle"]

_CORNERS = {"disc": 24, "square": 4, "star": 10, "triangle": 3}
_SCENE_SHARES = (10, 6, 1, 6)  # stars are rare, for repeat factors to act on
_SMOOTHING = 2  # pictures are painted this many times too large, and then reduced


def run(output: Output, out: Path) -> None:
    """Write two datasets under ``out``, train on their mix, and resume on another world size."""
    with output.status("Writing two datasets"):
        annotations = write_scenes(out / "scenes", 120)
        portraits = write_portraits(out / "portraits", 60)
    output.say(f"Wrote a COCO dataset and an image folder to {out}/")

    def make_loader(**options: Any) -> mf.Loader:
        jitter = [T.ScaleJitter((160, 160), (0.9, 1.6)), T.RandomCrop(160), T.RandomHorizontalFlip(), T.Normalize()]
        scenes = mf.sources.Coco(annotations, images=out / "scenes/images", masks=True)
        parts = {
            "scenes": mf.Part(
                scenes, weight=_WEIGHTS["scenes"], global_batch_size=8, repeat_threshold=0.3, transform=jitter
            ),
            "portraits": mf.Part(mf.sources.ImageFolder(portraits, classes=scenes), weight=_WEIGHTS["portraits"]),
        }
        crop = [T.RandomResizedCrop(64, (0.5, 1)), T.RandomHorizontalFlip(), T.Normalize()]
        return mf.Loader(parts, global_batch_size=16, transform=crop, steps_per_epoch=_STEPS, **options)

    with make_loader(rank=0, world_size=1) as loader:
        losses = _train(loader)
        stats = loader.stats()
        output.say(f"Trained for {_STEPS} steps: the loss fell from {losses[0]:.2f} to {losses[-1]:.2f}.")
        output.table(
            ["Source", ">Wanted", ">Seen", ">Samples", ">Batches"], [_shares(name, stats) for name in _WEIGHTS]
        )
        torch.save(loader.state_dict(), out / "loader.pt")
        unbroken = [batch for _, batch in zip(range(_COMPARED_STEPS), loader)]

    with make_loader(rank=0, world_size=2) as first, make_loader(rank=1, world_size=2, num_workers=0) as second:
        for rank in (first, second):
            rank.load_state_dict(torch.load(out / "loader.pt", weights_only=True))
        same = sum(_same(whole, halves) for whole, *halves in zip(unbroken, first, second))
    output.say(f"Stopped at step {_STEPS} and resumed as 2 ranks: {same} of {len(unbroken)} batches are identical.")
    if same != len(unbroken):
        raise mf.MixfeedError("The resumed batches differ from the unbroken run's. Please report this as a bug.")

    mf.preview(next(b for b in unbroken if "boxes" in b), classes=CLASSES).save(out / "batch.png")
    output.say(f"Saved a picture of one batch to {out / 'batch.png'}")
    output.record({"losses": losses, "shares": stats["shares"], "identical": same, "picture": str(out / "batch.png")})


def _train(loader: mf.Loader) -> list[float]:
    """Learn which shapes a picture holds, from boxes and from labels alike. Returns the mean loss of each tenth."""
    torch.manual_seed(0)
    layers = [layer for width in (3, 16) for layer in (nn.Conv2d(width, 16, 3, 2), nn.ReLU())]
    model = nn.Sequential(*layers, nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(16, len(CLASSES)))
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    losses = []
    for batch in track(loader, "Training"):
        present = torch.zeros(len(batch["image"]), len(CLASSES))
        for row, classes in enumerate(batch.get("classes") or batch["label"]):
            present[row, classes] = 1
        loss = nn.functional.binary_cross_entropy_with_logits(model(batch["image"]), present)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return torch.tensor(losses).view(10, -1).mean(1).tolist()


def _shares(name: str, stats: dict[str, Any]) -> list[Any]:
    wanted = _WEIGHTS[name] / sum(_WEIGHTS.values())
    seen = stats["shares"][name]
    return [name, f"{wanted:.1%}", f"{seen:.1%}", stats["samples"][name], stats["batches"][name]]


def _same(whole: dict[str, Any], halves: list[dict[str, Any]]) -> bool:
    """Whether two ranks' batches, joined, are one rank's bit for bit."""

    def rows(batch: dict[str, Any], key: str) -> list[Any]:
        return [row.numpy().tobytes() if isinstance(row, torch.Tensor) else row for row in batch[key]]

    return all(rows(whole, key) == rows(halves[0], key) + rows(halves[1], key) for key in whole)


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
