"""``OrientedBoxes``; and painted markers, which hold them, flow and depth to the image under any chain."""

import copy

import albumentations as A
import cv2
import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torchvision import tv_tensors
from torchvision.transforms import v2

import mixfeed as mf
from mixfeed import fields as F
from mixfeed import transforms as T
from mixfeed.sources import Dataset

BLANK = np.zeros((40, 60, 3), np.uint8)
DIAMOND = [[30, 10], [40, 20], [30, 30], [20, 20]]


def first(item, *chain, **fields):
    return mf.Loader(Dataset([item], fields=fields), global_batch_size=1, transform=chain).batch(0)


class Crop(T.Transform):
    def __init__(self, *region):
        self.region = region

    def apply(self, sample, draw):
        sample.crop(*self.region)


def test_boxes_lie_around_the_part_of_the_polygon_that_is_in_view():
    item = {"image": BLANK, "oriented_boxes": [DIAMOND], "classes": [3]}
    batch = first(item, Crop(0, 0, 40, 25))
    assert batch["oriented_boxes"][0].tolist() == [DIAMOND] and batch["boxes"][0].tolist() == [[20, 15, 25, 25]]
    batch = first(item, Crop(0, 0, 14, 24))  # which meets the upright box, but not the polygon
    assert batch["oriented_boxes"][0].shape == (0, 4, 2) and batch["classes"][0].tolist() == []


def test_a_part_that_was_cropped_away_does_not_come_back_with_padding():
    item = {"image": BLANK, "oriented_boxes": [DIAMOND]}
    chain = [Crop(0, 0, 40, 25), Crop(0, 0, 40, 60), T.Resize((80, 120))]
    assert first(item, *chain)["boxes"][0].tolist() == [[40, 30, 50, 50]]
    assert first(item, *chain, Crop(0, 52, 80, 60))["oriented_boxes"][0].tolist() == []


@pytest.mark.parametrize(("least", "count"), [(0.12, 1), (0.13, 0)])
def test_sanitizing_goes_by_the_polygon_s_visible_share(least, count):
    """An eighth of the diamond is left, but a quarter of its upright box."""
    chain = [Crop(0, 0, 40, 30), T.RandomRotation((90, 90), expand=True), T.RandomRotation((-90, -90), expand=True)]
    chain += [Crop(0, 0, 40, 25), T.SanitizeBoxes(min_visibility=least)]
    assert len(first({"image": BLANK, "oriented_boxes": [DIAMOND]}, *chain)["oriented_boxes"][0]) == count


def test_an_iou_crop_keeps_the_objects_whose_centre_it_holds():
    corners = np.float32(DIAMOND) / 2 + np.float32([[[-8, 0]], [[15, 15]], [[35, 2]]])
    boxes = np.hstack([corners.min(axis=1), corners.max(axis=1)])
    items = [
        {"image": BLANK, "classes": [0, 1, 2], **objects} for objects in ({"oriented_boxes": corners}, {"boxes": boxes})
    ]
    ours, upright = (mf.Loader([item], global_batch_size=16, transform=[T.RandomIoUCrop()]).batch(0) for item in items)
    assert torch.equal(ours["affine"], upright["affine"]) and {1, 2, 3} <= {len(own) for own in ours["classes"]}
    for moved, classes, others, affine in zip(
        ours["oriented_boxes"], ours["classes"], upright["classes"], ours["affine"]
    ):
        assert classes.tolist() == others.tolist()
        np.testing.assert_allclose(moved, corners[classes.numpy()] + affine[:, 2].numpy(), atol=1e-4)


@pytest.mark.parametrize("format", ["XYWHR", "CXCYWHR", "XYXYXYXY"])
@pytest.mark.parametrize("form", ["dict", "pair", "target"])
def test_torchvision_s_rotated_boxes_are_recognised(format, form):
    boxes = tv_tensors.BoundingBoxes([[20.0, 15, 20, 8, 30]], format="CXCYWHR", canvas_size=(40, 60))
    corners = v2.ConvertBoundingBoxFormat("XYXYXYXY")(boxes).reshape(1, 4, 2).as_subclass(torch.Tensor)
    boxes = v2.ConvertBoundingBoxFormat(format)(boxes)
    target = {"boxes": boxes, "labels": torch.tensor([4])}
    item = {"dict": {"image": BLANK, **target}, "pair": (BLANK, boxes), "target": (BLANK, target)}[form]
    batch = mf.Loader([item], global_batch_size=1, transform=[T.Resize(80)]).batch(0)
    torch.testing.assert_close(batch["oriented_boxes"][0], 2 * corners)
    torch.testing.assert_close(batch["boxes"][0], 2 * torch.cat([corners.amin(1), corners.amax(1)], dim=1))
    if form == "target":
        packed = batch["label"][0]["boxes"]
        assert packed.format.name == format and packed.canvas_size == (80, 120)
        torch.testing.assert_close(packed, v2.functional.resize(boxes.clone(), [80, 120]), atol=1e-3, rtol=0)


def test_functions_and_transforms_see_the_four_corners():
    class Shift(T.Transform):
        def apply(self, sample, draw):
            sample["turned"] = sample["turned"] - 1

    def shift(sample):
        return sample | {"turned": sample["turned"] - 1}

    item = {"image": BLANK, "turned": np.reshape(DIAMOND, (1, 8))}
    batch = first(item, Crop(0, 0, 40, 35), Shift(), shift, T.Resize((80, 70)), turned=F.OrientedBoxes())
    assert batch["turned"][0].tolist() == [(2 * np.array(DIAMOND) - 4).tolist()]
    assert batch["boxes"][0].tolist() == [[36, 16, 70, 56]]


@pytest.mark.parametrize(
    ("corners", "words"),
    [
        ([[30, 20, 10, 5, 0.3]], r"must be \(n, 4, 2\)"),
        (np.array([DIAMOND]) / 60, "only from 0 to 1"),
        ([[[0, 0], [9, 0], [0, 9], [9, 9]]], "cross"),
        (np.full((1, 8), np.nan), "not finite"),
    ],
)
def test_what_cannot_be_corners_is_an_error(corners, words):
    with pytest.raises(mf.SampleError, match=words):
        first({"image": BLANK, "oriented_boxes": corners}, T.Resize(20))


# Each object is a flat, turned rectangle with a depth of its own. Its flow is its side from the first corner to the
# second. The quarter at the first corner has the blue level HEAD, so that the image shows which corner that is.

GROUND = 60
BODY, HEAD = 120, 250
GROUND_DEPTH = 99


def places_in(corners, points):
    """Each point as shares of the two sides that leave the first corner, and the box's extent across those sides."""
    sides = np.stack([corners[1] - corners[0], corners[3] - corners[0]], axis=1).astype(np.float64)
    inverse = np.linalg.inv(sides)
    return (points - corners[0]) @ inverse.T, 1 / np.linalg.norm(inverse, axis=1)


def scene(number):
    generator = np.random.default_rng(number)
    height, width = 64 + 8 * (number % 2), 96
    centres = np.dstack(np.meshgrid(np.arange(width), np.arange(height))) + 0.5
    item = {"image": np.full((height, width, 3), GROUND, np.uint8), "classes": [2 * number, 2 * number + 1]}
    item |= {
        "flow": np.zeros((height, width, 2), np.float32),
        "depth": np.full((height, width), GROUND_DEPTH, np.uint16),
    }
    item["oriented_boxes"] = []
    for label, x in zip(item["classes"], (24, 72)):
        corners = cv2.boxPoints(((x, generator.uniform(20, 44)), (38, 24), generator.uniform(0, 360)))
        shares, _ = places_in(corners, centres)
        is_inside = ((shares > 0) & (shares < 1)).all(axis=-1)
        item["image"][is_inside] = 100 + 20 * label, 250 - 3 * label**2, BODY
        item["image"][is_inside & (shares < 0.5).all(axis=-1), 2] = HEAD
        item["flow"][is_inside] = corners[1] - corners[0]
        item["depth"][is_inside] = label + 1
        item["oriented_boxes"].append(corners)
    return item | {"oriented_boxes": np.array(item["oriented_boxes"])}


class Transpose(T.Transform):
    def apply(self, sample, draw):
        sample.transpose()


SCENES = [scene(number) for number in range(4)]
OURS = [
    T.RandomCrop(56),
    T.RandomResizedCrop((64, 80), scale=(0.5, 1)),
    T.Resize((70, 90)),
    T.RandomHorizontalFlip(),
    T.RandomVerticalFlip(),
    Transpose(),
    T.RandomRotation(180, interpolation="bilinear"),
    T.RandomAffine(30, translate=(0.2, 0.2), scale=(0.8, 1.2), shear=15, interpolation="bilinear"),
    T.Pad((3, 9, 12, 5)),
    copy.copy,
]
THEIRS = [
    v2.RandomCrop(56, pad_if_needed=True),
    v2.RandomResizedCrop((64, 80), scale=(0.5, 1)),
    v2.RandomHorizontalFlip(),
    v2.RandomVerticalFlip(),
    v2.RandomAffine(180, scale=(0.8, 1.2), shear=15, interpolation=v2.InterpolationMode.BILINEAR),
    v2.Pad((3, 9, 12, 5)),
    A.RandomCrop(56, 56, pad_if_needed=True),
    A.Resize(70, 90),
    A.D4(),
    A.Affine(scale=(0.8, 1.2), rotate=(-180, 180), shear=(-10, 10), p=1),
    A.PadIfNeeded(100, 110),
]
JOINING = [[], [], [T.Mosaic(112)], [T.Resize((64, 80)), T.CutMix()]]


@pytest.mark.parametrize("shrinking", [T.Resize(83), T.RandomAffine((20, 20), scale=(0.9, 0.9))])
def test_a_mosaic_that_shrinks_and_grows_again_has_no_seams(shrinking):
    item = {"image": np.full((150, 150, 3), 200, np.uint8), "depth": np.ones((150, 150), np.float32)}
    chain = [T.Mosaic(112, fill=0), shrinking, T.RandomAffine(0, scale=(2.6, 2.6))]
    batch = mf.Loader([item], global_batch_size=8, transform=chain).batch(0)
    assert batch["depth"].min() == 1 and batch["image"].min() == 200


def flat_pixels(image, colour):
    """The centres of the pixels that have this colour, as all within two of them do; and their rows and columns."""
    has_colour = (image == colour).all(axis=-1).astype(np.uint8)
    rows, columns = np.nonzero(cv2.erode(has_colour, np.ones((5, 5)), borderValue=0))
    return np.stack([columns, rows], axis=1) + 0.5, (rows, columns)


def check_row(batch, row):
    """Returns the number of objects' pixels that were checked."""
    image = batch["image"][row].permute(1, 2, 0).numpy()
    flow, depth, corners, boxes, classes = (
        batch[key][row].numpy() for key in ("flow", "depth", "oriented_boxes", "boxes", "classes")
    )
    assert set(np.unique(depth)) <= {*range(9), GROUND_DEPTH}
    _, padding = flat_pixels(image, 0)
    assert np.isnan(flow[padding]).all() and not depth[padding].any()
    _, ground = flat_pixels(image, GROUND)
    assert not flow[ground].any() and (depth[ground] == GROUND_DEPTH).all()
    checked = 0
    for label in range(8):
        for blue, reach in ((BODY, 1), (HEAD, 0.5)):
            points, pixels = flat_pixels(image, (100 + 20 * label, 250 - 3 * label**2, blue))
            assert (depth[pixels] == label + 1).all()
            is_explained = np.zeros(len(points), bool)
            for own, box in zip(corners[classes == label], boxes[classes == label]):
                shares, _ = places_in(own, points)
                is_inside = ((shares > 0) & (shares < reach) & (points > box[:2]) & (points < box[2:])).all(axis=1)
                is_explained |= is_inside & (abs(flow[pixels] - (own[1] - own[0])) < 0.02).all(axis=1)
            assert is_explained.all()
            checked += len(points)
    return checked


@pytest.mark.parametrize("steps", [OURS, OURS[::2] + THEIRS], ids=["ours", "with libraries"])
@settings(max_examples=40, derandomize=True, deadline=None)
@given(data=st.data(), seed=st.integers(0, 999))
def test_painted_markers_keep_their_flow_depth_and_corners(steps, data, seed):
    before, after = (data.draw(st.lists(st.sampled_from(steps), max_size=most)) for most in (3, 2))
    chain = [*before, *data.draw(st.sampled_from(JOINING)), *after]
    batch = mf.Loader(Dataset(SCENES), global_batch_size=4, transform=chain, seed=seed).batch(0)
    assume(sum(check_row(batch, row) for row in range(4)) > 20)  # Hypothesis fails if few batches show an object
