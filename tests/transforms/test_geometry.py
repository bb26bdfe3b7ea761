"""Geometric transforms against Pillow and torchvision."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import levels, picture, plain, run
from torchvision import tv_tensors
from torchvision.transforms import v2

import mixfeed as mf
from mixfeed import transforms as T


@pytest.mark.parametrize("filter", ["bilinear", "bicubic", "lanczos"])
def test_resizing_real_photos_is_within_two_levels_of_pillow(data, filter):
    source = mf.sources.ImageFolder(data / "imagenet")
    for size in [(224, 224), (37, 91), (700, 555)]:
        loader = mf.EvalLoader(source, global_batch_size=1, transform=[T.Resize(size, filter)])
        for step in range(0, len(source), 5):
            batch = loader.batch(step)
            photo = Image.open(data / "imagenet" / batch["id"][0]).convert("RGB")
            expected = photo.resize(size[::-1], Image.Resampling[filter.upper()])
            assert abs(levels(batch) - np.asarray(expected)).max() <= 2


sides = st.integers(1, 70)


@given(sides, sides, sides, sides, sides, sides, st.sampled_from(["bilinear", "bicubic"]), st.booleans())
def test_a_folded_crop_and_resize_is_the_unfolded_one(height, width, rows, columns, top, left, filter, crop_first):
    pixels = picture(height, width)
    ours = [T.CenterCrop((top, left)), T.Resize((rows, columns), filter)]
    theirs = [v2.CenterCrop((top, left)), v2.Resize((rows, columns), v2.InterpolationMode(filter))]
    order = slice(None, None, 1 if crop_first else -1)
    expected = np.asarray(v2.Compose(theirs[order])(Image.fromarray(pixels)))
    assert abs(levels(run(pixels, ours[order])) - expected).max() <= 2


moves = st.one_of(
    st.builds(T.RandomCrop, st.tuples(sides, sides), fill=st.sampled_from([0, (9, 8, 7)])),
    st.builds(T.CenterCrop, st.tuples(sides, sides)),
    st.sampled_from([T.RandomHorizontalFlip(), T.RandomVerticalFlip(), T.RandomDihedral()]),
)


@given(st.lists(moves, max_size=5), st.integers(0, 99))
def test_folding_crops_pads_and_flips_changes_nothing(chain, seed):
    class Flush(T.RandomHorizontalFlip):
        def apply(self, sample, draw):
            sample.flush()

    sample = {
        "image": picture(30, 41),
        "mask": np.arange(30 * 41).reshape(30, 41).astype(np.uint8),
        "boxes": np.array([[3, 4, 20, 25], [30, 2, 41, 9]]),
        "classes": [1, 2],
        "keypoints": np.array([[[5.5, 6.5, 2]], [[35.5, 3.5, 1]]]),
        "instance_masks": picture(30, 41)[..., :2].transpose(2, 0, 1) > 128,
    }
    unfolded = [step for move in chain for step in (move, Flush())]
    assert plain(run(sample, [*chain, T.RandomHorizontalFlip(0)], 3, seed)) == plain(
        run(sample, [*unfolded, T.RandomHorizontalFlip(0)], 3, seed)
    )


@pytest.mark.parametrize("shape", [(48, 64), (64, 48), (33, 100), (50, 50)])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("Resize", {"size": 32}),
        ("Resize", {"size": [32], "max_size": 40}),
        ("Resize", {"size": None, "max_size": 45}),
        ("CenterCrop", {"size": (37, 72)}),
        ("ScaleJitter", {"target_size": (80, 60), "scale_range": (0.77, 0.77)}),
        ("RandomShortestSize", {"min_size": 45, "max_size": 70}),
        ("RandomResizedCrop", {"size": 20, "scale": (4, 5)}),
        ("RandomHorizontalFlip", {"p": 1}),
        ("RandomVerticalFlip", {"p": 1}),
    ],
)
def test_pixels_and_boxes_agree_with_torchvision(shape, name, arguments):
    image, boxes = Image.fromarray(picture(*shape)), torch.tensor([[15.0, 14, 40, 30]])
    batch = run({"image": image, "boxes": boxes}, [getattr(T, name)(**arguments)])
    image, boxes = getattr(v2, name)(**arguments)(
        image, tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=shape)
    )
    assert abs(levels(batch) - np.asarray(image)).max() <= 2
    assert torch.allclose(batch["boxes"][0], boxes, atol=1e-3)


@pytest.mark.parametrize("shape", [(60, 80), (100, 25)])
def test_crop_statistics_agree_with_torchvision(shape):
    height, width = shape
    # Keypoints near the edges would be cropped away, so the crop is read off ramps in the pixels.
    ramps = np.stack([*np.mgrid[:height, :width], np.zeros(shape)], axis=-1).astype(np.uint8)
    crops = run(ramps, [T.RandomResizedCrop(100, interpolation="nearest")], 1500)["image"][:, :2].flatten(2)
    low, high = crops.min(dim=2).values.numpy(), crops.max(dim=2).values.numpy()
    ours = np.column_stack([low, high - low + 1]).astype(float)

    torch.manual_seed(0)
    blank, reference = torch.empty(3, *shape), v2.RandomResizedCrop(100)
    theirs = np.array([list(reference.make_params([blank]).values()) for _ in range(1500)], float)
    for a, b in zip(ours.T, theirs.T):  # top, left, height, width: Kolmogorov-Smirnov at p = 0.001
        grid = np.arange(101)
        assert abs((a[:, None] <= grid).mean(0) - (b[:, None] <= grid).mean(0)).max() < 1.95 * (2 / 1500) ** 0.5


def test_a_flip_swaps_keypoints_by_name_and_a_crop_hides_them(scenes):
    source = mf.sources.Coco(scenes, keypoints=True)

    def points(*transform):
        return mf.EvalLoader(source, global_batch_size=1, transform=transform).batch(0)["keypoints"][0][0].tolist()

    assert points() == [[6.5, 9.5, 2], [19.5, 9.5, 2], [13.5, 18.5, 1]]
    assert points(T.RandomHorizontalFlip(1)) == [[28.5, 9.5, 2], [41.5, 9.5, 2], [34.5, 18.5, 1]]
    assert points(T.CenterCrop((64, 28))) == [[0, 0, 0], [9.5, 9.5, 2], [3.5, 18.5, 1]]


def test_an_object_with_no_area_left_is_dropped_from_every_field(scenes):
    source = mf.sources.Coco(scenes, keypoints=True, masks=True)
    batch = mf.EvalLoader(source, global_batch_size=1, transform=[T.CenterCrop((48, 12))]).batch(2)
    assert batch["classes"][0].tolist() == [1, 2]
    assert batch["boxes"][0].tolist() == [[0, 13, 7, 29], [0, 20, 12, 36]]
    assert batch["instance_masks"][0].sum(dim=(1, 2)).tolist() == [7 * 16, 12 * 16]
    assert len(batch["keypoints"][0]) == 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_floats_agree_with_torchvision(dtype):
    image = torch.from_numpy(picture(20, 50)).permute(2, 0, 1)
    assert torch.equal(run(image, [T.ToFloat(dtype=dtype)])["image"][0], (image / 255).to(dtype))
    expected = v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])(image / 255).to(dtype)
    for chain in ([T.Normalize(dtype=dtype)], [T.ToFloat(dtype=dtype), T.Normalize()]):
        torch.testing.assert_close(run(image, chain)["image"][0], expected)


def test_every_form_of_a_user_s_image_gives_the_same_batch():
    pixels = picture(20, 30)
    forms = [pixels, Image.fromarray(pixels), torch.from_numpy(pixels).permute(2, 0, 1)]
    items = [(form, 3) for form in forms] + [{"image": form, "label": torch.tensor(3)} for form in forms]
    batches = [plain(run(item, [T.RandomResizedCrop(16)], 2)) for item in items]
    assert all(batch == batches[0] for batch in batches)
    assert run(pixels[..., 0], [T.Resize(8)])["image"].shape == (1, 3, 8, 12)


@pytest.mark.parametrize(
    "make",
    [
        lambda: T.Resize(0),
        lambda: T.Resize((1, 2, 3)),
        lambda: T.Resize(8, "hamming"),
        lambda: T.Resize(8, antialias=False),
        lambda: T.RandomResizedCrop(8, scale=(1, 0.5)),
        lambda: T.RandomCrop(8, fill=256),
        lambda: T.RandomHorizontalFlip(2),
        lambda: T.Normalize(std=0),
        lambda: T.Normalize((123.7, 116.3, 103.5)),
        lambda: T.ToFloat(dtype=torch.int32),
    ],
)
def test_a_bad_argument_to_a_transform_is_refused(make):
    with pytest.raises(mf.MixfeedError):
        make()


def test_a_lone_nearest_pixel_that_lies_on_a_boundary_is_still_drawn():
    flat = np.full((1, 26, 3), 200, np.uint8)
    for width in range(1, 40):
        batch = run(flat, [T.Resize((1, width), "nearest"), T.RandomCrop(1)], count=64)
        assert batch["image"].unique().tolist() == [200]
