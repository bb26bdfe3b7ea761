"""The ``mixfeed`` command. Each command imports its work only when it runs, so that ``--help`` appears at once."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from mixfeed import __version__
from mixfeed._cli.output import reporting

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)

_Recipe = Annotated[Path, Argument(help="A YAML, TOML or JSON recipe.", show_default=False)]
_Split = Annotated[str, Option(help="The recipe's split to use.")]
_Json = Annotated[bool, Option("--json", help="Write JSON to standard output, and nothing else.")]
_Imports = Annotated[
    list[str] | None,
    Option("--import", metavar="MODULE", help="A module or .py file that registers names of your own. Repeatable."),
]
_State = Annotated[Path | None, Option(metavar="FILE", help="A checkpoint that holds the loader's state, to replay.")]
_WorldSize = Annotated[int | None, Option(min=1, help="The number of ranks. The default is 1, or the state's.")]


def _show_version(is_asked_for: bool) -> None:
    if is_asked_for:
        typer.echo(f"mixfeed {__version__}")
        raise typer.Exit


@app.callback()
def _mixfeed(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Feed PyTorch vision training from several datasets at once."""


@app.command()
def demo(
    out: Annotated[Path, Option("--out", "-o", help="Where the data and the picture go.")] = Path("mixfeed-demo"),
    json: _Json = False,
) -> None:
    """Make two small datasets, train on their mix, stop, and resume as two ranks."""
    with reporting(json) as output:
        from mixfeed._cli.demo import run

        run(output, out)


@app.command()
def init(
    paths: Annotated[list[str], Argument(help="Each dataset's folder or zip, or its label file.", show_default=False)],
    out: Annotated[Path, Option("--out", "-o", help="The recipe to write.")] = Path("recipe.yaml"),
    force: Annotated[bool, Option("--force", help="Write over an existing recipe.")] = False,
    images: Annotated[
        str | None, Option(metavar="FOLDER", help="The images, if they lie apart from the labels.")
    ] = None,
    val: Annotated[
        float | None, Option(metavar="SHARE", help="Hold out this share for validation, such as 0.1.")
    ] = None,
    readings: Annotated[
        list[str] | None,
        Option("--as", metavar="READING", help="Which to take where several fit, as init lists them. Repeatable."),
    ] = None,
    json: _Json = False,
) -> None:
    """Recognise datasets, and write a working recipe that mixes them.

    It knows class folders of images, videos or frames; lists, tables and tar shards; COCO, YOLO, VOC and DOTA; masks
    and Cityscapes; and HR and LR folders. Where several fit, it lists them.
    """
    with reporting(json) as output:
        from mixfeed._cli.init import Request, run

        run(output, Request(paths, out, force, images, val, readings or []))


@app.command()
def check(
    recipe: _Recipe,
    deep: Annotated[bool, Option("--deep", help="Decode every file, and list the bad ones.")] = False,
    split: Annotated[str | None, Option(help="One split. The default is all.")] = None,
    imports: _Imports = None,
    json: _Json = False,
) -> None:
    """Open every source, and report sizes, classes, repairs, shares, passes, and what splits have in common."""
    with reporting(json) as output:
        from mixfeed._cli.check import run
        from mixfeed._cli.inspection import open_recipe

        run(output, open_recipe(recipe, imports), split, deep)


@app.command()
def index(
    recipe: _Recipe,
    split: Annotated[str | None, Option(help="One split. The default is all.")] = None,
    imports: _Imports = None,
    json: _Json = False,
) -> None:
    """Read each JPEG once and record where its blocks begin, so that crops decode quicker, with the same pixels.

    The index goes into the cache folder. Run this again to go on after an interruption, or after files have changed.
    """
    with reporting(json) as output:
        from mixfeed._cli.inspection import open_recipe, run_index

        run_index(output, open_recipe(recipe, imports), split)


@app.command()
def plan(
    recipe: _Recipe,
    steps: Annotated[str | None, Option(metavar="A:B", help="Steps from A up to, but without, B; or one step.")] = None,
    rank: Annotated[int | None, Option(min=0, help="One rank. The default is all.")] = None,
    world_size: _WorldSize = None,
    state: _State = None,
    plot: Annotated[Path | None, Option(metavar="FILE.png", help="Chart source shares and class frequencies.")] = None,
    split: _Split = "train",
    imports: _Imports = None,
    json: _Json = False,
) -> None:
    """Tell which samples come at some steps, loading none.

    With --json, each line is one sample's step, source, index and id.
    """
    with reporting(json) as output:
        from mixfeed._cli.inspection import inspect_split, open_recipe, parse_steps, run_plan

        chosen_steps = parse_steps(steps)
        inspection = inspect_split(open_recipe(recipe, imports), split, world_size, state)
        run_plan(output, inspection, chosen_steps, rank, plot)


@app.command()
def preview(
    recipe: _Recipe,
    step: Annotated[int, Option(min=0, help="The step to draw.")] = 0,
    out: Annotated[Path, Option("--out", "-o", help="The picture to write.")] = Path("preview.png"),
    limit: Annotated[int, Option(min=1, help="The most rows to draw.")] = 16,
    rank: Annotated[int, Option(min=0, help="The rank whose batch is drawn.")] = 0,
    world_size: _WorldSize = None,
    state: _State = None,
    split: _Split = "train",
    imports: _Imports = None,
    json: _Json = False,
) -> None:
    """Draw one batch as the model gets it, with its boxes, masks, keypoints, pairs or views."""
    with reporting(json) as output:
        from mixfeed._cli.inspection import inspect_split, open_recipe, run_preview

        inspection = inspect_split(open_recipe(recipe, imports), split, world_size, state)
        run_preview(output, inspection, step, rank, limit, out)


@app.command()
def bench(
    recipe: _Recipe,
    seconds: Annotated[float, Option(min=0.1, help="How long each worker setting is timed.")] = 4,
    world_size: Annotated[int, Option(min=1, help="Load one rank's part of each batch, of this many.")] = 1,
    split: _Split = "train",
    imports: _Imports = None,
    json: _Json = False,
) -> None:
    """Measure speed and memory, name the bottleneck, and find the worker setting to use."""
    with reporting(json) as output:
        from mixfeed._cli.bench import run
        from mixfeed._cli.inspection import open_recipe

        run(output, open_recipe(recipe, imports), split, world_size, seconds)


def main() -> None:
    """The entry point of ``mixfeed`` and of ``python -m mixfeed``."""
    app(prog_name="mixfeed")
