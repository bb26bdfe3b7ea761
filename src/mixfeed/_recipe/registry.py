"""The names that a recipe may use."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from mixfeed._base.errors import MixfeedError, nearest
from mixfeed._recipe.place import Place

Maker = Callable[..., Any]
"""A class or a function that a recipe can name."""

_AnyMaker = TypeVar("_AnyMaker", bound=Maker)
_registered: dict[str, Maker] = {}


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


def look_up(name: Any, place: Place, noun: str, built_in: Mapping[str, Maker]) -> Maker:
    """What ``name`` stands for. ``noun`` says in an error what was expected, such as "transform"."""
    known = {**built_in, **_registered}  # a name that a later release adds must not displace a user's
    if not isinstance(name, str) or name not in known:
        advice = f"{nearest(name, known)} " if known else ""
        raise place.error(f"names an unknown {noun}, {name!r}. {advice}Add your own with mixfeed.register.")
    return known[name]


def _origin(maker: Maker) -> tuple[Any, Any]:
    """Running a notebook's cell again makes a new object with the same origin."""
    return getattr(maker, "__module__", None), getattr(maker, "__qualname__", maker)
