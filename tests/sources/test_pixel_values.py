"""Deep, transparent and many-paged images give what they show, or an error."""

import struct

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from support import picture, save

import mixfeed as mf
from mixfeed import transforms as T
from mixfeed.sources import Arrays, Dataset, ImageFolder

RAMP = np.linspace(0, 1, 256)[None].repeat(8, axis=0)
LEVELS = list(range(256))


def first_batch(source, *chain):
    return mf.Loader(source, global_batch_size=1, transform=list(chain), num_workers=0).batch(0)


@pytest.mark.parametrize(
    ("dtype", "black", "white"), [("uint16", 0, 4095), ("int32", -1000, 3000), ("float32", 0, 1.2), ("float32", 0, 255)]
)
def test_an_unusual_range_must_be_named(tmp_path, dtype, black, white):
    save(tmp_path / "a.tif", (black + RAMP * (white - black)).astype(dtype))
    for load in (lambda source: source[0], lambda source: mf.Loader(source.select([0]), global_batch_size=1)):
        with pytest.raises(mf.SourceError, match="value_range="):
            load(ImageFolder(tmp_path))
    assert ImageFolder(tmp_path, value_range=(black, white))[0]["image"][0, 0].tolist() == LEVELS


@pytest.mark.parametrize("ending", ["png", "tif"])
def test_twelve_bits_in_colour(tmp_path, ending):
    cv2 = pytest.importorskip("cv2")
    cv2.imwrite(str(tmp_path / f"a.{ending}"), (np.dstack([RAMP * 0, 1 - RAMP, RAMP]) * 4095).astype(np.uint16))
    with pytest.raises(mf.SourceError, match=r"value_range=\(0, 4095\)"):
        ImageFolder(tmp_path)[0]
    assert ImageFolder(tmp_path, value_range=(0, 4095))[0]["image"][:, 0].tolist() == [LEVELS, LEVELS[::-1], [0] * 256]


def test_a_source_has_one_scale_and_a_file_outside_it_is_bad(tmp_path):
    for number in range(16):
        save(tmp_path / f"{number:02}.tif", (RAMP * (1.2 if number == 1 else 1)).astype(np.float32))
    assert ImageFolder(tmp_path)[0]["image"][0, 0].tolist() == LEVELS
    with pytest.raises(mf.SampleError, match=r"01\.tif.*1\.2.*value_range="):
        ImageFolder(tmp_path)[1]


def test_dark_pil_images_are_judged_together():
    dark, bright = (Image.fromarray((RAMP * white).astype(np.uint16)) for white in (4095, 65535))
    with pytest.raises(mf.SampleError, match="nearly black"):
        first_batch([dark, dark], T.ToFloat())
    assert first_batch(mf.Part([dark, bright], shuffle=False), T.CenterCrop((8, 256)))["image"].max() == 15
    assert first_batch(Dataset([{"image": dark}], fields={"image": mf.fields.Image()}))["image"].dtype == torch.uint16


@pytest.mark.parametrize(("ink", "ground"), [(0, 255), (255, 0)])
@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_a_drawing_in_alpha_lies_on_a_ground_that_shows_it(tmp_path, mode, ink, ground):
    alpha = np.zeros((16, 16), np.uint8)
    alpha[:4] = 255
    Image.fromarray(np.dstack([alpha * 0 + ink] * 3 + [alpha])).convert(mode).save(tmp_path / "a.png")
    assert np.array_equal(ImageFolder(tmp_path)[0]["image"][0], np.where(alpha, ink, ground))
    assert first_batch(ImageFolder(tmp_path), T.CenterCrop(4))["image"].unique().tolist() == [ground]


def test_a_stack_is_a_bad_file_but_a_thumbnail_is_passed_over(tmp_path):
    page = Image.fromarray(picture(16, 16))
    page.save(tmp_path / "a.tif", save_all=True, append_images=[page.resize((4, 4))])
    page.save(tmp_path / "b.tif", save_all=True, append_images=[ImageOps.flip(page)])
    assert np.array_equal(ImageFolder(tmp_path)[0]["image"].permute(1, 2, 0), page)
    with pytest.raises(mf.SampleError, match="several pages"):
        ImageFolder(tmp_path)[1]


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_an_orientation_in_xmp_alone_turns_nothing(tmp_path, mode):
    Image.fromarray(picture(8, 16)).convert(mode).save(path := tmp_path / "a.jpg")
    xmp = b'http://ns.adobe.com/xap/1.0/\0<rdf:Description tiff:Orientation="6"/>'
    path.write_bytes(b"\xff\xd8\xff\xe1" + struct.pack(">H", len(xmp) + 2) + xmp + path.read_bytes()[2:])
    assert ImageFolder(tmp_path)[0]["image"].shape == (3, 8, 16)


def test_floats_up_to_255_are_not_normalised_as_if_up_to_1():
    floats = picture(8, 8).astype(np.float32)
    with pytest.raises(mf.SourceError, match="divide by 255"):
        Arrays(floats[None])
    with pytest.raises(mf.SampleError, match="Divide it by 255"):
        first_batch([floats], T.Normalize(0.5, 0.5))
    assert first_batch([floats], T.Normalize(0, 255))["image"].max() == pytest.approx(floats.max() / 255)
    declared = Dataset([{"image": floats}], fields={"image": mf.fields.Image()})
    assert first_batch(declared, T.Normalize(0, 1))["image"].max() == pytest.approx(floats.max())


def test_only_an_opaque_fourth_channel_is_dropped():
    bands = np.dstack([picture(8, 8), np.full((8, 8), 255, np.uint8)])
    assert first_batch([bands], T.Normalize())["image"].shape[1] == 3
    bands[0, 0, 3] = 9
    with pytest.raises(mf.SampleError, match=r"fields\.Image\(\)"):
        first_batch([bands], T.Normalize())


def test_a_mapped_file_that_is_saved_again_is_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((64, 32, 32, 3), np.uint8))
    source = Arrays(tmp_path / "a.npy")
    np.save(tmp_path / "a.npy", np.ones((2, 32, 32, 3), np.uint8))
    with pytest.raises(mf.SourceError, match="has changed"):
        source[63]
