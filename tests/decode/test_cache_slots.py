"""A small decoded cache has fewer slots than its source has rows."""

import numpy as np
from support import save

import mixfeed as mf


def test_rows_that_share_a_slot_keep_their_own_pixels(tmp_path):
    files = [save(tmp_path / f"{level:02}.png", np.full((2, 2, 3), level, np.uint8)) for level in range(20)]
    loader = mf.EvalLoader(mf.sources.ImageFolder(tmp_path, cache=2048), global_batch_size=20)
    assert loader.batch(0)["image"][:, 0, 0, 0].tolist() == list(range(20))

    files[0].unlink()  # so the first row can come only from the cache
    assert loader.batch(0)["image"][:, 0, 0, 0].tolist() == list(range(20))
