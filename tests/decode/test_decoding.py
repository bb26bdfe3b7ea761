"""The fast decoders against Pillow, whole and by windows, on sound and on damaged files."""

import contextlib
import io
import random
import struct
import zlib
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from support import cut_out, picture, python, save

import mixfeed as mf
from mixfeed import transforms as T
from mixfeed._base.errors import BadFile
from mixfeed._decode import pillow
from mixfeed._decode.encoded import EncodedPicture
from mixfeed._decode.picture import Undecodable


def opened(data, labels=False):
    return EncodedPicture(np.frombuffer(data, np.uint8).copy(), "file", labels)


def encoded(pixels, format, mode="RGB", **options):
    Image.fromarray(pixels).convert(mode).save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def without_pillow():
    return mock.patch.object(pillow, "decode", side_effect=AssertionError("the file went to Pillow"))


def assert_windows_match(data, expected, rng):
    height, width, _ = expected.shape
    for _ in range(4):
        top, right = rng.integers(height), rng.integers(1, width + 1)
        bottom = rng.integers(top + 1, height + 1)
        crop = int(top), int(bottom), int(rng.integers(right)), int(right)
        assert np.array_equal(cut_out(opened(data).patch(*crop), *crop), expected[top:bottom, crop[2] : right])


@pytest.mark.filterwarnings("ignore:Palette images")
def test_every_real_format_gives_pillow_s_rgb_or_a_clear_error(data):
    source, rng, refused = mf.sources.ImageFolder(data / "formats"), np.random.default_rng(0), set()
    assert len(source) == sum("LICENSE" not in file.name for file in (data / "formats").glob("*/*"))
    for index in range(len(source)):
        try:
            sample = source[index]
        except mf.SampleError as error:
            assert "not an image in a format that Pillow reads" in str(error)
            refused.add(error.file.rsplit("/", 1)[1])
            continue
        file = data / "formats" / sample["id"]
        image = ImageOps.exif_transpose(Image.open(file))
        if image.mode.startswith("I"):
            image = Image.fromarray((np.asarray(image) // 256).astype(np.uint8))
        if file.name == "tm3n3p02.png" or file.name.startswith("gopher-doc.with-alpha"):  # drawn in alpha alone
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        assert np.array_equal(sample["image"].permute(1, 2, 0), image.convert("RGB")), file
        assert_windows_match(file.read_bytes(), np.asarray(image.convert("RGB")), rng)
    assert refused <= {"testorig12.jpg", "hpredict_cmyk.tiff", "rgb32f_color.tiff"}


kinds = st.one_of(
    st.builds(
        dict, format=st.just("JPEG"), subsampling=st.integers(0, 2), restart_marker_blocks=st.sampled_from([0, 5])
    ),
    st.builds(dict, format=st.just("JPEG"), mode=st.sampled_from(["L", "RGB"]), progressive=st.booleans()),
    st.builds(
        dict, format=st.just("PNG"), mode=st.sampled_from(["RGB", "RGBA", "L", "LA", "P"]), optimize=st.booleans()
    ),
)


@given(st.integers(17, 300), st.integers(17, 300), kinds)
def test_ordinary_files_take_the_fast_path_and_any_window_is_pillow_s(height, width, options):
    data = encoded(picture(height, width), **options)
    expected = np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))
    with without_pillow():
        assert_windows_match(data, expected, np.random.default_rng(width))


@given(st.integers(1, 1200), st.integers(1, 1200))
def test_a_mask_that_inflates_a_thousandfold_takes_the_fast_path(height, width):
    mask = np.full((height, width), 7, np.uint8)
    with without_pillow():
        assert np.array_equal(opened(encoded(mask, "PNG", "L"), labels=True).whole(), mask)


def test_a_png_s_patch_outlives_the_next():
    pixels = picture(20, 30)
    first, second = (opened(encoded(each, "PNG")).patch(0, 20, 0, 30) for each in (pixels, ~pixels))
    assert np.array_equal(first.pixels, pixels) and np.array_equal(second.pixels, ~pixels)


@given(st.sampled_from(["JPEG", "PNG"]), st.floats(0, 0.995))
def test_a_truncated_file_is_an_error_wherever_the_crop_lies(format, share):
    data = encoded(picture(90, 60), format)
    with pytest.raises(BadFile):
        opened(data[: int(len(data) * share)]).patch(0, 1, 0, 1)


@given(st.floats(0, 0.9999))
def test_any_changed_byte_of_a_png_is_an_error_wherever_the_crop_lies(place):
    data = bytearray(encoded(picture(90, 60), "PNG"))
    data[int(len(data) * place)] ^= 4
    with pytest.raises(BadFile):
        opened(bytes(data)).patch(0, 1, 0, 1)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied(tmp_path, format, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    file = save(tmp_path / "a.jpg", picture(20, 30), format=format, exif=exif)
    source = mf.sources.ImageFolder(tmp_path)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(file.read_bytes())))
    assert expected.size == ((30, 20) if orientation < 5 else (20, 30))
    assert np.array_equal(source[0]["image"].permute(1, 2, 0), expected)
    assert source.sizes.tolist() == [[expected.height, expected.width]]


def with_checksums_mended(data):
    """Without this, damage would seldom get past the checksums to the code behind them."""
    at = 8
    while at + 12 <= len(data) and (end := at + 8 + struct.unpack_from(">I", data, at)[0]) + 4 <= len(data):
        data[end : end + 4] = struct.pack(">I", zlib.crc32(data[at + 4 : end]))
        at = end + 4
    return data


def damaged(original, rng):
    data = bytearray(original)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(min(len(data), rng.choice([40, 700, 10**6])) or 1)
        value = rng.choice([0, 1, 2, 3, 4, 255, rng.randrange(256)])
        data[at : at + rng.choice([0, 1, 1, 1, 1, 4, 10**6])] = bytes([value] * rng.choice([0, 1, 1, 1, 1, 2]))
    return bytes(with_checksums_mended(data) if data[1:4] == b"PNG" else data)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "options",
    [
        *({"format": "PNG", "mode": mode} for mode in ("RGB", "RGBA", "L", "LA", "P")),
        {"format": "PNG", "mode": "P", "compress_level": 0},
        {"format": "JPEG"},
        {"format": "JPEG", "progressive": True},
        {"format": "JPEG", "restart_marker_rows": 1},
        {"format": "JPEG", "mode": "L", "xmp": b'<x tiff:Orientation="1"/>'},
    ],
)
def test_a_damaged_file_is_an_error_or_gives_pillow_s_pixels(options):
    original, rng, compared = encoded(picture(21, 37), **options), random.Random(0), 0
    for _ in range(500):
        data, labels = damaged(original, rng), rng.random() < 0.2
        with contextlib.suppress(BadFile, Undecodable):
            file = opened(data, labels)
            if file.height * file.width > 10**6:
                continue
            top, bottom = sorted(rng.sample(range(file.height + 1), 2))
            left, right = sorted(rng.sample(range(file.width + 1), 2))
            pixels = cut_out(file.patch(top, bottom, left, right), top, bottom, left, right)
            expected = pillow.decode(data, 1, pillow.to_labels if labels else pillow.to_rgb)
            assert np.array_equal(pixels, expected[top:bottom, left:right]), data
            compared += 1
    assert compared > 5


def test_files_are_decoded_where_nothing_can_be_written(tmp_path, photos):
    # Permissions do not bind root, so every folder that a cache could go in is blocked by a file.
    (blocked := tmp_path / "home").touch()
    code = f"import mixfeed as mf; print(int(mf.sources.ImageFolder({str(photos)!r})[0]['image'].sum()))"
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "MIXFEED_CACHE_DIR"], str(blocked))
    done = python("-c", code, cwd=tmp_path, env=homes)
    assert int(done.stdout) == mf.sources.ImageFolder(photos)[0]["image"].sum()


def test_a_one_pixel_checkerboard_shrinks_to_grey():
    board = (np.indices((448, 448)).sum(axis=0) % 2 * 255).astype(np.uint8)
    shrunk = mf.Loader([board], global_batch_size=1, transform=[T.Resize(100)]).batch(0)["image"]
    assert shrunk.min() >= 125 and shrunk.max() <= 130
