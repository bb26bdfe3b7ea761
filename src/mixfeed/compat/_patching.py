"""Putting our names in place of a trainer's, for each package's ``patch``."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any


def modules_with(name: str) -> list[ModuleType]:
    """The imported modules that define ``name`` or have imported it, other than our own."""
    modules = [module for module in list(sys.modules.values()) if type(module) is ModuleType]
    return [module for module in modules if name in vars(module) and not module.__name__.startswith("mixfeed.")]


def replace_everywhere(theirs: Any, ours: Any) -> None:
    """In every module that has ``theirs`` under its own name."""
    name = theirs.__name__
    for module in modules_with(name):
        if getattr(module, name) is theirs:
            setattr(module, name, ours)
