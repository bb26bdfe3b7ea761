"""A recipe file as plain data: YAML, TOML or JSON, within limits. Nothing is imported or run."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mixfeed._base.errors import BadFile, RecipeError
from mixfeed._base.text import decode
from mixfeed._recipe.limits import MAX_BYTES, MAX_DEPTH
from mixfeed._recipe.yaml_dialect import parse_yaml

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_TOML_KEY = r"""(?:[\w-]+|"[^"\n]*"|'[^'\n]*')"""


def read_recipe(path: Path) -> Any:
    """The file's content, as dicts, lists and scalars."""
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise RecipeError(f"The recipe {path} cannot be read: {error.strerror}. Check the path.") from error
    parse = _PARSERS.get(path.suffix.lower())
    if parse is None:
        raise RecipeError(f"The recipe {path} must end in .yaml, .yml, .toml or .json.")
    if len(data) > MAX_BYTES:
        raise RecipeError(f"{path} is over the limit of {MAX_BYTES:,} bytes for a recipe. Is it an annotation file?")
    try:
        text = decode(data, path)
    except BadFile as error:
        raise RecipeError(f"The recipe {path} is not Unicode text. Save it as UTF-8.") from error
    if not text.strip():
        raise RecipeError(f"The recipe {path} is empty. `mixfeed init` writes one.")
    try:
        content = parse(text)
        _check_depth(content, 0)
    except RecursionError as error:
        raise RecipeError(f"{path} is nested more than {MAX_DEPTH} deep, which is the limit.") from error
    except ValueError as error:
        problem = " ".join(str(error).split())
        raise RecipeError(
            f"{path} cannot be parsed: {problem}.{_hint(text, problem, is_json=parse is _parse_json)}"
        ) from error
    return content


def _hint(text: str, problem: str, is_json: bool) -> str:
    """Advice on common slips that the parsers' own messages do not explain."""
    if text.lstrip().startswith("```"):
        return " Remove the lines of ``` around it."
    if "\N{NO-BREAK SPACE}" in text:
        return " It holds no-break spaces, as text copied from a web page does. Replace them with plain ones."
    if is_json and re.search(r"(?m)^\s*(//|/\*|#)|,\s*[\]}]", text):
        return " JSON allows no comments, and no comma after the last item."
    if "'\\t'" in problem:
        return " YAML is indented with spaces, not tabs."
    if "escape" in problem.lower():
        return " Write paths with / in place of \\."
    return ""


def _check_depth(value: Any, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for child in value:
            _check_depth(child, depth + 1)


def _parse_toml(text: str) -> Any:
    # The parser takes quadratic memory over a dotted key, before there is any result whose depth could be checked.
    if re.search(rf"(?m)^[ \t\[]*(?:{_TOML_KEY}[ \t]*\.[ \t]*){{{MAX_DEPTH}}}", text):
        raise RecursionError
    return tomllib.loads(text)


def _parse_json(text: str) -> Any:
    return json.loads(text, object_pairs_hook=_without_repeated_keys)


def _without_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key {key!r} is given twice")
        mapping[key] = value
    return mapping


_PARSERS: dict[str, Callable[[str], Any]] = {
    ".yaml": parse_yaml,
    ".yml": parse_yaml,
    ".toml": _parse_toml,
    ".json": _parse_json,
}
