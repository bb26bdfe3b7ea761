"""``mixfeed check``."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from mixfeed._base.errors import MixfeedError
from mixfeed._batch.task import Feed
from mixfeed._cli.inspection import Findings, inspect
from mixfeed._cli.opening import class_names, known_labels, onlooker
from mixfeed._cli.output import Output
from mixfeed._export.preview import class_name
from mixfeed._loader.loader import Loader
from mixfeed._recipe.recipe import Recipe
from mixfeed.sources._base import Source

_CLASSES_SHOWN, _BAR, _BAD_SHOWN = 10, 30, 50


def run(output: Output, recipe: Recipe, only: str | None, deep: bool) -> None:
    output.warnings.addFilter(lambda record: not hasattr(record, "notes"))  # the report has them
    inspected: dict[str, Findings] = {}
    splits = {}
    for split in [only] if only else recipe.splits or ["train"]:
        loader = onlooker(recipe, split)
        parts = {}
        for feed in loader._pipeline.task.feeds:
            key = repr(getattr(feed.source, "_key", (split, feed.name)))  # parts often share a source
            if deep and key not in inspected:
                inspected[key] = inspect(feed)
            parts[feed.name] = _describe(feed, inspected.get(key))
        splits[split] = {"steps_per_epoch": len(loader), "parts": parts}
        if isinstance(loader, Loader):
            splits[split]["stages"] = _stages(loader)
        _show_split(output, split, splits[split])

    bad = sum(len(findings.bad) for findings in inspected.values())
    output.record({"splits": splits, "bad_samples": bad if deep else None})
    if bad:
        raise MixfeedError(f"{bad:,} samples cannot be loaded. Mend or remove them, or set on_error: replace.")
    output.say("Every file was decoded." if deep else "Every source opens. Add --deep to decode every file.", "green")


def _describe(feed: Feed, findings: Findings | None) -> dict[str, Any]:
    source, built_in = feed.source, isinstance(feed.source, Source)
    sizes = findings.sizes if findings else source._index.columns.get("sizes") if built_in else None
    notes = source._index.notes if built_in else {}
    described = {
        "source": source._title if built_in else type(source).__name__,
        "samples": len(source),
        "image_sizes": None if sizes is None else _size_range(np.asarray(sizes).reshape(-1, 2)),
        "images_per_class": _histogram(feed, findings),
        "notes": [{"count": count, "what": what, "first": first} for what, (count, first) in notes.items()],
    }
    return described | ({"bad": findings.bad} if findings else {})


def _size_range(sizes: np.ndarray) -> dict[str, list[int]] | None:
    if not len(sizes := sizes[sizes.all(axis=1)]):
        return None
    order = np.argsort(sizes.prod(axis=1, dtype=np.int64))
    return dict(zip(("smallest", "median", "largest"), sizes[order[[0, len(order) // 2, -1]]].tolist()))


def _histogram(feed: Feed, findings: Findings | None) -> dict[str, int]:
    """From the commonest class to the rarest. Masks' classes are known only once they have been decoded."""
    labels, names = known_labels(feed), class_names(feed)
    if labels is not None:
        counts = dict(enumerate(labels.images_per_class().tolist()))
    elif findings and findings.mask_classes:
        counts = findings.mask_classes
    else:
        return {}
    named = Counter(dict.fromkeys(names, 0))
    for label, count in counts.items():
        if count:
            named[class_name(names, label)] += count
    return dict(named.most_common())


def _stages(loader: Loader) -> list[dict[str, Any]]:
    stages = []
    for stage in loader._plan.stages:
        draws, parts = float(stage.mean_batch_size) * len(loader), {}
        for part, (samples, steps) in zip(stage.spec.parts, stage.shares()):
            pass_length = float(sum(stream.mass for stream in part.streams))
            parts[part.name] = {
                "global_batch_size": part.batch_size,
                "share_of_samples": samples,
                "share_of_steps": steps,
                "passes_per_epoch": samples * draws / pass_length,
            }
        stages.append({"first_step": stage.first_step, "parts": parts})
    return stages


def _show_split(output: Output, name: str, split: dict[str, Any]) -> None:
    output.say(f"{name}: {split['steps_per_epoch']:,} steps an epoch", "bold underline")
    for stage in split.get("stages", ()):
        if len(split["stages"]) > 1:
            output.say(f"From step {stage['first_step']:,}:")
        rows = [
            [
                part,
                split["parts"][part]["samples"],
                figures["global_batch_size"],
                f"{figures['share_of_samples']:.1%}",
                f"{figures['share_of_steps']:.1%}",
                f"{figures['passes_per_epoch']:,.2f}",
            ]
            for part, figures in stage["parts"].items()
        ]
        output.table("Part|>Samples|>Batch|>Of samples|>Of steps|>Passes an epoch", rows)
    for part, described in split["parts"].items():
        output.say()
        output.say((f"{part}: " if "stages" in split else "") + described["source"], "bold")
        _show_source(output, described)
    output.say()


def _show_source(output: Output, source: dict[str, Any]) -> None:
    sizes = [f"{which} {width} x {height}" for which, (height, width) in (source["image_sizes"] or {}).items()]
    output.say("  " + ", ".join([f"{source['samples']:,} samples", *sizes]))
    for note in source["notes"]:
        output.say(f"  {note['count']:,} {note['what']} (first: {note['first']})", "yellow")
    if used := [(name, count) for name, count in source["images_per_class"].items() if count]:
        empty, half = len(source["images_per_class"]) - len(used), _CLASSES_SHOWN // 2
        output.say(f"  {len(used):,} classes" + (f", and {empty:,} more with no image" if empty else ""))
        rows = [[name, count, "█" * max(1, round(_BAR * count / used[0][1]))] for name, count in used]
        output.table("Class|>Images|", rows if len(rows) <= _CLASSES_SHOWN else [*rows[:half], ["…"], *rows[-half:]])
    for bad in (all_bad := source.get("bad", []))[:_BAD_SHOWN]:
        output.say(f"  Bad: sample {bad['index']}, {bad['file'] or 'which'} {bad['problem']}", "red")
    if len(all_bad) > _BAD_SHOWN:
        output.say(f"  And {len(all_bad) - _BAD_SHOWN:,} more, which --json lists.", "red")
