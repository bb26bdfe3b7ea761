"""Generators that user code holds are seeded for each draw, as the global ones are."""

import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import mixfeed as mf


def noise_pipeline():
    albumentations = pytest.importorskip("albumentations")
    return albumentations.Compose([albumentations.GaussNoise(p=1)], seed=0)


GENERATORS = {
    "numpy": (np.random.default_rng, lambda generator: generator.random()),
    "legacy": (np.random.RandomState, lambda generator: generator.rand()),
    "python": (random.Random, lambda generator: generator.random()),
    "torch": (torch.Generator, lambda generator: torch.rand((), generator=generator).item()),
    "albumentations": (noise_pipeline, lambda pipeline: pipeline(image=np.full((4, 4, 3), 0.5, "f"))["image"].sum()),
}


class Drawing:
    def __init__(self, name):
        self.transform = SimpleNamespace(steps=[GENERATORS[name][0]()])
        self.name = name  # a lambda could not reach a worker that is not forked

    def __len__(self):
        return 16

    def __getitem__(self, index):
        return GENERATORS[self.name][1](self.transform.steps[0])

    __call__ = __getitem__


@pytest.mark.parametrize("name", GENERATORS)
@pytest.mark.parametrize("is_function", [False, True])
def test_workers_neither_repeat_a_held_generator_nor_depend_on_it(name, is_function):
    holder = Drawing(name)
    part = mf.Part(range(16), transform=[holder]) if is_function else torch.utils.data.Subset(holder, range(16))
    context = "fork" if name == "torch" else None  # torch itself cannot send a Generator to a new process
    with mf.Loader(part, global_batch_size=4, num_workers=2, multiprocessing_context=context) as loader:
        values = torch.cat(list(loader))
        assert len(values.unique()) == 16
        assert torch.equal(loader.batch(3), values[12:])
