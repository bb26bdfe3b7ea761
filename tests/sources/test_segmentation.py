"""Cityscapes, mask folders, and masks under geometry."""

import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import picture, run, save, write_streets

import mixfeed as mf
from mixfeed import transforms as T
from mixfeed.sources import Cityscapes, MaskFolder


@pytest.mark.parametrize(
    ("images", "masks", "options"),
    [
        ("leftImg8bit/train", "gtFine/train", {}),
        (
            "leftImg8bit_trainvaltest/leftImg8bit/val",
            "gtFine_trainvaltest/gtFine/val",
            {"split": "val", "ignore_index": 19},
        ),
        ("leftImg8bit/train", "gtCoarse/train", {"mode": "coarse", "ignore_index": -1}),
        (
            "leftImg8bit_trainextra/leftImg8bit/train_extra",
            "gtCoarse/gtCoarse/train_extra",
            {"mode": "coarse", "split": "train_extra"},
        ),
    ],
)
def test_cityscapes_has_torchvision_s_classes_in_every_layout(tmp_path, images, masks, options):
    write_streets(tmp_path / images, tmp_path / masks, 3, kind=masks.split("/")[-2])
    source, ignored = Cityscapes(tmp_path, **options), options.get("ignore_index", 255)
    official = [c for c in torchvision.datasets.Cityscapes.classes if 0 <= c.train_id < 19]
    assert (source.classes, source.colors) == ([c.name for c in official], [c.color for c in official])
    labels = np.vectorize(lambda id: {c.id: c.train_id for c in official}.get(id, ignored))
    for sample, file in zip(source, sorted((tmp_path / masks).glob("*/*labelIds.png")), strict=True):
        assert np.array_equal(sample["mask"], labels(np.asarray(Image.open(file))))
    padded = mf.Loader(source, global_batch_size=1, transform=[T.RandomCrop((70, 130))]).batch(0)
    assert (padded["mask"][0, 64:] == ignored).all() and (padded["mask"][0, :, 128:] == ignored).all()


def test_cityscapes_names_what_is_missing(tmp_path):
    write_streets(tmp_path / "leftImg8bit/train", tmp_path / "gtFine/train", 3)
    with pytest.raises(mf.SourceError, match="no folder gtCoarse/train"):
        Cityscapes(tmp_path, mode="coarse")
    (tmp_path / "gtFine/train/town1/town1_000001_000019_gtFine_labelIds.png").unlink()
    with pytest.raises(mf.SourceError, match=r"town1_000001_000019_leftImg8bit\.png has no match"):
        Cityscapes(tmp_path)


def test_voc_masks_keep_their_indices(data):
    root = data / "voc/VOCdevkit/VOC2012"
    source = MaskFolder(
        root / "JPEGImages", root / "SegmentationClass", names=root / "ImageSets/Segmentation/train.txt"
    )
    assert len(source) == 5
    for sample in source:
        assert np.array_equal(
            sample["mask"], Image.open(root / "SegmentationClass" / sample["id"].replace("jpg", "png"))
        )


@pytest.mark.parametrize("kind", ["palette", "4-bit palette", "grey", "16-bit", "1-bit", "grey as RGB"])
def test_every_kind_of_mask_gives_its_stored_values(tmp_path, kind):
    top = {"16-bit": 40_000, "1-bit": 2, "4-bit palette": 16}.get(kind, 256)
    values = np.random.default_rng(0).integers(0, top, (9, 13))
    mask = Image.fromarray(values.astype({"16-bit": np.uint16, "1-bit": bool}.get(kind, np.uint8)))
    if "palette" in kind:
        mask.putpalette(picture(1, top).tobytes())
    save(tmp_path / "images/a.b.jpg", picture(9, 13))
    (tmp_path / "masks").mkdir()
    (mask.convert("RGB") if "RGB" in kind else mask).save(tmp_path / "masks/a.b_seg.png")

    def labels(**options):
        return MaskFolder(tmp_path / "images", tmp_path / "masks", template="{}_seg", **options)[0]["mask"].numpy()

    assert np.array_equal(labels(), values)
    assert np.array_equal(labels(label_map={1: -7}), np.where(values == 1, -7, values))
    assert np.array_equal(labels(reduce_zero_label=True), np.where(np.isin(values, (0, 255)), 255, values - 1))


@pytest.mark.parametrize(
    ("mask", "words"),
    [(picture(9, 13), "colour picture"), (np.zeros((9, 12), np.uint8), "12 x 9, but its image is 13 x 9")],
)
def test_a_mask_that_cannot_be_right_is_named(tmp_path, mask, words):
    save(tmp_path / "images/a.jpg", picture(9, 13))
    save(tmp_path / "masks/a.png", mask)
    with pytest.raises(mf.MixfeedError, match=rf"masks/a\.png is .*{words}"):
        MaskFolder(tmp_path / "images", tmp_path / "masks")[0]


@given(st.integers(1, 90), st.integers(1, 90))
def test_masks_resample_by_centred_nearest_neighbour(height, width):
    mask = np.arange(32 * 64).reshape(32, 64)
    ours = run((picture(32, 64), mask), [T.Resize((height, width))])["mask"][0].numpy()
    for found, size, count in ((ours[:, 0] // 64, 32, height), (ours[0] % 64, 64, width)):
        assert abs(found + 0.5 - (np.arange(count) + 0.5) * size / count).max() <= 0.5 + 1e-9


def test_a_crop_avoids_windows_that_one_class_fills():
    mask = np.zeros((20, 100), np.uint8)
    mask[:, 50:], mask[:4] = 1, 255

    def share_of_lopsided(**options):
        masks = run({"image": picture(20, 100), "mask": mask}, [T.RandomCrop(20, **options)], 300)["mask"][:, 4:]
        return ((masks.float().mean(dim=(1, 2)) - 0.5).abs() >= 0.25).float().mean()

    assert share_of_lopsided() == pytest.approx(72 / 81, abs=0.06)
    assert share_of_lopsided(max_class_share=0.75) == pytest.approx((72 / 81) ** 11, abs=0.08)


def test_random_scale_is_uniform_and_batch_padding_is_ignored():
    batch = run((picture(20, 40), np.ones((20, 40), np.uint8)), [T.RandomScale((0.5, 2))], 200)
    widths = batch["size"][:, 1].float()
    assert 20 <= widths.min() < 23 and 76 < widths.max() < 80 and widths.mean() == pytest.approx(49.5, abs=4)
    assert torch.equal((batch["mask"] != 255).sum(dim=(1, 2)), batch["size"].prod(dim=1))
