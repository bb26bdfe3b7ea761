"""The fuzzer's first inputs. Each check's source says what its inputs look like."""

import io
import itertools
import struct

import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

LUMA_SAMPLING_AT = 11  # bytes after the start of a frame's marker


def photograph(rng, height, width, grain):
    smooth = Image.fromarray(rng.integers(0, 256, (4, 5, 3), np.uint8)).resize((width, height), Image.BICUBIC)
    pixels = np.asarray(smooth) + rng.integers(-grain, grain + 1, (height, width, 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def jpeg(image, **options):
    image.save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


def with_16_bit_quantisers(file):
    start = file.index(b"\xff\xdb")
    values_at = start + 5  # after the marker, the length, and the table's precision and number
    segment = struct.pack(">HHB64H", 0xFFDB, 3 + 128, 0x10, *file[values_at : values_at + 64])
    return file[:start] + segment + file[values_at + 64 :]


def jpegs(rng):
    # The largest are long enough for the decoder to split them among several streams.
    pictures = [(1, 1, 0), (9, 3, 255), (21, 37, 255), (64, 48, 0), (120, 200, 12), (300, 90, 40), (330, 420, 1)]
    settings = [
        {},
        {"quality": 100},
        {"quality": 90, "optimize": True},
        {"quality": 3, "optimize": True},
        {"restart_marker_blocks": 3},
        {"restart_marker_rows": 1},
    ]
    for picture, options in itertools.product(pictures, settings):
        yield jpeg(photograph(rng, *picture).convert("L"), **options)
        for subsampling in (0, 1, 2):
            yield jpeg(photograph(rng, *picture), subsampling=subsampling, **options)

    image = photograph(rng, 64, 64, 12)
    yield jpeg(image, progressive=True)
    yield jpeg(image, keep_rgb=True)
    yield jpeg(image.convert("CMYK"))
    yield with_16_bit_quantisers(jpeg(image))
    yield jpeg(image, comment="a comment", icc_profile=bytes(40), xmp=b'<x tiff:Orientation="1"/>')
    for orientation, endian in itertools.product((1, 6), "<>"):
        exif = Image.Exif()
        exif.endian = endian
        exif[0x0112] = orientation
        yield jpeg(image, exif=exif)
    # Pillow writes neither 4:4:0 nor 4:1:1, but their MCUs have as many blocks as those of 4:2:2 and 4:2:0.
    for subsampling, factors in ((1, 0x12), (2, 0x41), (2, 0x14)):
        file = bytearray(jpeg(image, subsampling=subsampling))
        file[file.index(b"\xff\xc0") + LUMA_SAMPLING_AT] = factors
        yield file


def chunk(name, body=b""):
    return struct.pack(">I", len(body)) + name + body + bytes(4)


def pngs(rng):
    colour_types = [(0, 1), (2, 3), (3, 1), (4, 2), (6, 4)]
    for (colour_type, channels), (height, width) in itertools.product(colour_types, [(1, 1), (9, 2), (13, 37)]):
        rows = rng.integers(0, 256, (height, 1 + width * channels), np.uint8)
        rows[:, 0] = rng.integers(0, 5, height)
        header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, colour_type, 0, 0, 0))
        palette = chunk(b"PLTE", rng.bytes(30))
        data = chunk(b"IDAT", b"\x78\x01") + chunk(b"IDAT", rows.tobytes())
        yield b"\x89PNG\r\n\x1a\n" + header + palette + chunk(b"tEXt", b"Title\0") + data + chunk(b"IEND")


def masks(rng):
    for (height, width), level in itertools.product([(1, 1), (7, 5), (60, 90), (254, 255)], (0, 128, 255)):
        mask = np.asarray(photograph(rng, height, width, 1))[:, :, 0] >= level
        yield bytes([height, width]) + coco_mask.encode(np.asfortranarray(mask, np.uint8))["counts"]


def write_seeds(folder):
    rng = np.random.default_rng(0)
    for kind in (jpegs, pngs, masks):
        for number, seed in enumerate(kind(rng)):
            (folder / f"{kind.__name__}-{number:03}").write_bytes(seed)
