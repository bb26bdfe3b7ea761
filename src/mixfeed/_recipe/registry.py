"""The names that a recipe may use, and what the signature behind a name says of its keys and their values."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping
from inspect import Parameter
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

from mixfeed._base.arguments import Role
from mixfeed._base.errors import MixfeedError, nearest
from mixfeed._base.mistakes import answer_to
from mixfeed._recipe.file import Place
from mixfeed.sources import Source

Maker = Callable[..., Any]
"""A class or a function that a recipe can name."""

_AnyMaker = TypeVar("_AnyMaker", bound=Maker)
_registered: dict[str, Maker] = {}


_CONVENTIONAL_PATHS = "root file path folder annotations images masks names lq gt meta_info"
_CONVENTIONAL_NUMBERED = ("weight", "label_map")


def register(name: str) -> Callable[[_AnyMaker], _AnyMaker]:
    """Make a dataset class, a transform or a ``collate_fn`` available to recipes as ``name``.

    A class or a factory is called with the recipe's arguments. A function of the sample gets them after the sample.

    Example:
        ``register("AugMix")(torchvision.transforms.v2.AugMix)``, or ``@register("MyPhotos")`` on a class.
    """
    if not isinstance(name, str) or not name:
        raise MixfeedError(f"register needs the name that recipes will use, as in @register('Name'), not {name!r}.")

    def add(maker: _AnyMaker) -> _AnyMaker:
        if not callable(maker):
            raise MixfeedError(f"Only a class or a function can be registered, not {maker!r}.")
        earlier = _registered.get(name)
        if earlier is not None and _origin(earlier) != _origin(maker):
            raise MixfeedError(f"The name {name!r} is registered already, for {earlier!r}. Choose another.")
        _registered[name] = maker
        return maker

    return add


def look_up(
    name: object, place: Place, noun: str, built_in: Mapping[str, Maker], answers: Mapping[str, str] | None = None
) -> Maker:
    """What ``name`` stands for. ``noun`` says in an error what was expected, such as "transform"."""
    known = {**built_in, **_registered}  # a name that a later release adds must not displace a user's
    if not isinstance(name, str) or name not in known:
        answer = (answers or {}).get(str(name))
        advice = f"{answer or nearest(name, known)} " if known else ""
        raise place.error(f"names an unknown {noun}, {name!r}. {advice}Add your own with mixfeed.register.")
    return known[name]


def _origin(maker: Maker) -> tuple[object, object]:
    """Running a notebook's cell again makes a new object with the same origin."""
    return getattr(maker, "__module__", None), getattr(maker, "__qualname__", maker)


def parameters_of(maker: Maker) -> list[Parameter]:
    """A format's ``**storage_arguments`` are those of ``Source``."""
    parameters = list(inspect.signature(maker).parameters.values())
    if parameters and parameters[-1].annotation == "Unpack[Storage]":
        return parameters[:-1] + parameters_of(Source)
    return parameters


def check_keys(maker: Maker, keys: Collection[str], place: Place, views: Collection[str] = ()) -> None:
    """Refuse a key that ``maker`` does not take, and the lack of one that it needs."""
    # msgspec.convert and Signature.bind find these too, but give the key only inside a message, with no suggestion.
    parameters = parameters_of(maker)
    named = [p for p in parameters if p.kind not in (Parameter.VAR_KEYWORD, Parameter.VAR_POSITIONAL)]
    names = [parameter.name for parameter in named]
    takes_any_key = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters)
    for key in keys:
        if key not in names and not takes_any_key:
            is_view = key in views
            advice = (
                f"It is a view, so list it in the source's `then`, as in `then: [{key}: ...]`." if is_view else None
            )
            raise place.key(key).error(f"is an unknown key. {advice or answer_to(maker, key, names)}")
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
