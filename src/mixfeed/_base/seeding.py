"""The generators that user code draws from: the global ones, and those that it holds itself."""

from __future__ import annotations

import contextlib
import inspect
import random
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

from mixfeed._base.keys import fold, mix, salt

# fold(key, n) is mix(key ^ salt). Working the salts out once saves a tenth of the time that seeding takes.
_PYTHON, _NUMPY, _TORCH = map(salt, range(3))
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)
_DEEPEST_ATTRIBUTE = 6
_LONGEST_CONTAINER = 64  # a longer one holds data


def seed_generators(key: int) -> None:
    """Seed Python's, NumPy's and torch's CPU generator from one 64-bit key."""
    # All three are Mersenne Twisters, which would give the same numbers from the same seed.
    random.seed(mix(key ^ _PYTHON))
    np.random.seed(divmod(mix(key ^ _NUMPY), 2**32))
    torch.default_generator.manual_seed(mix(key ^ _TORCH))  # torch.manual_seed would reseed CUDA too


def generators_in(holders: Iterable[Any]) -> list[Any]:
    """The generators and Albumentations pipelines among these objects' attributes, and theirs, in a fixed order."""
    found = []
    seen = {id(np.random.mtrand._rand), id(torch.default_generator)}  # the global ones
    level = list(holders)
    for _ in range(_DEEPEST_ATTRIBUTE):
        members = []
        for value in level:
            if id(value) in seen or inspect.ismodule(value) or inspect.isclass(value):
                continue
            seen.add(id(value))
            if isinstance(value, _GENERATORS) or hasattr(type(value), "set_random_seed"):
                found.append(value)
            else:
                members += _members_of(value)
        level = members
    return found


def _members_of(value: Any) -> list[Any]:
    members = list(getattr(value, "__dict__", {}).values())
    if isinstance(value, (list, tuple, dict)) and len(value) <= _LONGEST_CONTAINER:
        members += value.values() if isinstance(value, dict) else value
    return members


def seed_held_generators(generators: Iterable[Any], key: int) -> None:
    """Seed what ``generators_in`` found. Otherwise every worker's copy would give the same numbers."""
    for number, generator in enumerate(generators):
        seed = fold(fold(key, 3), number)
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(seed).state
        elif isinstance(generator, torch.Generator):
            generator.manual_seed(seed)
        elif isinstance(generator, (random.Random, np.random.RandomState)):
            generator.seed(seed >> 32)
        else:
            generator.set_random_seed(seed >> 32)


@contextlib.contextmanager
def generators_kept(needed: bool = True) -> Iterator[None]:
    """Put those three generators back afterwards, if ``needed``."""
    if not needed:  # putting them back would undo what other threads drew in the meantime
        yield
        return
    python_state = random.getstate()
    numpy_state = np.random.get_state(legacy=False)
    torch_state = torch.default_generator.get_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        torch.default_generator.set_state(torch_state)


def generator_states() -> tuple[Any, ...]:
    """Differs once any of those three generators has been used."""
    _, words, place, *_ = np.random.get_state()
    return random.getstate(), np.asarray(words).tobytes(), place, torch.default_generator.get_state().numpy().tobytes()
