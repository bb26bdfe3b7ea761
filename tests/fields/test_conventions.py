"""Fields that nobody declared, in the forms that datasets give them."""

import copy
import logging

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools import mask as coco_mask
from support import picture, run
from torchvision import datasets, tv_tensors
from torchvision.transforms import v2

import mixfeed as mf
from mixfeed import fields as F
from mixfeed import transforms as T

IMAGE = picture(40, 60)
DEPTH = np.linspace(0.25, 9.75, 40 * 60, dtype=np.float32).reshape(40, 60)
LABELS = np.where(np.indices((40, 60)).sum(axis=0) % 3, 10, 0)
FLIP = T.RandomHorizontalFlip(1)
MIDDLE = T.CenterCrop(20)


def two_objects():
    """The middle 20 x 20 pixels hold only the second."""
    masks = torch.zeros(2, 40, 60, dtype=torch.uint8)
    masks[0, :8, :8] = masks[1, 12:28, 22:38] = 1
    boxes = torch.tensor([[0.0, 0, 8, 8], [22, 12, 38, 28]])
    return {"boxes": boxes, "labels": torch.tensor([5, 7]), "masks": masks, "area": [64, 256], "iscrowd": [0, 1]}


def warnings_of(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno == logging.WARNING]


@pytest.mark.parametrize(
    ("value", "dtype", "kind"),
    [
        (DEPTH, torch.float32, "Dense"),
        (torch.from_numpy(DEPTH)[None].half(), torch.float16, "Dense"),
        (LABELS.astype(np.uint8), torch.int64, "Mask"),
        (Image.fromarray(LABELS.astype(np.uint8)), torch.int64, "Mask"),
        (LABELS > 0, torch.bool, "Dense"),
    ],
)
def test_an_array_of_the_image_s_size_moves_with_one_warning(value, dtype, kind, caplog):
    loader = mf.Loader([{"image": IMAGE, "seg": value}] * 4, global_batch_size=2, transform=[FLIP], num_workers=0)
    for batch in loader:
        assert batch["seg"].dtype == dtype
        np.testing.assert_array_equal(batch["seg"][0], np.asarray(value)[..., ::-1])
    (warning,) = warnings_of(caplog)
    assert f"'seg': fields.{kind}(" in warning and "Source 'default'" in warning


def test_nothing_is_guessed_where_no_geometry_follows(caplog):
    batch = run({"image": IMAGE, "other": LABELS.astype(np.uint8)}, [T.ColorJitter(0.3), T.Normalize()])
    assert batch["other"].dtype == torch.uint8 and not warnings_of(caplog)


@pytest.mark.parametrize(
    "other",
    [
        {"half_size": DEPTH[::2, ::2]},
        {"bboxes": [[1, 2, 3, 4]]},
        {"disparity": "disparity/0.png"},
        {"disparity": DEPTH},
        {"motion": np.dstack([DEPTH, DEPTH])},
        {"height": LABELS},
        {"annotation": {"bytes": b"\x89PNG...", "path": None}},
        {"label": {"annotation": {"object": [{"bndbox": {"xmin": "1"}}]}}},
    ],
)
def test_a_field_that_cannot_follow_its_image_must_be_declared_once_that_moves(other):
    (name,) = other
    with pytest.raises(mf.SampleError, match=f"Declare it with sources.Dataset.fields={{'{name}'"):
        run({"image": IMAGE, **other}, [FLIP])
    assert name in run({"image": IMAGE, **other}, [T.Normalize()])
    declared = mf.sources.Dataset([{"image": IMAGE, **other}], fields={name: F.Plain()})
    assert name in mf.Loader(declared, global_batch_size=1, transform=[FLIP]).batch(0)


def test_a_tuple_s_second_item_and_a_target_are_told_apart_from_a_pair():
    np.testing.assert_array_equal(run((IMAGE, DEPTH), [FLIP])["mask"][0], DEPTH[:, ::-1])
    batch = run({"image": IMAGE, "target": LABELS}, [T.Resize((17, 23)), T.Normalize()])
    assert batch["target"].unique().tolist() == [0, 10]
    for pair in ({"image": IMAGE, "target": IMAGE}, (IMAGE, IMAGE)):
        batch = run(pair, [T.Resize((17, 23)), T.Normalize()])
        assert torch.equal(batch["target"], batch["image"])


def test_torchvision_s_keys_stay_in_step_with_the_boxes():
    batch = run({"image": IMAGE, **two_objects(), "camera": [8, 9, 7]}, [MIDDLE])
    assert batch["boxes"][0].tolist() == [[2, 2, 18, 18]] and batch["labels"][0].tolist() == [7]
    assert batch["masks"][0].shape == (1, 20, 20) and batch["masks"][0].sum() == 256
    assert (batch["area"], batch["iscrowd"], batch["camera"]) == ([[256]], [[1]], [[8, 9, 7]])
    with pytest.raises(mf.SampleError, match=r"'track': fields\.PerObject"):
        run({"image": IMAGE, **two_objects(), "track": [8, 9]}, [MIDDLE])


def test_tv_tensors_move_as_torchvision_moves_them():
    item = {
        "image": tv_tensors.Image(torch.from_numpy(IMAGE).permute(2, 0, 1)),
        "a": tv_tensors.BoundingBoxes([[20.0, 15, 10, 8]], format="CXCYWH", canvas_size=(40, 60)),
        "b": tv_tensors.Mask(two_objects()["masks"][1:]),
        "c": tv_tensors.KeyPoints([[[22.0, 14], [31, 20]]], canvas_size=(40, 60)),
    }
    source = mf.sources.Dataset([item], fields={"c": F.Keypoints(swap=[])})
    batch = mf.Loader(source, global_batch_size=1, transform=[FLIP, T.CenterCrop((30, 50))]).batch(0)
    expected = v2.Compose([v2.RandomHorizontalFlip(1), v2.CenterCrop((30, 50)), v2.ConvertBoundingBoxFormat("XYXY")])
    for key, value in expected(item).items():
        assert batch[key][0].tolist() == value.tolist(), key


@pytest.mark.parametrize("chain", [[MIDDLE], [lambda sample: sample, MIDDLE], [v2.CenterCrop(20)]])
def test_a_target_dict_is_unpacked_and_keeps_its_place(chain):
    target = {**two_objects(), "image_id": 4}
    target["boxes"] = tv_tensors.BoundingBoxes([[0.0, 0, 8, 8], [22, 12, 16, 16]], format="XYWH", canvas_size=(40, 60))
    untouched = copy.deepcopy(target)
    batch = run((IMAGE, target), chain)
    assert batch["boxes"][0].tolist() == [[2, 2, 18, 18]] and batch["labels"][0].tolist() == [7]
    (moved,) = batch["label"]
    assert moved["boxes"].tolist() == [[2, 2, 16, 16]] and moved["boxes"].canvas_size == (20, 20)
    assert moved["masks"].dtype == torch.uint8 and moved["masks"].sum() == 256
    assert (moved["labels"].tolist(), moved["area"], moved["image_id"]) == ([7], [256], 4)
    assert torch.equal(target["boxes"], untouched["boxes"]) and not any("." in key for key in batch)


def test_coco_detection_s_annotations_follow_the_image(scenes):
    chain = [FLIP, T.Resize((128, 96))]
    ours = mf.EvalLoader(mf.sources.Coco(scenes, masks=True), global_batch_size=1, transform=chain).batch(0)
    dataset = mf.sources.Dataset(
        datasets.CocoDetection(scenes.parent, scenes), {"label.keypoints": F.Keypoints(swap=[])}
    )
    batch = mf.EvalLoader(dataset, global_batch_size=1, transform=chain).batch(0)
    assert torch.equal(batch["boxes"][0], ours["boxes"][0]) and batch["classes"][0].tolist() == [10]
    ((annotation,),) = batch["label"]
    assert annotation["bbox"] == [48, 12, 40, 32] and annotation["keypoints"][:3] == [82.5, 18.5, 2]
    runs = coco_mask.frPyObjects(annotation["segmentation"], 128, 96)
    np.testing.assert_array_equal(coco_mask.decode(runs), ours["instance_masks"][0][0])


def test_an_image_with_no_annotation_has_the_same_keys():
    items = [(IMAGE, [{"bbox": [1, 2, 30, 30], "category_id": 3}]), (IMAGE, [])]
    loader = mf.EvalLoader(items, global_batch_size=1, transform=[FLIP])
    assert loader.batch(1).keys() == loader.batch(0).keys() and loader.batch(1)["boxes"][0].shape == (0, 4)


def test_hugging_face_s_objects_follow_the_image(caplog):
    objects = {"id": [1, 2], "bbox": [[0, 0, 8, 8], [22, 12, 16, 16]], "category": [5, 7], "name": ["a", "b"]}
    batch = run({"image": IMAGE, "objects": objects}, [MIDDLE])
    assert batch["objects"] == [{"id": [2], "bbox": [[2, 2, 16, 16]], "category": [7], "name": ["b"]}]
    assert batch["boxes"][0].tolist() == [[2, 2, 18, 18]] and batch["classes"][0].tolist() == [7]
    assert not warnings_of(caplog)

    corners = {"image": IMAGE, "objects": {"bbox": [[22, 12, 48, 28]]}}
    with pytest.raises(mf.SampleError, match=r"'objects\.bbox': fields\.Boxes"):
        run(corners, [FLIP])
    source = mf.sources.Dataset([corners], fields={"objects.bbox": F.Boxes("xyxy")})
    batch = mf.Loader(source, global_batch_size=1, transform=[FLIP]).batch(0)
    assert batch["objects"][0]["bbox"] == batch["boxes"][0].tolist() == [[12, 12, 38, 28]]


@pytest.mark.parametrize(("boxes", "words"), [([[30, 20, 8, 8]], "ends before"), ([[0.1, 0.1, 0.5, 0.9]], "0 to 1")])
def test_boxes_that_are_plainly_in_another_format_are_refused_unless_a_function_sees_them_first(boxes, words):
    with pytest.raises(mf.SampleError, match=words):
        run({"image": IMAGE, "boxes": boxes}, [FLIP])

    def to_corners(sample):
        assert sample["boxes"].tolist() == torch.tensor(boxes).tolist()
        return {**sample, "boxes": torch.tensor([[0.0, 0, 1, 1]])}  # the corner pixel, which is no fraction

    assert run({"image": IMAGE, "boxes": boxes}, [to_corners, FLIP])["boxes"][0].tolist() == [[59, 0, 60, 1]]


def test_what_the_last_function_returns_is_delivered_as_it_is():
    def for_the_model(sample):
        centres = torch.cat([sample["boxes"].view(-1, 2, 2).mean(1), torch.full((2, 2), -1.0)], 1).double()
        return {**sample, "boxes": centres, "mask": sample["mask"][::4, ::4].float(), "masks": sample["masks"].half()}

    for chain in ([for_the_model], [for_the_model, T.Normalize()], [for_the_model, v2.ColorJitter(0.1)]):
        batch = run({"image": IMAGE, "mask": LABELS, **two_objects()}, [FLIP, *chain])
        assert batch["boxes"][0].tolist() == [[56, 4, -1, -1], [30, 20, -1, -1]]
        assert (batch["boxes"][0].dtype, batch["masks"][0].dtype) == (torch.float64, torch.float16)
        np.testing.assert_array_equal(batch["mask"][0], LABELS[:, ::-1][::4, ::4].astype(np.float32), strict=True)
    assert run(IMAGE, [FLIP, lambda sample: {"pixels": sample["image"]}], 2)["pixels"].shape == (2, 3, 40, 60)


def test_a_function_that_leaves_a_field_behind_is_refused():
    def halve(sample):
        return {**sample, "image": sample["image"][:, ::2, ::2]}

    with pytest.raises(mf.SampleError, match="'mask' has size"):
        run({"image": IMAGE, "mask": LABELS}, [halve])
    with pytest.raises(mf.SampleError, match="one entry per object"):
        run({"image": IMAGE, **two_objects()}, [lambda sample: {**sample, "boxes": sample["boxes"][:1]}])
    with pytest.raises(mf.SampleError, match="'heat' has size"):
        run({"image": IMAGE, "heat": DEPTH}, [halve])
    with_boxes = {"image": IMAGE, "boxes": [[1, 2, 9, 9]]}
    for function in (halve, lambda sample: {**sample, "image": sample["image"].flip(2)}):
        with pytest.raises(mf.SampleError, match="returns 'boxes' as it was given"):
            run(with_boxes, [function])
    with pytest.raises(mf.SampleError, match="returns 'label' as it was given"):
        run((IMAGE, two_objects()), [halve])
    padded = run(
        with_boxes, [lambda sample: {**sample, "image": torch.nn.functional.pad(sample["image"], (0, 4, 0, 4))}]
    )
    assert padded["boxes"][0].tolist() == [[1, 2, 9, 9]]


def test_a_fourth_channel_is_kept_unless_the_chain_needs_rgb(caplog):
    tile = np.dstack([IMAGE, LABELS.astype(np.uint8)])
    np.testing.assert_array_equal(run(tile, [FLIP])["image"][0].permute(1, 2, 0), tile[:, ::-1])
    assert run(tile, [T.Normalize([0.5] * 4, 0.5)])["image"].shape[1] == 4 and not warnings_of(caplog)
    tile[..., 3] = 255
    assert torch.equal(run(tile, [T.Normalize()])["image"], run(IMAGE, [T.Normalize()])["image"])


def test_every_rank_has_the_keys_of_all_parts_that_share_batches(scenes, photos):
    parts = {
        "scenes": mf.Part(mf.sources.Coco(scenes, masks=True, keypoints=True), weight=1),
        "photos": mf.Part(mf.sources.ImageFolder(photos), weight=4),
        "depths": mf.Part(
            mf.sources.Dataset([{"image": IMAGE, "depth": DEPTH}], {"depth": F.Dense(fill=-1)}), weight=1
        ),
        "apart": mf.Part([{"image": IMAGE, "own": 1}], weight=1, alone=True),
    }
    options = {"global_batch_size": 6, "mixing": "per_sample", "transform": [T.Resize((8, 12))], "world_size": 6}
    usual = {"source", "index", "image", "size", "original_size", "content", "affine"}
    shared = usual | {"id", "label", "boxes", "classes", "instance_masks", "keypoints", "depth"}
    batches = [mf.Loader(parts, rank=rank, **options).batch(step) for rank in range(6) for step in range(7)]
    assert {batch["source"][0] for batch in batches} == set(parts)
    for batch in batches:
        assert set(batch) == (usual | {"own"} if batch["source"] == ["apart"] else shared)
        if batch["source"] == ["photos"]:
            assert batch["depth"].unique().tolist() == [-1] and batch["depth"].shape == (1, 8, 12)
            assert batch["keypoints"][0].shape == (0, 3, 3) and batch["instance_masks"][0].shape == (0, 8, 12)


def test_both_conventions_of_classes_reach_torchvision_and_the_preview():
    parts = {
        "torchvision": [(IMAGE, two_objects())],
        "hub": [{"image": IMAGE, "objects": {"bbox": [[1, 1, 9, 9]], "category": [0]}}],
    }
    batch = mf.Loader(parts, global_batch_size=2, mixing="per_sample", transform=[FLIP]).batch(0)
    _, targets = mf.to_torchvision(batch)
    assert sorted(target["labels"].tolist() for target in targets) == [[1], [5, 7]]
    assert mf.preview(batch).width > 120
