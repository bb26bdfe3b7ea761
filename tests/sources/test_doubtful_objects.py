"""Files of objects that could be misread: each gives the right objects, or an error with the argument that does."""

import json

import numpy as np
import pytest
from support import picture, save, write_json

import mixfeed as mf
from mixfeed.sources import Coco, CocoPanoptic, Voc, Yolo

LINE = "0 0.5 0.25 0.25 0.25\n"
TRIANGLE = [[2, 2, 11, 2, 11, 11]]


def write(root, files):
    """A name with None is an image of 64 x 48."""
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            save(root / name, picture(48, 64))
        else:
            (root / name).write_text(text)
    return root


def coco(root, annotations, names=("a.jpg", "a.jpg")):
    write(root, {"a.jpg": None})
    images = [{"id": id, "file_name": name, "height": 48, "width": 64} for id, name in enumerate(names)]
    annotations = [{"image_id": 0, "category_id": 1, "bbox": [2, 2, 9, 9], **one} for one in annotations]
    return write_json(root / "c.json", images=images, annotations=annotations, categories=[{"id": 1, "name": "x"}])


def voc(*boxes, name="cat"):
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    objects = "".join(f"<object><name>{name}</name><bndbox>{corners.format(*box)}</bndbox></object>" for box in boxes)
    return f"<annotation>{objects}</annotation>"


def counts(source):
    return [len(labels) for labels in source.labels]


def refused(words):
    return pytest.raises(mf.SourceError, match=words)


@pytest.mark.parametrize("fault", [{}, {"bbox": [2, 2, 9], "segmentation": TRIANGLE}])
def test_an_object_that_cannot_be_read_does_not_become_background(tmp_path, fault):
    file = coco(tmp_path, [{"segmentation": TRIANGLE}, fault, {"segmentation": TRIANGLE, "image_id": 1}])
    with refused("bad_objects="):
        Coco(file, masks=True)
    assert [sample["id"] for sample in Coco(file, masks=True, bad_objects="skip_image")._for_evaluation()] == [1]
    assert counts(Coco(file, masks=True, bad_objects="skip")) == [1, 1]


@pytest.mark.parametrize("crowds", [[{"iscrowd": 1}] * 20, [{"iscrowd": 1, "attributes": {"occluded": False}}]])
def test_crowds_that_may_be_painted_objects(tmp_path, crowds):
    file = coco(tmp_path, [{}] * 30 + crowds)
    with refused("crowds='keep'"):
        Coco(file)
    assert counts(Coco(file, crowds="skip")) == [30]


def test_annotations_with_no_image_beside_images_with_no_annotation(tmp_path):
    assert counts(Coco(coco(tmp_path, [{}, {"image_id": 1}, {"image_id": 7}]))) == [1, 1]
    file = coco(tmp_path, [{}, {"image_id": 7}])
    with refused("image 7.*image 1"):
        Coco(file)
    assert counts(Coco(file, missing="skip")) == [1]


def test_a_bare_name_finds_no_image_of_another_split(tmp_path):
    write(tmp_path, {"val/images/b.jpg": None, "train2017/b.jpg": None, "yolo/labels/train/b.txt": LINE})
    file = coco(tmp_path, [{}], ["train/b.jpg"])
    for open_with in (lambda images: Coco(file, images=images), lambda images: Yolo(tmp_path / "yolo", images=images)):
        assert len(open_with(tmp_path / "train2017")) == 1
        with refused("none of its 1 image "):
            open_with(tmp_path / "val/images")


def test_a_reversed_box_is_put_in_order(tmp_path):
    write(tmp_path, {"a.jpg": None, "a.xml": voc((40, 30, 11, 6), (2, 2, 9, 9))})
    source = Voc(tmp_path)
    assert source[0]["boxes"].tolist() == [[10, 5, 40, 30], [1, 1, 9, 9]]
    assert source._earlier_reading == 'bad_objects="skip"' and counts(Voc(tmp_path, bad_objects="skip")) == [1]


@pytest.mark.parametrize("box", [[0, 6, 20, 20], [4.5, 6.25, 20, 20]])
def test_voc_boxes_that_count_from_zero(tmp_path, box):
    write(tmp_path, {"a.jpg": None, "a.xml": voc(box)})
    assert Voc(tmp_path)[0]["boxes"].tolist() == [box]
    assert Voc(tmp_path, first_pixel=1)[0]["boxes"][0, 1] == box[1] - 1


@pytest.mark.parametrize("has_lists", [False, True])
def test_voc_above_several_splits(tmp_path, has_lists):
    first, second = ("a", "b") if has_lists else ("train/a", "test/b")
    write(tmp_path, {f"{name}.jpg": None for name in (first, second)})
    write(tmp_path, {f"{name}.xml": voc((2, 2, 9, 9)) for name in (first, second)})
    if has_lists:
        write(tmp_path, {"ImageSets/Main/train.txt": "a", "ImageSets/Main/test.txt": "b"})
    with refused("several splits: test, train"):
        Voc(tmp_path)
    assert [len(Voc(tmp_path, split)) for split in ("train", "all")] == [1, 2]


def test_voc_classes_that_could_be_numbered_in_two_ways(tmp_path):
    for path, name in (("train/a", "2"), ("train/b", "10"), ("val/c", "10")):
        write(tmp_path, {f"{path}.jpg": None, f"{path}.xml": voc((2, 2, 9, 9), name=name)})
    with refused("classes='numeric'"):
        Voc(tmp_path, "train")
    train = Voc(tmp_path / "train", classes="numeric")
    with refused("label 0 here and 1 there"):
        Voc(tmp_path / "val", classes="numeric")
    assert train.classes == ["2", "10"] and Voc(tmp_path / "val", classes=train).labels == [1]


def test_voc_in_the_encoding_that_it_declares(tmp_path):
    text = '<?xml version="1.0" encoding="Shift_JIS"?>' + voc((2, 2, 9, 9), name="猫")
    (write(tmp_path, {"a.jpg": None}) / "a.xml").write_bytes(text.encode("shift_jis"))
    assert Voc(tmp_path).classes == ["猫"]


@pytest.mark.parametrize("entry", [".", "list.txt"])
def test_yolo_labels_with_no_image_beside_images_with_no_labels(tmp_path, entry):
    write(tmp_path, {"a.jpg": None, "a.txt": LINE, "b.jpg": None, "list.txt": "a.jpg\nb.jpg", "notes.txt": "Day 2"})
    assert counts(Yolo(tmp_path / entry)) == [1, 0]
    write(tmp_path, {"frame_b.txt": LINE})
    with refused(r"frame_b\.txt.*b\.jpg"):
        Yolo(tmp_path / entry)
    assert counts(Yolo(tmp_path / entry, missing="skip")) == [1, 0]


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"images/x/a.png": None}, "would share the label file"),
        ({"labels/x/classes.txt": "a\nb", "labels/y/classes.txt": "b\na"}, "number the classes differently"),
        ({"data.yaml": "train: images\nnames: [a]\nchannels: 5"}, "channels: 5"),
        ({"data.yaml": "train: [images/x, /mnt/night/images/x]\nnames: [a]"}, "night"),
        ({"data.yaml": "train: ../night/images/x\nval: images/y\nnames: [a]"}, "night"),
        ({"data.yaml": "train_x: images/x\ntrain_y: images/y\nnames: [a]"}, "any of train_x, train_y"),
        ({"labels/x/a.txt": "0 0 0 .5 .5\n0 .1 .1 .6 .6"}, "box_format="),
        ({"labels/x/a.txt": "0 .7 .7 .2 .2 .65 .65 .75 .75"}, "keypoints=True"),
    ],
)
def test_yolo_datasets_with_two_readings(tmp_path, files, words):
    write(tmp_path, {"images/x/a.jpg": None, "labels/x/a.txt": LINE, "images/y/a.jpg": None, "labels/y/a.txt": LINE})
    assert counts(Yolo(tmp_path)) == [1, 1]
    with refused(words):
        Yolo(write(tmp_path, files))


def test_small_rotated_boxes_are_not_taken_for_keypoints(tmp_path):
    write(tmp_path, {"a.jpg": None, "a.txt": "0 .5 .5 .625 .5 .625 .625 .5 .625"})
    assert Yolo(tmp_path)[0]["boxes"].tolist() == [[32, 24, 40, 30]]


def test_a_yolo_file_is_read_as_ultralytics_reads_it(tmp_path):
    config = "path: ../datasets/cars\ntrain: images\nnc: 5\nkpt_shape: [1, 3]\nflip_idx: []"
    labels = "3 .5 .5 .2 .2 .5 .5 2\n" * 2
    write(tmp_path, {"trainer/data/cars.yaml": config})
    write(tmp_path / "datasets/cars", {"images/a.jpg": None, "labels/a.txt": labels})
    source = Yolo(tmp_path / "trainer/data/cars.yaml", keypoints=True)
    assert len(source.classes) == 5 and source[0]["classes"].tolist() == [3] and len(source[0]["keypoints"]) == 1


def test_repeated_lines_still_count_in_the_identity_that_stored_states_hold(tmp_path):
    for number in range(6):
        write(tmp_path, {f"{number}.jpg": None, f"{number}.txt": "0 .5 .5 .2 .2\n1 .4 .4 .2 .2\n0 .5 .5 .2 .2\n"})
    source = Yolo(tmp_path)
    assert counts(source) == [2] * 6 and source.identity == "1cecc3d6ef25629b"  # as release 0.1 gave it


def test_panoptic_segments_with_grey_ids_and_no_boxes(tmp_path):
    save(tmp_path / "a.jpg", picture(2, 4))
    save(tmp_path / "p/a.png", np.array([[9, 700, 700, 0]] * 2, np.uint16))
    segments = [{"id": 9, "category_id": 1}, {"id": 700, "category_id": 2}]
    file = write_json(
        tmp_path / "p.json",
        images=[{"id": 1, "file_name": "a.jpg"}],
        annotations=[{"image_id": 1, "file_name": "a.png", "segments_info": segments}],
        categories=[{"id": 1, "isthing": 0}, {"id": 2, "isthing": 1}],
    )
    sample = CocoPanoptic(file)[0]
    assert sample["mask"][0].tolist() == [0, 1, 1, 255] and sample["boxes"].tolist() == [[1, 0, 3, 2]]
    file.write_text(file.read_text().replace(json.dumps(segments[1]), json.dumps(segments[0])))
    with refused("have the id 9"):
        CocoPanoptic(file)
