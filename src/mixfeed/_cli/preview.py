"""``mixfeed preview``."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from mixfeed._base.errors import MixfeedError
from mixfeed._cli.output import Output
from mixfeed._export.preview import preview
from mixfeed._loader.inspection import Inspection
from mixfeed.transforms import Normalize


def run(output: Output, inspection: Inspection, step: int, rank: int, limit: int, out: Path) -> None:
    """Save a picture of the first ``limit`` rows of one rank's batch."""
    parts = [inspection.parts[row.part] for row in inspection.rows(step, rank)]
    with output.status(f"Loading step {step}"):
        batch = inspection.batch(step, rank)
    if isinstance(batch, dict):
        batch = _undo_normalize(batch, [part.normalize_at(step) for part in parts])
    classes = {name: part.class_names for name, part in inspection.parts.items()}
    picture = preview(batch, classes=classes, limit=limit)
    try:
        picture.save(out)
    except ValueError as error:
        raise MixfeedError(f"{out} cannot be written ({error}). End its name in .png or .jpg.") from error
    drawn = min(limit, len(parts))
    sources = sorted({part.name for part in parts})
    output.say(f"Saved {drawn} of the {len(parts)} rows of step {step}, from {', '.join(sources)}, to {out}")
    output.record({"picture": str(out), "step": step, "sources": sources, "rows": len(parts), "drawn": drawn})


def _undo_normalize(batch: dict[str, Any], by_row: Sequence[Normalize | None]) -> dict[str, Any]:
    """Each row's ``Normalize`` tells what ``preview`` could only guess from the values."""

    def undo(images: Any) -> Any:
        if not (isinstance(images, torch.Tensor) and images.is_floating_point() and images.ndim == 4):
            return images
        images = images.float().clone()
        for image, normalize in zip(images, by_row):
            if normalize is not None:
                mean = torch.tensor(normalize.mean)[: len(image), None, None]
                std = torch.tensor(normalize.std)[: len(image), None, None]
                image.mul_(std).add_(mean).clamp_(0, 1)
        return images

    undone = dict(batch)
    for key in batch.keys() & {"image", "target"}:
        undone[key] = undo(batch[key])
    if "views" in batch:
        undone["views"] = [undo(view) for view in batch["views"]]
    return undone
