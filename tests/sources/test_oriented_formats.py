"""DOTA and YOLO-OBB."""

import json

import numpy as np
import pytest
from support import picture, save
from typer.testing import CliRunner

import mixfeed as mf
from mixfeed._cli import app
from mixfeed.sources import Dota, Yolo

SHIP = "30 10 60 40 50 50 20 20"
CORNERS = [[30, 10], [60, 40], [50, 50], [20, 20]]


def dota(root, *texts, folder="labelTxt"):
    (root / folder).mkdir(parents=True)
    for number, text in enumerate(texts):
        save(root / f"images/P{number}.png", picture(80, 100))
        (root / folder / f"P{number}.txt").write_bytes(text.encode())
    return root


def yolo(root, text, **options):
    return Yolo(dota(root, text, folder="labels"), oriented=True, **options)


@pytest.mark.parametrize(
    "text",
    [
        f"imagesource:GoogleEarth\r\ngsd:0.27\r\n{SHIP} ship 0\r\n",
        f"\ufeffacquisition dates:2017-08-13\ngsd:null\n\n{SHIP} ship",
        "30.0 10.0 6e1 40 50 50 20 20.0 ship 0 \n",
        "x1,y1,x2,y2,x3,y3,x4,y4,class,difficult\n30,10,60,40,50,50,20,20,ship,0",
        '30,0;10,0;60;40;50;50;20;20;"ship";0',
        f"{SHIP} ship 0\n1 1 5 5 9 9 3 3 ship 0\n101 1 109 1 109 9 101 9 ship 0\n1 1 9 1 9 9 1 9 ship 1",
        "30 10 60 40 20 20 50 50 ship 0",
        "0.3 0.125 0.6 0.5 0.5 0.625 0.2 0.25 ship 0",
    ],
)
def test_each_way_of_writing_one_ship(tmp_path, text):
    source = Dota(dota(tmp_path, text))
    sample = source[0]
    assert source.classes == ["ship"] and sample["id"] == "P0" and sample["classes"].tolist() == [0]
    np.testing.assert_allclose(sample["oriented_boxes"], [CORNERS], atol=1e-4)
    np.testing.assert_allclose(sample["boxes"], [[20, 10, 60, 50]], atol=1e-4)


def test_difficult_objects_empty_files_and_corners_beyond_the_image(tmp_path):
    root = dota(tmp_path, f"{SHIP} small vehicle 2\n-10 10 10 -10 30 10 10 40 plane 0\n", "", folder="annfiles")
    easy, every = Dota(root), Dota(root, difficult=True, keep_empty=True)
    assert easy.classes == every.classes == ["plane", "small vehicle"] and (len(easy), len(every)) == (1, 2)
    assert easy[0]["oriented_boxes"].tolist() == [[[-10, 10], [10, -10], [30, 10], [10, 40]]]
    assert easy[0]["boxes"].tolist() == [[0, 0, 30, 40]] and every[0]["difficult"].tolist() == [2, 0]
    assert every.map_classes({"plane": None})[0]["oriented_boxes"].tolist() == [CORNERS]
    batch = mf.EvalLoader(easy, global_batch_size=2).batch(0)
    assert [corners.shape for corners in batch["oriented_boxes"]] == [(1, 4, 2), (0, 4, 2)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("30 10 60 40 50 50 20 ship 0", "line 2 of .*P0.txt"),
        (SHIP, "line 2 of .*P0.txt"),
        (f"ship {SHIP}", "line 2 of .*P0.txt"),
        (f"{SHIP} ship 0.93", "`difficult` must be"),
        ("0 0.3 0.1 0.6 0.5 0.5 0.6 0.2 0.25", "use Yolo"),
        ("nan 10 60 40 50 50 20 20 ship 0", "line 2 of P0.txt.*bad_objects"),
    ],
)
def test_a_wrong_line_is_named(tmp_path, text, words):
    with pytest.raises(mf.SourceError, match=words):
        Dota(dota(tmp_path, f"{SHIP} ship 0\n{text}"))


def test_doubts_about_the_folders(tmp_path):
    train = Dota(dota(tmp_path / "train", f"{SHIP} plane\n{SHIP} ship"))
    dota(tmp_path / "val", f"{SHIP} ship")
    with pytest.raises(mf.SourceError, match="splits train, val"):
        Dota(tmp_path)
    with pytest.raises(mf.SourceError, match="classes="):
        Dota(tmp_path / "val")
    assert Dota(tmp_path / "val", classes=train)[0]["classes"].tolist() == [1]
    save(tmp_path / "train/images/P7.png", picture(8, 8))
    with pytest.raises(mf.SourceError, match=r"no text file: P7\.png"):
        Dota(tmp_path / "train")
    assert len(Dota(tmp_path / "train", missing="skip")) == 1


def test_the_real_file(data):
    lines = [line.split() for line in (data / "tasks/dota/labelTxt/P1888.txt").read_text().splitlines()[2:]]
    source = Dota(data / "tasks/dota")
    assert source[0]["oriented_boxes"].flatten(1).tolist() == [[*map(float, words[:8])] for words in lines]
    assert [source.classes[label] for label in source[0]["classes"]] == [words[8] for words in lines]


def test_yolo_s_corners_are_fractions_of_width_and_height(tmp_path):
    text = "1 0.3 0.125 0.6 0.5 0.5 0.625 0.2 0.25 0.93\n0 0.5 0.5 0.2 0.5\n0 -0.1 0 0.1 0 0.1 0.5 -0.1 0.5"
    sample = yolo(tmp_path, text)[0]
    upright, beyond = [[40, 20], [60, 20], [60, 60], [40, 60]], [[-10, 0], [10, 0], [10, 40], [-10, 40]]
    np.testing.assert_allclose(sample["oriented_boxes"], [CORNERS, upright, beyond], atol=1e-4)
    np.testing.assert_allclose(sample["boxes"], [[20, 10, 60, 50], [40, 20, 60, 60], [0, 0, 10, 40]], atol=1e-4)
    assert sample["classes"].tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    ("text", "words"),
    [("0 0.1 0.1 0.9 0.1 0.5 0.9", "no oriented box"), ("0 0.5 0.5 0.2 0.2", "upright"), (f"0 {SHIP}", "fractions")],
)
def test_yolo_refuses_what_is_no_oriented_box(tmp_path, text, words):
    with pytest.raises(mf.SourceError, match=words):
        yolo(tmp_path, text)


def test_init_recognises_both(tmp_path):
    for split in ("train", "val"):
        dota(tmp_path / "dota" / split, f"{SHIP} ship 0")
    dota(tmp_path / "yolo", "0 0.3 0.125 0.6 0.5 0.5 0.625 0.2 0.25", folder="labels")
    for name in ("dota", "yolo"):
        recipe = tmp_path / f"{name}.yaml"
        done = CliRunner().invoke(app, ["init", str(tmp_path / name), "-o", str(recipe)])
        assert done.exit_code == 0, done.output
        assert mf.from_recipe(recipe).batch(0)["oriented_boxes"][0].shape[1:] == (4, 2)


def test_recipes_name_both(tmp_path):
    dota(tmp_path / "dota", f"{SHIP} ship")
    dota(tmp_path / "yolo", "0 0.3 0.125 0.6 0.5 0.5 0.625 0.2 0.25", folder="labels")
    for source in ({"type": "Dota", "root": "dota"}, {"type": "Yolo", "path": "yolo", "oriented": True}):
        split = {"global_batch_size": 1, "source": source, "transform": [{"Resize": 40}]}
        (tmp_path / "r.json").write_text(json.dumps({"version": 1, "val": split}))
        batch = mf.from_recipe(tmp_path / "r.json", "val").batch(0)
        np.testing.assert_allclose(batch["oriented_boxes"][0] * 2, [CORNERS], atol=1e-4)
