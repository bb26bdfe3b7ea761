"""From a recipe's plain values to objects. Each role that an argument can have has one function here."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, Literal

from mixfeed import fields, sources, transforms
from mixfeed._base.arguments import Role, check_choice
from mixfeed._base.errors import MixfeedError, RecipeError, SourceError, nearest
from mixfeed._export.models import to_detr, to_torchvision
from mixfeed._loader.part import Part
from mixfeed._recipe.file import Place, as_mapping
from mixfeed._recipe.registry import (
    Maker,
    annotated_roles,
    check_keys,
    conventional_roles,
    look_up,
    parameters_of,
    takes_the_sample,
)
from mixfeed.sources._adapting import as_source
from mixfeed.sources._source import Source


def build(
    maker: Maker,
    written: Mapping[str, Any],
    place: Place,
    roles: Mapping[str, Role],
    overrides: Mapping[str, Any] | None = None,
) -> Any:
    """Call ``maker`` with the ``written`` arguments, each built as its role says. ``overrides`` go in as they are."""
    overrides = overrides or {}
    arguments = {**written, **overrides}
    check_keys(maker, arguments, place, VIEWS)

    optional = {parameter.name for parameter in parameters_of(maker) if parameter.default is None}
    to_build = [key for key in written if key in roles and key not in overrides]
    # Sources come last: they may be slow to open, and a mistake elsewhere should not wait for that.
    for key in sorted(to_build, key=lambda key: roles[key] in (Role.SOURCE, Role.PARTS)):
        if written[key] is not None or key not in optional:
            arguments[key] = _BUILDERS[roles[key]](written[key], place.key(key))

    try:
        return maker(**arguments)
    except SourceError as error:
        raise SourceError(f"{place.file}, {place.keys}: {error}") from error
    except (MixfeedError, TypeError, ValueError) as error:
        raise RecipeError(f"{place.file}, {place.keys}: {error}") from error


def _parts(written: object, place: Place) -> dict[str, Part]:
    parts = as_mapping(written, place, "names and their parts")
    for name, part in parts.items():  # all are checked before any source is opened
        parts[name] = as_mapping(part, place.key(name), "a part's arguments")
        check_keys(Part, parts[name], place.key(name), VIEWS)
    return {name: build(Part, part, place.key(name), annotated_roles(Part)) for name, part in parts.items()}


def _source(written: object, place: Place) -> Any:
    arguments = as_mapping(written, place, "`type` and that source's arguments")
    if "type" not in arguments:
        raise place.error(f"needs the key `type`, such as ImageFolder or Coco. It has {list(arguments)}.")
    built_in = {name: maker for name, maker in _exported(sources).items() if name not in ("File", "Source")}
    maker = look_up(arguments.pop("type"), place.key("type"), "source", built_in)
    has_own_then = any(parameter.name == "then" for parameter in parameters_of(maker))
    views = None if has_own_then else arguments.pop("then", None)
    roles = annotated_roles(maker) if maker in built_in.values() else conventional_roles(maker, arguments)
    source = build(maker, arguments, place, roles)
    for number, view in enumerate([] if views is None else views if isinstance(views, list) else [views]):
        source = _view(source, view, place.key("then").item(number))
    return source


def _view(source: Any, written: Any, place: Place) -> Any:
    name, arguments = _name_and_arguments(written, place)
    if name not in VIEWS:
        raise place.error(f"names an unknown view, {name!r}. {nearest(name, VIEWS)}")
    maker = functools.partial(VIEWS[name], source)
    if name == "map_classes" and not (isinstance(arguments, dict) and isinstance(arguments.get("mapping"), dict)):
        arguments = {"mapping": arguments}
    place = place.key(name)
    return build(maker, _as_keywords(maker, arguments, place), place, {"classes": Role.CLASSES})


def _classes(written: object, place: Place) -> Any:
    is_source = isinstance(written, dict) and isinstance(written.get("type"), str)
    return _source(written, place) if is_source else written


def _transform_lists(written: object, place: Place) -> Any:
    if not isinstance(written, list):
        return written
    return [_transforms(entry, place.item(number)) for number, entry in enumerate(written)]


def _transforms(written: object, place: Place) -> Any:
    """A list of transforms, or a schedule of such lists."""
    schedule = _by_number(written, place)
    if isinstance(schedule, dict) and any(isinstance(key, int) for key in schedule):
        return {step: _transforms(chain or [], place.key(str(step))) for step, chain in schedule.items()}
    entries = written if isinstance(written, list) else [written]
    return [_transform(entry, place.item(number)) for number, entry in enumerate(entries)]


def _transform(written: object, place: Place) -> Any:
    name, arguments = _name_and_arguments(written, place)
    built_in = _exported(transforms)
    maker = look_up(name, place, "transform", built_in, transforms._answers)
    place = place.key(name)
    if takes_the_sample(maker, arguments if isinstance(arguments, dict) else ()):
        keywords = as_mapping({} if arguments is None else arguments, place, "arguments")
        check_keys(functools.partial(maker, None), keywords, place)
        return functools.partial(maker, **keywords) if keywords else maker
    roles = annotated_roles(maker) if maker in built_in.values() else {}
    return build(maker, _as_keywords(maker, arguments, place), place, roles)


def _field_kinds(written: object, place: Place) -> Any:
    if isinstance(written, list):
        return written
    kinds = as_mapping(written, place, "fields and their kinds")
    return {field: _field_kind(kind, place.key(field)) for field, kind in kinds.items()}


def _field_kind(written: object, place: Place) -> Any:
    name, arguments = _name_and_arguments(written, place)
    maker = look_up(name, place, "kind of field", _exported(fields))
    place = place.key(name)
    return build(maker, _as_keywords(maker, arguments, place), place, {})


def _function(name: Any, place: Place) -> Maker:
    return look_up(name, place, "function", {})


def _output(written: object, place: Place) -> Any:
    built_in: dict[str, Maker] = {"to_detr": to_detr, "to_torchvision": to_torchvision}
    return look_up(written, place, "function", built_in) if isinstance(written, str) else written


def _aspect_groups(written: object, place: Place) -> Any:
    return _transform(written, place) if isinstance(written, dict) else written


def _paths(written: object, place: Place) -> Any:
    if isinstance(written, list):
        return [_path(entry, place) for entry in written]
    return _path(written, place)


def _path(written: object, place: Place) -> Any:
    """A path from the recipe's folder. What is no path is left for the source to refuse, in its own words."""
    if type(written) not in (str, int) or "://" in str(written):  # YAML reads a folder named 2017 as a number
        return written
    path = os.path.join(place.file.parent, os.path.expanduser(str(written)))
    return path if os.path.exists(path) else path.replace("\\", "/")  # it may have been written on Windows


def _by_number(written: object, place: Place) -> Any:
    # msgspec.convert(str_keys=True) would refuse the key "50_000", which TOML users write.
    if not isinstance(written, dict):
        return written
    return {int(key) if re.fullmatch(r"\d+(_\d+)*", str(key)) else key: value for key, value in written.items()}


_BUILDERS: dict[Role, Callable[[Any, Place], Any]] = {
    Role.PARTS: _parts,
    Role.SOURCE: _source,
    Role.TRANSFORM_LISTS: _transform_lists,
    Role.TRANSFORMS: _transforms,
    Role.FIELD_KINDS: _field_kinds,
    Role.FUNCTION: _function,
    Role.OUTPUT: _output,
    Role.ASPECT_GROUPS: _aspect_groups,
    Role.CLASSES: _classes,
    Role.PATHS: _paths,
    Role.PATH: _path,
    Role.BY_NUMBER: _by_number,
}


def _name_and_arguments(written: object, place: Place) -> tuple[Any, Any]:
    """Split ``Normalize``, ``{Resize: 256}`` or ``{Resize: {size: 256}}``."""
    if not isinstance(written, dict):
        return written, None
    if len(written) != 1:
        raise place.error(f"must be a name, or one name with its arguments under it, not {list(written)}.")
    return next(iter(written.items()))


def _as_keywords(maker: Maker, arguments: Any, place: Place) -> dict[str, Any]:
    """A value that is not a mapping is the first argument."""
    if arguments is None:
        return {}
    if isinstance(arguments, dict):
        return as_mapping(arguments, place, "arguments")
    parameters = parameters_of(maker)
    return {parameters[0].name if parameters else "value": arguments}


def _exported(module: ModuleType) -> dict[str, Maker]:
    return {name: getattr(module, name) for name in module.__all__}


# The views that a recipe may list under a source's `then`. Each takes the source, and gives one.


def _select(source: Any, indices: Any = None, start: int | None = None, stop: int | None = None) -> Source:
    if (indices is None) == (start is None and stop is None):
        raise MixfeedError("select takes a list of indices, or start and stop.")
    return as_source("select", source).select(slice(start, stop) if indices is None else indices)


def _split(
    source: Any,
    share: float,
    seed: int = 0,
    stratify: bool = False,
    take: Literal["first", "rest"] = "first",
    groups: Any = None,
) -> Source:
    first, rest = as_source("split", source).split(share, seed, stratify, groups)
    return first if check_choice("take", take, ("first", "rest")) == "first" else rest


def _method(name: str) -> Callable[..., Source]:
    """A method of ``Source``, for any dataset. It keeps its signature, which tells the recipe's keys."""
    method = getattr(Source, name)
    return functools.wraps(method)(lambda source, **arguments: method(as_source(name, source), **arguments))


VIEWS: dict[str, Callable[..., Source]] = {
    "select": _select,
    "split": _split,
    **{
        name: _method(name)
        for name in ("map_classes", "as_tags", "without_labels", "as_objects", "as_tiles", "as_frames", "as_clips")
    },
}
