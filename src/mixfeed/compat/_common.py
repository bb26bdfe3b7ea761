"""What the adapters share: the originals' kinds of error, collation and seeding, and patching a trainer."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch.utils.data import DataLoader, default_collate

from mixfeed import MixfeedError, SourceError, prefetch
from mixfeed._base.keys import named_key
from mixfeed._base.seeding import seed_generators
from mixfeed._loader.base import BaseLoader
from mixfeed._loader.device import map_batch


class OptionError(MixfeedError, ValueError):
    """An option does not fit the others, or the data."""


class UnknownKey(MixfeedError, KeyError):
    """An option is missing, or names something that is not known."""

    __str__ = Exception.__str__  # KeyError's would put the message in quotes


class NotRegistered(UnknownKey, SourceError):
    """A dataset's name is not in the catalog."""


def collate_contiguous(items: Sequence[Any]) -> Any:
    """``default_collate`` as in a ``DataLoader``'s worker.

    Anywhere else, it keeps the strides of channels-last clips, on which a trainer's ``view`` fails.
    """
    return map_batch(default_collate(list(items)), torch.Tensor.contiguous)


def modules_with(name: str) -> list[ModuleType]:
    """The imported modules that define ``name`` or have imported it, other than our own."""
    modules = [module for module in list(sys.modules.values()) if type(module) is ModuleType]
    return [module for module in modules if name in vars(module) and not module.__name__.startswith("mixfeed.")]


def replace_everywhere(theirs: Any, ours: Any) -> None:
    """Put ``ours`` in every module that has ``theirs`` under its own name."""
    name = theirs.__name__
    for module in modules_with(name):
        if getattr(module, name) is theirs:
            setattr(module, name, ours)


def seed_worker(seed: int, *identity: int) -> None:
    """Seed a worker of torch's own ``DataLoader``, which gives it a new ``initial_seed`` each time it starts."""
    seed_generators(named_key(int(seed), "worker", *map(int, identity), torch.initial_seed()))


def on_the_gpu(loader: Any, *, is_wanted: bool = True) -> Any:
    """The loader, with a batch ready on the GPU ahead of its use. Without a GPU, batches stay on the CPU."""
    device = "cuda" if is_wanted and torch.cuda.is_available() else None
    # On a thread, a dataset's code would race the model for the generators, and another's state would run ahead.
    is_inline = isinstance(loader, DataLoader) and not loader.num_workers
    has_foreign_state = hasattr(loader, "state_dict") and not isinstance(loader, BaseLoader)
    return prefetch(loader, depth=0 if is_inline or has_foreign_state else 1, device=device)
