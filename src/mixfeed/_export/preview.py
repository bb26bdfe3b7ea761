"""Drawing a batch, for people to look at."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw

from mixfeed._base.arguments import check_int
from mixfeed._base.errors import MixfeedError
from mixfeed._export.colours import field_as_rgb
from mixfeed._export.lettering import lettering
from mixfeed._export.overlay import Panel, draw_key, draw_targets, drawn_name, zoomed
from mixfeed._export.shots import is_stack, rows_of, shots_of
from mixfeed._export.singles import as_batch, is_dataset, is_sample, spread_batches
from mixfeed._loader.types import MapStyleDataset
from mixfeed.sources._adapting import class_names_of, length_of

# In pixels. A sheet holds a cell for each row of the batch, and a cell holds a panel for each of the row's images.
_SHEET_WIDTH = 1280
_LARGEST_PANEL = 420
_SMALLEST_PANEL = 96
_CELL_GAP = 8
_PANEL_GAP = 2
_LINE_HEIGHT = 14
_FONT_SIZE = 12

_PAPER = (250, 250, 250)
_INK = (30, 30, 30)

_MOST_SHARES = 4
_HAVE_NO_PANEL = {"image", "views", "target", "mask", "masks", "instance_masks", "boxes", "keypoints", "affine"}
_HAVE_NO_PANEL |= {"oriented_boxes"}


def preview(
    batch: Mapping[str, Any] | MapStyleDataset,
    *,
    classes: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
    limit: int = 16,
) -> Image.Image:
    """Draw a batch, a sample or a source, with its labels, boxes of any angle, masks, keypoints, pairs or views.

    A clip is a strip of up to eight numbered frames, in which each track keeps its colour.
    A notebook shows the result by itself. Names that no installed font can draw are spelt in Latin letters.

    Float images are mapped back to colours by their range: 0 to 1, -1 to 1, or ImageNet's normalisation. Any other
    field of the image's size, such as depth or flow, gets a panel of its own, in which unknown pixels are black. A
    flow's hue is its direction, with red to the right.

    Args:
        batch: A batch as a loader gives it without ``output=``, on any device; or ``source[i]``; or a source, of which
            evenly spread samples are drawn.
        classes: Class names, or a mapping from part names to them. The default is a source's own, or else numbers.
        limit: The most rows to draw.

    Example:
        ``preview(coco)``, or ``preview(loader.batch(1200), classes=coco.classes).save("step-1200.png")``
    """
    limit = check_int("limit", limit, least=1)
    if is_dataset(batch):
        count = min(limit, length_of("default", batch))
        names = class_names_of(batch) if classes is None else classes
        return _sheet([cell for one in spread_batches(batch, count) for cell in _cells(one, names, 1, count)])
    if not isinstance(batch, Mapping):
        raise MixfeedError(
            f"preview needs a dict with 'image' or 'views', not a {type(batch).__name__}. Give it a source, "
            "source[i], or loader.batch(step) of a loader without output=."
        )
    return _sheet(_cells(as_batch(batch) if is_sample(batch) else batch, classes, limit))


def _cells(batch: Mapping[str, Any], classes: Any, limit: int, cells_in_sheet: int | None = None) -> list[Image.Image]:
    """One for each of the first rows. By default, they are sized to fill a sheet by themselves."""
    stacks: list[Any] = list(batch.get("views") or [batch.get("image")])
    if not all(map(is_stack, stacks)):
        raise MixfeedError(f"preview needs 'image' or 'views' as (B, C, H, W). This batch has {list(batch)}.")
    batch_size = len(stacks[0])
    count = min(limit, batch_size)
    rows = rows_of(batch, batch_size, count)
    if "views" in batch:
        fields_by_stack = [rows_of(own, batch_size, count) for own in batch.get("view_fields") or [{}] * len(stacks)]
    else:
        fields_by_stack = [rows]
    shots = [shot for stack, fields in zip(stacks, fields_by_stack) for shot in shots_of(stack, fields)]
    is_pair = is_stack(batch.get("target"))
    if is_pair:
        shots += shots_of(batch["target"], [{}] * count)
    pictures = [shot.pictures for shot in shots]
    dense = [_dense_fields(fields, pictures[0].shape[1:3]) for fields in shots[0].fields]
    side = _panel_side(pictures, cells_in_sheet or count, further_panels=max(map(len, dense)))
    # A pair's input is drawn as large as its target, so that any shift between them shows.
    longest = max(max(stack.shape[1:3]) for stack in pictures)
    zooms = [side / (max(stack.shape[1:3]) if is_pair else longest) for stack in pictures]
    cells = []
    for row, fields in enumerate(rows):
        names = (classes.get(fields.get("source", "")) if isinstance(classes, Mapping) else classes) or ()
        panels = []
        unnamed = set()
        for shot, zoom in zip(shots, zooms):
            panels.append(zoomed(shot.pictures[row], zoom))
            unnamed.update(_draw_over(Panel(panels[-1], shot.pictures.shape[1:3], zoom), shot.fields[row], names))
        panels += [_dense_panel(key, planes, max(panels[0].size)) for key, planes in dense[row].items()]
        cells.append(_cell(panels, _caption(fields, names), sorted(unnamed), names))
    return cells


def _draw_over(panel: Panel, fields: dict[str, Any], names: Sequence[str]) -> list[int]:
    """Returns the classes that found no room for their names."""
    if "frames" not in fields:
        return draw_targets(panel, fields, names)
    unnamed = draw_targets(panel, {"mask": fields.get("mask")}, names)
    # Each track is drawn as a class of its own, so that it has one colour in all frames.
    tracks = [int(track) for track in fields.get("tracks", ())]
    labels = [drawn_name(names, int(label)) for label in fields.get("classes", ())] or [""] * len(tracks)
    titles = {track: f"{label} #{track}".strip() for track, label in zip(tracks, labels)}
    draw_targets(panel, {**fields, "mask": None, "classes": tracks}, titles)
    _write(panel.picture, str(int(fields["frames"])), top=panel.picture.height - _LINE_HEIGHT - 1)
    return unnamed


def _write(picture: Image.Image, text: str, top: int = 1) -> None:
    line = lettering(text, _FONT_SIZE)
    ImageDraw.Draw(picture).text((3, top), line.text, _PAPER, line.font, stroke_width=1, stroke_fill=_INK)


def _dense_fields(fields: dict[str, Any], size: tuple[int, ...]) -> dict[str, torch.Tensor]:
    """As ``(C, H, W)``, the row's further fields that have the size of its image or of the original."""
    sizes = [size, tuple(fields["original_size"].tolist())] if "original_size" in fields else [size]
    dense = {}
    for key, value in fields.items():
        if key in _HAVE_NO_PANEL or not isinstance(value, torch.Tensor) or value.ndim not in (2, 3):
            continue
        if value.shape[-2:] in sizes and len(value):
            dense[key] = value.reshape(-1, *value.shape[-2:])
        elif value.shape[:2] in sizes:
            dense[key] = value.permute(2, 0, 1)
    return dense


def _dense_panel(key: str, planes: torch.Tensor, side: int) -> Image.Image:
    panel = zoomed(field_as_rgb(str(key), planes), side / max(planes.shape[1:]), Image.Resampling.NEAREST)
    _write(panel, str(key))
    return panel


def _panel_side(pictures: list[np.ndarray], rows: int, further_panels: int) -> float:
    """The longest panel's, for a sheet that is about half again as wide as it is high."""
    longest = max(max(stack.shape[1:3]) for stack in pictures)
    widths = [stack.shape[2] for stack in pictures]
    panels_in_a_cell = (sum(widths) + further_panels * widths[0]) / longest
    panels_across = max(math.ceil(math.sqrt(rows * panels_in_a_cell * 1.5)), panels_in_a_cell)
    return max(_SMALLEST_PANEL, min(_LARGEST_PANEL, _SHEET_WIDTH / panels_across - _CELL_GAP))


def _caption(fields: dict[str, Any], names: Sequence[str]) -> list[str]:
    words = []
    if "source" in fields and "index" in fields:
        words.append(f"{fields['source']} {int(fields['index'])}")
    if not fields.get("valid", True):
        words.append("not valid")
    words += [] if fields.get("tags") and np.ndim(fields.get("label", 0)) else _label_words(fields.get("label"), names)
    words += [drawn_name(names, int(tag)) for tag in fields.get("tags") or ()]
    words += (fields.get("captions") or ())[:1]
    return [lettering(word.replace("\n", " "), _FONT_SIZE).text for word in words]


def _label_words(label: Any, names: Sequence[str]) -> list[str]:
    if not isinstance(label, (int, torch.Tensor)) or np.ndim(label) > 1:
        return []
    label = torch.as_tensor(label).cpu()
    if label.ndim == 0:
        return [drawn_name(names, int(label))] if label >= 0 else []
    if not label.is_floating_point() or not len(label):
        return []
    shares, classes = label.topk(min(_MOST_SHARES, len(label)))
    smoothing = label.min() if len(label) > 2 else 0  # of two classes, both may have been mixed
    pairs = zip(shares.tolist(), classes.tolist())
    return [f"{drawn_name(names, number)} ({share:.0%})" for share, number in pairs if share > smoothing]


def _cell(panels: list[Image.Image], caption: list[str], unnamed: list[int], names: Sequence[str]) -> Image.Image:
    """The panels side by side. Below them are the caption, and a key to the classes that have no tag."""
    width = sum(panel.width + _PANEL_GAP for panel in panels) - _PANEL_GAP
    top = max(panel.height for panel in panels)
    lines = caption[:1]
    for words in caption[1:]:
        joined = f"{lines[-1]} · {words}"
        lines[-1:] = [joined] if lettering(joined, _FONT_SIZE).width <= width else [lines[-1], words]
    key = draw_key(unnamed, names, width)

    cell = Image.new("RGB", (width, top + key.height + len(lines) * _LINE_HEIGHT + _PANEL_GAP), _PAPER)
    left = 0
    for panel in panels:
        cell.paste(panel, (left, 0))
        left += panel.width + _PANEL_GAP
    cell.paste(key, (0, top), mask=key)
    for number, text in enumerate(lines):
        line = lettering(text, _FONT_SIZE)
        ImageDraw.Draw(cell).text((0, top + key.height + number * _LINE_HEIGHT), line.text, _INK, line.font)
    return cell


def _sheet(cells: list[Image.Image]) -> Image.Image:
    width = max(cell.width for cell in cells) + _CELL_GAP
    height = max(cell.height for cell in cells) + _CELL_GAP
    most_columns = max(1, (_SHEET_WIDTH + 2 * _CELL_GAP) // width)
    rows = math.ceil(len(cells) / most_columns)
    columns = math.ceil(len(cells) / rows)
    sheet = Image.new("RGB", (columns * width + _CELL_GAP, rows * height + _CELL_GAP), _PAPER)
    for number, cell in enumerate(cells):
        row, column = divmod(number, columns)
        sheet.paste(cell, (_CELL_GAP + column * width, _CELL_GAP + row * height))
    return sheet
