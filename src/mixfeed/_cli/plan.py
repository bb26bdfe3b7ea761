"""``mixfeed plan``."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mixfeed._base.errors import MixfeedError
from mixfeed._base.progress import track
from mixfeed._cli.opening import Replay
from mixfeed._cli.output import Output
from mixfeed._loader.loader import Loader


def parse_steps(text: str | None) -> range | None:
    if text is None:
        return None
    if match := re.fullmatch(r"\s*(\d{0,18})\s*(?::\s*(\d{1,18})\s*)?", text.replace("_", "")):
        first = int(match[1] or 0)
        if steps := range(first, int(match[2]) if match[2] else first + 1):
            return steps
    raise MixfeedError(f"--steps must be one step, or A:B with A below B, as in 100:103. It is {text!r}.")


def run(output: Output, replay: Replay, steps: range | None, rank: int | None, plot: Path | None) -> None:
    if plot is not None:
        from mixfeed._cli.charts import draw_plan

        if not isinstance(replay.loader, Loader):
            raise MixfeedError("--plot charts a training split. This one is a single pass in order.")
        draw_plan(replay.loader, steps, plot)
        output.say(f"Saved the charts to {plot}")
        if steps is None or not output.as_json:
            output.record({"plot": str(plot)})
            return

    steps = steps or range(replay.saved_step, replay.saved_step + 1)
    for step in track(steps, "Planning") if output.as_json else steps:
        draws = list(_draws(replay, step, rank))
        for draw in draws:
            output.record(draw)
        if not output.as_json:
            headings = "|".join((">" if isinstance(v, int) else "") + key.capitalize() for key, v in draws[0].items())
            output.table(headings, [[str(value) for value in draw.values()] for draw in draws])


def _draws(replay: Replay, step: int, only: int | None) -> Iterator[dict[str, Any]]:
    ranks = range(replay.ranks_at(step)) if only is None else [only]
    for rank in ranks:
        job = replay.job(step, rank)
        for row, (part, index) in enumerate(zip(job.part.tolist(), job.sample.tolist())):
            feed = replay.feeds[part]
            draw = {"step": step, "source": feed.name, "index": index, "id": feed.id_of(index)}
            draw |= {"rank": rank} if len(ranks) > 1 else {}
            yield draw | ({} if job.valid is None else {"valid": bool(job.valid[row])})
