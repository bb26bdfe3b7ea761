"""Seeding the workers of a ``DataLoader`` that is not ours."""

import torch

from mixfeed._base.keys import named_key
from mixfeed._base.seeding import seed_generators


def seed_worker(seed: int, *identity: int) -> None:
    """Seed Python, NumPy and torch. A ``DataLoader`` gives a worker a new ``initial_seed`` each time it starts."""
    seed_generators(named_key(int(seed), "worker", *map(int, identity), torch.initial_seed()))
