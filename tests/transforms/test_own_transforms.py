"""Transforms and kinds that users write, on public names alone."""

import random

import albumentations as A
import numpy as np
import pytest
import torch
from PIL import Image
from support import picture, plain, run
from torchvision.transforms import v2

import mixfeed as mf
from mixfeed import fields as F
from mixfeed import transforms as T

IMAGE = picture(40, 60)
ITEM = {"image": IMAGE, "boxes": [[4, 4, 20, 20], [40, 10, 56, 30]], "classes": [1, 2], "label": 7}


class Do(T.Transform):
    def __init__(self, action):
        self.action = action

    def apply(self, sample, draw):
        return self.action(sample)


class Headings(F.Points):
    def to_points(self, value):
        return np.stack([np.full_like(value, 16), value + 16], axis=1)

    def from_points(self, value, points, motion):
        return points[:, 1] - points[:, 0]


class Disparity(F.Raster):
    fill = -1

    def map_values(self, values, matrix):
        values *= matrix[0, 0]
        return values

    def prepare(self, values):
        values /= 2
        return values


def load(source, chain, **options):
    return mf.Loader(source, global_batch_size=2, transform=chain, **options).batch(0)


@pytest.mark.parametrize(
    ("action", "built_in"),
    [
        (lambda sample: sample.crop(np.int64(10), np.float32(20), 20, 20), T.CenterCrop(20)),
        (lambda sample: sample.crop(-2, -2, 44, 64, fill=[9, 8, 7]), T.Pad(2, fill=(9, 8, 7))),
        (lambda sample: sample.crop(-2, -2, 44, 64, padding_mode="reflect"), T.Pad(2, padding_mode="reflect")),
        (lambda sample: sample.resize(13, 17, "bicubic"), T.Resize((13, 17), "bicubic")),
        (lambda sample: sample.warp([[-1, 0, 60], [0, -1, 40]]), T.RandomRotation((180, 180))),
        (lambda sample: sample.recolour("solarize", 100), T.RandomSolarize(100, p=1)),
        (lambda sample: sample.__setitem__("image", 255 - sample["image"]), T.RandomSolarize(0, p=1)),
    ],
)
def test_a_sample_s_methods_do_what_the_built_ins_do(action, built_in):
    torch.testing.assert_close(*({**run(ITEM, [step]), "source": 0} for step in (Do(action), built_in)))


def test_a_transform_sees_the_fields_where_the_earlier_ones_have_left_them():
    def keep_the_left(sample):
        assert sample.size == (20, 30) and sample.affine.tolist() == [[-0.5, 0, 30], [0, 0.5, 0]]
        assert sample.boxes.tolist() == sample["boxes"].tolist() == [[20, 2, 28, 10], [2, 5, 10, 15]]
        expected = Image.fromarray(IMAGE[:, ::-1]).resize((30, 20), Image.BILINEAR)
        assert abs(sample["image"].transpose(1, 2, 0).astype(int) - expected).max() <= 1
        sample.keep_objects(sample.boxes[:, 0] < 15)
        sample["label"] += 1
        sample["count"] = len(sample["classes"])

    batch = run(ITEM, [T.Resize(20), T.RandomHorizontalFlip(1), Do(keep_the_left)])
    assert plain([batch["classes"][0], batch["label"], batch["count"]]) == plain([*map(torch.tensor, ([2], [8], [1]))])


def test_objects_can_be_put_in_another_order():
    assert run(ITEM, [Do(lambda sample: sample.keep_objects([1, 0]))])["classes"][0].tolist() == [2, 1]


def test_a_transform_of_one_s_own_keeps_the_fast_path(photos, monkeypatch):
    monkeypatch.setattr("mixfeed._batch.feed.seed_generators", None)  # which only code that sees pixels needs
    assert load(mf.sources.ImageFolder(photos), [Do(lambda sample: sample.crop(0, 0, 8, 8))])["image"].shape[2:] == (
        8,
        8,
    )


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (lambda sample: sample.crop(0, 0, 20, sample.size[1] / 7), "whole numbers"),
        (lambda sample: sample.resize(0, 5), "at least one pixel"),
        (lambda sample: sample.resize(5, 5, "cubic"), "bicubic"),
        (lambda sample: sample.warp(np.zeros((2, 3))), "inverted"),
        (lambda sample: sample.recolour("solarise", 3), "solarize"),
        (lambda sample: sample.recolour("hsv", 0.2), "takes 3 numbers"),
        (lambda sample: sample["classes"].__iadd__(1), "read-only"),
        (lambda sample: sample.__setitem__("image", sample["image"][:, :9]), "must keep its size"),
        (lambda sample: sample.copy(), "return nothing"),
        (lambda sample: sample.keep_objects([True]), "each of the 2 objects"),
        (lambda sample: sample["box"], "Did you mean 'boxes'"),
        (lambda sample: sample.crop(0, random.randrange(9), 8, 8), "global random generators"),
        (lambda sample: sample.crop(0, int(torch.randint(9, ())), 8, 8), "global random generators"),
    ],
)
def test_a_transform_s_mistake_is_explained(action, words):
    with pytest.raises(mf.MixfeedError, match=words):
        run(ITEM, [Do(action)])


@pytest.mark.parametrize(
    "chain",
    [
        [T.RandomHorizontalFlip(1), T.Resize((20, 30)), T.Pad(2)],
        [T.RandomHorizontalFlip(1), lambda sample: sample, T.Resize((20, 30)), T.ColorJitter(0.1), T.Pad(2)],
        [v2.Compose([v2.RandomHorizontalFlip(1), v2.Resize((20, 30)), v2.Pad(2)])],
        [A.Compose([A.HorizontalFlip(p=1), A.Resize(20, 30), A.Pad(2)])],
    ],
)
def test_every_library_moves_a_kind_through_its_family(chain):
    item = {
        **ITEM,
        "heading": [[2, 4], [6, 0]],
        "disparity": np.full((40, 60), 6, np.float32),
        "mask": IMAGE[..., 0] % 9,
    }
    batch = load(mf.sources.Dataset([item], {"heading": Headings(), "disparity": Disparity()}), chain)
    np.testing.assert_allclose(batch["heading"][0], [[-1, 2], [-3, 0]], atol=1e-4)
    np.testing.assert_allclose(batch["disparity"][0], np.pad(np.full((20, 30), -1.5), 2, constant_values=-1))
    assert (batch["mask"][0] == 255).sum() == 24 * 34 - 20 * 30


def test_points_with_a_third_column_are_refused():
    with pytest.raises(mf.SampleError, match=r"array of x and y, not \(2, 3\)"):
        load(mf.sources.Dataset([{**ITEM, "centres": [[1, 2, 1], [3, 4, 1]]}], {"centres": F.Points()}), [T.Pad(1)])


def test_values_that_change_cannot_follow_a_map_that_is_not_affine():
    source = mf.sources.Dataset([{"image": IMAGE, "disparity": np.ones((40, 60))}], {"disparity": Disparity()})
    with pytest.raises(mf.SampleError, match="no affine map"):
        load(source, [v2.RandomPerspective(0.9, p=1)])


@pytest.mark.parametrize("crop", [T.CenterCrop(20), v2.CenterCrop(20)])
def test_an_object_whose_mask_is_cut_off_goes_but_one_that_had_no_mask_stays(crop):
    masks = np.zeros((3, 40, 60), bool)
    masks[0, :4] = masks[0, :, :4] = masks[1, 15:25, 25:35] = True
    item = {"image": IMAGE, "boxes": [[0, 0, 60, 40]] * 3, "classes": [0, 1, 2], "instance_masks": masks}
    batch = run(item, [crop])
    assert batch["classes"][0].tolist() == [1, 2] and batch["instance_masks"][0].sum(dim=(1, 2)).tolist() == [100, 0]
