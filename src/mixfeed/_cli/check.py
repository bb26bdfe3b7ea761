"""``mixfeed check``. The report is made as plain data, which ``--json`` writes and the ``_show`` functions print."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from mixfeed._base.errors import MixfeedError, counted, some
from mixfeed._cli.inspection import inspect_split
from mixfeed._cli.output import Output
from mixfeed._export.overlay import class_name
from mixfeed._index.index import holding_notes, log_notes
from mixfeed._loader.inspection import BadSample, Findings, InspectedPart, Inspection, StageShares, Videos
from mixfeed._recipe.recipe import Recipe

_CLASSES_SHOWN = 10
_BAD_SAMPLES_SHOWN = 50
_LONGEST_BAR = 30


MOST_COMPARED_BY_CONTENT = 20_000
"""Without ``--deep``, more images than this are compared only by their paths."""

Splits = Mapping[str, Mapping[str, InspectedPart]]


def run(output: Output, recipe: Recipe, only_split: str | None, deep: bool) -> None:
    """Report on each split. Fail if a bad file would stop a run or, with ``deep``, which decodes all, if any is bad."""
    decoded: dict[str, Findings] = {}
    bad_by_source: dict[str, list[BadSample]] = {}
    fails = False
    reports = {}
    splits = {}
    for split in [only_split] if only_split else recipe.splits or ["train"]:
        inspection = _inspect(recipe, split)
        parts = {}
        for name, part in inspection.parts.items():
            # Parts often share a source. Any argument may change what is decoded, so all must be the same.
            source = repr(recipe.source_as_written(split, name))
            if deep and source not in decoded:
                decoded[source] = part.decode_all()
            bad_by_source[source] = decoded[source].bad if deep else part.known_bad()
            fails |= bool(bad_by_source[source]) and (deep or not inspection.replaces_bad_samples)
            parts[name] = _describe_part(part, decoded.get(source), bad_by_source[source])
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
        output.say(f"The splits' {_noun_of(parts_of_all)} were compared by their paths. Add --deep to find copies too.")

    bad = sum(sample.pieces for samples in bad_by_source.values() for sample in samples)
    output.record({"splits": reports, **between, "bad_samples": bad if deep or bad else None})
    if fails:
        raise MixfeedError(
            counted(bad, "samples cannot be loaded. Mend or remove them") + ", or set on_error: replace."
        )
    if bad:
        output.say(
            f"{counted(bad, 'samples')} cannot be loaded, and will be replaced. Add --deep to find more.", "yellow"
        )
    else:
        output.say(
            "Every file was decoded." if deep else "Every source opens. Add --deep to decode every file.", "green"
        )


def _inspect(recipe: Recipe, split: str) -> Inspection:
    """Notes that the report will have are not given as warnings too."""
    with holding_notes() as held:
        inspection = inspect_split(recipe, split)
    reported = {note.what for part in inspection.parts.values() for note in part.notes}
    for title, notes in held:
        log_notes(title, {what: note for what, note in notes.items() if what not in reported})
    return inspection


def _noun_of(parts: Iterable[InspectedPart]) -> str:
    return "images" if all(part.videos() is None for part in parts) else "videos"


def _describe_part(part: InspectedPart, findings: Findings | None, bad_samples: list[BadSample]) -> dict[str, Any]:
    notes = part.notes + (findings.notes if findings else [])
    sizes = findings.sizes if findings else part.indexed_sizes
    described = {
        "source": part.title,
        "samples": len(part),
        "samples_are": part.noun,
        "image_sizes": None if sizes is None else _size_range(np.reshape(sizes, (-1, 2))),
        "images_per_class": _histogram(part, findings),
        "notes": [{"count": note.times, "what": note.what, "first": note.first} for note in notes],
    }
    videos = part.videos()
    if videos and len(videos.lengths):
        described["videos"] = _describe_videos(videos)
    if findings or bad_samples:
        described["bad"] = [
            {"index": bad.sample, "file": bad.file, "problem": bad.problem, "pieces": bad.pieces} for bad in bad_samples
        ]
    return described


def _describe_videos(videos: Videos) -> dict[str, Any]:
    lengths = np.sort(videos.lengths).tolist()
    return {
        "count": len(lengths),
        "frames": {"shortest": lengths[0], "median": lengths[len(lengths) // 2], "longest": lengths[-1]},
        "frames_needed": videos.needed,
        "too_short": int((videos.lengths < videos.needed).sum()),
    }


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
    output.say(f"{name}: {counted(split['steps_per_epoch'], 'steps')} an epoch", "bold underline")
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
    output.say("  " + ", ".join([counted(part["samples"], "samples"), *sizes]))
    if videos := part.get("videos"):
        frames = [f"{which} {counted(length, 'frames')}" for which, length in videos["frames"].items()]
        output.say("  " + ", ".join([counted(videos["count"], "videos"), *frames]))
        if videos["too_short"]:
            short = counted(videos["too_short"], "videos are shorter")
            output.say(f"  {short} than the {videos['frames_needed']:,} frames of a clip, so frames repeat", "yellow")
    for note in part["notes"]:
        output.say(f"  {counted(note['count'], note['what'])} (first: {note['first']})", "yellow")
    _show_classes(output, part["images_per_class"], part["samples_are"])
    bad_samples = part.get("bad", [])
    for bad in bad_samples[:_BAD_SAMPLES_SHOWN]:
        others = f" and {bad['pieces'] - 1:,} more" if bad["pieces"] > 1 else ""
        output.say(f"  Bad: sample {bad['index']}{others}, {bad['file'] or 'which'} {bad['problem']}", "red")
    if len(bad_samples) > _BAD_SAMPLES_SHOWN:
        output.say(f"  And {len(bad_samples) - _BAD_SAMPLES_SHOWN:,} more, which --json lists.", "red")


def _show_classes(output: Output, images_per_class: dict[str, int], noun: str) -> None:
    used = {name: count for name, count in images_per_class.items() if count}
    if not used:
        return
    unused = len(images_per_class) - len(used)
    output.say(f"  {counted(len(used), 'classes')}" + (f", and {unused:,} more with no {noun[:-1]}" if unused else ""))
    most = max(used.values())
    rows = [[name, count, "█" * max(1, round(_LONGEST_BAR * count / most))] for name, count in used.items()]
    if len(rows) > _CLASSES_SHOWN:
        half = _CLASSES_SHOWN // 2
        rows = [*rows[:half], ["…"], *rows[-half:]]
    output.table(["Class", f">{noun.capitalize()}", ""], rows)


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
                    f"{counted(len(moved), 'classes have')} other labels in {second} than in {first}: {moved[0]!r} is "
                    f"{names.index(moved[0])} there, but {labels[moved[0]]} in {first}. Give both sources the same "
                    "classes=."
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
            noun = _noun_of([*splits[first].values(), *splits[second].values()])
            problem = f"{counted(len(pairs), f'{noun} are')} in both {first} and {second} (first: {example})."
            found.append({"splits": [first, second], "count": len(pairs), "files": pairs, "problem": problem})
    return found
