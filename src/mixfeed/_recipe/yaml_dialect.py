"""YAML as recipes mean it: version 1.1, except that ``1e-3`` is a number and ``010``, ``1:30`` and dates are text.

ruamel.yaml does this worse than PyYAML. As 1.2 it reads ``no`` as a string, which is true; as 1.1 it reads a field
named ``y`` as True. Its check for repeated keys misses those beside a merge key, and quotes their values, which may
be credentials.
"""

from __future__ import annotations

import re
from typing import Any

import yaml

from mixfeed._base.log import warn
from mixfeed._recipe.limits import MAX_DEPTH, MAX_VALUES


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
