"""``mixfeed index``."""

from __future__ import annotations

from typing import Any

from rich import filesize

from mixfeed._cli.opening import inspect_split
from mixfeed._cli.output import Output
from mixfeed._recipe.recipe import Recipe


def run(output: Output, recipe: Recipe, only_split: str | None) -> None:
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
            output.say(f"{report['source']} has no files that mixfeed reads itself, so there is nothing to index.")
            continue
        output.say(
            f"{report['source']}: {report['indexed']:,} of {report['files']:,} files are indexed. "
            f"{report['read']:,} were read now. "
            f"The index has {filesize.decimal(report['bytes'])}, at {report['path']}"
        )
        if report["indexed"] < report["files"]:
            output.say("The others are not baseline JPEGs, or are tiny, turned or damaged. They load as before.")
