"""Opening a recipe's loader only to look at it, and the commands that do so: ``plan``, ``preview`` and ``index``."""

from __future__ import annotations

import importlib
import json
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from rich import filesize

from mixfeed._base.errors import MixfeedError, StateError, counted
from mixfeed._base.log import track
from mixfeed._cli.output import Output
from mixfeed._export.preview import preview
from mixfeed._loader.evaluation import EvalLoader
from mixfeed._loader.inspection import Inspection, is_state, saved_world_size
from mixfeed._loader.loader import Loader
from mixfeed._recipe.recipe import Recipe
from mixfeed.transforms import Normalize

State = Mapping[str, Any]


def open_recipe(path: Path, imports: list[str] | None) -> Recipe:
    """Read a recipe, after importing the modules or ``.py`` files that register the user's names."""
    for name in imports or ():
        is_file = name.endswith(".py")
        folder = Path(name).parent if is_file else Path()
        sys.path.insert(0, str(folder.absolute()))
        try:
            importlib.import_module(Path(name).stem if is_file else name)
        except Exception as error:
            raise MixfeedError(f"--import {name} failed with {type(error).__name__}: {error}") from error
    return Recipe(path)


def inspect_split(
    recipe: Recipe, split: str, world_size: int | None = None, checkpoint: Path | None = None
) -> Inspection:
    """Build a split to look at. With a checkpoint, it stands where that run stood."""
    states = [] if checkpoint is None else _read_states(checkpoint)
    if world_size is None:
        world_size = saved_world_size(states[0]) if states else 1
    overrides = {"device": None, "pin_memory": False, "collate_fn": None, "executor": "auto"}
    loader = recipe.build(split, {**overrides, "rank": 0, "world_size": world_size})
    if states:
        _restore(loader, states)
    return Inspection(loader)


def _restore(loader: Loader | EvalLoader, states: list[State]) -> None:
    """Load whichever of a checkpoint's states is this loader's."""
    if not isinstance(loader, Loader):
        raise MixfeedError("An evaluation split has no state. Leave out --state.")
    errors = []
    for state in states:
        try:
            loader.load_state_dict(state)
            return
        except StateError as error:
            errors.append(error)
    raise errors[0]


def _read_states(path: Path) -> list[State]:
    with open(path, "rb") as file:
        is_json = file.read(1) == b"{"
    try:
        content = json.loads(path.read_bytes()) if is_json else torch.load(path, "meta", weights_only=True)
    except Exception as error:
        raise StateError(
            f"{path} is neither JSON nor a checkpoint of plain values and tensors ({type(error).__name__}). "
            "Save the loader's state alone: torch.save(loader.state_dict(), FILE)."
        ) from error
    states = list(_states_in(content))
    if not states:
        raise StateError(f"{path} holds no loader's state. Save loader.state_dict() in your checkpoints.")
    return states


def _states_in(value: Any) -> Iterator[State]:
    if is_state(value):
        yield value
    elif isinstance(value, Mapping):
        yield from _states_in(list(value.values()))
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from _states_in(item)


def parse_steps(text: str | None) -> range | None:
    """``"100:103"``, ``":3"`` or ``"100"`` as a range."""
    if text is None:
        return None
    match = re.fullmatch(r"\s*(?P<first>\d{0,18})\s*(?::\s*(?P<stop>\d{1,18})\s*)?", text.replace("_", ""))
    if match:
        first = int(match["first"] or 0)
        stop = int(match["stop"] or first + 1)
        if first < stop:
            return range(first, stop)
    raise MixfeedError(f"--steps must be one step, or A:B with A below B, as in 100:103. It is {text!r}.")


def run_plan(output: Output, inspection: Inspection, steps: range | None, rank: int | None, plot: Path | None) -> None:
    """List the draws at ``steps``, by default the loader's next. ``rank`` None stands for all ranks."""
    loader = inspection.loader
    next_step = loader.step if isinstance(loader, Loader) else 0
    if plot is not None:
        if not isinstance(loader, Loader):
            raise MixfeedError("--plot charts a training split. This one is a single pass in order.")
        try:
            from mixfeed._cli.charts import draw_plan
        except ImportError as error:
            raise MixfeedError(f"--plot needs matplotlib ({error}). Install mixfeed's extra `plot`.") from error
        draw_plan(inspection, steps, next_step, plot)
        output.say(f"Saved the charts to {plot}")
        if steps is None or not output.as_json:
            output.record({"plot": str(plot)})
            return

    steps = steps or range(next_step, next_step + 1)
    for step in track(steps, "Planning") if output.as_json else steps:
        draws = list(_draws(inspection, step, rank))
        if output.as_json:
            for draw in draws:
                output.record(draw)
        else:
            headings = [(">" if isinstance(value, int) else "") + key.capitalize() for key, value in draws[0].items()]
            output.table(headings, [[str(value) for value in draw.values()] for draw in draws])


def _draws(inspection: Inspection, step: int, only_rank: int | None) -> Iterator[dict[str, Any]]:
    ranks = range(inspection.world_size_at(step)) if only_rank is None else [only_rank]
    for rank in ranks:
        for row in inspection.rows(step, rank):
            draw = {"step": step, "source": row.part, "index": row.sample, "id": row.id}
            if len(ranks) > 1:
                draw["rank"] = rank
            if row.valid is not None:
                draw["valid"] = row.valid
            yield draw


def run_preview(output: Output, inspection: Inspection, step: int, rank: int, limit: int, out: Path) -> None:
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
    output.say(
        f"Saved {drawn} of the {counted(len(parts), 'rows')} of step {step}, from {', '.join(sources)}, to {out}"
    )
    output.record({"picture": str(out), "step": step, "sources": sources, "rows": len(parts), "drawn": drawn})


def _undo_normalize(batch: dict[str, Any], by_row: Sequence[Normalize | None]) -> dict[str, Any]:
    """Each row's ``Normalize`` tells what ``preview`` could only guess from the values."""

    def undo(images: Any) -> Any:
        if not (isinstance(images, torch.Tensor) and images.is_floating_point() and images.ndim in (4, 5)):
            return images
        images = images.float().clone()
        for image, normalize in zip(images, by_row):
            if normalize is not None:
                mean = torch.tensor(normalize.mean)[: image.shape[-3], None, None]
                std = torch.tensor(normalize.std)[: image.shape[-3], None, None]
                image.mul_(std).add_(mean).clamp_(0, 1)
        return images

    undone = dict(batch)
    for key in batch.keys() & {"image", "target"}:
        undone[key] = undo(batch[key])
    if "views" in batch:
        undone["views"] = [undo(view) for view in batch["views"]]
    return undone


def run_index(output: Output, recipe: Recipe, only_split: str | None) -> None:
    """Build the block index of each source, once however many parts and splits use it."""
    reports: dict[str, dict[str, Any]] = {}
    for split in [only_split] if only_split else recipe.splits or ["train"]:
        for name, part in inspect_split(recipe, split).parts.items():
            source = repr(recipe.source_as_written(split, name))
            if source not in reports:
                reports[source] = {"source": part.title, **(part.build_block_index() or {"files": 0})}

    output.record({"sources": list(reports.values())})
    for report in reports.values():
        if not report["files"]:
            output.say(f"{report['source']} has no images that mixfeed reads itself, so there is nothing to index.")
            continue
        output.say(
            f"{report['source']}: {report['indexed']:,} of {counted(report['files'], 'files are')} indexed. "
            f"{counted(report['read'], 'were read')} now. The index has {filesize.decimal(report['bytes'])}, at "
            f"{report['path']}"
        )
        if report["indexed"] < report["files"]:
            output.say("The others are not baseline JPEGs, or are tiny, turned or damaged. They load as before.")
