"""A batch's memory does not depend on where a step stands in its chain."""

import tracemalloc

import numpy as np
import pytest
from support import save, write_json

import mixfeed as mf
from mixfeed import transforms as T

SIDE = 1500
DECODED = 3 * SIDE * SIDE


def unchanged(sample):
    return sample


@pytest.fixture(scope="module")
def crowd(tmp_path_factory):
    """One large image with 100 objects."""
    folder = tmp_path_factory.mktemp("crowd")
    save(folder / "a.jpg", np.full((SIDE, SIDE, 3), 9, np.uint8))
    shape = {"bbox": [10, 10, 900, 900], "segmentation": [[10, 10, 900, 10, 400, 900]]}
    objects = [{"id": number, "image_id": 1, "category_id": 1, **shape} for number in range(100)]
    images = [{"id": 1, "file_name": "a.jpg", "width": SIDE, "height": SIDE}]
    return write_json(folder / "c.json", images=images, annotations=objects, categories=[{"id": 1, "name": "x"}])


@pytest.mark.parametrize(
    ("masks", "chain"),
    [
        (True, [T.ColorJitter(0.4), T.Resize(32)]),
        (True, [T.RandomCrop(SIDE + 9), T.Resize(32)]),
        (True, [T.Resize(32), unchanged]),
        (False, [unchanged, T.Resize(32)]),
        (False, [T.Views([[T.RandomResizedCrop(32)]] * 2)]),
        (False, [T.ColorJitter(0.4), T.Views([[T.Resize(32)]] * 2)]),
        (False, [T.Views([[T.Resize(32), unchanged], [T.Resize(32)]])]),
    ],
)
def test_sixteen_rows_hold_only_a_few_decoded_images(crowd, masks, chain):
    loader = mf.Loader(mf.sources.Coco(crowd, masks=masks), global_batch_size=16, transform=chain)
    loader.batch(0)
    tracemalloc.start()
    loader.batch(1)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4 * DECODED
