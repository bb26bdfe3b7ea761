"""Drawing a batch, for people to look at."""

from __future__ import annotations

import colorsys
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from mixfeed._base.checks import check_int
from mixfeed._base.errors import MixfeedError
from mixfeed.transforms import Normalize

_SHEET_WIDTH, _LARGEST_PANEL, _LEAST_PANEL = 1280, 420, 96
_GAP, _CAPTION = 8, 20
_PAPER, _INK = (250, 250, 250), (30, 30, 30)
_TINT = 0.45
_LUMA = (0.3, 0.59, 0.11)
_ROWS = (list, torch.Tensor)


def preview(
    batch: Mapping[str, Any], *, classes: Sequence[str] | Mapping[str, Sequence[str]] | None = None, limit: int = 16
) -> Image.Image:
    """Draw a batch with its boxes, masks, keypoints, pairs or views. A notebook shows the result by itself.

    Float images are mapped back to colours by their range: 0 to 1, -1 to 1, or ImageNet's normalisation.

    Args:
        batch: A batch of a built-in source, on any device.
        classes: Class names, or a mapping from part names to them. Without it, classes are shown as numbers.
        limit: The most rows to draw.

    Example:
        ``preview(loader.batch(1200), classes=coco.classes).save("step-1200.png")``
    """
    if not isinstance(batch, Mapping):
        raise MixfeedError(f"preview needs a dict with 'image' or 'views', not a {type(batch).__name__}.")
    stacks = [*(batch.get("views") or [batch.get("image")]), *([batch["target"]] if "target" in batch else [])]
    if not all(isinstance(stack, torch.Tensor) and stack.ndim == 4 for stack in stacks):
        raise MixfeedError(f"preview needs 'image' or 'views' as (B, C, H, W). This batch has {list(batch)}.")
    count = min(check_int("limit", limit, least=1), len(stacks[0]))
    levels = [_as_levels(stack[:count]) for stack in stacks]

    largest = max(max(stack.shape[1:3]) for stack in levels)
    panels_across = sum(stack.shape[2] for stack in levels) / largest
    side = _SHEET_WIDTH / max(math.ceil(math.sqrt(count * panels_across * 1.5)), panels_across) - _GAP
    zoom = max(_LEAST_PANEL, min(_LARGEST_PANEL, side)) / largest
    # A pair's input is drawn as large as its target, so that any shift between them shows.
    zooms = [zoom * (largest / max(stack.shape[1:3]) if "target" in batch else 1) for stack in levels]

    cells = []
    for row in range(count):
        source = batch["source"][row] if "source" in batch else ""
        names = (classes.get(source) if isinstance(classes, Mapping) else classes) or ()
        fields = {key: value[row] for key, value in batch.items() if key != "views" and isinstance(value, _ROWS)}
        panels = [_zoomed(stack[row], factor) for stack, factor in zip(levels, zooms)]
        if "views" not in batch:
            panels[0] = _annotate(panels[0], zooms[0], fields, names)
        cells.append(_cell(panels, _caption(fields, names)))
    return _sheet(cells)


def _as_levels(images: torch.Tensor) -> np.ndarray:
    """(B, H, W, 3) uint8."""
    images = images.detach().cpu().expand(-1, 3, -1, -1)
    if images.is_floating_point():
        images, imagenet = images.float(), Normalize()
        mean, std = torch.tensor([imagenet.mean, imagenet.std])[:, :, None, None]
        readings = (images, (images + 1) / 2, images * std + mean)
        stretched = (images - images.min()) / (images.max() - images.min()).clamp(min=1e-9)
        images = next((r for r in readings if r.min() > -0.01 and r.max() < 1.01), stretched) * 255
    return images.float().round().clamp(0, 255).byte().permute(0, 2, 3, 1).numpy()


def _zoomed(pixels: np.ndarray, zoom: float, filter: Image.Resampling | None = None) -> Image.Image:
    size = max(1, round(pixels.shape[1] * zoom)), max(1, round(pixels.shape[0] * zoom))
    if filter is None:
        filter = Image.Resampling.NEAREST if zoom >= 2 else Image.Resampling.BILINEAR
    return Image.fromarray(pixels).resize(size, filter)


def _colour(number: int) -> tuple[int, ...]:
    return tuple(round(255 * level) for level in colorsys.hsv_to_rgb((0.02 + number * 0.618034) % 1, 0.85, 1))


def class_name(names: Sequence[str], label: int) -> str:
    return names[label] if 0 <= label < len(names) else str(label)


def _annotate(panel: Image.Image, zoom: float, fields: dict[str, Any], names: Sequence[str]) -> Image.Image:
    labels = [int(label) for label in fields.get("classes", ())]
    regions = [(labels[i] if labels else i, bitmap) for i, bitmap in enumerate(fields.get("instance_masks", ()))]
    tags = []
    if "mask" in fields:
        shown = [c for c in fields["mask"].unique().tolist() if 0 <= c < (len(names) or 255)]
        regions += [(label, fields["mask"] == label) for label in shown]
    for number, (label, bitmap) in enumerate(regions):
        cover = _zoomed(bitmap.cpu().numpy().astype(np.uint8) * round(255 * _TINT), zoom, Image.Resampling.NEAREST)
        panel.paste(_colour(label), mask=cover)
        inside = np.argwhere(np.asarray(cover))
        if number >= len(fields.get("instance_masks", ())) and len(inside) > panel.width * panel.height / 50:
            y, x = inside[np.abs(inside - inside.mean(axis=0)).sum(axis=1).argmin()]
            tags.append((x, y, label))

    pen, font = ImageDraw.Draw(panel), ImageFont.load_default(11)
    for number, box in enumerate(fields.get("boxes", ())):
        left, top, right, bottom = (box * zoom).tolist()
        corners = left, top, max(left, right - 1), max(top, bottom - 1)
        pen.rectangle(corners, outline=_colour(labels[number] if labels else 0), width=2)
        tags += [(left, top - 13, labels[number])] if labels else []
    for x, y, label in tags:
        text = class_name(names, label)
        width = pen.textlength(text, font) + 4
        x, y = max(0, min(x, panel.width - width)), max(0, min(y, panel.height - 13))
        pen.rectangle((x, y, x + width, y + 12), fill=_colour(label))
        pen.text((x + 2, y - 1), text, "white" if np.dot(_colour(label), _LUMA) < 120 else "black", font)
    for points in fields.get("keypoints", ()):
        for number, (x, y, visibility) in enumerate(points.tolist()):
            if visibility:
                pen.ellipse((x * zoom - 3, y * zoom - 3, x * zoom + 3, y * zoom + 3), _colour(number), "black")
    return panel


def _caption(fields: dict[str, Any], names: Sequence[str]) -> str:
    words = [f"{fields['source']} {int(fields['index'])}"] if "source" in fields and "index" in fields else []
    if not fields.get("valid", True):
        words.append("not valid")
    if np.ndim(label := fields.get("label", -1)) == 0 and not isinstance(label, str) and label >= 0:
        words.append(class_name(names, int(label)))
    words += [class_name(names, int(tag)) for tag in fields.get("tags", ())]
    return " · ".join([*words, *fields.get("captions", ())[:1]]).replace("\n", " ")


def _cell(panels: list[Image.Image], caption: str) -> Image.Image:
    width = sum(panel.width + 2 for panel in panels) - 2
    cell, left = Image.new("RGB", (width, max(panel.height for panel in panels) + _CAPTION), _PAPER), 0
    for panel in panels:
        cell.paste(panel, (left, _CAPTION))
        left += panel.width + 2
    ImageDraw.Draw(cell).text((0, 3), caption, _INK, ImageFont.load_default(12))
    return cell


def _sheet(cells: list[Image.Image]) -> Image.Image:
    width, height = cells[0].width + _GAP, cells[0].height + _GAP
    columns = max(1, min(len(cells), (_SHEET_WIDTH + 2 * _GAP) // width))
    rows = math.ceil(len(cells) / columns)
    columns = math.ceil(len(cells) / rows)
    sheet = Image.new("RGB", (columns * width + _GAP, rows * height + _GAP), _PAPER)
    for number, cell in enumerate(cells):
        sheet.paste(cell, (_GAP + number % columns * width, _GAP + number // columns * height))
    return sheet
