"""The names by which a config refers to datasets."""

from __future__ import annotations

import sys
from collections import UserDict
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from mixfeed._base.errors import nearest
from mixfeed.compat._errors import NotRegistered, OptionError


class _Catalog(UserDict):
    """A mapping from datasets' names, which suggests the nearest for one that it lacks."""

    def list(self) -> Any:
        """The registered names."""
        return [*self]

    def remove(self, name: str) -> None:
        """Forget ``name``."""
        self.pop(name)

    def __missing__(self, name: str) -> Any:
        hint = f"{nearest(name, self.data)} " if self.data else ""
        raise NotRegistered(f"No dataset is named {name!r}. {hint}Add one with DatasetCatalog.register(name, func).")


class _Datasets(_Catalog):
    """Maps a name to a function that returns the dataset's records."""

    def register(self, name: str, func: Callable[[], Any]) -> None:
        """Have ``func()`` give the records of the dataset ``name``."""
        if not callable(func):
            raise OptionError(f"Register {name!r} with a function that returns records, not a {type(func).__name__}.")
        if name in self:
            raise OptionError(f"Dataset {name!r} is already registered. Use another name, or remove it first.")
        self[name] = func

    def get(self, name: str) -> Any:  # type: ignore[override]
        """Call the function registered under ``name``."""
        return self[name]()


class _Metadata(SimpleNamespace):
    """Facts about one dataset, such as ``thing_classes``, as attributes."""

    def set(self, **facts: Any) -> _Metadata:
        """Add these facts, and return the metadata."""
        vars(self).update(facts)
        return self

    def get(self, key: str, default: Any = None) -> Any:
        """One fact, or ``default``."""
        return vars(self).get(key, default)

    def as_dict(self) -> dict[str, Any]:
        """A copy of all facts."""
        return dict(vars(self))


class _Metadatas(_Catalog):
    """Maps a name to the dataset's metadata."""

    def get(self, name: str) -> _Metadata:  # type: ignore[override]
        """The metadata of ``name``, which starts empty."""
        return self.data.setdefault(name, _Metadata(name=name))


DatasetCatalog = _Datasets()
MetadataCatalog = _Metadatas()


def look_up(name: str) -> tuple[Any, Any]:
    """A dataset's records and class names. A program that has imported detectron2 may have registered it there."""
    datasets = DatasetCatalog
    metadata = MetadataCatalog
    theirs: Any = sys.modules.get("detectron2.data")
    if name not in datasets and name in getattr(theirs, "DatasetCatalog", ()):
        datasets = theirs.DatasetCatalog
        metadata = theirs.MetadataCatalog
    records = datasets.get(name)
    class_names = metadata[name].get("thing_classes") if name in metadata else None
    return records, class_names
