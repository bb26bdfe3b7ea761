"""A crop's MCUs, spliced into a small JPEG, against Pillow's decode of the whole file."""

import io
import itertools

import numpy as np
import pytest
import simplejpeg
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import cut_out, picture

from mixfeed._pixels.decode.jpeg import NO_MARKS, Jpeg
from mixfeed._pixels.decode.picture import Patch


def opened(data):
    return Jpeg.open(np.frombuffer(data, np.uint8).copy())


def encoded(pixels, **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


def whole(data, reduction):
    image = Image.open(io.BytesIO(data))
    size = tuple(-(-side // reduction) for side in image.size)
    image.draft(None, (max(1, image.width // reduction), max(1, image.height // reduction)))
    return np.asarray(image.convert("RGB")) if image.size == size else None


def spliced_crops(data, rng, count, reductions=(1,), most_marks=300):
    """Compare so many crops, with and without marks. Returns how many were spliced."""
    jpeg = opened(data)
    spliced = 0
    for reduction in reductions:
        expected = whole(data, reduction)
        for _ in range(0 if expected is None else count):
            top, left = int(rng.integers(jpeg.height)), int(rng.integers(jpeg.width))
            crop = top, int(rng.integers(top, jpeg.height)) + 1, left, int(rng.integers(left, jpeg.width)) + 1
            if rng.random() < 0.3:  # to the corner, where MCUs are cut short
                crop = top, jpeg.height, left, jpeg.width
            in_whole = cut_out(Patch(expected, 0, 0, reduction), *crop)
            for marks in (NO_MARKS, jpeg.find_marks(most_marks) or NO_MARKS):
                patch = jpeg.decode(*crop, reduction, marks)
                assert np.array_equal(cut_out(patch, *crop), in_whole), (crop, reduction, len(marks.cursors))
                spliced += bool(patch.top or patch.left)
    return spliced


def test_every_real_jpeg(data):
    rng = np.random.default_rng(0)
    files = [path for path in sorted(data.rglob("*")) if path.suffix.lower() in (".jpg", ".jpeg") and path.is_file()]
    suited = spliced = 0
    for content in (file.read_bytes() for file in files):
        jpeg = opened(content)
        if jpeg is not None and jpeg.decode(0, jpeg.height, 0, jpeg.width, 1, None) is not None:  # or Pillow's turn
            spliced += spliced_crops(content, rng, 3, reductions=(1, 2))
            suited += jpeg.find_marks(300) is not None
    assert suited > 0.8 * len(files) and spliced > 8 * suited


RESTARTS = [{}, {"restart_marker_rows": 1}, {"restart_marker_rows": 3}, *({"restart_marker_blocks": n} for n in (1, 7))]


@pytest.mark.parametrize("subsampling", ["4:4:4", "4:2:2", "4:2:0", "grey"])
def test_optimised_tables_restart_markers_and_odd_sizes(subsampling):
    rng = np.random.default_rng(1)
    for restarts, optimize, quality in itertools.product(RESTARTS, (False, True), (15, 100)):
        pixels = picture(*rng.integers(130, 260, 2), seed=quality)
        options = {"optimize": optimize, "quality": quality, **restarts}
        data = (
            encoded(pixels[..., 0], **options)
            if subsampling == "grey"
            else encoded(pixels, subsampling=subsampling, **options)
        )
        assert opened(data).find_marks(300) is not None
        assert spliced_crops(data, rng, 4, reductions=(1, 2, 4, 8)) > 10


@pytest.mark.parametrize("subsampling", ["440", "411"])
def test_subsamplings_that_pillow_cannot_write(subsampling):
    data = simplejpeg.encode_jpeg(picture(201, 233), colorsubsampling=subsampling)
    assert spliced_crops(data, np.random.default_rng(2), 20, reductions=(1, 2, 4, 8)) > 50


def test_a_dc_table_gains_the_sizes_that_a_splice_needs():
    """In a slow ramp all differences are small, but a row's first against the last of the row above is not."""
    ramp = np.linspace(0, 255, 1024).astype(np.uint8)
    pixels = np.stack([ramp, ramp[::-1]] * 6).repeat(8, axis=0)
    data = encoded(np.dstack([pixels, pixels[:, ::-1], pixels]), optimize=True, quality=100, subsampling=0)
    assert spliced_crops(data, np.random.default_rng(3), 30) > 30


@given(st.integers(8, 70), st.integers(8, 400), st.sampled_from([0, 1, 2]), st.booleans(), st.integers(1, 50))
def test_noise_in_narrow_and_flat_images(short, long, subsampling, is_tall, most_marks):
    """Noise at the best quality fills its blocks, so they have no end code."""
    rng = np.random.default_rng(short * long)
    noise = rng.integers(0, 256, (long, short, 3) if is_tall else (short, long, 3), np.uint8)
    data = encoded(noise, quality=100, subsampling=subsampling)
    spliced_crops(data, rng, 4, reductions=(1, 4), most_marks=most_marks)


def test_restart_markers_spare_the_walk_through_what_lies_above():
    """With its first rows destroyed, only a decoder that jumps over them splices the crop."""
    data = encoded(picture(240, 240), restart_marker_rows=1, subsampling=0)
    first_restart = data.index(b"\xff\xd0", data.index(b"\xff\xda"))
    jpeg = opened(data[: first_restart - 20] + data[first_restart:])
    crop = 160, 200, 80, 120
    patch = jpeg.decode(*crop, 1, NO_MARKS)
    assert patch.pixels.shape == (40, 40, 3) and np.array_equal(patch.pixels, whole(data, 1)[160:200, 80:120])
    assert jpeg.find_marks(300) is None


@pytest.mark.parametrize("options", [{"progressive": True}, {}])
def test_only_a_regular_baseline_file_has_marks(options):
    data = encoded(picture(120, 120), **options)
    assert opened(data if options else data[:-2] + b"junk" + data[-2:]).find_marks(300) is None
