"""A video decoder's planes become the RGB that plain NumPy and Pillow make of them, in any region."""

import numpy as np
import pytest
from PIL import Image

BT601 = np.array([[1.164, 0, 1.596, -222.9], [1.164, -0.392, -0.813, 135.6], [1.164, 2.017, 0, -276.8]])
HEIGHT, WIDTH = 21, 75


def random_frame(bits, shifts):
    rng = np.random.default_rng(bits)
    chroma = (1, -(-HEIGHT >> shifts[0]), -(-WIDTH >> shifts[1]))
    dtype = np.uint8 if bits == 8 else np.uint16
    planes = [rng.integers(0, 2**bits, shape, dtype) for shape in ((1, HEIGHT, WIDTH), chroma, chroma)]
    return planes, BT601 / [*[2 ** (bits - 8)] * 3, 1]


def converted(core, planes, shifts, matrix, width, region):
    top, bottom, left, right = region
    out = np.empty((3, bottom - top, right - left), np.uint8)
    core.yuv_to_rgb(*planes, shifts, matrix.tolist(), width, region, out)
    return out


@pytest.mark.parametrize("bits", [8, 10, 16])
@pytest.mark.parametrize("shifts", [(0, 0), (0, 1), (1, 1), (1, 0), (2, 2)])
def test_levels_are_the_matrixs_rounded(core, bits, shifts):
    planes, matrix = random_frame(bits, shifts)
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    chroma = [plane[0, y >> shifts[0], x >> shifts[1]] for plane in planes[1:]]
    exact = np.tensordot(matrix, [planes[0][0], *chroma, np.ones_like(y)], 1).clip(0, 255)
    assert np.abs(converted(core, planes, shifts, matrix, WIDTH, (0, HEIGHT, 0, WIDTH)) - exact).max() < 0.6


@pytest.mark.parametrize("width", [WIDTH, 100, 50])
def test_a_region_is_part_of_the_whole_which_is_stretched_as_in_pillow(core, width):
    planes, matrix = random_frame(8, (1, 1))
    stored = converted(core, planes, (1, 1), matrix, WIDTH, (0, HEIGHT, 0, WIDTH))
    whole = converted(core, planes, (1, 1), matrix, width, (0, HEIGHT, 0, width))
    resized = [Image.fromarray(plane).resize((width, HEIGHT), Image.BICUBIC) for plane in stored]
    assert np.abs(whole.astype(int) - np.stack(resized)).max() <= 1
    rng = np.random.default_rng(0)
    for _ in range(50):
        top, bottom = sorted(rng.choice(HEIGHT + 1, 2, replace=False).tolist())
        left, right = sorted(rng.choice(width + 1, 2, replace=False).tolist())
        part = converted(core, planes, (1, 1), matrix, width, (top, bottom, left, right))
        assert np.array_equal(part, whole[:, top:bottom, left:right])


def test_what_would_be_read_outside_a_plane_is_refused(core):
    planes, matrix = random_frame(8, (1, 1))
    with pytest.raises(ValueError, match="chroma does not cover luma"):
        converted(core, planes, (0, 1), matrix, WIDTH, (0, 1, 0, 1))
    with pytest.raises(ValueError, match="outside the image"):
        converted(core, planes, (1, 1), matrix, WIDTH, (0, HEIGHT + 1, 0, 1))
