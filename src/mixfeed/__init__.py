"""Feed PyTorch vision training from several datasets at once: exact ratios, exact resume, fast on a CPU."""

import importlib
from typing import TYPE_CHECKING, Any

from mixfeed._base.errors import MixfeedError, RecipeError, SampleError, SourceError, StateError

if TYPE_CHECKING:
    from mixfeed import sources, transforms
    from mixfeed._export.preview import preview
    from mixfeed._export.torchvision import to_torchvision
    from mixfeed._iterables.combine import combine
    from mixfeed._iterables.prefetch import prefetch
    from mixfeed._loader.evaluation import EvalLoader
    from mixfeed._loader.loader import Loader
    from mixfeed._loader.part import Part
    from mixfeed._recipe.recipe import from_recipe
    from mixfeed._recipe.registry import register

__version__ = "0.1.0"

__all__ = [
    "EvalLoader",
    "Loader",
    "MixfeedError",
    "Part",
    "RecipeError",
    "SampleError",
    "SourceError",
    "StateError",
    "combine",
    "from_recipe",
    "prefetch",
    "preview",
    "register",
    "sources",
    "to_torchvision",
    "transforms",
]

# Importing torch takes seconds, which `mixfeed --help` should not have to wait for.
_HOMES = {
    "EvalLoader": "_loader.evaluation",
    "Loader": "_loader.loader",
    "Part": "_loader.part",
    "combine": "_iterables.combine",
    "from_recipe": "_recipe.recipe",
    "prefetch": "_iterables.prefetch",
    "preview": "_export.preview",
    "register": "_recipe.registry",
    "to_torchvision": "_export.torchvision",
}


def __getattr__(name: str) -> Any:
    if name in ("sources", "transforms", "compat"):
        return importlib.import_module(f"mixfeed.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'mixfeed' has no attribute {name!r}")
    globals()[name] = value = getattr(importlib.import_module(f"mixfeed.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
