"""The core's JPEG decoder, in each of its builds, against Pillow's decode of the whole file."""

import io
import itertools
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

DATA = Path(__file__).parents[3] / "shared/data"
NO_MARKS = np.empty(0, np.int64), 1
REDUCTIONS = (1, 2, 4, 8)
RESTARTS = [{}, {"restart_marker_rows": 1}, {"restart_marker_rows": 3}, *({"restart_marker_blocks": n} for n in (1, 7))]


class Jpeg:
    def __init__(self, core, data):
        self.core = core
        self.data = np.frombuffer(data, np.uint8)
        self.height, self.width, _ = core.probe_jpeg(self.data)
        self.whole = 0, self.height, 0, self.width

    def find_marks(self, most):
        cursors, spacing = self.core.find_jpeg_marks(self.data, most)
        return (np.frombuffer(cursors, np.int64), spacing) if cursors else NO_MARKS

    def decode(self, crop, reduction=1, marks=NO_MARKS):
        rows, columns = covering(crop, reduction)
        pixels = np.empty((rows.stop - rows.start, columns.stop - columns.start, 3), np.uint8)
        return pixels if self.core.decode_jpeg(self.data, crop, reduction, *marks, pixels) else None

    def is_refused(self):
        return self.decode(self.whole) is None and self.find_marks(300) is NO_MARKS


def covering(crop, reduction=1):
    top, bottom, left, right = crop
    return slice(top // reduction, -(-bottom // reduction)), slice(left // reduction, -(-right // reduction))


def encoded(pixels, **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


def noise(height, width, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def picture(height, width, seed=0):
    """Smooth shapes with some grain."""
    shapes = Image.fromarray(noise(9, 12, seed)).resize((width, height), Image.BICUBIC)
    return (np.asarray(shapes) * 0.9 + noise(height, width, seed) * 0.1).astype(np.uint8)


def with_sampling(height, width, across, down):
    """Pillow writes few samplings. But a scan suits any header that has as many blocks in an MCU."""
    mcus = -(-height // (8 * down)) * -(-width // (8 * across))
    subsampling, mcu_height, mcu_width = {1: (0, 8, 8), 2: (1, 8, 16), 4: (2, 16, 16)}[across * down]
    data = bytearray(encoded(noise(mcu_height, mcus * mcu_width), subsampling=subsampling))
    struct.pack_into(">HHBBB", data, data.index(b"\xff\xc0") + 5, height, width, 3, 1, across << 4 | down)
    return bytes(data)


def by_pillow(data, reduction=1):
    """None if the image is too small for Pillow to be asked for this scale."""
    image = Image.open(io.BytesIO(data))
    if min(image.size) < reduction:
        return None
    image.draft(None, (image.width // reduction, image.height // reduction))
    return np.asarray(image.convert("RGB")) if image.decoderconfig[0] == reduction else None


def any_crop(jpeg, rng):
    top, left = int(rng.integers(jpeg.height)), int(rng.integers(jpeg.width))
    if rng.random() < 0.3:  # to the corner, where MCUs are cut short
        return top, jpeg.height, left, jpeg.width
    return top, int(rng.integers(top, jpeg.height)) + 1, left, int(rng.integers(left, jpeg.width)) + 1


def assert_crops_match(core, data, rng, count, reductions=REDUCTIONS, most_marks=300):
    """The whole picture and so many crops, at each scale, with and without marks."""
    jpeg = Jpeg(core, data)
    found = jpeg.find_marks(most_marks)
    assert len(found[0]) <= most_marks
    for reduction in reductions:
        expected = by_pillow(data, reduction)
        if expected is None:
            continue
        crops = [jpeg.whole, *(any_crop(jpeg, rng) for _ in range(count))]
        for crop, marks in itertools.product(crops, (NO_MARKS, found)):
            pixels = jpeg.decode(crop, reduction, marks)
            case = jpeg.height, jpeg.width, crop, reduction, len(marks[0])
            assert np.array_equal(pixels, expected[covering(crop, reduction)]), case


@pytest.mark.skipif(not DATA.is_dir(), reason="needs ../shared/data")
def test_every_real_jpeg(core):
    rng = np.random.default_rng(0)
    files = [path for path in sorted(DATA.rglob("*")) if path.suffix.lower() in (".jpg", ".jpeg") and path.is_file()]
    baseline = decoded = 0
    for data in (file.read_bytes() for file in files):
        *_, is_baseline = core.probe_jpeg(np.frombuffer(data, np.uint8)) or [False]
        baseline += is_baseline
        if is_baseline and not Jpeg(core, data).is_refused():
            decoded += 1
            assert_crops_match(core, data, rng, 2, reductions=(1, int(rng.choice(REDUCTIONS[1:]))))
    assert baseline > 0.8 * len(files) and decoded > 0.99 * baseline


@pytest.mark.parametrize("subsampling", ["4:4:4", "4:2:2", "4:2:0", "grey"])
def test_optimised_tables_restart_markers_and_odd_sizes(core, subsampling):
    rng = np.random.default_rng(1)
    for restarts, optimize, quality in itertools.product(RESTARTS, (False, True), (15, 100)):
        pixels = picture(*rng.integers(130, 260, 2), seed=quality)
        options = {"optimize": optimize, "quality": quality, **restarts}
        if subsampling == "grey":
            data = encoded(pixels[..., 0], **options)
        else:
            data = encoded(pixels, subsampling=subsampling, **options)
        assert Jpeg(core, data).find_marks(300) is not NO_MARKS
        assert_crops_match(core, data, rng, 4)


@pytest.mark.parametrize(("across", "down"), [(1, 1), (2, 1), (1, 2), (2, 2), (4, 1), (1, 4)])
def test_every_sampling_at_every_small_size(core, across, down):
    rng = np.random.default_rng(2)
    for height, width in [*itertools.product((1, 2, 3, 8, 15, 16, 17, 34), range(1, 36)), (201, 233)]:
        data = with_sampling(height, width, across, down)
        assert_crops_match(core, data, rng, 2)


@pytest.mark.parametrize("subsampling", [0, 1, 2])
@pytest.mark.parametrize("most_marks", [1, 7, 10_000])
def test_full_blocks_which_have_no_end_code(core, subsampling, most_marks):
    data = encoded(noise(150, 330), quality=100, subsampling=subsampling)
    assert_crops_match(core, data, np.random.default_rng(3), 10, most_marks=most_marks)


@pytest.mark.parametrize("optimize", [False, True])
def test_flat_areas_where_guessed_streams_never_fall_into_step(core, optimize):
    pixels = np.full((1500, 2000, 3), 255, np.uint8)
    pixels[700:760, 900:1100] = noise(60, 200)
    assert_crops_match(
        core, encoded(pixels, optimize=optimize, subsampling=0), np.random.default_rng(4), 6, reductions=(8,)
    )


@pytest.mark.parametrize("quality", [1, 50, 100])
def test_the_sharpest_contrasts_are_not_doubted(core, quality):
    pixels = np.where(noise(64, 64) < 128, 0, 255).astype(np.uint8)[..., 0]
    assert_crops_match(core, encoded(pixels, quality=quality), np.random.default_rng(5), 2)


def test_coefficients_that_no_picture_has_are_left_to_the_library(core):
    data = encoded(noise(32, 32), quality=100)
    quantisers = data.index(b"\xff\xdb") + 5
    jpeg = Jpeg(core, data[:quantisers] + bytes([200] * 64) + data[quantisers + 64 :])
    assert all(jpeg.decode(jpeg.whole, reduction) is None for reduction in REDUCTIONS)


@pytest.mark.parametrize("options", [{"progressive": True}, {"keep_rgb": True}])
def test_other_kinds_are_left_to_the_library(core, options):
    data = encoded(picture(120, 120), **options)
    assert Jpeg(core, data).is_refused()


def test_restart_markers_spare_the_walk_through_what_lies_above(core):
    data = encoded(picture(240, 240), restart_marker_rows=1, subsampling=0)
    first_restart = data.index(b"\xff\xd0", data.index(b"\xff\xda"))
    jpeg = Jpeg(core, data[: first_restart - 20] + data[first_restart:])
    assert np.array_equal(jpeg.decode((160, 200, 80, 120)), by_pillow(data)[160:200, 80:120])
    assert jpeg.is_refused()


@pytest.mark.parametrize("options", RESTARTS[:2])
def test_data_that_stops_before_the_end_marker_is_refused(core, options):
    data = encoded(picture(240, 320), **options)
    data = data[: len(data) // 2] + b"\xff\xd9"
    assert Jpeg(core, data).is_refused()


@pytest.mark.parametrize("options", RESTARTS[:2])
def test_a_damaged_scan_gives_pillow_s_pixels_or_none(core, options):
    rng = np.random.default_rng(6)
    original = np.frombuffer(encoded(picture(160, 200), quality=95, **options), np.uint8)
    decoded = 0
    for _ in range(200):
        data = original.copy()
        data[rng.integers(len(data) // 8, len(data) - 2, 2)] = rng.integers(256, size=2)
        jpeg = Jpeg(core, data)
        crop = any_crop(jpeg, rng)
        plain, marked = (jpeg.decode(crop, 1, marks) for marks in (NO_MARKS, jpeg.find_marks(50)))
        assert (plain is None) == (marked is None)
        if plain is not None:
            expected = by_pillow(data.tobytes())[covering(crop)]
            assert np.array_equal(plain, expected) and np.array_equal(marked, expected)
            decoded += 1
    assert decoded > 50


def test_wrong_marks_do_no_harm(core):
    rng = np.random.default_rng(7)
    jpeg = Jpeg(core, encoded(picture(160, 200)))
    for spacing, bits in itertools.product((-1, 0, 1, 5, 2**31 - 1), (40, 52, 63)):
        for _ in range(10):
            jpeg.decode(any_crop(jpeg, rng), 1, (rng.integers(-1, 2**bits - 1, 100), spacing))
