"""``to_original``, against pictures whose pixels tell where they came from."""

import numpy as np
import pytest
import torch
from support import picture

import mixfeed as mf
from mixfeed import fields
from mixfeed import transforms as T

SIZES = [(60, 90), (80, 50), (64, 64), (47, 101)]
FLIPS = [T.RandomHorizontalFlip(), T.RandomVerticalFlip()]
UPRIGHT = {
    "nothing": [],
    "resize": [T.Resize((100, 70))],
    "crop": [T.RandomResizedCrop(72), *FLIPS],
    "letterbox": [T.Letterbox(96), *FLIPS],
    "quarter turns": [T.Resize(80), T.RandomCrop(70), T.RandomDihedral()],
    "stages": [T.RandomZoomOut(side_range=(1, 1.5), p=1), T.ColorJitter(0.4), T.Resize(128), T.CenterCrop(110), *FLIPS],
}
WARPED = {
    "affine": [T.RandomAffine(40, (0.1, 0.1), (0.9, 1.5), shear=10)],
    "folded": [T.RandomResizedCrop(80, (0.6, 1)), T.RandomRotation(180), *FLIPS, T.Resize((96, 120))],
}


def batch_of(chain, step=0):
    """``origin`` has, at each pixel, the x and y of the original pixel's centre. On padding it is NaN."""
    items = []
    for height, width in SIZES:
        origin = np.stack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.float32) + 0.5
        items.append({"image": picture(height, width), "origin": origin, "boxes": np.float32([[20, 18, 33, 29]])})
    source = mf.sources.Dataset(items, fields={"origin": fields.Dense("nearest", fill=np.nan)})
    return mf.Loader(source, global_batch_size=4, transform=chain, pad_to_multiple=32).batch(step)


@pytest.mark.parametrize("chain", (UPRIGHT | WARPED).values(), ids=UPRIGHT | WARPED)
def test_a_box_goes_back_to_where_its_pixels_came_from(chain):
    rng = np.random.default_rng(0)
    compared = 0
    for step in range(3):
        batch = batch_of(chain, step)
        corners = np.stack([rng.integers(0, size.flip(0) - 12, (20, 2)) for size in batch["size"]])
        pixels = np.concatenate([corners, corners + rng.integers(1, 12, corners.shape)], axis=2)
        for origin, boxes, results in zip(batch["origin"], pixels, mf.to_original(batch, pixels + 0.5)):
            for (left, top, right, bottom), result in zip(boxes, results):
                came_from = origin[:, top : bottom + 1, left : right + 1].flatten(1)
                if not came_from.isnan().any():
                    wanted = torch.cat([came_from.amin(1), came_from.amax(1)])
                    assert result.tolist() == pytest.approx(wanted.tolist(), abs=1.01 if len(chain) > 2 else 0.51)
                    compared += 1
    assert compared > 50


@pytest.mark.parametrize("name", ["nothing", "resize", "letterbox", "stages"])
def test_a_batch_s_own_boxes_come_back(name):
    batch = batch_of(UPRIGHT[name][:3])
    for boxes in mf.to_original(batch, batch["boxes"]):
        torch.testing.assert_close(boxes, torch.tensor([[20.0, 18, 33, 29]]), atol=1e-3, rtol=0)


def test_boxes_are_clipped_and_none_is_dropped():
    batch = mf.EvalLoader([{"image": picture(20, 40)}], global_batch_size=1, transform=[T.Letterbox(80)]).batch(0)
    [boxes] = mf.to_original(batch, [[[-10, 0, 90, 80], [10, 2, 20, 12]]])
    assert boxes.tolist() == [[0, 0, 40, 20], [5, 0, 10, 0]]


def test_boxes_keep_their_device_and_their_precision():
    batch = batch_of([T.Resize((100, 70))])
    given = [torch.ones(2, 4).bfloat16(), np.ones((1, 4)), [], torch.ones(3, 4, device="meta")]
    with torch.autocast("cpu"):
        half, double, empty, elsewhere = mf.to_original(batch, given)
    height, width = batch["original_size"][0].tolist()
    assert half[0].tolist() == pytest.approx([width / 70, height / 100] * 2, rel=1e-6)
    assert double.dtype == torch.float64 and empty.shape == (0, 4) and elsewhere.is_meta


@pytest.mark.parametrize(
    "chain", [[T.Mosaic(64)], [lambda sample: {"image": picture(9, 9)}]], ids=["mosaic", "function"]
)
def test_a_row_with_no_map_is_an_error(chain):
    with pytest.raises(mf.MixfeedError, match="Row 0 has no map back"):
        mf.to_original(batch_of(chain), torch.ones(4, 1, 4))


def test_mistakes_get_messages():
    batch = batch_of([T.ToFloat()])
    with pytest.raises(mf.MixfeedError, match="4 rows, but boxes has 3"):
        mf.to_original(batch, torch.ones(3, 1, 4))
    with pytest.raises(mf.MixfeedError, match=r"must be \(n, 4\) XYXY, not \(4,\)"):
        mf.to_original(batch, torch.ones(4, 4))
    with pytest.raises(mf.MixfeedError, match="without output="):
        mf.to_original({"pixel_values": batch["image"]}, torch.ones(4, 1, 4))
