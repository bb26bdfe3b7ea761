"""Megatron's global arguments, where a program has loaded them."""

from __future__ import annotations

import contextlib
import sys
from types import SimpleNamespace
from typing import Any

import torch

from mixfeed._base.arguments import check_int

_HOMES = ("megatron.training", "megatron")  # of get_args, since and before March 2024
_USUAL_SEED = 1234


def arguments() -> Any:
    """Outside Megatron's trainers, an empty namespace that nobody keeps."""
    for home in _HOMES:
        get_args = getattr(sys.modules.get(home), "get_args", None)
        if get_args is not None:
            with contextlib.suppress(AssertionError):  # they have not been parsed
                return get_args()
    return SimpleNamespace()


def seed_from(given: int | None) -> int:
    return check_int("seed", getattr(arguments(), "seed", _USUAL_SEED) if given is None else given)


def dtype_from(given: torch.dtype | str | None) -> torch.dtype | str:
    if given is not None:
        return given
    if getattr(arguments(), "fp16", False):
        return torch.float16
    return torch.bfloat16 if getattr(arguments(), "bf16", False) else torch.float32
