import json
import os
import shutil

import numpy as np
import pytest
from support import picture, save, write_folder
from test_cli import mixfeed, records

import mixfeed as mf


def init(path, *options):
    recipe = path.parent / "recipe.yaml"
    mixfeed("init", path, "-o", recipe, "--force", *options)
    return recipe


def first_batch(recipe, split="train"):
    return next(iter(mf.from_recipe(recipe, split, num_workers=0, global_batch_size=4)))


@pytest.mark.parametrize(("labels", "kind"), [("pascalvoc_format", "Voc"), ("yolo_format", "Yolo")])
def test_images_that_lie_elsewhere(data, tmp_path, labels, kind):
    root = data / "layouts/voc100"
    arguments = "init", root / "gts" / labels, "-o", tmp_path / "r.yaml"
    assert "--images" in mixfeed(*arguments, fails=True).stderr
    [report] = records(*arguments, "--images", root / "images", "--val", 0.2)
    assert report["parts"][labels]["type"] == kind and report["parts"][labels]["samples"] == 80
    [checked] = records("check", tmp_path / "r.yaml")
    assert checked["shared_images"] == [] and checked["splits"]["val"]["parts"]["default"]["samples"] == 20


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("boxes.csv", "ImageID,Source,LabelName,XMin\na,x,/m/01,0.1", "Open Images"),
        ("train.jsonl", '{"filename": "a.jpg", "detection": {"instances": []}}', "ODVG"),
        ("annotations.xml", "<?xml version='1.0'?><annotations><version>1.1</version></annotations>", "CVAT XML"),
        ("images/a.json", '{"shapes": []}', "LabelMe"),
        ("labels/a.txt", "Car" + " 0.5" * 14, "KITTI"),
        ("labels.mat", "", "not recognised"),
        ("train.csv", "path,x,y\nimages/a.jpg,p,q", "columns x, y"),
    ],
)
def test_labels_that_are_not_understood_are_named(tmp_path, name, text, words):
    save(tmp_path / "d/images/a.jpg", picture(8, 8))
    (tmp_path / "d" / name).parent.mkdir(exist_ok=True)
    (tmp_path / "d" / name).write_text(text)
    assert words in mixfeed("init", tmp_path / "d", "-o", tmp_path / "r.yaml", fails=True).stderr


@pytest.mark.parametrize("name", ["1e5", "x[2024]", "a{b,c}", "no", "a: #b", "~"])
def test_validation_shares_the_classes_and_names_stay_text(tmp_path, name):
    classes = ["1e3", "no", "z, y", os.fsdecode(b"caf\xe9"), "\x1b[2J"]
    for label in classes:
        save(tmp_path / name / "train" / label / "a.jpg", picture(8, 8))
    save(tmp_path / name / "val/no/a.jpg", picture(9, 9))
    recipe = init(tmp_path / name)
    assert first_batch(recipe, "val")["label"][0] == sorted(classes).index("no")
    assert "\x1b" not in mixfeed("check", recipe).output
    if name == "no":
        mixfeed("plan", recipe, "--plot", tmp_path / "p.png")
        mixfeed("preview", recipe, "-o", tmp_path / "p.png")


def test_a_zipped_table_with_its_own_column_names(tmp_path):
    for number in range(4):
        save(tmp_path / f"d/train_images/{number}.jpg", picture(8, 8))
    (tmp_path / "d/train.csv").write_text("id,breed\n0,b\n1,a\n2,c\n3,d")
    batch = first_batch(init(tmp_path / shutil.make_archive(tmp_path / "packed", "zip", tmp_path, "d")))
    assert dict(zip(batch["id"], batch["label"].tolist())) == {"0.jpg": 1, "1.jpg": 0, "2.jpg": 2, "3.jpg": 3}


def test_init_writes_the_options_that_the_files_need(tmp_path):
    for folder in ("1", "2", "10"):
        save(tmp_path / f"numbers/{folder}/a.jpg", picture(8, 8))
    batch = first_batch(init(tmp_path / "numbers"))
    assert set(zip(batch["id"], batch["label"].tolist())) == {("1/a.jpg", 0), ("2/a.jpg", 1), ("10/a.jpg", 2)}
    save(tmp_path / "cells/a.png", picture(600, 600))
    save(tmp_path / "cells/a_mask.png", np.tri(600, dtype=np.uint8) * 255)
    assert 1 in first_batch(init(tmp_path / "cells"))["mask"]


def test_init_gives_datasets_whose_labels_would_clash_one_list_of_classes(tmp_path):
    for name in ("pets/cat", "pets/dog", "traffic/bus", "traffic/van"):
        save(tmp_path / name / "a.jpg", picture(9, 9))
    records("init", tmp_path / "pets", tmp_path / "traffic", "-o", tmp_path / "r.yaml")
    loader = mf.from_recipe(tmp_path / "r.yaml", global_batch_size=2)
    batches = [loader.batch(step) for step in range(2)]
    labels = {id[:3]: int(label) for batch in batches for id, label in zip(batch["id"], batch["label"])}
    assert labels == {"cat": 0, "dog": 1, "bus": 2, "van": 3}


def test_check_compares_the_splits(tmp_path):
    write_folder(tmp_path / "train", 3)
    save(tmp_path / "held/class2/other.jpg", picture(9, 9))
    shutil.copy(tmp_path / "train/class2/002.jpg", tmp_path / "held/class2/copy.jpg")
    train, val = ({"type": "ImageFolder", "root": root} for root in ("train", "held"))
    splits = {"train": {"parts": {"p": {"source": train}}}, "val": {"source": val}}
    (tmp_path / "r.json").write_text(json.dumps({name: own | {"global_batch_size": 1} for name, own in splits.items()}))
    [report] = records("check", tmp_path / "r.json")
    assert report["class_differences"][0]["moved"] == ["class2"]
    assert report["shared_images"][0]["files"] == [
        [f"{tmp_path}/train/class2/002.jpg", f"{tmp_path}/held/class2/copy.jpg"]
    ]


def test_a_column_of_splits_and_roboflows_classes(tmp_path):
    for name in ("a/1.jpg", "a/2.jpg", "b/train/1.jpg"):
        save(tmp_path / name, picture(8, 8))
    (tmp_path / "a/labels.csv").write_text("id_code,diagnosis,split\n1,x,train\n2,y,val")
    recipe = init(tmp_path / "a")
    assert (first_batch(recipe)["label"][0], first_batch(recipe, "val")["label"][0]) == (0, 1)
    (tmp_path / "b/train/_classes.csv").write_text("filename, cat, dog\n1.jpg, 0, 1")
    assert first_batch(init(tmp_path / "b"))["tags"][0] == [1]
