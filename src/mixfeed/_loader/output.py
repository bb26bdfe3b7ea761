"""``output=``: the form in which the training loop gets a batch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from mixfeed._base.errors import MixfeedError, nearest


def presenter(output: Any) -> Callable[[Any], Any]:
    """A function of the batch. It runs in the training process, so workers stay free of user code."""
    if output is None:
        return _unchanged
    if callable(output):
        return output
    if isinstance(output, Mapping) and output and all(isinstance(name, str) for name in (*output, *output.values())):
        if len(set(output.values())) < len(output):
            raise MixfeedError(f"output gives two keys the same name: {dict(output)}.")
        return functools.partial(_renamed, dict(output))
    if isinstance(output, (list, tuple)) and output and all(isinstance(key, str) for key in output):
        return functools.partial(_values, tuple(output))
    raise MixfeedError(
        "output must be keys, such as ('image', 'label'); keys with their new names, such as "
        f"{{'image': 'pixel_values'}}; or a function of the batch. It is {output!r}."
    )


def _unchanged(batch: Any) -> Any:
    return batch


def _renamed(names: dict[str, str], batch: Any) -> dict[str, Any]:
    return dict(zip(names.values(), _values(tuple(names), batch)))


def _values(keys: tuple[str, ...], batch: Any) -> tuple[Any, ...]:
    if not isinstance(batch, Mapping):
        raise MixfeedError(f"output names keys, but the batch is a {type(batch).__name__}. Give it a function.")
    for key in keys:
        if key not in batch:
            raise MixfeedError(f"output names {key!r}, but this batch has only {list(batch)}. {nearest(key, batch)}")
    return tuple(batch[key] for key in keys)
