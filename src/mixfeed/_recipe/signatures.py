"""What a class's or a function's signature tells a recipe: its keys, and what their values stand for."""

from __future__ import annotations

import inspect
from collections.abc import Collection
from inspect import Parameter
from typing import Annotated, Any, Union, get_args, get_origin

from mixfeed._base.annotations import Role
from mixfeed._base.errors import nearest
from mixfeed._recipe.place import Place
from mixfeed._recipe.registry import Maker

_CONVENTIONAL_PATHS = "root file path folder annotations images masks names lq gt meta_info"
_CONVENTIONAL_NUMBERED = ("weight", "label_map")


def parameters_of(maker: Maker) -> list[Parameter]:
    return list(inspect.signature(maker).parameters.values())


def check_keys(maker: Maker, keys: Collection[str], place: Place) -> None:
    """Refuse a key that ``maker`` does not take, and the lack of one that it needs."""
    # msgspec.convert and Signature.bind find these too, but give the key only inside a message, with no suggestion.
    parameters = parameters_of(maker)
    named = [p for p in parameters if p.kind not in (Parameter.VAR_KEYWORD, Parameter.VAR_POSITIONAL)]
    names = [parameter.name for parameter in named]
    takes_any_key = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters)
    for key in keys:
        if key not in names and not takes_any_key:
            advice = nearest(key, names) if names else "It takes no arguments."
            raise place.key(key).error(f"is an unknown key. {advice}")
    for parameter in named:
        if parameter.default is Parameter.empty and parameter.name not in keys:
            raise place.error(f"needs the key `{parameter.name}`.")


def takes_the_sample(maker: Maker, keys: Collection[str]) -> bool:
    """Whether a registered function is itself the transform: it needs a first argument that the recipe lacks."""
    parameters = parameters_of(maker)
    if inspect.isclass(maker) or not parameters:
        return False
    first = parameters[0]
    is_positional = first.kind in (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
    return is_positional and first.default is Parameter.empty and first.name not in keys


def annotated_roles(maker: Maker) -> dict[str, Role]:
    """The roles that one of mixfeed's own classes gives its arguments."""
    roles = {}
    for name, parameter in inspect.signature(maker, eval_str=True).parameters.items():
        role = _role_in(parameter.annotation)
        if role is not None:
            roles[name] = role
    return roles


def conventional_roles(maker: Maker, keys: Collection[str]) -> dict[str, Role]:
    """The roles of a registered source's arguments, going by their names and by the text of their annotations.

    Recipes that are in use depend on exactly this rule. A user's annotations are not evaluated, since their names
    may exist for type checkers alone.
    """
    annotations = {parameter.name: str(parameter.annotation) for parameter in parameters_of(maker)}
    roles = {}
    for key in keys:
        if key == "shards":
            roles[key] = Role.PATHS
        elif key in _CONVENTIONAL_PATHS.split() or "Path" in annotations.get(key, ""):
            roles[key] = Role.PATH
        elif key in _CONVENTIONAL_NUMBERED:
            roles[key] = Role.BY_NUMBER
    return roles


def _role_in(annotation: Any) -> Role | None:
    alternatives = get_args(annotation) if get_origin(annotation) is Union else [annotation]
    for alternative in alternatives:
        if get_origin(alternative) is Annotated:
            for marker in alternative.__metadata__:
                if isinstance(marker, Role):
                    return marker
    return None
