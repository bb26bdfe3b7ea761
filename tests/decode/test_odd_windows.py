"""Random chains on tiny images and to tiny sizes, where a filter is most likely to read past an edge."""

import random

import numpy as np

import mixfeed as mf
from mixfeed import transforms as T


def test_a_flat_image_and_its_mask_stay_flat():
    rng = random.Random(0)

    def size():
        return rng.choice([1, 2, rng.randint(1, 70)]), rng.choice([1, 11, rng.randint(1, 70)])

    def filter():
        return rng.choice(["nearest", "bilinear", "bicubic"])

    steps = [
        lambda: T.Resize(size(), rng.choice([filter(), "lanczos"])),
        lambda: T.RandomResizedCrop(size(), interpolation="bicubic"),
        lambda: T.GaussianBlur((rng.randrange(1, 30, 2), rng.randrange(1, 30, 2))),
        lambda: T.Pad(size(), padding_mode=rng.choice(["edge", "symmetric"])),
        T.RandomDihedral,
    ]
    steps_that_fill = [
        lambda: T.RandomCrop(size()),
        lambda: T.CenterCrop(size()),
        lambda: T.RandomRotation(180, filter(), expand=rng.random() < 0.5),
        lambda: T.RandomAffine(rng.choice([0, 180]), (1, 1), (0.02, 9), rng.choice([0, 80]), filter(), size=size()),
        lambda: T.Mosaic(size()),
        T.RandomZoomOut,
        T.TimmRandAugment,
    ]
    for seed in range(300):
        height, width = size()
        flat = np.full((height, width, 3), 200, np.uint8), np.ones((height, width), np.uint8)
        makers = [rng.choice(steps + steps_that_fill * (seed % 3)) for _ in range(rng.randint(1, 4))]
        chain = [make() for make in makers]
        batch = mf.Loader([flat], global_batch_size=2, transform=chain, seed=seed).batch(0)
        assert set(batch["mask"].unique().tolist()) <= {1, 255}, chain
        if all(make in steps for make in makers):
            assert set(batch["image"].unique().tolist()) <= {0, 200}, chain
