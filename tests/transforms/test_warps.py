"""Warps, padding and the crops of detection recipes, against torchvision and Pillow."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import assert_same_distribution, levels, picture, run
from torchvision import tv_tensors
from torchvision.transforms import v2

import mixfeed as mf
from mixfeed import fields as F
from mixfeed import transforms as T

IMAGE = picture(48, 64)
LABELS = (np.indices((48, 64)) // 7).sum(axis=0).astype(np.uint8)
BOXES = torch.tensor([[20.0, 14, 40, 30]])
THEIR_BOXES = tv_tensors.BoundingBoxes(BOXES, format="XYXY", canvas_size=(48, 64))


def theirs(transform, *inputs):
    return [one if torch.is_tensor(one) else np.asarray(one) for one in transform(Image.fromarray(IMAGE), *inputs)]


@pytest.mark.parametrize("filter", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("RandomRotation", {"degrees": (23, 23)}),
        ("RandomRotation", {"degrees": (-131, -131), "expand": True}),
        ("RandomRotation", {"degrees": (90, 90), "expand": True}),
        ("RandomRotation", {"degrees": (17, 17), "center": (25, 20)}),
        ("RandomAffine", {"degrees": (31, 31), "scale": (1.3, 1.3), "shear": (7, 7, -5, -5)}),
        ("RandomAffine", {"degrees": (-8, -8), "scale": (1.1, 1.1), "center": (25, 20)}),
    ],
)
def test_a_warp_agrees_with_torchvision(name, arguments, filter):
    batch = run({"image": IMAGE, "boxes": BOXES}, [getattr(T, name)(**arguments, interpolation=filter, fill=(9, 8, 7))])
    reference = getattr(v2, name)(**arguments, interpolation=v2.InterpolationMode(filter), fill=(9, 8, 7))
    image, boxes = theirs(reference, THEIR_BOXES)
    # Pillow steps through a nearest warp in fixed point, so a pixel that lies on a boundary may fall either way.
    assert (abs(levels(batch) - image) > 1).any(axis=2).mean() <= (0.002 if filter == "nearest" else 0)
    assert torch.allclose(batch["boxes"][0], boxes, atol=1.0 if arguments.get("expand") else 1e-3)


def test_affine_parameters_have_torchvision_s_distributions():
    arguments = {"degrees": 30, "translate": (0.1, 0.2), "scale": (0.5, 1.5), "shear": (-9, 9, -4, 4)}
    ours = run(IMAGE, [T.RandomAffine(**arguments)], 1000)["affine"].flatten(1)
    torch.manual_seed(0)
    reference, matrices = v2.RandomAffine(**arguments), []
    for _ in range(1000):
        drawn = reference.make_params([torch.empty(3, 48, 64)])
        matrices.append(v2.functional._geometry._get_inverse_affine_matrix([32, 24], **drawn, inverted=False))
    assert_same_distribution(ours, matrices)


def test_a_warp_that_shrinks_is_antialiased():
    checks = (np.indices((200, 200)).sum(axis=0) % 2 * 255).astype(np.uint8)[..., None].repeat(3, axis=2)
    for degrees in (0, 20):
        shrink = T.RandomAffine((degrees, degrees), scale=(0.23, 0.23), interpolation="bilinear", size=20)
        assert abs(levels(run(checks, [shrink])) - 127.5).max() < 4


def test_a_warp_folds_with_the_resizes_around_it():
    turn = T.RandomRotation((90, 90), "bilinear", expand=True)
    assert (levels(run(IMAGE, [T.Resize((70, 90)), turn, T.Resize((64, 48))])) == np.rot90(IMAGE)).all()


@pytest.mark.parametrize(
    "enlarge",
    [
        [T.Resize((48, 64))],
        [T.Resize((48, 64)), T.RandomAffine(0, interpolation="bilinear")],
        [T.RandomAffine(0, scale=(8, 8), interpolation="bilinear", size=(48, 64))],
    ],
)
def test_enlarging_does_not_bring_back_what_shrinking_has_lost(enlarge):
    in_turn = (
        Image.fromarray(IMAGE).resize((8, 6), Image.Resampling.BILINEAR).resize((64, 48), Image.Resampling.BILINEAR)
    )
    assert abs(levels(run(IMAGE, [T.Resize((6, 8)), *enlarge])) - np.asarray(in_turn)).max() <= 2


sides = st.integers(8, 70)
warps = st.builds(
    T.RandomAffine,
    st.sampled_from([0, 40, 180]),
    translate=st.just((0.2, 0.2)),
    scale=st.just((0.5, 1.6)),
    shear=st.sampled_from([None, 15]),
    interpolation=st.just("bilinear"),
    size=st.none() | st.tuples(sides, sides),
)
moves = st.one_of(
    warps,
    st.builds(T.RandomCrop, st.tuples(sides, sides)),
    st.builds(T.Resize, st.tuples(sides, sides)),
    st.sampled_from([T.RandomHorizontalFlip(), T.RandomDihedral(), T.RandomZoomOut(side_range=(1, 2))]),
    st.just(T.RandomSolarize(255, p=1)),  # which changes nothing here, but ends a folded run
)


@given(st.lists(moves, max_size=2), warps, st.lists(moves, max_size=3), st.integers(0, 99))
def test_every_kind_shows_the_point_that_the_affine_says(before, warp, after, seed):
    """Each field holds its own coordinates, so what it shows tells where it was taken from."""
    y, x = np.indices((48, 64)) + 0.5
    item = {
        "image": np.dstack([3 * x, 3 * y, np.full_like(x, 250)]).round().astype(np.uint8),
        "where": np.stack([x, y]).astype(np.float32),
        "mask": x.astype(int),
        "instance_masks": (x < 32)[None],
        "keypoints": [[[30.5, 20.5]]],
    }
    source = mf.sources.Dataset([item], fields={"where": F.Dense(fill=math.nan), "keypoints": F.Keypoints(swap=[])})
    batch = mf.Loader(source, global_batch_size=1, transform=[*before, warp, *after], seed=seed).batch(0)
    matrix = np.vstack([batch["affine"][0], [0, 0, 1]])
    np.testing.assert_allclose(batch["keypoints"][0][0, 0], (matrix @ [30.5, 20.5, 1])[:2], atol=1e-2)

    rows, columns = np.indices(batch["mask"].shape[1:]) + 0.5
    expected = np.tensordot(np.linalg.inv(matrix), [columns, rows, np.ones_like(rows)], 1)[:2]
    where = batch["where"][0].numpy()
    shown = ~np.isnan(where[0])
    # Filters are one-sided at an edge, and a stage that cannot fold may have few pixels: 64 / 8 in each is the least.
    slack = 1 + np.abs(np.linalg.inv(matrix)[:2, :2]).sum() + 8 * sum(map(resamples, [*before, *after]))
    assert (abs(where - expected)[:, shown] < slack).all()
    is_picture = shown & (batch["image"][0, 2] == 250).numpy()
    assert (abs(batch["image"][0, :2].numpy() / 3 - where)[:, is_picture] < 1.5).all()
    labelled = batch["mask"][0].numpy() != 255
    assert (abs(batch["mask"][0].numpy() + 0.5 - expected[0])[labelled] < slack).all()
    assert (batch["instance_masks"][0][0] == (batch["mask"][0] < 32)).all()
    left, top, right, bottom = batch["content"][0].tolist()
    assert not (shown & ((columns < left - 1) | (columns > right + 1) | (rows < top - 1) | (rows > bottom + 1))).any()


def resamples(step):
    return isinstance(step, (T.Resize, T.RandomAffine))


def test_polygons_follow_a_warp_as_their_bitmaps_do(scenes):
    source = mf.sources.Coco(scenes, masks=True)
    chain = [T.CenterCrop(40), T.RandomAffine((25, 25), scale=(2, 2), size=90), T.CenterCrop((70, 100))]
    polygons = mf.EvalLoader(source, global_batch_size=3, transform=chain).batch(0)["instance_masks"]
    bitmaps = mf.EvalLoader(list(map(source.__getitem__, range(3))), global_batch_size=3, transform=chain).batch(0)
    for drawn, warped in zip(torch.cat(polygons), torch.cat(bitmaps["instance_masks"]), strict=True):
        assert (drawn & warped).sum() > 0.93 * (drawn | warped).sum()


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
@pytest.mark.parametrize("padding", [3, (2, 5), (1, 2, 30, 4)])
def test_padding_agrees_with_torchvision(mode, padding):
    after = [v2.RandomHorizontalFlip(1), v2.CenterCrop(52)]
    image, mask = theirs(v2.Compose([v2.Pad(padding, 255, mode), *after]), Image.fromarray(LABELS))
    _, boxes = theirs(v2.Compose([v2.Pad(padding), *after]), THEIR_BOXES)  # it pads boxes in no other mode
    chain = [T.Pad(padding, 255, mode), T.RandomHorizontalFlip(1), T.CenterCrop(52)]
    batch = run({"image": IMAGE, "boxes": BOXES, "mask": LABELS}, chain)
    assert (levels(batch) == image).all() and (batch["mask"][0].numpy() == mask).all()
    assert torch.equal(batch["boxes"][0], boxes)
    assert (run(IMAGE / 255, chain)["image"][0].permute(1, 2, 0).numpy() == image / 255).all()


def test_cifar_s_crop_takes_every_offset_and_a_crop_need_not_pad():
    batch = run(IMAGE[:32, :32], [T.RandomCrop(32, padding=4)], 900)
    shifts = batch["affine"][:, :, 2].int()
    assert {tuple(shift) for shift in (shifts + 4).tolist()} == set(np.ndindex(9, 9))
    x, y = shifts[0].tolist()
    assert (levels(batch) == np.pad(IMAGE[:32, :32], [(4, 4), (4, 4), (0, 0)])[4 - y : 36 - y, 4 - x : 36 - x]).all()
    assert run(IMAGE, [T.RandomCrop(56, pad=False)])["image"].shape[2:] == (48, 56)


def test_letterbox_and_buckets():
    batch = run({"image": IMAGE, "boxes": BOXES}, [T.Letterbox(32)])
    assert batch["content"].tolist() == [[0, 4, 32, 28]] and batch["boxes"][0].tolist() == [[10, 11, 20, 19]]
    assert (levels(batch)[:4] == 114).all() and (levels(batch)[28:] == 114).all()
    assert abs(levels(batch)[4:28] - Image.fromarray(IMAGE).resize((32, 24), Image.BILINEAR)).max() <= 2

    covered = Image.fromarray(IMAGE).resize((36, 27), Image.LANCZOS).crop((0, 1, 36, 25))
    batch = run(IMAGE, [T.ResizeToBucket([(32, 32), (24, 36), (36, 24), (16, 64)], "lanczos")])
    assert abs(levels(batch) - covered).max() <= 2


def test_zoom_out_and_size_crop_have_their_distributions():
    batch = run(IMAGE[:24, :32], [T.RandomZoomOut(7, p=1)], 800)
    left, top, right, bottom = batch["content"][0].int().tolist()
    assert (levels(batch)[top:bottom, left:right] == IMAGE[:24, :32]).all()
    torch.manual_seed(0)
    paddings = [v2.RandomZoomOut().make_params([torch.empty(3, 24, 32)])["padding"] for _ in range(800)]
    assert_same_distribution(
        torch.cat([batch["content"][:, :2], batch["size"].flip(1) - batch["content"][:, 2:]], 1), paddings
    )

    sizes = run(IMAGE, [T.RandomSizeCrop(30, 55)], 800)["size"]
    assert_same_distribution(sizes, np.random.default_rng(0).integers(30, (49, 56), (800, 2)))


def test_the_iou_crop_has_torchvision_s_distribution():
    boxes = torch.tensor([[5.0, 5, 30, 30], [35, 10, 60, 45], [28, 20, 36, 28]])
    batch = run({"image": IMAGE, "boxes": boxes}, [T.RandomIoUCrop()], 600)
    ours = np.column_stack([-batch["affine"][:, :, 2], batch["size"], [len(kept) for kept in batch["boxes"]]])
    torch.manual_seed(0)
    inputs = [torch.empty(3, 48, 64), tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=(48, 64))]
    whole = {"left": 0, "top": 0, "height": 48, "width": 64, "is_within_crop_area": [1, 1, 1]}
    drawn = [v2.RandomIoUCrop().make_params(inputs) or whole for _ in range(600)]
    expected = [[*(one[key] for key in list(whole)[:4]), int(sum(one["is_within_crop_area"]))] for one in drawn]
    assert_same_distribution(ours, expected)


@pytest.mark.parametrize("between", [[], [T.ColorJitter(0.1), T.Resize(20)], [lambda sample: sample]])
def test_slivers_are_dropped_by_size_and_by_what_is_left_of_them(between):
    # The crop keeps x from 22 to 42.
    boxes = [[0, 20, 24, 30], [30, 20, 31.5, 30], [18, 20, 28, 30], [41, 20, 43, 30]]
    item = {"image": IMAGE, "boxes": boxes, "classes": [0, 1, 2, 3]}

    def kept(**limits):
        batch = run(item, [T.CenterCrop(20), *between, T.SanitizeBoxes(**limits)])
        assert not any("visible" in key for key in batch)
        return batch["classes"][0].tolist()

    assert kept() == [0, 1, 2, 3] and kept(min_size=2) == [0, 2] and kept(min_visibility=0.55) == [1, 2]


def test_boxes_are_rebuilt_from_masks(data):
    from torchvision.ops import masks_to_boxes

    source = mf.sources.Coco(data / "coco/annotations/instances_val2017.json", images=data / "coco/val2017", masks=True)
    chain = [T.ScaleJitter(256, (1, 2)), T.RandomDihedral(), T.RandomCrop(256), T.SanitizeBoxes(from_masks=True)]
    batch = mf.Loader(source, global_batch_size=16, transform=chain).batch(0)
    assert torch.equal(
        torch.cat(batch["boxes"]), masks_to_boxes(torch.cat(batch["instance_masks"])) + torch.tensor([0, 0, 1, 1])
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda: T.RandomAffine(-5),
        lambda: T.RandomAffine(5, translate=0.1),
        lambda: T.RandomAffine(5, scale=(0, 1)),
        lambda: T.RandomAffine(5, interpolation="lanczos"),
        lambda: T.Pad((1, 2, 3)),
        lambda: T.Pad(1, padding_mode="wrap"),
        lambda: T.RandomZoomOut(side_range=(0.5, 2)),
        lambda: T.RandomSizeCrop(9, 8),
        lambda: T.ResizeToBucket([(8, 8), (16, 16)]),
        lambda: T.RandomChoice([T.Resize(8)], p=[1, 2]),
        lambda: T.TimmRandAugment("rand-m9-q2"),
        lambda: T.RandAugment(magnitude=31),
        lambda: T.RandomErasing(value="noise"),
        lambda: T.MixUp(0),
        lambda: T.Views([[T.Mosaic(8)]]),
        lambda: T.RandomApply([T.Resize(8), T.MixUp()]),
    ],
)
def test_a_bad_argument_is_refused(make):
    with pytest.raises(mf.MixfeedError):
        make()


def test_a_tile_of_which_only_padding_is_in_view_draws_nothing():
    item = {"image": np.full((130, 640, 3), 200, np.uint8), "mask": np.ones((130, 640), np.uint8)}
    chain = [T.Letterbox(32, fill=0), T.Resize(64, "nearest"), T.Mosaic(16, fill=0), T.RandomAffine(30)]
    batch = mf.Loader([item], global_batch_size=16, transform=chain).batch(0)
    assert torch.equal(batch["image"][:, 0] == 200, batch["mask"] == 1)
