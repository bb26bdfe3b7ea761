"""COCO and LVIS against pycocotools."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO
from support import picture, save, write_json

import mixfeed as mf
from mixfeed import transforms as T
from mixfeed.sources import Coco


def small(root, annotations=(), images=None, categories=None):
    """A file about one 20 x 30 image, unless it is told otherwise."""
    save(root / "1.png", picture(20, 30))
    return write_json(
        root / "coco.json",
        images=images or [{"id": 1, "file_name": "1.png", "height": 20, "width": 30}],
        annotations=[{"id": i, "image_id": 1, "category_id": 1, **a} for i, a in enumerate(annotations)],
        categories=categories or [{"id": 1, "name": "a"}, {"id": 5, "name": "b"}],
    )


@pytest.mark.parametrize("crowds", ["auto", "keep"])
def test_boxes_classes_and_masks_agree_with_pycocotools(data, crowds):
    file = data / "coco/annotations/instances_val2017.json"
    source, reference = Coco(file, images=data / "coco/val2017", masks=True, crowds=crowds), COCO(file)
    ids = sorted(reference.getCatIds())
    assert source.category_ids == ids and source.classes == [reference.cats[id]["name"] for id in ids]
    assert [sample["id"] for sample in source] == sorted(id for id in reference.imgs if reference.imgToAnns[id])
    for sample in source:
        objects = [a for a in reference.imgToAnns[sample["id"]] if crowds == "keep" or not a["iscrowd"]]
        boxes = np.array([a["bbox"] for a in objects])
        assert np.allclose(sample["boxes"], np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]), atol=0.011)
        assert sample["classes"].tolist() == [ids.index(a["category_id"]) for a in objects]
        assert np.array_equal(sample["instance_masks"], [reference.annToMask(a) for a in objects])
    photo = Image.open(data / "coco/val2017" / reference.imgs[sample["id"]]["file_name"])
    assert np.array_equal(sample["image"].permute(1, 2, 0), photo.convert("RGB"))


def test_masks_stay_inside_their_boxes_under_augmentation(data):
    source = Coco(data / "coco/annotations/instances_val2017.json", images=data / "coco/val2017", masks=True)
    chain = [T.ScaleJitter((320, 320)), T.RandomCrop(320), T.RandomDihedral()]
    batch = mf.Loader(source, global_batch_size=40, transform=chain).batch(0)
    pairs = [(b, m) for boxes, masks in zip(batch["boxes"], batch["instance_masks"]) for b, m in zip(boxes, masks)]
    assert sum(bool(mask.any()) for _, mask in pairs) > 150
    for box, mask in pairs:
        centres = mask.nonzero().flip(1) + 0.5
        assert (centres >= box[:2] - 1).all() and (centres <= box[2:] + 1).all()


def test_keypoints_and_captions_agree_with_pycocotools(data):
    file = data / "coco/annotations/person_keypoints_val2017.json"
    source, reference = Coco(file, images=data / "coco/val2017", keypoints=True, min_keypoints=10), COCO(file)
    people = {id: [a for a in found if not a["iscrowd"]] for id, found in reference.imgToAnns.items()}
    assert len(source) == sum(sum(a["num_keypoints"] for a in found) >= 10 for found in people.values())
    for sample in source:
        expected = np.reshape([a["keypoints"] for a in people[sample["id"]]], (-1, 17, 3)).astype(float)
        expected[..., :2] += 0.5 * (expected[..., 2:] > 0)
        assert np.array_equal(sample["keypoints"], expected)

    file = data / "coco/annotations/captions_val2017.json"
    sample, captions = Coco(file, images=data / "coco/val2017")[3], json.loads(file.read_text())["annotations"]
    assert sample["captions"] == [a["caption"] for a in captions if a["image_id"] == sample["id"]]
    assert "boxes" not in sample


def test_lvis_finds_images_by_url_and_keeps_its_class_lists(data):
    file = data / "lvis/lvis_val_100.json"
    with pytest.raises(mf.SourceError, match=r"images are not in.*missing='skip'"):
        Coco(file, images=data / "lvis")
    source = Coco(file, images=data / "lvis", missing="skip", keep_empty=True, masks=True)
    images = {image["id"]: image for image in json.loads(file.read_text())["images"]}
    assert (len(source), len(source.classes)) == (8, 1230)
    for sample in source:
        assert sample["negative_classes"] == [id - 1 for id in images[sample["id"]]["neg_category_ids"]]
        assert sample["non_exhaustive_classes"] == [
            id - 1 for id in images[sample["id"]]["not_exhaustive_category_ids"]
        ]


def test_a_tag_only_file_keeps_its_images_and_gives_repeat_factors(tmp_path):
    images = [{"id": i, "file_name": "1.png", "pos_category_ids": [5, 5] if i == 0 else [1]} for i in range(16)]
    source = Coco(small(tmp_path, images=images))
    assert (len(source), source[0]["tags"], "boxes" in source[0]) == (16, [1], False)
    loader = mf.Loader(mf.Part(source, repeat_threshold=9 / 16), global_batch_size=18, group_by_aspect=True)
    assert np.bincount(loader.draws(0).index).tolist() == [3] + [1] * 15


def test_empty_images_are_kept_on_request(tmp_path):
    with pytest.raises(mf.SourceError, match="keep_empty=True"):
        Coco(small(tmp_path))
    sample = Coco(small(tmp_path), keep_empty=True, masks=True)[0]
    assert (sample["boxes"].shape, sample["classes"].dtype) == ((0, 4), torch.int64)
    assert sample["instance_masks"].shape == (0, 20, 30)


def test_a_class_that_the_shared_list_lacks_is_named(tmp_path):
    with pytest.raises(mf.SourceError, match=r"not in classes=: a\b"):
        Coco(small(tmp_path, [{"bbox": [1, 1, 5, 5]}]), classes=["b"])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "the file is empty"),
        ('{"images": [{"id": 1},\n oops]}', r"not valid JSON.*line 2.*oops"),
        ('{"images": [{"id": 1, "file_na', "truncated"),
        ("[]", "not in the COCO format"),
        ('{"annotations": []}', "missing required field `images`"),
        ('{"images": []}', "lists no images"),
        ('{"images": [{"id": 1, "file_name": "a"}, {"id": 1, "file_name": "b"}]}', "two images have the id 1"),
        ('{"images": [{"id": 1}], "annotations": [{"image_id": 1, "category_id": 9}]}', "category id 9"),
    ],
)
def test_a_malformed_file_is_refused_with_its_name_and_the_cause(tmp_path, text, words):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(mf.SourceError, match=rf"(?s)bad\.json.*{words}"):
        Coco(tmp_path / "bad.json")


def test_an_image_of_another_size_than_its_annotations_is_an_error(tmp_path):
    images = [{"id": 1, "file_name": "1.png", "height": 40, "width": 60}]
    with pytest.raises(mf.SampleError, match=r"1\.png is 30 x 20, but its annotations were made on 60 x 40"):
        Coco(small(tmp_path, [{"bbox": [1, 1, 5, 5]}], images))[0]


def test_evaluation_keeps_empty_images_unless_told_not_to(tmp_path):
    images = [{"id": id, "file_name": "1.png"} for id in (1, 2)]
    file = small(tmp_path, [{"bbox": [1, 1, 5, 5]}], images)
    source = Coco(file)
    assert [sample["id"] for sample in source._for_evaluation()] == [1, 2]
    assert len(source) == len(Coco(file, keep_empty=False)._for_evaluation()) == 1
