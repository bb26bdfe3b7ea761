"""Drawing a batch, for people to look at."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from mixfeed._base.checks import check_int
from mixfeed._base.errors import MixfeedError
from mixfeed._export.overlay import class_name, draw_targets, zoomed
from mixfeed.transforms import Normalize

# In pixels. A sheet holds a cell for each row of the batch, and a cell holds a panel for each of the row's images.
_SHEET_WIDTH = 1280
_LARGEST_PANEL = 420
_SMALLEST_PANEL = 96
_CELL_GAP = 8
_PANEL_GAP = 2
_CAPTION_HEIGHT = 20

_PAPER = (250, 250, 250)
_INK = (30, 30, 30)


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
    stacks: list[Any] = list(batch.get("views") or [batch.get("image")])
    if "target" in batch:
        stacks.append(batch["target"])
    if not all(isinstance(stack, torch.Tensor) and stack.ndim == 4 for stack in stacks):
        raise MixfeedError(f"preview needs 'image' or 'views' as (B, C, H, W). This batch has {list(batch)}.")
    count = min(check_int("limit", limit, least=1), len(stacks[0]))
    pictures = [_as_rgb(stack[:count]) for stack in stacks]
    zooms = _zooms(pictures, is_pair="target" in batch)
    columns = {key: value for key, value in batch.items() if key != "views" and isinstance(value, (list, torch.Tensor))}

    cells = []
    for row in range(count):
        fields = {key: column[row] for key, column in columns.items()}
        source = batch["source"][row] if "source" in batch else ""
        names = (classes.get(source) if isinstance(classes, Mapping) else classes) or ()
        panels = [zoomed(stack[row], zoom) for stack, zoom in zip(pictures, zooms)]
        if "views" not in batch:
            draw_targets(panels[0], zooms[0], fields, names)
        cells.append(_cell(panels, _caption(fields, names)))
    return _sheet(cells)


def _as_rgb(images: torch.Tensor) -> np.ndarray:
    """``(B, H, W, 3)`` uint8. Of more than three channels the first three are shown, and of fewer the first."""
    images = images.detach().cpu()
    images = images[:, :3] if images.shape[1] >= 3 else images[:, :1].expand(-1, 3, -1, -1)
    if images.is_floating_point():
        images = _from_zero_to_one(images.float()) * 255
    elif images.dtype == torch.uint16:  # few sensors use the whole range
        images = _stretched(images.float()) * 255
    return images.float().round().clamp(0, 255).byte().permute(0, 2, 3, 1).numpy()


def _from_zero_to_one(images: torch.Tensor) -> torch.Tensor:
    imagenet = Normalize()
    mean = torch.tensor(imagenet.mean)[:, None, None]
    std = torch.tensor(imagenet.std)[:, None, None]
    for reading in (images, (images + 1) / 2, images * std + mean):
        if reading.min() > -0.01 and reading.max() < 1.01:
            return reading
    return _stretched(images)


def _stretched(images: torch.Tensor) -> torch.Tensor:
    return (images - images.min()) / (images.max() - images.min()).clamp(min=1e-9)


def _zooms(pictures: list[np.ndarray], is_pair: bool) -> list[float]:
    """How much to enlarge each stack, for a sheet that is about half again as wide as it is high."""
    rows = len(pictures[0])
    longer_sides = [max(stack.shape[1:3]) for stack in pictures]
    longest = max(longer_sides)
    panels_in_a_cell = sum(stack.shape[2] for stack in pictures) / longest
    panels_across = max(math.ceil(math.sqrt(rows * panels_in_a_cell * 1.5)), panels_in_a_cell)
    panel_side = max(_SMALLEST_PANEL, min(_LARGEST_PANEL, _SHEET_WIDTH / panels_across - _CELL_GAP))
    # A pair's input is drawn as large as its target, so that any shift between them shows.
    return [panel_side / (side if is_pair else longest) for side in longer_sides]


def _caption(fields: dict[str, Any], names: Sequence[str]) -> str:
    words = []
    if "source" in fields and "index" in fields:
        words.append(f"{fields['source']} {int(fields['index'])}")
    if not fields.get("valid", True):
        words.append("not valid")
    label = fields.get("label", -1)
    if isinstance(label, (int, torch.Tensor)) and np.ndim(label) == 0 and label >= 0:
        words.append(class_name(names, int(label)))
    words += [class_name(names, int(tag)) for tag in fields.get("tags", ())]
    words += fields.get("captions", ())[:1]
    return " · ".join(words).replace("\n", " ")


def _cell(panels: list[Image.Image], caption: str) -> Image.Image:
    width = sum(panel.width + _PANEL_GAP for panel in panels) - _PANEL_GAP
    height = max(panel.height for panel in panels) + _CAPTION_HEIGHT
    cell = Image.new("RGB", (width, height), _PAPER)
    left = 0
    for panel in panels:
        cell.paste(panel, (left, _CAPTION_HEIGHT))
        left += panel.width + _PANEL_GAP
    ImageDraw.Draw(cell).text((0, 3), caption, _INK, ImageFont.load_default(12))
    return cell


def _sheet(cells: list[Image.Image]) -> Image.Image:
    width = cells[0].width + _CELL_GAP
    height = cells[0].height + _CELL_GAP
    most_columns = max(1, (_SHEET_WIDTH + 2 * _CELL_GAP) // width)
    rows = math.ceil(len(cells) / most_columns)
    columns = math.ceil(len(cells) / rows)
    sheet = Image.new("RGB", (columns * width + _CELL_GAP, rows * height + _CELL_GAP), _PAPER)
    for number, cell in enumerate(cells):
        row, column = divmod(number, columns)
        sheet.paste(cell, (_CELL_GAP + column * width, _CELL_GAP + row * height))
    return sheet
