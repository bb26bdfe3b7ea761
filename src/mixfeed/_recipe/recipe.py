"""``from_recipe`` and ``register``: a recipe's keys are the Python arguments, which are checked and passed on."""

from __future__ import annotations

import functools
import inspect
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import mixfeed
from mixfeed._base.errors import MixfeedError, RecipeError, SourceError, nearest
from mixfeed._recipe.file import read_recipe

if TYPE_CHECKING:
    from mixfeed._loader.evaluation import EvalLoader
    from mixfeed._loader.loader import Loader

VERSION = 1

_T = TypeVar("_T", bound=Callable[..., Any])
_PATH_KEYS = {
    "root",
    "file",
    "path",
    "folder",
    "annotations",
    "images",
    "masks",
    "names",
    "lq",
    "gt",
    "meta_info",
    "shards",
}
_NUMBERED_KEYS = {"weight", "label_map"}  # mappings from whole numbers, which JSON and TOML can only write as strings
_registered: dict[str, Callable[..., Any]] = {}


def register(name: str) -> Callable[[_T], _T]:
    """Make a dataset class, a transform or a ``collate_fn`` available to recipes as ``name``.

    A class or a factory is called with the recipe's arguments. A function of the sample gets them after the sample.

    Example:
        ``register("RandAugment")(torchvision.transforms.v2.RandAugment)``, or ``@register("MyPhotos")`` on a class.
    """
    if not isinstance(name, str) or not name:
        raise MixfeedError(f"register needs the name that recipes will use, as in @register('Name'), not {name!r}.")

    def add(maker: _T) -> _T:
        if not callable(maker):
            raise MixfeedError(f"Only a class or a function can be registered, not {maker!r}.")
        if (earlier := _registered.get(name)) is not None and _origin(earlier) != _origin(maker):
            raise MixfeedError(f"The name {name!r} is registered already, for {earlier!r}. Choose another.")
        _registered[name] = maker
        return maker

    return add


def _origin(maker: Any) -> tuple[Any, Any]:
    """Running a notebook's cell again makes a new object with the same origin."""
    return getattr(maker, "__module__", None), getattr(maker, "__qualname__", maker)


def from_recipe(path: str | os.PathLike[str], split: str = "train", **overrides: Any) -> Loader | EvalLoader:
    """Build one split of a YAML, TOML or JSON recipe: a ``Loader`` if it has ``parts``, else an ``EvalLoader``.

    Paths in the recipe are relative to its file. ``overrides`` are Python values for the split's own keys.

    Example:
        ``from_recipe("recipe.yaml", "val", device="cuda")``
    """
    return Recipe(path).build(split, overrides)


class Recipe:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(os.path.abspath(os.path.expanduser(path)))
        content = self._mapping(read_recipe(self._path), "the top level", "splits, such as train and val")
        if (version := content.pop("version", VERSION)) != VERSION or version is True:
            raise self._error(
                "version", f"is {version!r}, but this mixfeed reads version {VERSION}. Correct it, or upgrade mixfeed."
            )
        if "parts" in content or "source" in content:
            raise self._error("the top level", "must hold splits. Put these keys under one, such as `train:`.")
        self._splits = content
        self.splits = [
            name for name, split in content.items() if isinstance(split, dict) and {"parts", "source"} & {*split}
        ]

    def build(self, split: str, overrides: dict[str, Any]) -> Loader | EvalLoader:
        if split not in self._splits:
            raise self._error("the top level", f"has no split {split!r}. {nearest(split, list(self._splits))}")
        written = self._mapping(self._splits[split], split, "a loader's arguments")
        maker = mixfeed.EvalLoader if "source" in written and "parts" not in written else mixfeed.Loader
        self._check_keys(maker, {**written, **overrides}, split)
        arguments = self._arguments({k: v for k, v in written.items() if k not in overrides}, split)
        return self._make(maker, {**arguments, **overrides}, split)

    def _arguments(self, written: dict[str, Any], place: str) -> dict[str, Any]:
        """Make the objects that these keys describe. Sources come last, since they may be slow to open."""
        builders: dict[str, Callable[[Any, str], Any]] = {
            "transform": self._transforms,
            "collate_fn": lambda name, at: self._look_up(name, at, "function", {}),
            "parts": self._parts,
            "source": self._source,
        }
        arguments = {key: _numbered(value) if key in _NUMBERED_KEYS else value for key, value in written.items()}
        for key, build in builders.items():
            if written.get(key) is not None:
                arguments[key] = build(written[key], f"{place}.{key}")
        return arguments

    def _parts(self, written: Any, place: str) -> dict[str, Any]:
        parts = self._mapping(written, place, "names and their parts")
        parts = {name: self._mapping(part, f"{place}.{name}", "a part's arguments") for name, part in parts.items()}
        for name, part in parts.items():
            self._check_keys(mixfeed.Part, part, f"{place}.{name}")
        places = {name: f"{place}.{name}" for name in parts}
        return {name: self._make(mixfeed.Part, self._arguments(parts[name], at), at) for name, at in places.items()}

    def _source(self, written: Any, place: str) -> Any:
        arguments = self._mapping(written, place, "`type` and that source's arguments")
        if "type" not in arguments:
            raise self._error(place, f"needs the key `type`, such as ImageFolder or Coco. It has {list(arguments)}.")
        maker = self._look_up(arguments.pop("type"), f"{place}.type", "source", _exported(mixfeed.sources))
        parameters = self._check_keys(maker, arguments, place)
        for key, value in arguments.items():
            if key in _PATH_KEYS or "Path" in str(getattr(parameters.get(key), "annotation", "")):
                arguments[key] = (
                    [*map(self._locate, value)] if key == "shards" and isinstance(value, list) else self._locate(value)
                )
            elif key in _NUMBERED_KEYS:
                arguments[key] = _numbered(value)
        return self._make(maker, arguments, place)

    def _transforms(self, written: Any, place: str) -> list[Any]:
        listed = written if isinstance(written, list) else [written]
        return [self._transform(entry, f"{place}[{number}]") for number, entry in enumerate(listed)]

    def _transform(self, written: Any, place: str) -> Any:
        if isinstance(written, dict) and len(written) != 1:
            raise self._error(place, f"must be a name, or one name with its arguments under it, not {list(written)}.")
        name, arguments = next(iter(written.items())) if isinstance(written, dict) else (written, None)
        maker = self._look_up(name, place, "transform", _exported(mixfeed.transforms))
        place, parameters = f"{place}.{name}", _parameters(maker)
        if (
            not inspect.isclass(maker)
            and parameters
            and (first := next(iter(parameters.values()))).default is first.empty
        ):
            given = arguments if isinstance(arguments, dict) else {}
            if first.name not in given and first.kind in (first.POSITIONAL_ONLY, first.POSITIONAL_OR_KEYWORD):
                given = self._mapping({} if arguments is None else arguments, place, "arguments")
                self._check_keys(functools.partial(maker, None), given, place)
                return functools.partial(maker, **given) if given else maker  # a function of the sample

        if not isinstance(arguments, dict):  # a bare value is the first argument
            arguments = {} if arguments is None else {next(iter(parameters), "value"): arguments}
        arguments = self._mapping(arguments, place, "arguments")
        self._check_keys(maker, arguments, place)
        if maker is mixfeed.transforms.RandomApply:
            arguments["transforms"] = self._transforms(arguments["transforms"], f"{place}.transforms")
        if maker is mixfeed.transforms.Views and isinstance(views := arguments["views"], list):
            arguments["views"] = [self._transforms(view, f"{place}.views[{n}]") for n, view in enumerate(views)]
        return self._make(maker, arguments, place)

    def _look_up(self, name: Any, place: str, kind: str, built_in: dict[str, Any]) -> Any:
        known = {**built_in, **_registered}  # a name that a later release adds must not displace a user's
        if not isinstance(name, str) or name not in known:
            advice = f"{nearest(name, known)} " if known else ""
            raise self._error(place, f"names an unknown {kind}, {name!r}. {advice}Add your own with mixfeed.register.")
        return known[name]

    def _check_keys(self, maker: Any, given: dict[str, Any], place: str) -> dict[str, inspect.Parameter]:
        parameters = _parameters(maker)
        named = {name: p for name, p in parameters.items() if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        for key in given:
            if key not in named and not takes_any:
                advice = nearest(key, named) if named else "It takes no arguments."
                raise self._error(f"{place}.{key}", f"is an unknown key. {advice}")
        if absent := [name for name, p in named.items() if p.default is p.empty and name not in given]:
            raise self._error(place, f"needs the key `{absent[0]}`.")
        return parameters

    def _make(self, maker: Any, arguments: dict[str, Any], place: str) -> Any:
        try:
            return maker(**arguments)
        except SourceError as error:
            raise SourceError(f"{self._path}, {place}: {error}") from error
        except (MixfeedError, TypeError, ValueError) as error:
            raise RecipeError(f"{self._path}, {place}: {error}") from error

    def _locate(self, path: Any) -> Any:
        if isinstance(path, bool) or not isinstance(path, (str, int)) or "://" in str(path):
            return path
        whole = os.path.join(self._path.parent, os.path.expanduser(str(path)))
        return whole if os.path.exists(whole) else whole.replace("\\", "/")

    def _mapping(self, value: Any, place: str, what: str) -> dict[str, Any]:
        if not isinstance(value, dict):
            may_hold_secrets = isinstance(value, list) or "://" in str(value)
            shown = f"a {type(value).__name__}" if may_hold_secrets else repr(str(value)[:80])
            raise self._error(place, f"must be a mapping of {what}, not {shown}.")
        return {str(key): item for key, item in value.items()}

    def _error(self, place: str, problem: str) -> RecipeError:
        return RecipeError(f"{self._path}: {place} {problem}")


def _exported(module: Any) -> dict[str, Any]:
    return {name: getattr(module, name) for name in module.__all__}


def _parameters(maker: Any) -> dict[str, inspect.Parameter]:
    return dict(inspect.signature(maker).parameters)


def _numbered(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {int(key) if re.fullmatch(r"\d[\d_]*\d|\d", str(key)) else key: item for key, item in value.items()}
