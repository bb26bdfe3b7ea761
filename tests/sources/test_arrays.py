"""``Arrays``, against torchvision's functions and against the same images as a dataset of one's own."""

import pickle

import numpy as np
import pytest
import torch
from support import plain, take, write_json
from torchvision.transforms.v2 import functional as F

import mixfeed as mf
from mixfeed import transforms as T
from mixfeed.sources import Arrays

IMAGES = np.random.default_rng(0).integers(0, 256, (40, 32, 32, 3), np.uint8)
LABELS = np.arange(40) % 5
CIFAR = [T.RandomCrop(32, padding=4), T.RandomHorizontalFlip(), T.Normalize()]


def batches(source, **options):
    with mf.Loader(source, global_batch_size=8, transform=CIFAR, **{"num_workers": 0, **options}) as loader:
        return take(loader, 6)


def test_cifar_s_recipe_is_torchvision_s_at_the_offsets_that_the_affine_tells():
    for batch in batches(Arrays(IMAGES, LABELS)):
        assert batch["id"] == batch["index"].tolist() and batch["label"].tolist() == LABELS[batch["id"]].tolist()
        for image, row, ((sign, _, x), (_, _, y)) in zip(batch["image"], batch["id"], batch["affine"].int().tolist()):
            padded = F.pad(torch.from_numpy(IMAGES[row]).permute(2, 0, 1), [4])
            crop = F.crop(padded, 4 - y, 4 - x if sign > 0 else x - 28, 32, 32)
            crop = crop if sign > 0 else F.horizontal_flip(crop)
            torch.testing.assert_close(image, F.normalize(crop / 255, T.Normalize().mean, T.Normalize().std))


def test_every_form_gives_the_same_batches_and_takes_the_same_state(tmp_path):
    np.save(tmp_path / "images.npy", IMAGES)
    np.save(tmp_path / "labels.npy", LABELS[:, None].astype(np.uint8))
    tensor = torch.from_numpy(IMAGES).permute(0, 3, 1, 2).contiguous()
    expected = plain(batches(Arrays(IMAGES, LABELS)))
    state = mf.Loader(Arrays(IMAGES, LABELS), global_batch_size=8).state_dict()
    mapped = Arrays(tmp_path / "images.npy", tmp_path / "labels.npy")
    for source in (mapped, Arrays(tensor, torch.tensor(LABELS)), Arrays(np.asfortranarray(IMAGES), LABELS.tolist())):
        assert plain(batches(source)) == expected
        mf.Loader(source, global_batch_size=8).load_state_dict(state)
    assert len(pickle.dumps(mapped)) < IMAGES.nbytes / 10
    assert plain(batches(mapped, num_workers=1, executor="processes", multiprocessing_context="spawn")) == expected
    part = np.load(tmp_path / "images.npy", mmap_mode="r")[10:]
    assert np.array_equal(pickle.loads(pickle.dumps(Arrays(part)))[0]["image"].permute(1, 2, 0), IMAGES[10])
    for changed in (Arrays(IMAGES[::-1], LABELS), Arrays(IMAGES, LABELS[::-1])):
        with pytest.raises(mf.StateError):
            mf.Loader(changed, global_batch_size=8).load_state_dict(state)

    source = {"type": "Arrays", "images": "images.npy", "labels": "labels.npy"}
    recipe = write_json(tmp_path / "r.json", train={"global_batch_size": 8, "parts": {"default": {"source": source}}})
    assert plain(take(mf.from_recipe(recipe, transform=CIFAR), 6)) == expected


@pytest.mark.parametrize("images", [IMAGES[..., 0], IMAGES[..., :2] * np.uint16(257), IMAGES / np.float32(255)])
def test_images_keep_their_channels_and_dtype(images):
    batch = mf.EvalLoader(Arrays(images), global_batch_size=4, transform=[T.RandomHorizontalFlip(1)]).batch(0)
    expected = images.reshape(40, 32, 32, -1)[:4, :, ::-1].transpose(0, 3, 1, 2)
    np.testing.assert_array_equal(batch["image"].numpy(), expected, strict=True)
    assert "label" not in batch


@pytest.mark.parametrize("images", [IMAGES, torch.from_numpy(IMAGES[..., 0])])
def test_the_array_is_never_changed(images):
    def blacken(sample):
        sample["image"].zero_()
        return sample

    source, before = Arrays(images), plain(images)
    source[0]["image"].zero_()
    mf.Loader(source, global_batch_size=40, transform=[blacken, T.RandomErasing(1)], num_workers=0).batch(0)
    assert plain(images) == before


def test_it_is_a_source_like_any_other():
    source = Arrays(IMAGES, np.arange(40) < 4)
    part = mf.Part(source, balance_classes=True, transform=[T.MixUp(num_classes=2)])
    loader = mf.Loader(part, global_batch_size=40, group_by_aspect=True)
    assert source.classes == ["0", "1"] and (loader.draws(0).index < 4).sum() == 20
    assert loader.batch(0)["label"].shape == (40, 2)
    assert source.build_block_index()["files"] == 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([IMAGES.reshape(40, -1)], "Stack or reshape"),
        ([list(IMAGES)], "Stack or reshape"),
        ([IMAGES[:0]], "Stack or reshape"),
        ([IMAGES.transpose(0, 3, 1, 2)], "as a tensor"),
        ([torch.from_numpy(IMAGES)], "as an array"),
        ([IMAGES.transpose(1, 2, 3, 0)], "3 pixels wide"),
        ([IMAGES[0]], "3 pixels wide"),
        ([IMAGES.astype(int)], "not int64"),
        ([IMAGES, LABELS[1:]], "each of its 40 images"),
        ([IMAGES, LABELS / 2], "integer dtype"),
        ([IMAGES, np.eye(5, dtype=int)[LABELS]], "one label for each"),
        ([IMAGES, LABELS - 1], "image 0 has -1"),
        (["absent.npy"], "absent.npy"),
        ([__file__], "numpy.save"),
    ],
)
def test_mistakes_are_named(arguments, words):
    with pytest.raises(mf.SourceError, match=words):
        Arrays(*arguments)


def test_classes_may_be_named_and_a_label_left_out():
    source = Arrays(IMAGES[:3], [1, -100, 0], classes=["ant", "bee", "cat"])
    assert source.classes[1] == "bee" and mf.EvalLoader(source, global_batch_size=3).batch(0)["label"][1] == -100
    with pytest.raises(mf.SourceError, match="only 2 classes"):
        Arrays(IMAGES, LABELS, classes=["ant", "bee"])
