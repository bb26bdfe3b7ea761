import io
import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as coco_mask
from support import write_tar

import mixfeed as mf
from mixfeed import transforms as T
from mixfeed.sources import Tar
from mixfeed.sources._objects import _decompress

HEIGHT, WIDTH = 24, 40
SIZE = {"height": HEIGHT, "width": WIDTH}


def png(height=HEIGHT, width=WIDTH):
    file = io.BytesIO()
    Image.new("RGB", (width, height)).save(file, "PNG")
    return file.getvalue()


def runs(mask):
    encoded = coco_mask.encode(np.asfortranarray(mask, np.uint8))
    return {"size": encoded["size"], "counts": encoded["counts"].decode()}


def segment(top, left, height, width, **keys):
    """As SA-1B writes it, with a box that is a pixel short."""
    mask = np.zeros((HEIGHT, WIDTH), bool)
    mask[top : top + height, left : left + width] = True
    box = [left, top, width - 1, height - 1]
    return {"bbox": box, "segmentation": runs(mask), "area": int(mask.sum()), "predicted_iou": left / 64} | keys


def member(*annotations, **keys):
    return {"image": SIZE, "annotations": list(annotations)} | keys


def shard(folder, *members, name="sa.tar", **others):
    files = {}
    for number, one in enumerate(members):
        files[f"./sa_{number}.png"] = png()
        if one is not None:
            files[f"./sa_{number}.json"] = one if isinstance(one, bytes) else json.dumps(one).encode()
    return write_tar(folder / name, files | others)


def batch_of(source, *chain, **options):
    return mf.EvalLoader(source, global_batch_size=len(source), transform=list(chain), num_workers=0, **options).batch(
        0
    )


GOOD = member(segment(2, 3, 10, 12), segment(4, 5, 1, 1), segment(0, 0, 0, 0), segment(8, 30, 16, 10))


def test_masks_and_boxes_are_pycocotools_s_and_follow_a_flip(tmp_path):
    source = Tar(shard(tmp_path, GOOD, member()), object_fields={"area": "area", "predicted_iou": "iou"})
    batch = batch_of(pickle.loads(pickle.dumps(source)), T.RandomHorizontalFlip(1))
    masks = [coco_mask.decode(GOOD["annotations"][number]["segmentation"])[:, ::-1] for number in (0, 1, 3)]
    boxes = np.array([coco_mask.toBbox(runs(mask)) for mask in masks])
    boxes[:, 2:] += boxes[:, :2]
    assert np.array_equal(batch["instance_masks"][0], masks) and np.array_equal(batch["boxes"][0], boxes)
    assert batch["area"][0].tolist() == [120, 1, 160] and batch["iou"][0].tolist() == [3 / 64, 5 / 64, 30 / 64]
    assert batch["classes"][0].tolist() == [0, 0, 0] and source.classes == ["object"] and "json" not in batch
    assert batch["boxes"][1].shape == (0, 4) and batch["instance_masks"][1].shape == (0, HEIGHT, WIDTH)
    assert batch["iou"][1].dtype == batch["iou"][0].dtype


def test_a_crop_drops_an_object_from_every_field(tmp_path):
    batch = batch_of(Tar(shard(tmp_path, GOOD), objects="boxes", object_fields=["area"]), T.CenterCrop(16))
    assert batch["boxes"][0].tolist() == [[0, 0, 3, 8]] and batch["area"][0].tolist() == [120]
    assert "instance_masks" not in batch


def test_boxes_alone_are_clipped_and_crowds_left_out(tmp_path):
    source = Tar(shard(tmp_path, member({"bbox": [30, 2, 20, 4]}, {"bbox": [1, 1, 5, 5], "iscrowd": 1})))
    assert source[0]["boxes"].tolist() == [[30, 2, 40, 6]] and "instance_masks" not in source.schema


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (b'{"image": {', "not valid JSON"),
        ([1], "needs a list"),
        (member(7), "not an object"),
        (member({"bbox": [1, 1, 4, 4]}), "no usable `segmentation`"),
        (member(segment(1, 1, 2, 2, segmentation={"size": [HEIGHT, WIDTH], "counts": "o"})), "no usable"),
        (member(segment(1, 1, 2, 2, segmentation=runs(np.ones((WIDTH, HEIGHT))))), "mask of 24 x 40"),
        (member(segment(1, 1, 2, 2, area="large")), "'area' is not"),
        (member(segment(1, 1, 2, 2, category_id=3)), "the class 3"),
    ],
)
def test_a_malformed_member_is_a_bad_file_by_name(tmp_path, bad, words):
    source = Tar(shard(tmp_path, GOOD, bad), object_fields=["area"])
    assert len(source[0]["boxes"]) == 3
    with pytest.raises(mf.SampleError, match=f"sa_1.json.*{words}"):
        source[1]


def test_a_damaged_first_member_does_not_hide_the_objects(tmp_path):
    assert len(Tar(shard(tmp_path, b"{", member(), GOOD))[2]["instance_masks"]) == 3


def test_an_image_of_another_size_is_a_bad_file(tmp_path):
    with pytest.raises(mf.SampleError, match=r"sa_0.png.*made on 40 x 24"):
        Tar(shard(tmp_path, GOOD, **{"./sa_0.png": png(12, 20)}))[0]


def test_other_json_stays_and_late_objects_are_not_left_unmoved(tmp_path):
    other = {"annotations": ["a caption"], "width": 40}
    path = shard(tmp_path, *[other] * 20, GOOD)
    assert Tar(path)[0]["json"] == other and Tar(path, objects="none")[20]["json"] == GOOD
    with pytest.raises(mf.SampleError, match=r"sa_20.json.*objects='masks'"):
        Tar(path)[20]


def test_a_state_from_plain_json_resumes_with_objects(tmp_path):
    path = shard(tmp_path, *[GOOD] * 6)
    before, after = (mf.Loader(Tar(path, objects=how), global_batch_size=1, num_workers=0) for how in ("none", "auto"))
    next(iter(before))
    after.load_state_dict(before.state_dict())
    assert next(iter(after))["id"] == before.batch(1)["id"]


def test_classes_by_number_by_name_and_through_a_class_map(tmp_path):
    objects = segment(1, 1, 2, 2, category_id=7), segment(5, 5, 3, 3, category_id=2)
    assert Tar(shard(tmp_path, member(*objects), name="numbers.tar"))[0]["classes"].tolist() == [7, 2]
    path = shard(tmp_path, member(*objects, categories=[{"id": 7, "name": "cat"}, {"id": 2, "name": "dog"}]))
    assert Tar(path).classes == ["dog", "cat"] and Tar(path)[0]["classes"].tolist() == [1, 0]
    assert Tar(path, classes=["ant", "bee", "cat", "dog"])[0]["classes"].tolist() == [2, 3]
    dogs = Tar(path).map_classes({"cat": None}, classes=["ant", "dog"])[0]
    assert dogs["classes"].tolist() == [1] and dogs["instance_masks"].sum() == 9


@pytest.mark.parametrize(
    ("members", "others", "arguments", "words"),
    [
        ([GOOD, None], {}, {}, "sa_1.png.*missing='skip'"),
        ([GOOD], {"sa_0.cls": b"3"}, {}, "label_from='none'"),
        ([{"annotations": [{"bbox": [1, 1, 4, 4]}]}], {}, {}, "objects='none'"),
        ([GOOD], {}, {"object_fields": ["iou"]}, "predicted_iou"),
        ([member({"bbox": [1, 1, 4, 4]})], {}, {"objects": "masks"}, "objects='boxes'"),
        ([member({"bbox": [1, 1, 4, 4], "category": "cat"})], {}, {}, "classes="),
    ],
)
def test_doubt_is_settled_when_the_source_opens(tmp_path, members, others, arguments, words):
    with pytest.raises(mf.SourceError, match=words):
        Tar(shard(tmp_path, *members, **others), **arguments)


def test_images_without_a_member_can_be_left_out(tmp_path):
    source = Tar(shard(tmp_path, None, GOOD), missing="skip")
    assert len(source) == 1 and source[0]["id"] == "sa_1"


@given(st.lists(st.integers(0, 2**26), min_size=1, max_size=12))
def test_run_lengths_are_read_as_pycocotools_writes_them(lengths):
    encoded = coco_mask.frPyObjects({"size": [1, sum(lengths)], "counts": lengths}, 1, sum(lengths))
    assert _decompress(encoded["counts"].decode()) == lengths


@pytest.mark.parametrize("spell", [float, str])
def test_sizes_may_be_written_as_decimals_or_text(tmp_path, spell):
    one = segment(2, 3, 4, 5)
    one["segmentation"]["size"] = [spell(HEIGHT), spell(WIDTH)]
    source = Tar(shard(tmp_path, member(one, image={key: spell(side) for key, side in SIZE.items()})))
    assert source[0]["boxes"].tolist() == [[3, 2, 8, 6]]
