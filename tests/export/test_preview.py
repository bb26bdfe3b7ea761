"""What ``preview`` draws, judged by the colours on its sheet."""

import numpy as np
import pytest
import torch
from PIL import ImageDraw
from support import write_coco
from torchvision.transforms.v2 import functional as F

import mixfeed as mf
from mixfeed import transforms as T

IMAGES = torch.randint(0, 256, (2, 3, 20, 30), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
IMAGES[0, :, 0, :2] = torch.tensor([0, 255])


def sheet(**batch):
    return np.asarray(mf.preview(batch))


@pytest.mark.parametrize(
    "convert",
    [
        lambda images: images / 255,
        lambda images: images / 127.5 - 1,
        lambda images: F.normalize(images / 255, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        lambda images: (images.int() * 16).to(torch.uint16),
        lambda images: torch.cat([images, images], dim=1),
    ],
    ids=["0 to 1", "-1 to 1", "ImageNet", "12 bits", "6 channels"],
)
def test_images_are_shown_in_their_true_colours(convert):
    assert np.array_equal(sheet(image=convert(IMAGES)), sheet(image=IMAGES))


@pytest.mark.parametrize("channels", [1, 2])
def test_fewer_than_three_channels_are_shown_as_grey(channels):
    assert np.array_equal(sheet(image=IMAGES[:, :channels]), sheet(image=IMAGES[:, [0, 0, 0]]))


def test_oriented_boxes_flow_and_depth():
    black = torch.zeros(1, 3, 42, 42, dtype=torch.uint8)  # which is enlarged ten times, 8 pixels from the sheet's edge
    diamond = torch.tensor([[[21.0, 2], [40, 21], [21, 40], [2, 21]]])
    flow = torch.zeros(1, 2, 42, 42)
    flow[0, 0, :, :10], flow[0, 0, :, 10:20], flow[0, :, :, 30:] = 4, -4, torch.nan
    plain = sheet(image=black)
    drawn = sheet(image=black, oriented_boxes=[diamond], boxes=[torch.tensor([[2.0, 2, 40, 40]])])
    assert drawn.shape == plain.shape and drawn[8 + 115, 8 + 112 : 8 + 118].any() and not drawn[28, 20:150].any()
    row = sheet(image=black, flow=flow)[208, 430:]
    assert row[[50, 150, 250, 350]].tolist() == [[255, 0, 0], [0, 252, 255], [255, 255, 255], [0, 0, 0]]
    row = sheet(image=black, depth=flow[:, 0].nan_to_num(9).abs())[208, 430:]
    assert row[50].any() and row[[250, 350]].tolist() == [[0, 0, 0], [250, 230, 40]]


def extent(changed):
    rows, columns = np.nonzero(changed.any(axis=2))
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


@pytest.mark.parametrize("key", ["boxes", "instance_masks", "mask"])
def test_a_target_is_drawn_where_it_lies(key):
    black = torch.zeros(1, 3, 20, 30, dtype=torch.uint8)
    region = torch.zeros(1, 20, 30, dtype=torch.bool)
    region[:, 4:10, 6:24] = True
    marked = black + 255 * region.byte()
    targets = {
        "boxes": [torch.tensor([[6.0, 4, 24, 10]])],
        "instance_masks": [region],
        "mask": torch.where(region, 1, 255),
    }
    bare = sheet(image=black)
    assert extent(sheet(image=black, **{key: targets[key]}) != bare) == extent(sheet(image=marked) != bare)


def test_the_noise_of_erasing_leaves_the_other_colours_true():
    images = F.resize(IMAGES[:, :, :4, :6], [64, 96]).clone()
    images[:, :, :32, :16], images[:, :, 32:, :16] = 0, 255
    normalised = F.normalize(images / 255, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    normalised[1, :, :32, 32:64] = torch.randn(3, 32, 32, generator=torch.Generator().manual_seed(0))
    first_cell = np.s_[:, :420]
    assert np.array_equal(sheet(image=normalised)[first_cell], sheet(image=images)[first_cell])


@pytest.fixture
def texts(monkeypatch):
    written, write = [], ImageDraw.ImageDraw.text

    def note(pen, place, text, *others, **options):
        written.append(text)
        write(pen, place, text, *others, **options)

    monkeypatch.setattr(ImageDraw.ImageDraw, "text", note)
    return written


def test_a_soft_label_names_its_classes_but_not_its_smoothing(texts):
    label = torch.tensor([[0.025, 0.3, 0.025, 0.65], [1, 0, 0, 0]])
    mf.preview({"image": IMAGES, "label": label}, classes=["ant", "bee", "cat", "dog"])
    assert texts == ["dog (65%) · bee (30%)", "ant (100%)"]


@pytest.mark.parametrize("axes", ["HW", "CHW", "HWC"])
def test_a_dense_field_gets_a_panel_that_shows_its_values(axes, texts):
    depth = torch.zeros(1, 20, 30)
    depth[:, 0, 0], depth[:, -1, -1] = torch.nan, 90
    raised = depth.clone()
    raised[:, 10:15, 5:20] = 50
    marked = IMAGES[:1].clone()
    marked[:, :, 10:15, 5:20] ^= 128
    shaped = {"HW": lambda x: x, "CHW": lambda x: x[:, None], "HWC": lambda x: torch.stack([x, x], dim=3)}[axes]
    bare = sheet(image=IMAGES[:1], depth=shaped(depth))
    in_depth = extent(sheet(image=IMAGES[:1], depth=shaped(raised)) != bare)
    in_image = extent(sheet(image=marked, depth=shaped(depth)) != bare)
    assert np.subtract(in_depth, in_image).tolist() == [422, 0, 422, 0] and set(texts) == {"depth"}


def test_masks_at_their_original_size_are_drawn_where_the_image_went(tmp_path):
    coco = mf.sources.Coco(write_coco(tmp_path, 4), images=tmp_path, masks=True)
    options = {"global_batch_size": 4, "transform": [T.Resize(96), T.CenterCrop(80), T.RandomHorizontalFlip(1)]}
    moved, left = (mf.EvalLoader(coco, original_masks=flag, **options).batch(0) for flag in (False, True))
    assert left["instance_masks"][0].shape[1:] == (64, 48)
    assert np.array_equal(sheet(**left), sheet(**moved))


def test_no_tag_hides_a_crowded_object_and_every_class_is_named(texts):
    corners = torch.cartesian_prod(torch.arange(10) * 16.0 + 100, torch.arange(10) * 16.0 + 100)
    batch = {"image": torch.zeros(1, 3, 420, 420, dtype=torch.uint8), "boxes": [torch.cat([corners, corners + 14], 1)]}
    names = [f"long name {number}" for number in range(7)]
    drawn = np.asarray(mf.preview({**batch, "classes": [torch.arange(100) % 7]}, classes=names))[8:, 8:]
    assert not any(drawn[top + 2 : top + 12, left + 2 : left + 12].any() for left, top in corners.int().tolist())
    assert set(texts) == set(names)
