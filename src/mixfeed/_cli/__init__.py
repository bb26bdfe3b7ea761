"""The ``mixfeed`` command. Each command imports its work only when it runs, so that ``--help`` appears at once."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def _mixfeed() -> None:
    """Feed PyTorch vision training from several datasets at once."""


@app.command()
def demo(
    out: Annotated[Path, typer.Option("--out", "-o", help="Where the data and the picture go.")] = Path("mixfeed-demo"),
) -> None:
    """Make two small datasets, train on their mix, stop, and resume as two ranks."""
    from mixfeed._cli.demo import run

    run(out)


def main() -> None:
    app(prog_name="mixfeed")
