"""The dataset classes that an options block can name."""

from __future__ import annotations

from collections.abc import Iterator, KeysView
from typing import Any

from mixfeed._base.errors import MixfeedError, some
from mixfeed.compat._errors import UnknownKey


class Registry:
    """Dataset classes by name, with the methods of BasicSR's registry."""

    def __init__(self) -> None:
        self._classes: dict[str, Any] = {}

    def __contains__(self, name: object) -> bool:
        return name in self._classes

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return iter(self._classes.items())

    def keys(self) -> KeysView[str]:
        """The registered names."""
        return self._classes.keys()

    def register(self, obj: Any = None, suffix: str | None = None) -> Any:
        """Add a class under its name. Call it with the class, or use ``@DATASET_REGISTRY.register()``."""
        if obj is None:
            return lambda decorated: self.register(decorated, suffix)
        name = f"{obj.__name__}_{suffix}" if suffix else obj.__name__
        if self._classes.setdefault(name, obj) is not obj:
            raise MixfeedError(f"A dataset type named {name!r} is registered already. Give yours another name.")
        return obj

    def get(self, name: str, suffix: str = "basicsr") -> Any:
        """The class registered as ``name``, or else as ``name_suffix``."""
        for candidate in (name, f"{name}_{suffix}"):
            if candidate in self._classes:
                return self._classes[candidate]
        raise UnknownKey(
            f"No dataset type {name!r} is registered; there are {some(sorted(self._classes), 20)}. Import your class "
            "and register it before build_dataset: `from mixfeed.compat.basicsr import DATASET_REGISTRY`, then "
            f"`DATASET_REGISTRY.register({name})`."
        )


DATASET_REGISTRY = Registry()
