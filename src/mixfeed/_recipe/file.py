"""A recipe file as plain data: YAML, TOML or JSON, within limits. Nothing is imported or run."""

from __future__ import annotations

import json
import re
import sys
from pathlib import Path
from typing import Any

import yaml

from mixfeed._base import text as _text
from mixfeed._base.errors import RecipeError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_BYTES = 2**20
MAX_DEPTH = 64
MAX_VALUES = 10**6
"""Counted with every YAML alias expanded."""

_TOML_KEY = r"""(?:[\w-]+|"[^"\n]*"|'[^'\n]*')"""


def read_recipe(path: Path) -> Any:
    parsers: dict[str, Any] = {".yaml": _yaml, ".yml": _yaml, ".toml": _toml, ".json": _json}
    parse = parsers.get(path.suffix.lower())
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise RecipeError(f"The recipe {path} cannot be read: {error.strerror}. Check the path.") from error
    if parse is None:
        raise RecipeError(f"The recipe {path} must end in .yaml, .yml, .toml or .json.")
    if len(data) > MAX_BYTES:
        raise RecipeError(f"{path} is over the limit of {MAX_BYTES:,} bytes for a recipe. Is it an annotation file?")
    try:
        content = parse(_text.decode(data))
        _check_depth(content, 0)
    except RecursionError as error:
        raise RecipeError(f"{path} is nested more than {MAX_DEPTH} deep, which is the limit.") from error
    except (ValueError, yaml.YAMLError) as error:
        for mark in (getattr(error, "context_mark", None), getattr(error, "problem_mark", None)):
            if mark is not None:
                mark.buffer = None  # or the message would quote the line, which may hold a credential
        hint = " YAML is indented with spaces, not tabs." if "'\\t'" in str(error) else ""
        hint += " Write paths with / in place of \\." if "escape" in str(error).lower() else ""
        raise RecipeError(f"{path} cannot be parsed: {' '.join(str(error).split())}.{hint}") from error
    return content


def _check_depth(value: Any, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise RecursionError
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _check_depth(child, depth + 1)


def _toml(text: str) -> Any:
    # The parser takes quadratic memory over a dotted key, before there is any result whose depth could be checked.
    if re.search(rf"(?m)^[ \t\[]*(?:{_TOML_KEY}[ \t]*\.[ \t]*){{{MAX_DEPTH}}}", text):
        raise RecursionError
    return tomllib.loads(text)


def _json(text: str) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key, value in pairs:
            if key in mapping:
                raise ValueError(f"the key {key!r} is given twice")
            mapping[key] = value
        return mapping

    return json.loads(text, object_pairs_hook=without_repeats)


class _Yaml(yaml.SafeLoader):
    """Measures each node as it is composed, so that nothing has been expanded yet when a limit is passed."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = 0
        self._sizes: dict[yaml.Node, int] = {}

    def construct_yaml_int(self, node: Any) -> Any:
        return node.value if re.fullmatch(r"0\d+|.*:.*", node.value) else super().construct_yaml_int(node)

    def construct_yaml_timestamp(self, node: Any) -> Any:
        return node.value

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self._depth > MAX_DEPTH:
            raise RecursionError
        is_alias = self.check_event(yaml.AliasEvent)
        self._depth += 1
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if is_alias:
            if node not in self._sizes:
                raise ValueError(f"the anchor on line {node.start_mark.line + 1} contains itself")
            return node
        children = node.value if isinstance(node, yaml.SequenceNode) else []
        if isinstance(node, yaml.MappingNode):
            children = [child for pair in node.value for child in pair]
            _check_keys([key for key, _ in node.value if isinstance(key, yaml.ScalarNode)])
        self._sizes[node] = 1 + sum(self._sizes[child] for child in children)
        if self._sizes[node] > MAX_VALUES:
            raise ValueError(f"its aliases expand to more than the limit of {MAX_VALUES:,} values")
        return node


def _check_keys(keys: list[yaml.ScalarNode]) -> None:
    seen = set()
    for key in keys:
        if key.value in seen and key.value != "<<":
            raise ValueError(f"the key {key.value!r} on line {key.start_mark.line + 1} is given twice")
        seen.add(key.value)


# YAML 1.1 reads 1e-3 as a string, 010 as eight and 2024-01-01 as a date. None of that is what a recipe means.
_Yaml.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)
_Yaml.add_constructor("tag:yaml.org,2002:timestamp", _Yaml.construct_yaml_timestamp)
_Yaml.add_constructor("tag:yaml.org,2002:int", _Yaml.construct_yaml_int)


def _yaml(text: str) -> Any:
    return yaml.load(text, _Yaml)
