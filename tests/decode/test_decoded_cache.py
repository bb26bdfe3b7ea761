import numpy as np
import pytest

from mixfeed._decode.cache import DecodedCache
from mixfeed._decode.picture import Picture

KINDS = [((5, 7, 3), "u1"), ((3, 3), "u2"), ((1, 3), "u1"), ((4, 2, 5), "f4"), ((2, 2, 1), "i8")]


def test_a_row_keeps_any_number_of_pictures_of_any_dtype():
    cache, generator = DecodedCache(2**16, rows=6), np.random.default_rng(0)
    rows = [[generator.uniform(0, 255, shape).astype(dtype) for shape, dtype in KINDS[:count]] for count in range(6)]
    for row, arrays in enumerate(rows):
        cache.pictures(row, lambda arrays=arrays: [Picture(array) for array in arrays])
    for row, arrays in enumerate(rows):
        kept = cache.pictures(row, lambda: pytest.fail("it was loaded again"))
        for picture, array in zip(kept, arrays, strict=True):
            np.testing.assert_array_equal(picture.whole(), array, strict=True)


def test_wide_values_count_in_full_against_the_budget():
    cache = DecodedCache(2048, rows=2)
    for row, dtype in enumerate(("f4", "u1")):
        cache.pictures(row, lambda dtype=dtype: [Picture(np.ones((32, 32), dtype))])
    assert [cache.holds(0), cache.holds(1)] == [False, True]
