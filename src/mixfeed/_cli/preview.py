"""``mixfeed preview``."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from mixfeed._base.errors import MixfeedError
from mixfeed._cli.opening import Replay, class_names
from mixfeed._cli.output import Output
from mixfeed._export.preview import preview
from mixfeed.transforms import Normalize
from mixfeed.transforms._chain import Chain


def run(output: Output, replay: Replay, step: int, rank: int, limit: int, out: Path) -> None:
    job = replay.job(step, rank)
    with output.status(f"Loading step {step}"):
        batch = replay.loader._peek(job)
    if isinstance(batch, dict):
        batch = _undo_normalize(batch, [replay.feeds[part].chain for part in job.part.tolist()])
    picture = preview(batch, classes={feed.name: class_names(feed) for feed in replay.feeds}, limit=limit)
    try:
        picture.save(out)
    except ValueError as error:
        raise MixfeedError(f"{out} cannot be written ({error}). End its name in .png or .jpg.") from error
    drawn, sources = min(limit, len(job.part)), sorted(set(batch["source"]))
    output.say(f"Saved {drawn} of the {len(job.part)} rows of step {step}, from {', '.join(sources)}, to {out}")
    output.record({"picture": str(out), "step": step, "sources": sources, "rows": len(job.part), "drawn": drawn})


def _undo_normalize(batch: dict[str, Any], chains: Sequence[Chain]) -> dict[str, Any]:
    """The chains tell what ``preview`` could only guess from the values."""

    def undo(stack: Any) -> Any:
        if not (isinstance(stack, torch.Tensor) and stack.is_floating_point() and stack.ndim == 4):
            return stack
        stack = stack.float().clone()
        for image, chain in zip(stack, chains):
            if step := next(_normalizers(chain), None):
                mean, std = torch.tensor([step.mean, step.std])[:, : len(image), None, None]
                image.mul_(std).add_(mean).clamp_(0, 1)
        return stack

    undone = {key: undo(batch[key]) for key in ("image", "target") if key in batch}
    return batch | undone | ({"views": [*map(undo, batch["views"])]} if "views" in batch else {})


def _normalizers(chain: Chain) -> Iterator[Normalize]:
    for step in chain._steps:
        if isinstance(step, Normalize):
            yield step
        for inner in getattr(step, "_chains", ()):
            yield from _normalizers(inner)
