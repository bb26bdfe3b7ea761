"""``mixfeed init`` on every labelled set of the shared data, against counts that are made without mixfeed."""

import json
import os
import re
import shlex
import tarfile
from xml.etree import ElementTree

import pytest
import yaml
from PIL import Image
from test_cli import mixfeed

import mixfeed as mf
from mixfeed._recipe.recipe import Recipe

# Each reader gives (samples, classes, objects), with None for what the format lacks.


def coco(file, images, *, is_val=False):
    content = json.loads(file.read_text())
    present = {"/".join(path.parts[-depth:]) for path in images.rglob("*") for depth in range(1, 6)}
    ids = {
        str(image["id"])
        for image in content["images"]
        if {image["file_name"].replace("\\", "/"), image.get("coco_url") and image["coco_url"].split("/")[-1]} & present
    }
    found = [each for each in content["annotations"] if str(each["image_id"]) in ids]
    if "caption" in found[0]:
        return len({each["image_id"] for each in found}), 0, None
    classes = len({category["id"] for category in content["categories"]})
    if "segments_info" in found[0]:
        things = {category["id"] for category in content["categories"] if category["isthing"]}
        segments = [segment for each in found for segment in each["segments_info"]]
        return len(ids), classes, sum(each["category_id"] in things and not each["iscrowd"] for each in segments)
    if not all(each.get("iscrowd") for each in content["annotations"]):
        found = [each for each in found if not each.get("iscrowd") and not each.get("ignore")]
    if "videos" in content:
        return len(content["videos"]), classes, len({each["instance_id"] for each in found})
    return len(ids if is_val else {each["image_id"] for each in found}), classes, len(found)


def yolo(images, labels, classes):
    files = [labels / f"{image.stem}.txt" for image in images.iterdir()]
    lines = [line for file in files if file.exists() for line in file.read_text().splitlines()]
    return len(files), classes, sum(bool(line.strip()) for line in lines)


def yolo_names(file):
    names = yaml.safe_load(file.read_text())["names"]
    return max(names) + 1 if isinstance(names, dict) else len(names)


def voc(folder):
    files = [ElementTree.parse(file).findall("object") for file in folder.iterdir()]
    kept = [sum(each.findtext("difficult") != "1" for each in objects) for objects in files]
    return sum(map(bool, kept)), len({each.findtext("name") for objects in files for each in objects}), sum(kept)


def dota(folder):
    rows = [line.split() for file in folder.iterdir() for line in file.read_text().splitlines() if ":" not in line]
    return len(os.listdir(folder)), len({row[8] for row in rows}), sum(row[9] == "0" for row in rows)


def hugging_face(file):
    rows = [json.loads(line)["objects"]["category"] for line in file.read_text().splitlines()]
    return len(rows), max(map(max, filter(None, rows))) + 1, sum(map(len, rows))


def class_folders(root):
    return sum(len(files) for _, _, files in os.walk(root)), len(os.listdir(root)), None


def entries(folder, classes=0):
    return len(os.listdir(folder)), classes, None


def export(file):
    return lambda root: {"train": coco(root / file, root)}


def coco_2017(kind):
    return lambda root: {
        split: coco(root / f"annotations/{kind}_{split}2017.json", root / f"{split}2017", is_val=split == "val")
        for split in ("train", "val")
    }


def trash(root):
    classes = yolo_names(root / "data.yaml")
    return {
        split: yolo(root / folder / "images", root / folder / "labels", classes)
        for split, folder in (("train", "train"), ("val", "valid"))
    }


def train(read):
    return lambda root: {"train": read(root)}


def counts(recipe):
    found = {}
    for split in Recipe(recipe).splits:
        loader = mf.from_recipe(recipe, split, num_workers=0)
        source = loader.dataset
        objects = (
            sum(len(source.record(row)["classes"]) for row in range(len(source))) if "boxes" in source.schema else None
        )
        found[split] = len(source), len(source.classes), objects
    return found


DIRECT = {
    "imagenet": train(class_folders),
    "video/kinetics": train(class_folders),
    "coco": coco_2017("instances"),
    "lvis": export("lvis_val_100.json"),
    "voc": train(lambda root: entries(root / "VOCdevkit/VOC2012/SegmentationClass", 21)),
    "exports/cvat_boxes": export("instances_default.json"),
    "exports/label_studio": export("result.json"),
    "exports/labelme": export("annotations.json"),
    "exports/mediapipe": export("labels.json"),
    "exports/ochuman": export("test_ochuman.json"),
    "exports/roboflow_polygons": export("_annotations.coco.json"),
    "exports/via": export("via_export_coco.json"),
    "layouts/hf_objects": train(lambda root: hugging_face(root / "train/metadata.jsonl")),
    "layouts/roboflow_trash": trash,
    "layouts/yolo_polygons": train(
        lambda root: yolo(root / "images/train2017", root / "labels/train2017", yolo_names(root / "config.yaml"))
    ),
    "sr/Set5": train(lambda root: entries(root / "HR")),
    "sr/Set14": train(lambda root: entries(root / "HR")),
    "tasks/davis": train(lambda root: entries(root / "images")),
    "tasks/dota": train(lambda root: dota(root / "labelTxt")),
    "tasks/pose": export("test_coco.json"),
}
CHOSEN = [  # the set, a word of the command that init offers, and the counts
    ("coco", "captions", coco_2017("captions")),
    ("coco", "person_keypoints", coco_2017("person_keypoints")),
    ("layouts/voc100", "as coco", export("gts/coco_format_v1/instances_default.json")),
    ("layouts/voc100", "as voc", train(lambda root: voc(root / "gts/pascalvoc_format"))),
    (
        "layouts/voc100",
        "as yolo",
        train(lambda root: yolo(root / "images", root / "gts/yolo_format/obj_train_data", 20)),
    ),
    ("layouts/panopticapi", "as panoptic", export("sample_data/panoptic_examples.json")),
    ("layouts/panopticapi", "as coco", export("sample_data/panoptic_coco_detection_format.json")),
    ("sr/basicsr", "lq$", train(lambda root: entries(root / "gt"))),
    ("sr/basicsr", "lq.lmdb", train(lambda root: entries(root / "gt"))),
    *(("sr/Set5", f"X{scale}", train(lambda root: entries(root / "HR"))) for scale in (2, 3, 8)),
]
WITHOUT_IMAGES = [
    "exports/cvat_masks/instances_default.json",
    "exports/sahi_visdrone/visdrone2019-det-train-first50image.json",
    "exports/taco/annotations.json",
    *(f"tasks/cocovid/demo_{kind}_data/ann.json" for kind in ("cocovid", "tao", "vis")),
]


@pytest.mark.parametrize("name", DIRECT)
def test_direct(data, tmp_path, name):
    mixfeed("init", data / name, "-o", tmp_path / "r.yaml")
    assert counts(tmp_path / "r.yaml") == DIRECT[name](data / name)


@pytest.mark.parametrize(("name", "word", "read"), CHOSEN, ids=[f"{name} {word}" for name, word, _ in CHOSEN])
def test_a_command_that_init_offers(data, tmp_path, name, word, read):
    said = mixfeed("init", data / name, "-o", tmp_path / "r.yaml", fails=name not in DIRECT).output
    [command] = [line for line in said.splitlines() if line.startswith("    mixfeed init") and re.search(word, line)]
    mixfeed(*shlex.split(command)[1:])
    assert counts(tmp_path / "r.yaml") == read(data / name)


@pytest.mark.parametrize("name", WITHOUT_IMAGES)
def test_labels_whose_images_are_absent(data, tmp_path, name):
    """Blank pictures stand in for the first few."""
    file, recipe = data / name, tmp_path / "r.yaml"
    if "tao" in name:  # it uses categories that it does not list
        assert "Add it there" in mixfeed("init", file.parent, "-o", recipe, fails=True).stderr
        content = json.loads(file.read_text())
        used = {each["category_id"] for each in content["annotations"]}
        used |= {
            id for image in content["images"] for key in image if key.endswith("category_ids") for id in image[key]
        }
        content["categories"] += [
            {"id": id, "name": f"n{id}"} for id in used - {c["id"] for c in content["categories"]}
        ]
        file = tmp_path / "mended/ann.json"
        file.parent.mkdir()
        file.write_text(json.dumps(content))
    assert "--images" in mixfeed("init", file.parent, "-o", recipe, fails=True).stderr
    for image in json.loads(file.read_text())["images"][:8]:
        path = tmp_path / "fetched" / image["file_name"]
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("1", (image["width"], image["height"])).save(path)
    mixfeed("init", file.parent, "-o", recipe, "--images", tmp_path / "fetched")
    assert counts(recipe) == {"train": coco(file, tmp_path / "fetched")}


def test_unpacked_sa1b(data, tmp_path):
    root, recipe = data / "tasks/sa1b_toy", tmp_path / "r.yaml"
    assert "tar -cf" in mixfeed("init", root, "-o", recipe, fails=True).stderr
    with tarfile.open(tmp_path / "shard.tar", "w") as shard:
        for file in sorted(root.iterdir()):
            shard.add(file, file.name)
    mixfeed("init", tmp_path / "shard.tar", "-o", recipe)
    files = [json.loads(file.read_text())["annotations"] for file in sorted(root.glob("*.json"))]
    objects = [sum(each["area"] > 0 for each in annotations) for annotations in files]
    batch = mf.from_recipe(recipe, num_workers=0).batch(0)
    source = mf.from_recipe(recipe).dataset
    assert "instance_masks" in batch and [len(sample["boxes"]) for sample in source] == objects


@pytest.mark.parametrize(
    "files",
    [
        ("chairs/00001_img1.ppm", "chairs/00001_img2.ppm", "chairs/00001_flow.flo"),
        ("kitti/frame1.png", "kitti/frame2.png", "kitti/flow_gt.png"),
    ],
)
def test_optical_flow(data, tmp_path, files):
    paths = [data / "tasks/flow" / file for file in files]
    said = mixfeed("init", paths[0].parent, "-o", tmp_path / "r.yaml", fails=True).stderr
    (tmp_path / "pairs.csv").write_text("image,image2,flow\n" + ",".join(map(str, paths)))
    source = re.search(r"\{type: .*\}", said)[0]
    (tmp_path / "r.yaml").write_text(f"train: {{global_batch_size: 1, source: {source}}}")
    with Image.open(paths[0]) as image:
        assert mf.from_recipe(tmp_path / "r.yaml", num_workers=0).batch(0)["flow"].shape == (1, 2, *image.size[::-1])
