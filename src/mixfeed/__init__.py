"""Feed PyTorch vision training from several datasets at once: exact ratios, exact resume, fast on a CPU."""

import importlib
from typing import TYPE_CHECKING, Any

from mixfeed._errors import MixfeedError, RecipeError, SampleError, SourceError, StateError

if TYPE_CHECKING:
    from mixfeed import sources, transforms
    from mixfeed._combine import combine
    from mixfeed._eval_loader import EvalLoader
    from mixfeed._loader import Loader
    from mixfeed._part import Part
    from mixfeed._prefetch import prefetch
    from mixfeed._preview import preview
    from mixfeed._recipe import from_recipe, register
    from mixfeed._torchvision import to_torchvision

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
    "EvalLoader": "_eval_loader",
    "Loader": "_loader",
    "Part": "_part",
    "combine": "_combine",
    "from_recipe": "_recipe",
    "prefetch": "_prefetch",
    "preview": "_preview",
    "register": "_recipe",
    "to_torchvision": "_torchvision",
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
