"""``mixfeed plan``."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mixfeed._base.errors import MixfeedError
from mixfeed._base.progress import track
from mixfeed._cli.output import Output
from mixfeed._loader.inspection import Inspection
from mixfeed._loader.loader import Loader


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


def run(output: Output, inspection: Inspection, steps: range | None, rank: int | None, plot: Path | None) -> None:
    """List the draws at ``steps``, by default the loader's next. ``rank`` None stands for all ranks."""
    loader = inspection.loader
    next_step = loader.step if isinstance(loader, Loader) else 0
    if plot is not None:
        from mixfeed._cli.charts import draw_plan  # matplotlib is slow to import

        if not isinstance(loader, Loader):
            raise MixfeedError("--plot charts a training split. This one is a single pass in order.")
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
