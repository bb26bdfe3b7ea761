"""The public names change only on purpose. Run this file to record them anew."""

import importlib
import inspect
import json
from pathlib import Path

import typer

from mixfeed._cli import app

RECORD = Path(__file__).parent / "golden/public.json"
COMPAT = ("detic", "dinov3", "basicsr", "openselfsup", "megatron", "transformers")
MODULES = (
    "mixfeed",
    "mixfeed.fields",
    "mixfeed.sources",
    "mixfeed.transforms",
    *(f"mixfeed.compat.{name}" for name in COMPAT),
)


def arguments(value):
    """Each argument with its default, and its place if it may be passed by position."""
    try:
        parameters = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return []
    return [
        (f"{place}:" if p.kind <= p.POSITIONAL_OR_KEYWORD else "")
        + p.name
        + ("" if p.default is p.empty else f"={getattr(p.default, '__name__', p.default)!r}")
        for place, p in enumerate(parameters)
    ]


def is_ours(value):
    """The members of these two bases are mixfeed's own machinery."""
    value = getattr(value, "fget", value)
    is_machinery = str(getattr(value, "__qualname__", "")).startswith(("Pending.", "Step."))
    return str(getattr(value, "__module__", "")).startswith("mixfeed") and not is_machinery


def offered():
    names = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            names[f"{module.__name__}.{name}"] = arguments(value := getattr(module, name))
            for member, attribute in inspect.getmembers(value) if inspect.isclass(value) else ():
                if not member.startswith("_") and is_ours(attribute):
                    names[f"{module.__name__}.{name}.{member}"] = arguments(attribute)
    for name, command in typer.main.get_command(app).commands.items():
        names[f"$ mixfeed {name}"] = [flag for parameter in command.params for flag in parameter.opts]
    return names


def test_no_name_or_default_changes_by_accident():
    assert offered() == json.loads(RECORD.read_text()), "If it is meant, run this file, and tell CHANGELOG.md."


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in sorted(offered().items()))
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
