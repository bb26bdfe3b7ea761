"""Which of the layouts that fit a dataset ``mixfeed init`` takes."""

from __future__ import annotations

import shlex
import sys

import typer

from mixfeed._base.errors import MixfeedError
from mixfeed._cli.layouts import Layout
from mixfeed._cli.layouts.tree import PREDICTIONS, Node
from mixfeed._cli.output import Output


def choose(output: Output, node: Node, layouts: list[Layout], asked: list[str], command: list[str]) -> Layout:
    """The one that was asked for, or the only usual one. Otherwise ask, or raise with a command for each."""
    named = [layout for layout in layouts if is_asked_for(layout, asked)]
    if len(named) == 1:
        return named[0]
    layouts = named or layouts
    if not all(layout.train.doubt == PREDICTIONS for layout in layouts):
        for layout in layouts:
            if layout.train.doubt == PREDICTIONS:
                output.say(f"Not read: {_place(layout, node)}: {PREDICTIONS}.", "yellow")
        layouts = [layout for layout in layouts if layout.train.doubt != PREDICTIONS]

    def option(layout: Layout) -> str:
        doubt = f", but {layout.train.doubt}" if layout.train.doubt else ""
        return f"{_place(layout, node)} as {layout.description}{doubt}"

    def with_commands(listed: list[Layout]) -> list[str]:
        vague = {layout.train.format for layout in named}
        own = [f"--as={name}" for name in asked if name not in vague]
        commands = [shlex.join([*command, *own, "--as", layout.name]) for layout in listed]
        return [line for layout, text in zip(listed, commands) for line in (f"{option(layout)}:", f"  {text}")]

    usual = [layout for layout in layouts if not layout.train.is_variant] or layouts
    plain = usual[0] if len(usual) == 1 and not usual[0].train.doubt else None
    if plain and len(layouts) == 1:
        return plain
    heading = f"{node} can be read in {len(layouts)} ways." if len(layouts) > 1 else f"{node} has a doubtful reading."
    if _can_ask(output):
        output.say(heading)
        for number, layout in enumerate(layouts, 1):
            output.say(f"  {number}. {option(layout)} (--as {shlex.quote(layout.name)})")
        numbered = {str(number): layout for number, layout in enumerate(layouts, 1)}
        default = str(layouts.index(plain) + 1) if plain else None
        while (answer := typer.prompt("Which number", default, err=True).strip()) not in numbered:
            output.say(f"Type a number from 1 to {len(layouts)}.")
        return numbered[answer]
    if plain is None:
        raise MixfeedError("\n".join([f"{heading} Choose with --as:", *with_commands(layouts)]))
    command = [*command, "--force"] if "--force" not in command else command
    output.say(f"{heading} The usual one is {option(plain)}. The others:", "yellow")
    for line in with_commands([layout for layout in layouts if layout is not plain]):
        output.say(f"  {line}")
    return plain


def is_asked_for(layout: Layout, asked: list[str]) -> bool:
    return layout.name in asked or layout.train.format in asked


def _can_ask(output: Output) -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty() and not output.as_json


def _place(layout: Layout, node: Node) -> str:
    return layout.train.labels.below(node.parent)
