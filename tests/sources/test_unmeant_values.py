"""Files that are legal but easily misread, and names that belong together."""

import io

import numpy as np
import pytest
from PIL import Image, PpmImagePlugin
from support import picture, save, write_tar

import mixfeed as mf
from mixfeed import fields as F
from mixfeed.sources import ImageFolder, MaskFolder, Paired, Tar

ROWS, COLUMNS = np.ogrid[:48, :64]
DISC = ((ROWS - 22) ** 2 + (COLUMNS - 21) ** 2 < 190).astype(np.uint8)


def encoded(pixels, format, **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def test_a_colour_that_has_no_label_is_named(tmp_path):
    save(tmp_path / "a.jpg", picture(48, 64))
    save(tmp_path / "a.png", DISC[..., None] * np.uint8([1, 2, 3]))
    with pytest.raises(mf.SourceError, match=r"colour \(1, 2, 3\)"):
        MaskFolder(tmp_path, tmp_path, colours={"ground": (0, 0, 0)})[0]


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_end_marker_but_nothing_more(tmp_path, progressive):
    whole = encoded(picture(48, 64), "JPEG", progressive=progressive)
    (tmp_path / "a.jpg").write_bytes(whole[:-2])
    assert np.array_equal(ImageFolder(tmp_path)[0]["image"].permute(1, 2, 0), Image.open(io.BytesIO(whole)))
    for end in (-9, whole.rindex(b"\xff\xc4")):  # inside the last scan, and just before it
        (tmp_path / "a.jpg").write_bytes(whole[:end])
        with pytest.raises(mf.SampleError):
            ImageFolder(tmp_path)[0]


def test_a_plugins_format_is_an_image(tmp_path, monkeypatch):
    class Phone(PpmImagePlugin.PpmImageFile):
        pass

    save(tmp_path / "a.jpg", picture(8, 8))
    (tmp_path / "b.heic").write_bytes(encoded(picture(8, 8), "PPM"))
    assert len(ImageFolder(tmp_path, missing="skip")) == 1
    monkeypatch.setitem(Image.EXTENSION, ".heic", "HEIF")
    monkeypatch.setitem(Image.OPEN, "HEIF", (Phone, None))
    assert ImageFolder(tmp_path)[1]["id"] == "b.heic"


def test_pairs_in_one_folder_and_in_two_unicode_forms(tmp_path):
    for name in ("café_sat.png", "cafe\u0301_mask.png"):
        save(tmp_path / name, DISC)
    assert MaskFolder(tmp_path, tmp_path, template="{}_mask", image_template="{}_sat")[0]["id"] == "café_sat.png"
    assert len(Paired(tmp_path, tmp_path, scale=1, template="{}_mask", gt_template="{}_sat")) == 1
    with pytest.raises(mf.SourceError, match="same files"):
        MaskFolder(tmp_path, tmp_path)


def test_captions_beside_images(tmp_path):
    for name in ("café.jpg", "b.png", "c.jpg"):
        save(tmp_path / name, picture(8, 8))
    (tmp_path / "cafe\u0301.txt").write_text("one\r\n")
    (tmp_path / "b.png.TXT").write_bytes("two".encode("utf-16"))
    with pytest.raises(mf.SourceError, match=r"no \.txt file: c\.jpg"):
        ImageFolder(tmp_path, captions=".txt")
    assert [sample["captions"] for sample in ImageFolder(tmp_path, captions=".txt", missing="skip")] == [
        ["two"],
        ["one"],
    ]


def test_named_members_of_a_shard(tmp_path):
    members = {}
    for key in ("s0", "s1"):
        members |= {f"{key}.mask.png": encoded(DISC * 255, "PNG"), f"{key}.image.jpg": encoded(picture(48, 64), "JPEG")}
        members |= {f"{key}.depth.png": encoded(DISC * 7, "PNG"), f"{key}.cls": b"3", f"{key}.alt.txt": b"hi"}
    shard = write_tar(tmp_path / "x[1]{a,b}/s.tar", members)
    with pytest.raises(mf.SourceError, match="several images: depth, image, mask"):
        Tar(shard)
    options = {"image": "image", "mask": "mask.png", "caption": "alt", "fields": {"depth": F.Dense()}}
    sample = Tar(shard.parent / "*.tar", label_map={255: 1}, **options)[1]
    assert (sample["id"], sample["label"], sample["captions"]) == ("s1", 3, ["hi"])
    assert np.array_equal(sample["mask"], DISC) and np.array_equal(sample["depth"], DISC * 7)


def test_dots_in_plain_names_stay_part_of_them(tmp_path):
    names = ["cat.1", "cat.2", "dog.1", "dog.2", "x_jpg.rf.ab12", "x_jpg.rf.cd34"]
    source = Tar(write_tar(tmp_path / "s.tar", {f"{name}.jpg": encoded(picture(8, 8), "JPEG") for name in names}))
    assert [sample["id"] for sample in source] == names


def test_a_label_map_leaves_negative_values_alone(tmp_path):
    save(tmp_path / "images/a.jpg", picture(1, 3))
    save(tmp_path / "masks/a.tif", np.int32([[-1, 0, 1]]))
    source = MaskFolder(tmp_path / "images", tmp_path / "masks", ignore_index=-1, label_map={1: 2})
    assert source[0]["mask"].tolist() == [[-1, 0, 2]]


def test_an_error_that_names_an_option_does_not_blame_the_file(tmp_path):
    for name in "ab":
        save(tmp_path / f"images/{name}.jpg", picture(48, 64))
    mask = save(tmp_path / "masks/a.png", DISC[..., None] * np.uint8([1, 0, 0]))
    save(tmp_path / "masks/b.png", DISC)
    source = MaskFolder(tmp_path / "images", tmp_path / "masks")
    for load in (source.__getitem__, mf.Loader(source, global_batch_size=2).batch):
        with pytest.raises(mf.SampleError, match=r"channel=\.$"):
            load(0)
    mask.write_bytes(b"")
    with pytest.raises(mf.SampleError, match="Mend or remove the file"):
        source[0]
