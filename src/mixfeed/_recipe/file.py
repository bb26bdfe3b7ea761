"""A recipe file as plain data: YAML, TOML or JSON, within limits. Nothing is imported or run.

The YAML is version 1.1, except that ``1e-3`` is a number and ``010``, ``1:30`` and dates are text. ruamel.yaml does
this worse than PyYAML. As 1.2 it reads ``no`` as a string; as 1.1 it reads a field named ``y`` as True. Its check for
repeated keys misses those beside a merge key, and quotes their values, which may be credentials.
"""

from __future__ import annotations

import json
import re
import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from mixfeed._base.errors import BadFile, RecipeError
from mixfeed._base.log import warn
from mixfeed._base.text import decode

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


# Beyond these limits, reading a recipe could exhaust the memory or the stack.
MAX_BYTES = 2**20
MAX_DEPTH = 64
MAX_VALUES = 10**6
"""The most values, counted with every YAML alias expanded."""


_TOML_KEY = r"""(?:[\w-]+|"[^"\n]*"|'[^'\n]*')"""


@dataclass(frozen=True)
class Place:
    """A recipe's file and a way into it, such as ``train.parts.coco.transform[1]``."""

    file: Path
    keys: str = ""

    def key(self, name: str) -> Place:
        return Place(self.file, f"{self.keys}.{name}" if self.keys else name)

    def item(self, number: int) -> Place:
        return Place(self.file, f"{self.keys}[{number}]")

    def error(self, problem: str) -> RecipeError:
        """An error whose message is the place's name, followed by ``problem``."""
        return RecipeError(f"{self.file}: {self.keys or 'the top level'} {problem}")


def as_mapping(value: object, place: Place, contents: str) -> dict[str, Any]:
    """A copy of ``value`` with strings for keys: YAML reads a part named 2017 as a number."""
    if not isinstance(value, dict):
        may_hold_secrets = isinstance(value, list) or "://" in str(value)
        shown = f"a {type(value).__name__}" if may_hold_secrets else repr(str(value)[:80])
        raise place.error(f"must be a mapping of {contents}, not {shown}.")
    return {str(key): item for key, item in value.items()}


def init_advice(path: Path) -> str:
    """For a dataset that was given in place of its recipe."""
    return f"To write a recipe for a dataset, run `mixfeed init {shlex.quote(str(path))}`."


def read_recipe(path: Path) -> Any:
    """The file's content, as dicts, lists and scalars."""
    if path.is_dir():
        raise RecipeError(f"{path} is a folder, not a recipe. {init_advice(path)}")
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise RecipeError(f"The recipe {path} cannot be read: {error.strerror}. Check the path.") from error
    parse = _PARSERS.get(path.suffix.lower())
    if parse is None:
        raise RecipeError(f"The recipe {path} must end in .yaml, .yml, .toml or .json. {init_advice(path)}")
    if len(data) > MAX_BYTES:
        raise RecipeError(
            f"{path} is over the limit of {MAX_BYTES:,} bytes for a recipe. Is it an annotation file? "
            + init_advice(path)
        )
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


def _check_depth(value: object, depth: int) -> None:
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


def parse_yaml(text: str) -> Any:
    """Raises ValueError with a message that quotes no line, since a line may hold a credential."""
    try:
        return yaml.load(text, _RecipeLoader)
    except yaml.YAMLError as error:
        if isinstance(error, yaml.MarkedYAMLError):
            for mark in (error.context_mark, error.problem_mark):
                if mark is not None:
                    mark.buffer = None
        raise ValueError(str(error)) from error


class _RecipeLoader(yaml.SafeLoader):
    """Measures each node as it is composed, so that nothing has been expanded yet when a limit is passed."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = 0
        self._sizes: dict[yaml.Node, int] = {}

    def construct_yaml_int(self, node: Any) -> Any:
        is_octal_or_clock = re.fullmatch(r"0\d+|.*:.*", node.value)
        return node.value if is_octal_or_clock else super().construct_yaml_int(node)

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
        if isinstance(node, yaml.MappingNode):
            _check_repeated_keys(node)
        self._sizes[node] = 1 + sum(self._sizes[child] for child in _children(node))
        if self._sizes[node] > MAX_VALUES:
            raise ValueError(f"its aliases expand to more than the limit of {MAX_VALUES:,} values")
        return node


_RecipeLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)
_RecipeLoader.add_constructor("tag:yaml.org,2002:timestamp", _RecipeLoader.construct_yaml_timestamp)
_RecipeLoader.add_constructor("tag:yaml.org,2002:int", _RecipeLoader.construct_yaml_int)


def _children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [child for pair in node.value for child in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _check_repeated_keys(mapping: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in mapping.value:
        if not isinstance(key, yaml.ScalarNode):
            continue
        if key.value in seen:
            line = key.start_mark.line + 1
            if key.value != "<<":
                raise ValueError(f"the key {key.value!r} on line {line} is given twice")
            warn(f"A recipe repeats `<<` on line {line}. Some PyYAMLs merge only the last. Write `<<: [*a, *b]`.")
        seen.add(key.value)


_PARSERS: dict[str, Callable[[str], Any]] = {
    ".yaml": parse_yaml,
    ".yml": parse_yaml,
    ".toml": _parse_toml,
    ".json": _parse_json,
}
