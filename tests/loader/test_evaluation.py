"""A plain loop over an ``EvalLoader`` counts each sample once, without a look at ``valid``."""

import json

import numpy as np
import pytest
import torch
from support import picture, save, write_folder

import mixfeed as mf
from mixfeed import transforms as T


def batches(source, world_size, **options):
    ranks = [{"rank": rank, "world_size": world_size, "num_workers": 0} for rank in range(world_size)]
    return [batch for rank in ranks for batch in mf.EvalLoader(source, global_batch_size=4, **rank, **options)]


def image():
    return torch.zeros(3, 8, 8, dtype=torch.uint8)


def test_the_last_batch_of_one_rank_is_short():
    assert [batch.tolist() for batch in batches(range(6), 1)] == [[0, 1, 2, 3], [4, 5]]


@pytest.mark.parametrize("label", [int, np.int64, torch.tensor])
@pytest.mark.parametrize("options", [{}, {"collate_fn": torch.utils.data.default_collate}])
def test_filler_rows_of_plain_pairs_have_no_label(label, options):
    items = [(image(), label(number)) for number in range(5)]
    labels = torch.cat([labels for _, labels in batches(items, 2, **options)])
    assert sorted(labels.tolist()) == [-100] * 3 + [0, 1, 2, 3, 4]
    assert [int(label) for _, label in items] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("options", [{}, {"original_masks": True}])
def test_filler_rows_have_an_ignored_mask(tmp_path, options):
    for number in range(5):
        save(tmp_path / f"images/{number}.jpg", picture(8, 8))
        save(tmp_path / f"masks/{number}.png", np.ones((8, 8), np.uint8))
    source = mf.sources.MaskFolder(tmp_path / "images", tmp_path / "masks", ignore_index=-1)
    masks = torch.stack([mask for batch in batches(source, 2, **options) for mask in batch["mask"]])
    assert ((masks == 1).sum(), (masks == -1).sum()) == (5 * 64, 3 * 64)


def test_filler_rows_have_no_objects(scenes):
    source = mf.sources.Coco(scenes, masks=True, keep_empty=True).select(range(5))
    objects = sum(len(sample["boxes"]) for sample in source)
    found = batches(source, 2, transform=[T.Resize((16, 16))])
    for key in ("boxes", "classes", "instance_masks"):
        assert sum(len(row) for batch in found for row in batch[key]) == objects
    assert sum(len(row["boxes"]) for batch in batches(source, 2, collate_fn=list) for row in batch) == objects


def test_filler_rows_of_a_nested_target_have_no_objects():
    items = [(image(), {"boxes": torch.tensor([[1.0, 1, 5, 5]]), "labels": torch.tensor([1])})] * 5
    found = batches(items, 2, transform=[T.Resize((16, 16))])
    assert sum(len(target["labels"]) for batch in found for target in batch["label"]) == 5


def test_a_substitute_has_no_label(tmp_path):
    root = write_folder(tmp_path, 6)
    next(root.rglob("*.jpg")).write_bytes(b"no image")
    found = batches(mf.sources.ImageFolder(root), 1, on_error="replace")
    assert sum(int((batch["label"] >= 0).sum()) for batch in found) == 5


@pytest.mark.parametrize(("options", "count"), [({}, 3), ({"keep_empty": False}, 1)])
def test_images_with_no_object_are_evaluated(tmp_path, options, count):
    for number in range(3):
        save(tmp_path / f"{number}.jpg", picture(8, 8))
    content = {
        "images": [{"id": number, "file_name": f"{number}.jpg", "width": 8, "height": 8} for number in range(3)],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [1, 1, 4, 4]}],
        "categories": [{"id": 1, "name": "cat"}],
    }
    (tmp_path / "a.json").write_text(json.dumps(content))
    source = mf.sources.Coco(tmp_path / "a.json", **options)
    for each in (source, source.map_classes({"cat": "pet"})):
        assert sum(len(batch["id"]) for batch in batches(each, 1)) == count
