"""The charts of ``mixfeed plan --plot``."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, MaxNLocator, PercentFormatter, StrMethodFormatter

from mixfeed._base.errors import MixfeedError
from mixfeed._cli.opening import class_names, known_labels
from mixfeed._export.preview import class_name
from mixfeed._loader.loader import Loader
from mixfeed._loader.part import factors_of

_MOST_NAMED = 24


def draw_plan(loader: Loader, steps: range | None, path: Path) -> None:
    """Each part's share of the samples over ``steps``, and under it a chart for each part that has classes."""
    labelled = [(feed, labels) for feed in loader._pipeline.task.feeds if (labels := known_labels(feed))]
    figure = Figure(figsize=(10, 3.2 * (1 + len(labelled))), layout="constrained")
    top, *others = figure.subplots(1 + len(labelled), squeeze=False)[:, 0]
    _draw_shares(top, loader, steps)
    for axes, (feed, labels) in zip(others, labelled):
        factors = factors_of(feed.name, loader._parts[feed.name])
        after = None if factors is None else labels.images_per_class(factors)
        _draw_classes(axes, feed.name, class_names(feed), labels.images_per_class(), after)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    try:
        figure.savefig(path, dpi=110)
    except ValueError as error:
        raise MixfeedError(f"{path} cannot be written ({error}). End its name in .png, .svg or .pdf.") from error


def _draw_shares(axes: Any, loader: Loader, steps: range | None) -> None:
    plan = loader._plan
    changes = [stage.first_step for stage in plan.stages]
    steps = steps or range(changes[0], max(changes[0] + len(loader), loader.step, changes[-1] * 5 // 4 + 1))
    edges = [steps.start, *(step for step in changes if steps.start < step < steps.stop), steps.stop]
    shares = np.array([[samples for samples, _ in plan.stage_at(step).shares()] for step in edges])
    bands = axes.stackplot(edges, shares.T, step="post", alpha=0.85)
    axes.set(title="Share of samples", xlabel="step", xlim=(steps.start, steps.stop), ylim=(0, 1))
    axes.xaxis.set(major_locator=MaxNLocator(integer=True), major_formatter=StrMethodFormatter("{x:,.0f}"))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(bands[::-1], loader._names[::-1], loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)


def _draw_classes(axes: Any, part: str, names: list[str], before: np.ndarray, after: np.ndarray | None) -> None:
    order = np.argsort(-before, kind="stable")[: np.count_nonzero(before)]
    edges = np.arange(len(order) + 1) + 0.5
    axes.stairs(before[order], edges, fill=True, color="0.75", label="in the data")
    if after is not None:
        axes.stairs(after[order], edges, baseline=None, color="C3", linewidth=2, label="as drawn")
    axes.set(title=f"Classes of {part}", ylabel="images in a pass", xlim=(edges[0], edges[-1]))
    if before.max() > 100 * before[order[-1]]:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter(LogFormatter())
    if len(order) <= _MOST_NAMED:
        shown = [class_name(names, label) for label in order]
        axes.set_xticks(edges[:-1] + 0.5, shown, rotation=30, ha="right", parse_math=False)
    else:
        axes.set_xlabel("classes, from the commonest to the rarest")
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
