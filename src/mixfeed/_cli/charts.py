"""The charts of ``mixfeed plan --plot``. They need the extra ``plot``."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont
from matplotlib.ticker import LogFormatter, MaxNLocator, PercentFormatter, StrMethodFormatter

from mixfeed._base.errors import MixfeedError
from mixfeed._base.text import printable
from mixfeed._export.overlay import drawn_name
from mixfeed._loader.inspection import InspectedPart, Inspection, StageShares

_MOST_NAMED_CLASSES = 24


def draw_plan(inspection: Inspection, steps: range | None, next_step: int, path: Path) -> None:
    """Each part's share of the samples over ``steps``, and under it a chart for each part that has classes."""
    stages = inspection.stages()
    if steps is None:  # an epoch, all the steps so far, and some way into the last stage
        first = stages[0].first_step
        steps = range(first, max(first + len(inspection.loader), next_step, stages[-1].first_step * 5 // 4 + 1))
    counts = {part: part.images_per_class() for part in inspection.parts.values()}
    labelled = {part: in_data for part, in_data in counts.items() if in_data is not None}

    charts = 1 + len(labelled)
    figure = Figure(figsize=(10, 3.2 * charts), layout="constrained")
    top, *others = figure.subplots(charts, squeeze=False)[:, 0]
    _draw_shares(top, stages, steps)
    for axes, (part, in_data) in zip(others, labelled.items()):
        _draw_classes(axes, part, in_data)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    try:
        figure.savefig(path, dpi=110)
    except ValueError as error:
        raise MixfeedError(f"{path} cannot be written ({error}). End its name in .png, .svg or .pdf.") from error


def _draw_shares(axes: Axes, stages: list[StageShares], steps: range) -> None:
    def shares_at(step: int) -> list[float]:
        begun = [stage for stage in stages if stage.first_step <= step] or stages[:1]
        return [share.share_of_samples for share in begun[-1].parts.values()]

    changes = [stage.first_step for stage in stages if steps.start < stage.first_step < steps.stop]
    edges = [steps.start, *changes, steps.stop]
    shares = np.array([shares_at(step) for step in edges])
    bands = axes.stackplot(edges, shares.T, step="post", alpha=0.85)
    axes.set(title="Share of samples", xlabel="step", xlim=(steps.start, steps.stop), ylim=(0, 1))
    axes.xaxis.set(major_locator=MaxNLocator(integer=True), major_formatter=StrMethodFormatter("{x:,.0f}"))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    names = [printable(name) for name in stages[0].parts]
    legend = axes.legend(bands[::-1], ["part"] * len(names), loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    for entry, name in zip(legend.texts, names[::-1]):  # as labels, those that begin with _ would be left out
        entry.set(text=name, parse_math=False)


def _draw_classes(axes: Axes, part: InspectedPart, in_data: np.ndarray) -> None:
    as_drawn = part.draws_per_class()
    order = np.argsort(-in_data, kind="stable")[: np.count_nonzero(in_data)]
    edges = np.arange(len(order) + 1) + 0.5
    axes.stairs(in_data[order], edges, fill=True, color="0.75", label="in the data")
    if as_drawn is not None:
        axes.stairs(as_drawn[order], edges, baseline=None, color="C3", linewidth=2, label="as drawn")
    axes.set_title(printable(f"Classes of {part.name}"), parse_math=False)
    axes.set(ylabel="images in a pass", xlim=(edges[0], edges[-1]))
    if in_data.max() > 100 * in_data[order[-1]]:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter(LogFormatter())
    if len(order) <= _MOST_NAMED_CLASSES:
        names = part.class_names
        shown = [drawn_name(names, label, findfont(FontProperties())) for label in order]
        axes.set_xticks(edges[:-1] + 0.5, shown, rotation=30, ha="right", parse_math=False)
    else:
        axes.set_xlabel("classes, from the commonest to the rarest")
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
