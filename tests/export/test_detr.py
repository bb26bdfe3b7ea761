"""``to_detr``, against Hugging Face's own processor."""

import json
import os
import re

import numpy as np
import pytest
import torch
from PIL import Image
from support import ROOT, picture, plain, python, write_json
from torchvision.transforms import v2

import mixfeed as mf
from mixfeed import transforms as T

CHAIN = [T.Resize(96), T.Normalize()]


def evaluation(scenes, chain=CHAIN, masks=True, **options):
    return mf.EvalLoader(mf.sources.Coco(scenes, masks=masks), global_batch_size=4, transform=chain, **options)


@pytest.fixture(scope="module")
def process(scenes):
    """The processor's result for some image ids, from the files."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    import transformers  # which takes seconds

    processor = transformers.DetrImageProcessor(size={"shortest_edge": 96, "longest_edge": 1333})
    objects = json.loads(scenes.read_text())["annotations"]
    objects = [{**one, "category_id": one["category_id"] // 10 - 1, "area": 20 * 16} for one in objects]

    def process(ids):
        images = [Image.open(scenes.parent / f"{id - 1}.jpg") for id in ids]
        targets = [{"image_id": id, "annotations": [one for one in objects if one["image_id"] == id]} for id in ids]
        return processor(images, targets, return_segmentation_masks=True, return_tensors="pt")

    return process


def test_pixels_and_their_mask_are_the_processor_s(scenes, process):
    batch = evaluation(scenes).batch(0)
    ours = mf.to_detr(batch)
    theirs = process(batch["id"])
    assert ours.keys() == theirs.keys() and not ours["pixel_mask"].all()
    torch.testing.assert_close(ours["pixel_mask"], theirs["pixel_mask"])
    torch.testing.assert_close(ours["pixel_values"], theirs["pixel_values"], atol=2.1 / 255 / 0.224, rtol=0)
    for our_labels, their_labels in zip(ours["labels"], theirs["labels"], strict=True):
        torch.testing.assert_close(our_labels["masks"], their_labels["masks"])


@pytest.mark.parametrize("masks", [False, True])
def test_labels_are_the_processor_s_for_each_image_alone(scenes, process, masks):
    """Given several images, the processor takes boxes as shares of the padded size, which DETR does not predict."""
    batch = evaluation(scenes, masks=masks).batch(0)
    for id, ours in zip(batch["id"], mf.to_detr(batch)["labels"], strict=True):
        theirs = dict(process([id])["labels"][0])
        del theirs["keypoints"]  # which no detector takes
        if masks:
            height, width = ours["size"]
            ours["masks"] = ours["masks"][:, :height, :width]
        else:
            del theirs["masks"]
        torch.testing.assert_close(ours, theirs)


def test_a_transform_s_padding_belongs_to_the_picture():
    item = {"image": picture(20, 40), "boxes": np.float32([[0, 0, 40, 20]]), "classes": [3]}
    chain = [T.Letterbox(40), T.ToFloat()]
    [inputs] = mf.EvalLoader([item], global_batch_size=1, transform=chain, pad_to_multiple=32, output=mf.to_detr)
    assert inputs["pixel_mask"].shape == (1, 64, 64) and inputs["pixel_mask"].sum() == 40 * 40
    assert inputs["labels"][0]["boxes"].tolist() == [[0.5, 0.5, 1, 0.5]]


def test_a_dataset_s_own_names_ids_and_empty_rows():
    masks = np.zeros((2, 8, 8), np.uint8)
    masks[:, :3, :2] = 1
    full = {"boxes": np.float32([[0, 0, 4, 4]] * 2), "labels": [5, 7], "iscrowd": [0, 1], "masks": masks}
    empty = {"boxes": np.zeros((0, 4), np.float32), "labels": [], "iscrowd": [], "masks": masks[:0]}
    items = [{"image": picture(8, 8), "id": 77, **full}, {"image": picture(8, 8), "id": "a.jpg", **empty}]
    [inputs] = mf.EvalLoader(items, global_batch_size=2, transform=[T.ToFloat()], output=mf.to_detr)
    first, second = inputs["labels"]
    assert [first[key].tolist() for key in ("class_labels", "iscrowd", "area")] == [[5, 7], [0, 1], [6, 6]]
    assert first["image_id"].tolist() == [77] and second["image_id"].tolist() == [1]
    assert second["boxes"].shape == (0, 4) and second["masks"].shape == (0, 8, 8)
    assert {key: value.dtype for key, value in first.items()} == {key: value.dtype for key, value in second.items()}


def test_original_masks_stay_whole(scenes):
    batch = evaluation(scenes, [T.Resize(24), T.ToFloat()], original_masks=True).batch(0)
    for labels, target in zip(mf.to_detr(batch)["labels"], mf.to_torchvision(batch)[1]):
        assert list(labels["masks"].shape[1:]) == list(target["masks"].shape[1:]) == labels["orig_size"].tolist()
        assert labels["area"].tolist() == [10 * 8] * len(labels["boxes"])


def test_it_serves_as_a_loader_s_output(scenes):
    with evaluation(scenes, output=mf.to_detr, num_workers=2) as loader:
        assert plain(list(loader)) == plain([mf.to_detr(batch) for batch in evaluation(scenes, num_workers=0)])


def test_no_value_is_read_from_the_device(scenes):
    """A meta tensor has no values, so reading one raises."""
    inputs = evaluation(scenes, device="meta", output=mf.to_detr).batch(0)
    assert inputs["pixel_mask"].is_meta
    assert all(value.is_meta for labels in inputs["labels"] for value in labels.values())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_nothing_waits_for_the_gpu(scenes):
    batch = evaluation(scenes, device="cuda").batch(0)
    mf.to_detr(batch)  # only the first batch is checked
    torch.cuda.set_sync_debug_mode("error")
    try:
        inputs = mf.to_detr(batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(inputs, mf.to_detr(evaluation(scenes).batch(0)), check_device=False)


def test_images_without_objects_have_no_labels(photos):
    batch = mf.EvalLoader(mf.sources.ImageFolder(photos), global_batch_size=4, transform=CHAIN).batch(0)
    assert list(mf.to_detr(batch)) == ["pixel_values", "pixel_mask"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda batch: (batch["image"], batch["boxes"]), "is a tuple"),
        (lambda batch: {**batch, "image": batch["image"].byte()}, "Normalize or ToFloat"),
        (lambda batch: {key: batch[key] for key in batch.keys() - {"classes"}}, "no 'classes'"),
        (lambda batch: {key: batch[key] for key in batch.keys() - {"boxes"}}, "needs 'boxes'"),
        (lambda batch: {**batch, "instance_masks": [masks[:1] for masks in batch["instance_masks"]]}, "but 1 mask"),
    ],
)
def test_mistakes_get_messages(scenes, change, words):
    with pytest.raises(mf.MixfeedError, match=words):
        mf.to_detr(change(evaluation(scenes).batch(0)))


@pytest.mark.skipif(not os.environ.get("MIXFEED_TEST_MODELS"), reason="set MIXFEED_TEST_MODELS=1 to download DETR")
@pytest.mark.timeout(1200)
def test_the_example_scores_as_the_model_s_own_processor_does(data):
    pytest.importorskip("transformers")
    files = data / "coco/annotations/instances_val2017.json", data / "coco/val2017"
    command = ROOT / "examples/evaluate_detr.py", *files, "--size", 480, "--compare"
    done = python(*command, timeout=1200, env={"HF_HUB_DISABLE_TELEMETRY": "1"})
    ours, theirs = map(float, re.findall(r"^AP through .*: (\S+)", done.stdout, re.M))
    assert theirs > 0.3 and ours == pytest.approx(theirs, abs=0.005)


def test_a_recipe_names_it_as_its_output(scenes, tmp_path):
    source = {"type": "Coco", "annotations": str(scenes), "masks": True}
    split = {"global_batch_size": 4, "source": source, "transform": [{"Resize": 96}, "Normalize"], "output": "to_detr"}
    recipe = write_json(tmp_path / "recipe.json", version=1, val=split)
    assert plain(mf.from_recipe(recipe, "val").batch(0)) == plain(mf.to_detr(evaluation(scenes).batch(0)))
    python("-m", "mixfeed", "preview", recipe, "--split", "val", "-o", tmp_path / "drawn.png", warm=True)
    assert Image.open(tmp_path / "drawn.png").width > 400


@pytest.mark.parametrize("export", [mf.to_detr, mf.to_torchvision])
def test_boxes_that_torchvision_has_converted_are_read_in_their_format(scenes, export):
    chain = [T.Resize(96), T.ToFloat()]
    converted = evaluation(scenes, [*chain, v2.ConvertBoundingBoxFormat("CXCYWH")]).batch(0)
    torch.testing.assert_close(export(converted), export(evaluation(scenes, chain).batch(0)))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda batch: mf.to_detr({**batch, "boxes": [boxes / 200 for boxes in batch["boxes"]]}), "only from 0 to 1"),
        (lambda batch: mf.to_detr({**batch, "boxes": [boxes.flip(1) for boxes in batch["boxes"]]}), "ends before"),
        (lambda batch: mf.to_original(batch, [row["boxes"] for row in mf.to_detr(batch)["labels"]]), "from 0 to 1"),
        (mf.to_torchvision, "Remove Normalize"),
    ],
)
def test_values_that_are_converted_already_are_refused(scenes, call, words):
    with pytest.raises(mf.MixfeedError, match=words):
        call(evaluation(scenes).batch(0))


def test_erasing_and_a_sliver_in_the_corner_are_not_taken_for_conversions(scenes):
    erasing = T.RandomErasing(1, scale=(0.3, 0.33), value="random")
    batch = evaluation(scenes, [T.Resize(96), T.ToFloat(), erasing]).batch(0)
    batch["boxes"] = [torch.tensor([[0, 0, 0.5, 0.25]]).expand(len(boxes), 4) for boxes in batch["boxes"]]
    images, targets = mf.to_torchvision(batch)
    assert images[0].min() < -1 and targets[0]["boxes"][0].tolist() == [0, 0, 0.5, 0.25]
