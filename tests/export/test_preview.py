"""What ``preview`` draws, judged by the colours on its sheet."""

import numpy as np
import pytest
import torch
from torchvision.transforms.v2 import functional as F

import mixfeed as mf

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
