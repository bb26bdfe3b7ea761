"""``mixfeed check``. The report is made as plain data, which ``--json`` writes and the ``_show`` functions print."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from mixfeed._base.errors import MixfeedError, some
from mixfeed._base.log import redirected, warn
from mixfeed._cli.inspection import inspect_split
from mixfeed._cli.output import Output
from mixfeed._export.overlay import class_name
from mixfeed._loader.inspection import Findings, InspectedPart, StageShares
from mixfeed._recipe.recipe import Recipe

_CLASSES_SHOWN = 10
_BAD_SAMPLES_SHOWN = 50
_LONGEST_BAR = 30


MOST_COMPARED_BY_CONTENT = 20_000
"""Without ``--deep``, more images than this are compared only by their paths."""

Splits = Mapping[str, Mapping[str, InspectedPart]]


def run(output: Output, recipe: Recipe, only_split: str | None, deep: bool) -> None:
    """Report on each split. With ``deep``, decode every file, and fail if any is bad."""
    decoded: dict[str, Findings] = {}
    reports = {}
    splits = {}
    for split in [only_split] if only_split else recipe.splits or ["train"]:
        warnings: list[str] = []
        with redirected(warnings.append):
            inspection = inspect_split(recipe, split)
        titles = tuple(f"{part.title}: " for part in inspection.parts.values())
        for warning in warnings:
            if not (warning.startswith(titles) and "(first: " in warning):  # the report has the sources' notes
                warn(warning)
        parts = {}
        for name, part in inspection.parts.items():
            # Parts often share a source. Any argument may change what is decoded, so all must be the same.
            source = repr(recipe.source_as_written(split, name))
            if deep and source not in decoded:
                decoded[source] = part.decode_all()
            parts[name] = _describe_part(part, decoded.get(source))
        report = {"steps_per_epoch": len(inspection.loader), "parts": parts}
        stages = inspection.stages()
        if stages:
            report["stages"] = [_describe_stage(stage) for stage in stages]
        _show_split(output, split, report)
        reports[split] = report
        splits[split] = inspection.parts

    parts_of_all = [part for parts in splits.values() for part in parts.values()]
    is_small = sum(map(len, parts_of_all)) <= MOST_COMPARED_BY_CONTENT and not any(
        part.is_remote for part in parts_of_all
    )
    between = {"class_differences": compare_classes(splits), "shared_images": shared_images(splits, deep or is_small)}
    for finding in itertools.chain(*between.values()):
        output.say(finding["problem"], "yellow")
    if len(splits) > 1 and not (deep or is_small):
        output.say("The splits' images were compared by their paths. Add --deep to find copies too.")

    bad = sum(len(findings.bad) for findings in decoded.values())
    output.record({"splits": reports, **between, "bad_samples": bad if deep else None})
    if bad:
        raise MixfeedError(f"{bad:,} samples cannot be loaded. Mend or remove them, or set on_error: replace.")
    output.say("Every file was decoded." if deep else "Every source opens. Add --deep to decode every file.", "green")


def _describe_part(part: InspectedPart, findings: Findings | None) -> dict[str, Any]:
    notes = part.notes + (findings.notes if findings else [])
    sizes = findings.sizes if findings else part.indexed_sizes
    described = {
        "source": part.title,
        "samples": len(part),
        "image_sizes": None if sizes is None else _size_range(np.reshape(sizes, (-1, 2))),
        "images_per_class": _histogram(part, findings),
        "notes": [{"count": note.times, "what": note.what, "first": note.first} for note in notes],
    }
    if findings:
        described["bad"] = [{"index": bad.sample, "file": bad.file, "problem": bad.problem} for bad in findings.bad]
    return described


def _describe_stage(stage: StageShares) -> dict[str, Any]:
    return {"first_step": stage.first_step, "parts": {name: share._asdict() for name, share in stage.parts.items()}}


def _size_range(sizes: np.ndarray) -> dict[str, list[int]] | None:
    known = sizes[sizes.all(axis=1)]
    if not len(known):
        return None
    by_area = known[np.argsort(known.prod(axis=1, dtype=np.int64))]
    return {
        "smallest": by_area[0].tolist(),
        "median": by_area[len(by_area) // 2].tolist(),
        "largest": by_area[-1].tolist(),
    }


def _histogram(part: InspectedPart, findings: Findings | None) -> dict[str, int]:
    """From the commonest class to the rarest. Masks' classes are known only once they have been decoded."""
    indexed = part.images_per_class()
    if indexed is not None:
        counts = dict(enumerate(indexed.tolist()))
    elif findings and findings.mask_classes:
        counts = findings.mask_classes
    else:
        return {}
    names = part.class_names
    named = Counter(dict.fromkeys(names, 0))
    for label, count in counts.items():
        if count:
            named[class_name(names, label)] += count
    return dict(named.most_common())


def _show_split(output: Output, name: str, split: dict[str, Any]) -> None:
    output.say(f"{name}: {split['steps_per_epoch']:,} steps an epoch", "bold underline")
    stages = split.get("stages", [])
    for stage in stages:
        if len(stages) > 1:
            output.say(f"From step {stage['first_step']:,}:")
        rows = [
            [
                part,
                split["parts"][part]["samples"],
                share["global_batch_size"],
                f"{share['share_of_samples']:.1%}",
                f"{share['share_of_steps']:.1%}",
                f"{share['passes_per_epoch']:,.2f}",
            ]
            for part, share in stage["parts"].items()
        ]
        output.table(["Part", ">Samples", ">Batch", ">Of samples", ">Of steps", ">Passes an epoch"], rows)
    for part, described in split["parts"].items():
        output.say()
        output.say(f"{part}: {described['source']}" if stages else described["source"], "bold")
        _show_part(output, described)
    output.say()


def _show_part(output: Output, part: dict[str, Any]) -> None:
    sizes = [f"{which} {width} x {height}" for which, (height, width) in (part["image_sizes"] or {}).items()]
    output.say("  " + ", ".join([f"{part['samples']:,} samples", *sizes]))
    for note in part["notes"]:
        output.say(f"  {note['count']:,} {note['what']} (first: {note['first']})", "yellow")
    _show_classes(output, part["images_per_class"])
    bad_samples = part.get("bad", [])
    for bad in bad_samples[:_BAD_SAMPLES_SHOWN]:
        output.say(f"  Bad: sample {bad['index']}, {bad['file'] or 'which'} {bad['problem']}", "red")
    if len(bad_samples) > _BAD_SAMPLES_SHOWN:
        output.say(f"  And {len(bad_samples) - _BAD_SAMPLES_SHOWN:,} more, which --json lists.", "red")


def _show_classes(output: Output, images_per_class: dict[str, int]) -> None:
    used = {name: count for name, count in images_per_class.items() if count}
    if not used:
        return
    unused = len(images_per_class) - len(used)
    output.say(f"  {len(used):,} classes" + (f", and {unused:,} more with no image" if unused else ""))
    most = max(used.values())
    rows = [[name, count, "█" * max(1, round(_LONGEST_BAR * count / most))] for name, count in used.items()]
    if len(rows) > _CLASSES_SHOWN:
        half = _CLASSES_SHOWN // 2
        rows = [*rows[:half], ["…"], *rows[-half:]]
    output.table(["Class", ">Images", ""], rows)


def compare_classes(splits: Splits) -> list[dict[str, Any]]:
    """Each part against the part of an earlier split that shares the most names with it."""
    found = []
    for (first, earlier), (second, later) in itertools.combinations(splits.items(), 2):
        for part in later.values():
            names = part.class_names
            known = max(
                (other.class_names for other in earlier.values()),
                key=lambda own: (own == names, len({*own} & {*names})),
            )
            if known == names or not {*known} & {*names}:
                continue
            labels = {name: label for label, name in reversed(list(enumerate(known)))}
            moved = [name for label, name in enumerate(names) if name in labels and known[label : label + 1] != [name]]
            unknown = [name for name in names if name not in labels]
            if moved:
                problem = (
                    f"{len(moved):,} classes have other labels in {second} than in {first}: {moved[0]!r} is "
                    f"{names.index(moved[0])} there, but {labels[moved[0]]} in {first}. "
                    "Give both sources the same classes=."
                )
            elif unknown:
                problem = f"{second} has classes that {first} lacks: {some(unknown)}."
            else:
                continue
            found.append({"splits": [first, second], "moved": moved, "unknown": unknown, "problem": problem})
    return found


def shared_images(splits: Splits, by_content: bool) -> list[dict[str, Any]]:
    """Pairs of splits that hold the same file or, ``by_content``, the same bytes."""
    if len(splits) < 2:
        return []
    files = {
        split: {key: file for part in parts.values() for key, file in part.fingerprints(by_content)}
        for split, parts in splits.items()
    }
    found = []
    for (first, earlier), (second, later) in itertools.combinations(files.items(), 2):
        pairs = [[earlier[key], file] for key, file in later.items() if key in earlier]
        if pairs:
            example = " and ".join(dict.fromkeys(pairs[0]))
            problem = f"{len(pairs):,} images are in both {first} and {second} (first: {example})."
            found.append({"splits": [first, second], "count": len(pairs), "files": pairs, "problem": problem})
    return found
