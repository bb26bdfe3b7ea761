"""The global generators that user code draws from: seeded for it, and given back as they were."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Iterator

import numpy as np
import torch

from mixfeed._base.keys import mix, salt

# fold(key, n) is mix(key ^ salt). Working the salts out once saves a tenth of the time that seeding takes.
_PYTHON, _NUMPY, _TORCH = map(salt, range(3))


def seed_generators(key: int) -> None:
    """Seed Python's, NumPy's and torch's CPU generator from one 64-bit key."""
    # All three are Mersenne Twisters, which would give the same numbers from the same seed.
    random.seed(mix(key ^ _PYTHON))
    np.random.seed(divmod(mix(key ^ _NUMPY), 2**32))
    torch.default_generator.manual_seed(mix(key ^ _TORCH))  # torch.manual_seed would reseed CUDA too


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
