import random

import numpy as np
import pytest
import torch
from PIL import Image
from support import Numbers, picture, plain, save
from torch.utils.data import DataLoader
from torchvision.transforms.functional import normalize, to_tensor

from mixfeed import EvalLoader, Loader
from mixfeed.compat import megatron as mg

IDS = [7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33]
STORED = np.tile(np.arange(68, dtype=np.uint8) // 2, (34, 1))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("cityscapes")
    for split in ("train", "val"):
        images = root / "leftImg8bit_trainvaltest" / "leftImg8bit" / split / "ulm"
        for i in (2, 0, 1):
            save(images / f"ulm_{i}_leftImg8bit.png", picture(34, 68, i))
            save(root / "gtFine_trainvaltest" / "gtFine" / split / "ulm" / f"ulm_{i}_gtFine_labelIds.png", STORED)
        (images / "notes.txt").write_text("not an image")
        save(images / "preview.png", picture(8, 8))
    return root


class Drawing(Numbers):
    def __getitem__(self, index):
        return random.random(), np.random.rand() + torch.rand(()).item()


def drawing(length=3, **options):
    return mg.RandomSeedSegmentationDataset(Drawing(length), None, None, None, **options)


def test_validation_is_sorted_filtered_normalised_and_remapped(root):
    _, val = mg.build_cityscapes_train_valid_datasets([root], (16, 24))
    labels = [[IDS.index(value) if value in IDS else 19 for value in row] for row in STORED.tolist()]
    assert len(val) == 3
    for i, (image, mask) in enumerate(val):
        torch.testing.assert_close(image, normalize(to_tensor(picture(34, 68, i)), *val.mean_std))
        assert mask.dtype == torch.int64 and mask.tolist() == labels


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_every_dtype_and_the_colour_table_work_without_cuda(root, dtype):
    train, _ = mg.build_train_valid_datasets([str(root)], (16, 24), dtype=dtype)
    image, mask = train[0]
    assert (image.shape, image.dtype, mask.shape) == ((3, 16, 24), dtype, (16, 24))
    assert (train.num_classes, train.ignore_index, train.color_table.shape) == (19, 19, (20, 3))
    assert train.color_table[[0, 19]].tolist() == [[128, 64, 128], [0, 0, 0]]


def test_seeds_epochs_and_indices_do_not_collide():
    items = set()
    for seed in (0, 1):
        dataset = drawing(102, seed=seed)
        for epoch in (0, 1):
            dataset.set_epoch(epoch)
            items |= {dataset[index] for index in (0, 1, 100, 101)}
    assert len(items) == 16


def test_the_read_is_seeded_and_the_callers_generators_are_untouched(root):
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2], torch.get_rng_state()

    train, _ = mg.build_train_valid_datasets([root], 16)
    before, first = plain(states()), plain([drawing()[1], train[1]])
    assert plain(states()) == before
    random.random()
    assert plain([drawing()[1], train[1]]) == first


def test_set_epoch_reaches_persistent_workers(root):
    train, _ = mg.build_train_valid_datasets([root], 16)
    loader, epochs = DataLoader(train, batch_size=None, num_workers=1, persistent_workers=True), []
    for epoch in (0, 1):
        train.set_epoch(epoch)
        epochs.append(plain(list(loader)))
        assert epochs[-1] == plain(list(train))
    assert epochs[0] != epochs[1]


def test_small_images_are_padded_on_both_sides_with_black_and_ignored():
    pair = Image.new("RGB", (10, 10), (200, 200, 200)), Image.new("L", (10, 10), 3)
    joint = mg.VitSegmentationJointTransform(resolution=(40, 48))
    dataset = mg.RandomSeedSegmentationDataset([pair] * 20, joint, np.array, mg.VitSegmentationTargetTransform())
    sides = set()
    for image, mask in dataset:
        assert set(mask.unique().tolist()) == {3, 19} and mask.shape == (40, 48)
        assert np.array_equal(image[..., 0], np.where(mask == 3, 200, 0))
        rows, columns = np.nonzero(mask.numpy() == 3)
        assert abs(rows.mean() - 19.5) <= 1 and abs(columns.mean() - 23.5) <= 1
        sides.add(len(set(rows)))
    assert 5 <= min(sides) < 10 < max(sides) <= 20


def test_hue_turns_a_little_either_way_without_swapping_channels():
    pair = Image.new("RGB", (2, 2), (150, 60, 60)), None
    dataset = mg.RandomSeedSegmentationDataset([pair] * 60, None, mg.VitSegmentationImageTransform(), None)
    mean, std = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
    red, green, blue = (255 * (torch.stack([image[:, 0, 0] for image, _ in dataset]) * std + mean)).round().T
    assert (red > green).all() and (red > blue).all() and (green > blue).any() and (blue > green).any()


def test_our_loaders_keep_trailing_samples_and_resume_without_reading(root):
    train, val = mg.build_train_valid_datasets([root], 16)
    loader = EvalLoader(val, global_batch_size=2, num_workers=0)
    assert sum(loader.last.valid.sum() for _ in loader) == 3
    loader = Loader(train, global_batch_size=2, num_workers=0)
    loader.seek(10**9)
    assert next(iter(loader))[0].shape == (2, 3, 16, 16)
