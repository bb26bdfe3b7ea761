"""PNG's chunks and filters against Pillow, on files written here so that any filter may follow any other."""

import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

SIGNATURE = b"\x89PNG\r\n\x1a\n"
GREY, RGB, INDEXED, GREY_ALPHA, RGBA = 0, 2, 3, 4, 6
CHANNELS = {GREY: 1, RGB: 3, INDEXED: 1, GREY_ALPHA: 2, RGBA: 4}


def chunk(name, body=b""):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def header(height=2, width=2, colour_type=GREY, depth=8, interlacing=0):
    return chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, interlacing))


def png(*chunks):
    return SIGNATURE + b"".join(chunks) + chunk(b"IEND")


def read(core, file):
    stream = np.empty(len(file), np.uint8)
    return core.read_png(np.frombuffer(file, np.uint8), stream), stream


def decoded(core, file, top, shape, piece_size=1 << 16):
    chunks, stream = read(core, file)
    inflated = zlib.decompress(stream[: chunks.stream_size])
    rows = core.PngRows(chunks, top, pixels := np.empty(shape, np.uint8))
    for start in range(0, rows.missing, piece_size):
        assert rows.feed(inflated[start : start + piece_size])
    assert rows.missing == 0
    return pixels


DATA = chunk(b"IDAT", zlib.compress(bytes(6)))
PALETTE = chunk(b"PLTE", bytes(6))


@pytest.mark.parametrize("colour_type", CHANNELS)
@given(st.integers(1, 21), st.integers(1, 70), st.sets(st.integers(0, 4), min_size=1), st.integers(1, 400))
def test_any_patch_of_any_filters_is_pillow_s(core, colour_type, height, width, filters, piece_size):
    rng = np.random.default_rng([height, width, piece_size])
    rows = rng.integers(0, 256, (height, 1 + width * CHANNELS[colour_type]), np.uint8)
    rows[:, 0] = rng.choice(sorted(filters), height)
    stream = zlib.compress(rows.tobytes())
    data = [chunk(b"IDAT", stream[start : start + piece_size]) for start in range(0, len(stream), piece_size)]
    palette = [chunk(b"PLTE", rng.bytes(3 * 200))] * (colour_type == INDEXED)
    file = png(header(height, width, colour_type), *palette, *data)
    top, bottom = sorted(rng.choice(height + 1, 2, replace=False).tolist())
    right = int(rng.integers(1, width + 1))

    expected = Image.open(io.BytesIO(file)).crop((0, top, right, bottom))
    assert np.array_equal(decoded(core, file, top, (bottom - top, right, 3), piece_size), expected.convert("RGB"))
    if CHANNELS[colour_type] == 1:
        assert np.array_equal(decoded(core, file, top, (bottom - top, right, 1), piece_size)[:, :, 0], expected)


def test_paeth_s_predictor_breaks_ties_as_pillow_does(core):
    rows = np.random.default_rng(0).integers(-3, 4, (300, 1 + 3 * 300)).astype(np.uint8)
    rows[:, 0] = 4
    file = png(header(300, 300, RGB), chunk(b"IDAT", zlib.compress(rows.tobytes(), 0)))
    assert np.array_equal(decoded(core, file, 0, (300, 300, 3)), Image.open(io.BytesIO(file)))


@given(st.lists(st.binary(max_size=300), max_size=5))
def test_the_checksum_is_that_of_sound_chunks(core, bodies):
    file = png(header(), *[chunk(b"prIv", body) for body in bodies], DATA)
    chunks, _ = read(core, file + b"what follows the end is ignored")
    assert chunks.is_ordinary
    assert (chunks.end, chunks.checksum) == (len(file), zlib.crc32(file[len(SIGNATURE) :]))


def test_a_file_cut_anywhere_is_truncated(core):
    file = png(header(), DATA)
    assert all(read(core, file[:length])[0] is None for length in range(len(file)))


UNUSUAL = {
    "no header": [DATA],
    "two headers": [header(), header(), DATA],
    "a short header": [chunk(b"IHDR", bytes(12)), DATA],
    "no width": [header(width=0), DATA],
    "a vast width": [header(width=2**32 - 1), DATA],
    "16 bits": [header(depth=16), DATA],
    "interlacing": [header(interlacing=1), DATA],
    "an unknown colour type": [header(colour_type=5), DATA],
    "no palette": [header(colour_type=INDEXED), DATA],
    "a late palette": [header(colour_type=INDEXED), DATA, PALETTE],
    "a long palette": [header(colour_type=INDEXED), chunk(b"PLTE", bytes(771)), DATA],
    "no data": [header()],
    "scattered data": [header(), DATA, chunk(b"prIv"), DATA],
    "no zlib header": [header(), chunk(b"IDAT", bytes(9))],
    "animation": [header(), chunk(b"acTL", bytes(8)), DATA],
    "EXIF": [header(), DATA, chunk(b"eXIf")],
    "XMP": [header(), chunk(b"iTXt", b"XML:com.adobe.xmp"), DATA],
}


@pytest.mark.parametrize("oddity", UNUSUAL)
def test_an_unusual_file_is_refused(core, oddity):
    chunks, _ = read(core, png(*UNUSUAL[oddity]))
    assert not chunks.is_ordinary
    with pytest.raises(ValueError, match="unusual"):
        core.PngRows(chunks, 0, np.empty((1, 1, 3), np.uint8))


def test_an_unknown_filter_is_refused(core):
    chunks, _ = read(core, png(header(), DATA))
    assert not core.PngRows(chunks, 0, np.empty((2, 2, 3), np.uint8)).feed(bytes([0, 0, 0, 5, 0, 0]))


@pytest.mark.parametrize(
    "top, shape",
    [(-1, (1, 1, 3)), (1, (2, 1, 3)), (2**31 - 1, (1, 1, 3)), (0, (1, 3, 3)), (0, (0, 1, 3)), (0, (1, 1, 1))],
)
def test_a_patch_that_does_not_fit_is_an_error(core, top, shape):
    chunks, _ = read(core, png(header(colour_type=RGB), DATA))
    with pytest.raises(ValueError):
        core.PngRows(chunks, top, np.empty(shape, np.uint8))
