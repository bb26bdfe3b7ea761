"""What commands write: text for people or JSON for programs on standard output, and all else on standard error."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import sys
from collections.abc import Iterator
from typing import Any

import typer
from rich import box
from rich.console import Console
from rich.table import Column, Table

from mixfeed._base.errors import MixfeedError
from mixfeed._base.text import printable


class Output:
    """A command says everything in both forms, and only the one that was asked for is written."""

    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self._file = sys.stdout
        self.warnings = logging.StreamHandler()
        self.warnings.setFormatter(_Warning())
        self.warnings.addFilter(_Once())
        width = None if self._file.isatty() else 120
        self._console = Console(file=self._file, markup=False, highlight=False, emoji=False, width=width, quiet=as_json)

    def say(self, text: str = "", style: str | None = None) -> None:
        """One line for people. A line break in it, as a file's name may have, is escaped."""
        self._console.print(printable(text), style=style, soft_wrap=True)

    def table(self, headings: list[str], rows: list[list[Any]]) -> None:
        """A table for people. A column whose heading begins with ``>`` is aligned to the right."""
        columns = [
            Column(heading.lstrip(">"), justify="right" if heading.startswith(">") else "left", overflow="fold")
            for heading in headings
        ]
        table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False)
        for row in rows:
            table.add_row(*(f"{cell:,}" if type(cell) is int else printable(str(cell)) for cell in row))
        self._console.print(table)

    def record(self, content: dict[str, Any]) -> None:
        """One line of JSON, if that was asked for."""
        if self.as_json:
            self._file.write(json.dumps(content) + "\n")

    def status(self, text: str) -> contextlib.AbstractContextManager[Any]:
        """A spinner, for as long as the ``with`` block runs."""
        return Console(stderr=True).status(text)


@contextlib.contextmanager
def reporting(as_json: bool) -> Iterator[Output]:
    """Run a command. A mistake of the user's ends it with a message, and no traceback."""
    output = Output(as_json)
    logging.getLogger("mixfeed").addHandler(output.warnings)
    try:
        with contextlib.redirect_stdout(sys.stderr):  # a user's dataset may print
            yield output
        sys.stdout.flush()
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (MixfeedError, OSError) as error:
        lines = f"Error: {error}".split("\n")
        typer.echo("\n  ".join(map(printable, lines)), err=True)  # indented, so that none passes for a new message
        raise typer.Exit(1) from None
    finally:
        logging.getLogger("mixfeed").removeHandler(output.warnings)


class _Once(logging.Filter):
    """Lets each message through once: a command may open a source several times."""

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        is_new = record.getMessage() not in self._seen
        self._seen.add(record.getMessage())
        return is_new


class _Warning(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(f"Warning: {record.getMessage()}")
