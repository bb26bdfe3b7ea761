"""Yolo, Voc, CocoPanoptic, and what all detection formats share."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools import mask as coco_mask
from support import picture, save, write_json

import mixfeed as mf
from mixfeed.sources import Coco, CocoPanoptic, Voc, Yolo

LINE = "1 0.5 0.25 0.25 0.25\n"
BOX = [[24.0, 6.0, 40.0, 18.0]]


def objects(source):
    """Each image's (class name, box) pairs, sorted, by its file's stem."""
    found = {}
    for row in range(len(source)):
        sample = source[row]
        names = [source.classes[label] for label in sample["classes"]]
        found[source._file_of(row).rpartition("/")[2][:-4]] = sorted(zip(names, sample["boxes"].tolist()))
    return found


def write_yolo(root, labels=LINE, config="train: images/train\nnames: [no, '007']\n"):
    save(root / "images/train/a.jpg", picture(48, 64))
    (root / "labels/train").mkdir(parents=True, exist_ok=True)
    (root / "labels/train/a.txt").write_bytes(labels if isinstance(labels, bytes) else labels.encode())
    if config:
        (root / "data.yaml").write_text(config)
    return root


def write_voc(root, body, name="a", head=""):
    save(root / f"JPEGImages/{name}.jpg", picture(48, 64))
    (root / "Annotations").mkdir(exist_ok=True)
    size = "<size><width>64</width><height>48</height></size>"
    (root / f"Annotations/{name}.xml").write_text(f"{head}<annotation>{size}{body}</annotation>", encoding="utf-8")
    return root


def thing(name="cat", more=""):
    corners = "<xmin>25</xmin><ymin>7</ymin><xmax>40</xmax><ymax>18</ymax>"
    return f"<object><name>{name}</name>{more}<bndbox>{corners}</bndbox></object>"


def write_boxes(root, boxes, size=(48, 64), **fields):
    save(root / "a.jpg", picture(*size))
    images = [{"id": 1, "file_name": "a.jpg", "height": size[0], "width": size[1], "camera": "left"}]
    annotations = [{"id": n, "image_id": 1, "category_id": 1, "bbox": box, **fields} for n, box in enumerate(boxes)]
    return write_json(root / "c.json", images=images, annotations=annotations, categories=[{"id": 1, "name": "x"}])


def test_three_formats_of_one_dataset_agree(data):
    root = data / "layouts/voc100"
    coco = objects(Coco(root / "gts/coco_format_v1/instances_default.json", images=root / "images"))
    yolo = objects(Yolo(root / "gts/yolo_format", images=root / "images"))
    voc = objects(Voc(root / "gts/pascalvoc_format", difficult=True, images=root / "images"))
    assert len(coco) == 100 and sum(map(len, coco.values())) == 273
    for other, shift in ((yolo, 0), (voc, [1, 1, 0, 0])):
        assert other.keys() == coco.keys()
        for name, wanted in coco.items():
            assert [label for label, _ in other[name]] == [label for label, _ in wanted]
            for label, box in wanted:
                assert any(np.allclose(np.add(own, shift), box, atol=0.01) for _, own in other[name]), (name, label)
    easy = Voc(root / "gts/pascalvoc_format", images=root / "images")
    assert sum(map(len, easy.labels)) == 273 - 38


def test_panoptic_things_equal_their_twins(data):
    root = data / "layouts/panopticapi/sample_data"
    panoptic = CocoPanoptic(root / "panoptic_examples.json", images=root / "input_images")
    twins = json.loads((root / "panoptic_coco_detection_format.json").read_text())["annotations"]
    for sample in (panoptic[0], panoptic[1]):
        own = [twin for twin in twins if twin["image_id"] == sample["id"]]
        labels = [panoptic.category_ids.index(twin["category_id"]) for twin in own]
        masks = [coco_mask.decode(twin["segmentation"]).astype(bool) for twin in own]
        things = [n for n, twin in enumerate(own) if panoptic.is_thing[labels[n]] and not twin["iscrowd"]]
        assert sample["classes"].tolist() == [labels[n] for n in things]
        assert np.array_equal(sample["instance_masks"], [masks[n] for n in things])
        assert sample["boxes"].tolist() == [[x, y, x + w, y + h] for x, y, w, h in (own[n]["bbox"] for n in things)]
        painted = np.full(masks[0].shape, 255)
        for label, mask in zip(labels, masks):
            painted[mask] = label
        assert np.array_equal(sample["mask"], painted)


def test_a_panoptic_source_moves_and_maps_all_its_fields(tmp_path, caplog):
    save(tmp_path / "a.jpg", picture(8, 8))
    ids = np.zeros((8, 8, 3), np.uint8)
    ids[:4], ids[5:, :2] = (7, 0, 0), (1, 1, 0)
    save(tmp_path / "p/a.png", ids)
    segments = [{"id": 7, "category_id": 9, "bbox": [0, 0, 8, 4]}, {"id": 257, "category_id": 2, "bbox": [0, 5, 2, 3]}]
    file = write_json(
        tmp_path / "p.json",
        images=[{"id": 1, "file_name": "a.jpg"}],
        annotations=[{"image_id": 1, "file_name": "a.png", "segments_info": segments}],
        categories=[{"id": 2, "name": "cat", "isthing": 1}, {"id": 9, "name": "sky", "isthing": 0}],
    )
    source = CocoPanoptic(file, classes=["sky", "dog", "cat"], cache=1e6)
    flip = [mf.transforms.RandomHorizontalFlip(1)]
    batch = mf.Loader(source, global_batch_size=2, transform=flip, num_workers=0).batch(0)
    assert batch["mask"][1, :, 7].tolist() == [0, 0, 0, 0, 255, 2, 2, 2] and batch["classes"][1].tolist() == [2]
    assert torch.equal(batch["instance_masks"][1][0], batch["mask"][1] == 2) and "segments" not in batch
    mapped = source.map_classes({"cat": None, "sky": "dog"})[0]
    assert mapped["mask"].unique().tolist() == [0, 255] and not len(mapped["instance_masks"])
    renamed = CocoPanoptic(file, ignore_index=-100).map_classes({"cat": "pet"})
    assert renamed[0]["mask"][:, 0].tolist() == [1, 1, 1, 1, -100, 0, 0, 0]
    renamed.map_classes({"sky": None}, classes=["pet"])
    assert not caplog.text
    with pytest.raises(mf.SourceError, match="not in classes=: sky"):
        renamed.map_classes({}, classes=["pet", "Sky"])
    with pytest.raises(mf.SourceError, match="CocoPanoptic"):
        Coco(file)


def test_real_yolo_exports(data):
    trash = data / "layouts/roboflow_trash"
    assert [len(Yolo(trash / "data.yaml", split)) for split in ("train", "val", "test")] == [30, 31, 12]
    polygons = Yolo(data / "layouts/yolo_polygons", masks=True)
    sample = polygons[1]
    assert [polygons.classes[label] for label in sample["classes"]] == ["giraffe", "giraffe"]
    for box, mask in zip(sample["boxes"], sample["instance_masks"]):
        rows, columns = mask.nonzero(as_tuple=True)
        assert np.allclose(box, [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], atol=2)


@pytest.mark.parametrize(
    "labels",
    [
        LINE,
        "\r\n" + LINE.replace(" ", "\t").replace("\n", "\r\n\r\n"),
        LINE.encode("utf-16"),
        LINE.encode("utf-8-sig"),
        LINE.replace(".", ","),
        LINE.replace(" ", ","),
        LINE.replace(" ", ", "),
        LINE.replace(" ", ";").replace(".", ","),
        "class x y w h\n" + LINE,
        "# made by hand\n1.0 5e-1 .25 .25 .25 # a cat",
        "1 0.375 0.125 0.625 0.125 0.625 0.375 0.375 0.375",
    ],
)
def test_yolo_labels_as_people_save_them(tmp_path, labels):
    source = Yolo(write_yolo(tmp_path, labels))
    assert source[0]["boxes"].tolist() == BOX and source.classes == ["no", "007"] and source.labels[0] == [1]


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        ("1 32 12 16 12", "not in fractions"),
        ("2 0.5 0.5 0.1 0.1", "not among the 2 names"),
        ("-1 0.5 0.5 0.1 0.1", "class's number"),
        ("1 0.5 0.5 0.1", "wrong count"),
        ("cat 0.5 0.5 0.1 0.1", "line 1 of labels/train/a.txt"),
        ("cat 10 20 30 40", "line 1 of labels/train/a.txt"),
        ("1 nan 0.5 0.1 0.1", "not in fractions"),
    ],
)
def test_wrong_yolo_labels_are_named(tmp_path, labels, words):
    with pytest.raises(mf.SourceError, match=words):
        Yolo(write_yolo(tmp_path, labels))


@pytest.mark.parametrize(
    "config",
    [
        None,
        "path: ../datasets/elsewhere\ntrain: images/train\nnames: {0: a, 1: b}",
        "train: /content/drive/set/images/train\nnc: 2\nnames: [a, b]",
        "train: [..\\images\\train]\nnames: [a, b]",
        "train: train.txt\nnames: [a, b]",
    ],
)
def test_yolo_paths_as_people_write_them(tmp_path, config):
    write_yolo(tmp_path, config=config)
    (tmp_path / "train.txt").write_text("./images/train/a.jpg\n")
    for path in (tmp_path, shutil.make_archive(tmp_path.parent / tmp_path.name, "zip", tmp_path)):
        sample = Yolo(path)[0]
        assert (sample["id"], sample["boxes"].tolist()) == ("images/train/a.jpg", BOX)
    assert Yolo(tmp_path / "images/train")[0]["boxes"].tolist() == BOX
    with pytest.raises(mf.SourceError, match="'val'"):
        Yolo(tmp_path, "val")


def test_an_edited_label_file_is_noticed(tmp_path):
    assert Yolo(write_yolo(tmp_path)).labels[0] == [1]
    (tmp_path / "labels/train/a.txt").write_text("0" + LINE[1:])
    assert Yolo(tmp_path).labels[0] == [0]


def test_yolo_keypoints_flip_by_their_index(tmp_path):
    config = "train: images/train\nnames: [a]\nkpt_shape: [3, 3]\nflip_idx: [1, 0, 2]"
    source = Yolo(write_yolo(tmp_path, "0 .5 .5 .5 .5 .25 .5 2 .5 .25 1 .1 .1 0", config), keypoints=True)
    batch = mf.Loader(source, global_batch_size=1, transform=[mf.transforms.RandomHorizontalFlip(1)]).batch(0)
    assert batch["keypoints"][0].tolist() == [[[32, 12, 1], [48, 24, 2], [0, 0, 0]]]


def test_voc_splits_share_their_classes(tmp_path):
    part = "<part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox></part>"
    write_voc(tmp_path, thing("cat") + thing("ant", "<difficult>1</difficult>"))
    write_voc(tmp_path, "<filename>../../elsewhere.jpg</filename>" + thing("zèbre", part), "b", "\ufeff")
    (tmp_path / "ImageSets/Main").mkdir(parents=True)
    (tmp_path / "ImageSets/Main/val.txt").write_text("b\r\n")
    val = Voc(tmp_path, "val")
    assert val.classes == ["ant", "cat", "zèbre"] and objects(val) == {"b": [("zèbre", BOX[0])]}
    assert Voc(tmp_path)[0]["classes"].tolist() == [1]
    assert Voc(tmp_path, difficult=True)[0]["difficult"].tolist() == [0, 1]
    with pytest.raises(mf.SourceError, match="Did you mean 'val'"):
        Voc(tmp_path, "vall")


@pytest.mark.parametrize("entity", ['"ha"', 'SYSTEM "a.xml"'])
def test_xml_entities_are_refused(tmp_path, entity):
    with pytest.raises(mf.SourceError, match=r"a\.xml defines XML entities"):
        Voc(write_voc(tmp_path, thing("&x;"), head=f"<!DOCTYPE annotation [<!ENTITY x {entity}>]>"))


def test_voc_in_another_encoding(tmp_path):
    file = write_voc(tmp_path, thing("狗")) / "Annotations/a.xml"
    file.write_bytes(file.read_text(encoding="utf-8").encode("gbk"))
    with pytest.raises(mf.SourceError, match="encoding="):
        Voc(tmp_path)
    assert Voc(tmp_path, encoding="gbk").classes == ["狗"]


def test_rotated_boxes_get_the_upright_box_around_them(tmp_path, caplog):
    turned = Coco(write_boxes(tmp_path, [[12, 22, 40, 4]], attributes={"rotation": 90.0}, iscrowd=0.0))
    assert np.allclose(turned[0]["boxes"], [[30, 4, 34, 44]]) and "1 rotated box was" in caplog.text
    write_voc(
        tmp_path, thing(more="<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>")
    )
    assert np.allclose(Voc(tmp_path)[0]["boxes"], [[26, 4, 38, 20]])


def test_boxes_in_other_units_and_formats(tmp_path, caplog):
    assert Coco(write_boxes(tmp_path, [[0.375, 0.125, 0.25, 0.25]]))[0]["boxes"].tolist() == BOX
    assert "read as fractions" in caplog.text
    file = write_boxes(tmp_path, [[40, 30, 60, 44]] * 30 + [[70, 30, 90, 44]])  # the last fits in no format
    with pytest.raises(mf.SourceError, match="box_format='xyxy'"):
        Coco(file)
    assert Coco(file, box_format="xyxy")[0]["boxes"][0].tolist() == [40, 30, 60, 44]
    assert Coco(file, box_format="xywh")[0]["boxes"][0].tolist() == [40, 30, 64, 48]
    file = write_boxes(tmp_path, [[12.5, 50, 25, 25]] * 10, size=(400, 800))
    with pytest.raises(mf.SourceError, match="box_units='percent'"):
        Coco(file)
    assert Coco(file, box_units="percent")[0]["boxes"][0].tolist() == [100, 200, 300, 300]
    assert Coco(file, box_units="pixels")[0]["boxes"][0].tolist() == [12.5, 50, 37.5, 75]
    with pytest.raises(mf.SourceError, match="one unit"):
        Coco(write_boxes(tmp_path, [[0.375, 0.125, 0.25, 0.25], [24, 6, 16, 12]] * 2))


def test_further_fields_follow_their_objects(tmp_path):
    file = write_boxes(tmp_path, [[0, 0, 5, 5], [28, 20, 9, 9]], area=7.5, attributes={"text": "hi"})
    source = Coco(file, object_fields={"area": "area", "id": "number", "attributes": "about"}, image_fields=["camera"])
    batch = mf.Loader(source, global_batch_size=1, transform=[mf.transforms.CenterCrop(20)]).batch(0)
    assert (batch["number"][0].tolist(), batch["area"][0].tolist()) == ([1], [7.5])
    assert (batch["about"], batch["camera"]) == ([[{"text": "hi"}]], ["left"])
    with pytest.raises(mf.SourceError, match="no object has"):
        Coco(file, object_fields=["aera"])


def test_yolo_boxes_are_on_the_upright_image(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    save(write_yolo(tmp_path) / "images/train/a.jpg", picture(64, 48), exif=exif)
    assert Yolo(tmp_path)[0]["boxes"].tolist() == BOX
    stored = Yolo(tmp_path, exif=False)
    assert stored[0]["image"].shape == (3, 64, 48) and stored.sizes.tolist() == [[64, 48]]


@pytest.mark.parametrize(
    ("names", "classes", "words"),
    [
        ("names: {0: a, 2: c}", ["a", "1", "c"], "first: class 1"),
        ("names:\n  0: a\n  1:\n  2: c", ["a", "1", "c"], "first: class 1"),
        ("names: [a, '', c]", ["a", "1", "c"], "first: class 1"),
        ("names:", ["0", "1"], "gives no class names"),
        ("names: {}", ["0", "1"], "gives no class names"),
        ("nc: 2", ["0", "1"], "gives no class names"),
    ],
)
def test_yolo_classes_without_names_are_noted(tmp_path, caplog, names, classes, words):
    write_yolo(tmp_path, config=f"train: images/train\n{names}\n")
    assert Yolo(tmp_path).classes == classes and words in caplog.text


@pytest.mark.parametrize(
    ("text", "label", "classes"),
    [
        ("\ufeffcat\r\ndog\r\nowl\r\n\r\n", 1, ["cat", "dog", "owl"]),
        ("cat\n\ndog\n\nowl\n", 1, ["cat", "dog", "owl"]),
        ("cat\ndog\n\nowl\n", 3, ["cat", "dog", "2", "owl"]),
        ("cat\n\ndog\nowl\n", 2, None),
    ],
)
def test_an_empty_line_among_names_needs_labels_that_tell_what_it_is(tmp_path, text, label, classes):
    write_yolo(tmp_path, f"{label}{LINE[1:]}", "train: images/train\nnames: obj.names\n")
    (tmp_path / "obj.names").write_bytes(text.encode())
    if classes:
        assert Yolo(tmp_path).classes == classes
    else:
        with pytest.raises(mf.SourceError, match="'dog' may be class 1 or 2"):
            Yolo(tmp_path)
    assert Yolo(tmp_path, names=list("abcd")).classes == list("abcd")


def test_numbered_lines_in_a_file_of_names_give_their_own_order(tmp_path):
    save(tmp_path / "images/a.jpg", picture(8, 8))
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/a.txt").write_text("0 0.5 0.5 0.5 0.5\n")
    (tmp_path / "classes.txt").write_text("1: dog\n0: cat\n")
    assert mf.sources.Yolo(tmp_path).classes == ["cat", "dog"]
    (tmp_path / "classes.txt").write_text("1: cat\n2: dog\n")
    with pytest.raises(mf.SourceError, match="not once each from 0"):
        mf.sources.Yolo(tmp_path)
