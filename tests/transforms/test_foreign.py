"""Other libraries' transforms, and plain functions, inside a chain."""

import albumentations as A
import numpy as np
import pytest
import torch
from PIL import Image
from support import picture, plain, run, take, write_pairs
from torchvision import transforms as v1
from torchvision.transforms import v2

import mixfeed as mf
from mixfeed import transforms as T

STATISTICS = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def batch_of(scenes, *transform):
    source = mf.sources.Coco(scenes, masks=True, keypoints=True)
    return mf.EvalLoader(source, global_batch_size=6, transform=transform).batch(0)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (v2.RandomHorizontalFlip(1), T.RandomHorizontalFlip(1)),
        (A.HorizontalFlip(p=1), T.RandomHorizontalFlip(1)),
        (v2.Compose([v2.CenterCrop((48, 12)), v2.SanitizeBoundingBoxes()]), T.CenterCrop((48, 12))),
        (A.Compose([A.CenterCrop(48, 12)], A.BboxParams("yolo", label_fields=["names"])), T.CenterCrop((48, 12))),
        (v1.RandomSolarize(100, 1), T.RandomSolarize(100, 1)),
    ],
)
def test_boxes_masks_and_keypoints_cross_over_and_back(scenes, theirs, ours):
    around = T.RandomVerticalFlip(1)
    found, expected = batch_of(scenes, around, theirs, around), batch_of(scenes, around, ours, around)
    assert found.keys() == expected.keys() and found["id"] == expected["id"]
    has_moved = not torch.equal(expected["affine"], batch_of(scenes)["affine"])
    assert found["affine"].isnan().all() == has_moved  # a library does not say how it moves the image
    for key in found.keys() - {"id", "source", "affine", "content"}:
        torch.testing.assert_close(found[key], expected[key], atol=1e-3, rtol=0, msg=key)


@pytest.mark.parametrize("flip", [v2.RandomHorizontalFlip(1), A.HorizontalFlip(p=1)])
def test_a_semantic_mask_follows_too(flip):
    mask = np.arange(600).reshape(20, 30)
    assert np.array_equal(run((picture(20, 30), mask), [flip])["mask"][0], mask[:, ::-1])


@pytest.mark.parametrize(
    "transform",
    [
        v1.RandAugment(),
        v2.AutoAugment(),
        A.Compose([A.RandomBrightnessContrast(p=1), A.GaussNoise(p=1)], seed=1),
        T.RandomApply([lambda sample: {**sample, "image": sample["image"].roll(int(np.random.randint(99)))}], 0.9),
    ],
)
def test_a_foreign_transform_is_seeded_per_draw(transform):
    def batches(workers):
        chain = [T.Resize(24), transform, T.Normalize()]
        with mf.Loader([picture(30, 30)], global_batch_size=8, transform=chain, num_workers=workers) as loader:
            return take(loader, 4)

    inline = batches(0)
    assert plain(inline) == plain(batches(2))
    assert len({plain(image) for batch in inline for image in batch["image"]}) > 16


@pytest.mark.parametrize(
    "ending",
    [
        [v1.Compose([v1.ToTensor(), v1.Normalize(*STATISTICS)])],
        [v1.ToTensor(), v1.Normalize(*STATISTICS)],
        [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(*STATISTICS)],
        [A.Compose([A.Normalize(), A.ToTensorV2()])],
        [A.Normalize()],
        [T.Normalize(), v2.RandomErasing(0)],
    ],
)
def test_a_chain_may_end_in_any_library_s_floats(ending):
    image = Image.fromarray(picture(20, 30))
    torch.testing.assert_close(run(image, ending)["image"], run(image, [T.Normalize()])["image"])


def test_a_pair_gets_the_same_random_flips_and_refuses_a_foreign_crop(tmp_path):
    write_pairs(tmp_path / "lq", tmp_path / "gt", 2, size=(8, 8), scale=2)
    source = mf.sources.Paired(tmp_path / "lq", tmp_path / "gt", scale=2)
    batch = mf.Loader(source, global_batch_size=16, transform=[v2.RandomVerticalFlip(), A.D4()]).batch(0)
    assert torch.equal(batch["target"][..., ::2, ::2], batch["image"])
    with pytest.raises(mf.SampleError, match="changed the pair's scale"):
        mf.Loader(source, global_batch_size=1, transform=[v2.RandomCrop(4)]).batch(0)


def test_a_function_gets_the_sample_and_may_add_to_it(photos):
    def mark(sample):
        assert sample["image"].dtype == torch.uint8 and sample["image"].shape == (3, 16, 16)
        return {**sample, "brightest": sample["image"].max(), "note": "seen"}

    chain = [T.Resize((16, 16)), mark, T.ToFloat()]
    batch = mf.Loader(mf.sources.ImageFolder(photos), global_batch_size=3, transform=chain).batch(0)
    assert torch.equal(batch["brightest"] / 255, batch["image"].amax(dim=(1, 2, 3)))
    assert batch["note"] == ["seen"] * 3 and (batch["original_size"] > 16).all()


def test_a_function_can_turn_any_item_into_a_sample():
    batch = run({"seed": 3}, [lambda item: (picture(9, 9, item["seed"]), 1), T.Resize(4)])
    assert batch["image"].shape == (1, 3, 4, 4) and batch["label"].tolist() == [1]
    assert run(5, [lambda number: number + 1], 2).tolist() == [6, 6]


@pytest.mark.parametrize(
    ("transform", "words"),
    [
        (v1.RandomHorizontalFlip(), "would move the image but not its boxes"),
        (lambda sample: None, "must return the sample"),
        (lambda sample: {**sample, "image": sample["image"][:, :9]}, "must move both together"),
        (lambda sample: {**sample, "boxes": sample["boxes"][1:]}, "one entry per object"),
    ],
)
def test_a_transform_that_would_misalign_targets_is_an_error(scenes, transform, words):
    with pytest.raises(mf.SampleError, match=words):
        batch_of(scenes, transform)
