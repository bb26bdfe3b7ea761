import json
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from support import (
    drawn,
    picture,
    python,
    save,
    take,
    write_coco,
    write_folder,
    write_pairs,
    write_shards,
    write_streets,
)
from typer.testing import CliRunner

import mixfeed as mf
from mixfeed._cli import app
from mixfeed._loader.inspection import Inspection

COMMANDS = ("demo", "init", "check", "index", "plan", "preview", "bench")


def mixfeed(*arguments, fails=False):
    result = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    assert bool(result.exit_code) == fails, result.output
    return result


def records(*arguments, **options):
    return [json.loads(line) for line in mixfeed(*arguments, "--json", **options).stdout.splitlines()]


@pytest.fixture
def write_recipe(tmp_path, photos, scenes):
    def write(**settings):
        parts = {
            "photos": {"source": {"type": "ImageFolder", "root": str(photos)}, "weight": {"0": 3, "50": 1}},
            "scenes": {
                "source": {"type": "Coco", "annotations": str(scenes), "masks": True},
                **{"weight": 1, "global_batch_size": 4, "repeat_threshold": 0.9},
            },
        }
        transform = [{"Resize": [32, 32]}, {"Normalize": {"mean": 0.1, "std": 3}}]
        train = {"global_batch_size": 8, "steps_per_epoch": 30, "transform": transform, "parts": parts, **settings}
        val = {"global_batch_size": 10, "source": parts["photos"]["source"]}
        path = tmp_path / "recipe.json"
        path.write_text(json.dumps({"train": train, "val": val}))
        return path

    return write


@pytest.mark.parametrize("command", COMMANDS)
def test_help_needs_no_heavy_import(command):
    done = python("-X", "importtime", "-m", "mixfeed", command, "--help", env={"NO_COLOR": "1", "TERM": "dumb"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "--json" in done.stdout and "typer" in imported and not {"torch", "numpy", "matplotlib"} & imported


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["check", "absent.yaml"], "absent.yaml"),
        (["check", "RECIPE", "--split", "tran"], "Did you mean 'train'"),
        (["check", "RECIPE", "--import", "no_such_module"], "No module named"),
        (["plan", "RECIPE", "--steps", "5:2"], "A below B"),
        (["plan", "RECIPE", "--rank", "2"], "no rank 2"),
        (["plan", "RECIPE", "--world-size", "3"], "not divisible"),
        (["plan", "RECIPE", "--state", "RECIPE"], "holds no loader's state"),
        (["plan", "RECIPE", "--state", __file__], "neither JSON nor"),
        (["plan", "RECIPE", "--plot", "chart.docx"], "End its name"),
        (["preview", "RECIPE", "-o", "absent/folder.png"], "absent/folder.png"),
        (["preview", "RECIPE", "--split", "val", "--step", "3"], "no step 3"),
        (["init", "absent"], "does not exist"),
        (["init", "."], "holds no images"),
    ],
)
def test_a_mistake_gets_a_message(arguments, words, write_recipe, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    result = mixfeed(*(write_recipe() if a == "RECIPE" else a for a in arguments), "--json", fails=True)
    assert words in result.stderr and not result.stdout


def test_plan_lists_what_a_rank_is_given(write_recipe):
    recipe = write_recipe()
    with mf.from_recipe(recipe, rank=1, world_size=2) as loader:
        loader.seek(48)
        wanted = [
            {"step": step, "source": source, "index": index, "id": id}
            for step, batch in enumerate(take(loader, 5), 48)
            for source, index, id in zip(batch["source"], batch["index"].tolist(), batch["id"])
        ]
    assert records("plan", recipe, "--steps", "48:53", "--rank", 1, "--world-size", 2) == wanted
    both = records("plan", recipe, "--steps", "48:53", "--world-size", 2)
    assert [draw for draw in both if draw.pop("rank") == 1] == wanted
    assert str(wanted[0]["id"]) in mixfeed("plan", recipe, "--steps", 48).stdout


def test_plan_replays_a_checkpoint(write_recipe, tmp_path):
    recipe = write_recipe(mixing="per_rank")
    with mf.from_recipe(recipe, rank=3, world_size=4) as loader:
        take(loader, 3)
        loader.set_weights({"photos": 0})
        take(loader, 3)
        torch.save({"model": torch.ones(3), "loops": [{"data": loader.state_dict()}]}, tmp_path / "last.pt")
        listed = records("plan", recipe, "--steps", "0:9", "--rank", 3, "--state", tmp_path / "last.pt")
        assert [(draw["source"], draw["index"]) for draw in listed] == drawn(loader, range(9))
    assert {draw["source"] for draw in listed if draw["step"] >= 3} == {"scenes"}


def test_plan_ends_quietly_when_its_reader_leaves(write_recipe):
    line = f"{shlex.quote(sys.executable)} -m mixfeed plan {write_recipe()} --steps 0:1000000000 --json | head -1"
    done = subprocess.run(line, shell=True, capture_output=True, text=True, timeout=120)
    assert json.loads(done.stdout)["step"] == 0 and not done.stderr


def test_plan_charts_shares_and_each_labelled_part(write_recipe, tmp_path):
    mixfeed("plan", write_recipe(), "--plot", tmp_path / "plan.svg")
    chart = (tmp_path / "plan.svg").read_text()
    assert all(text in chart for text in ("Share of samples", "Classes of photos", "Classes of scenes"))
    assert chart.count("as drawn") == 1


def test_a_plot_without_matplotlib_names_the_extra(write_recipe, tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "mixfeed._cli.charts", raising=False)
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert "extra `plot`" in mixfeed("plan", write_recipe(), "--plot", tmp_path / "plan.svg", fails=True).stderr


def test_check_foretells_shares_and_passes(write_recipe):
    recipe = write_recipe(steps_per_epoch=50)
    [report] = records("check", recipe)
    train = report["splits"]["train"]
    assert train["parts"]["photos"]["images_per_class"] == {"class0": 8, "class1": 8, "class2": 8}
    assert train["parts"]["scenes"]["images_per_class"] == {"a": 12, "b": 8, "c": 4}
    assert [stage["first_step"] for stage in train["stages"]] == [0, 50]
    loader, photos = mf.from_recipe(recipe), train["stages"][0]["parts"]["photos"]
    sources = [source for source, _ in drawn(loader, range(50))]
    assert photos["share_of_samples"] == sources.count("photos") / len(sources) == 0.75
    assert photos["share_of_steps"] == sum(loader.draws(step).source[0] == "photos" for step in range(50)) / 50
    assert photos["passes_per_epoch"] == pytest.approx(sources.count("photos") / 24)
    assert "75.0%" in mixfeed("check", recipe).stdout


def test_a_deep_check_lists_every_bad_file(tmp_path):
    root = write_folder(tmp_path / "photos", 40)
    bad = [root / "class0/003.jpg", root / "class2/038.jpg"]
    bad[0].write_bytes(bad[0].read_bytes()[:-300])
    bad[1].write_bytes(b"<html>")
    (root / "class1/notes.txt").touch()
    mixfeed("init", root, "-o", tmp_path / "recipe.yaml")
    assert "1 file that is not an image" in mixfeed("check", tmp_path / "recipe.yaml").stdout
    [report] = records("check", tmp_path / "recipe.yaml", "--deep", fails=True)
    assert [entry["file"] for entry in report["splits"]["train"]["parts"]["photos"]["bad"]] == [*map(str, bad)]


def test_a_deep_check_tells_apart_sources_that_share_their_files(tmp_path):
    for number in range(3):
        save(tmp_path / f"images/{number}.jpg", picture(16, 16, number))
        save(tmp_path / f"masks/{number}.png", np.full((16, 16), min(number, 1), np.uint8))
    (tmp_path / "images/2.jpg").write_bytes(b"<html>")
    source = {"type": "MaskFolder", "images": "images", "masks": "masks"}
    parts = {
        "plain": {"source": source},
        "again": {"source": source},
        "mapped": {"source": {**source, "label_map": {0: 7, 1: 7}}},
        "ignoring": {"source": {**source, "ignore_index": 0}},
    }
    (tmp_path / "r.json").write_text(json.dumps({"train": {"global_batch_size": 2, "parts": parts}}))
    [report] = records("check", tmp_path / "r.json", "--deep", fails=True)
    histograms = {name: part["images_per_class"] for name, part in report["splits"]["train"]["parts"].items()}
    assert histograms == {
        "plain": {"0": 1, "1": 1},
        "again": {"0": 1, "1": 1},
        "mapped": {"7": 2},
        "ignoring": {"1": 1},
    }
    assert report["bad_samples"] == 3  # the two equal sources are decoded once


def test_preview_draws_that_batch_in_its_true_colours(write_recipe, tmp_path, scenes):
    recipe = write_recipe()
    loader = mf.from_recipe(recipe, transform=[mf.transforms.Resize((32, 32))])
    step = next(step for step in range(1, 9) if loader.draws(step).source[0] == "scenes")
    mixfeed("preview", recipe, "--step", step, "-o", tmp_path / "batch.png")
    wanted = mf.preview(loader.batch(step), classes=["a", "b", "c"])
    assert np.array_equal(Image.open(tmp_path / "batch.png"), wanted)
    assert not np.array_equal(wanted, mf.preview({k: v for k, v in loader.batch(step).items() if k != "boxes"}))


def test_bench_finds_a_slow_dataset(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "sleepy.py").write_text(
        "import time, mixfeed\n"
        "@mixfeed.register('Sleepy')\n"
        "class Sleepy:\n"
        "    def __init__(self): print('opening')\n"
        "    def __len__(self): return 100\n"
        "    def __getitem__(self, index): return time.sleep(0.02) or index\n"
    )
    (tmp_path / "r.yaml").write_text("train: {global_batch_size: 2, parts: {a: {source: {type: Sleepy}}}}")
    [report] = records("bench", tmp_path / "r.yaml", "--import", tmp_path / "sleepy.py", "--seconds", 0.2)
    assert report["bottleneck"] == "read" and report["milliseconds_per_image"]["read"] >= 20
    assert report["memory_mb"] > 10
    assert report["recommended"]["num_workers"] in [trial["num_workers"] for trial in report["trials"]]


def test_bench_times_what_an_index_would_save_and_index_builds_it(tmp_path, monkeypatch):
    for number in range(4):
        save(tmp_path / f"photos/a/{number}.jpg", picture(200, 240, number), quality=95)
    save(tmp_path / "photos/a/4.png", picture(20, 24))
    part = "{source: {type: ImageFolder, root: photos}}"
    recipe = tmp_path / "r.yaml"
    recipe.write_text(f"train: {{global_batch_size: 2, parts: {{a: {part}, b: {part}}}, transform: [CenterCrop: 16]}}")
    [report] = records("bench", recipe, "--seconds", 0.1)
    assert 0 <= report["block_index_saving"] < 1
    for saving in (0.3, 0.01):
        monkeypatch.setattr(Inspection, "block_index_saving", lambda *_, saving=saving, **__: saving)
        assert ("`mixfeed index` would pay" in mixfeed("bench", recipe, "--seconds", 0.1).stdout) == (saving > 0.1)
    [[report]] = [record["sources"] for record in records("index", recipe)]
    assert (report["files"], report["indexed"]) == (5, 4) and "4 of 5 files" in " ".join(
        mixfeed("index", recipe).stdout.split()
    )


def class_folders(root):
    write_folder(root / "train", 6)
    write_folder(root / "val", 3)


def coco(root):
    (root / "annotations").mkdir()
    for split, count in (("train2017", 6), ("val2017", 3)):
        write_coco(root / split, count).rename(root / f"annotations/instances_{split}.json")


def coco_with_an_absent_image(root):
    write_coco(root, 7)
    (root / "3.jpg").unlink()


def roboflow(root):
    write_coco(root / "train", 6)
    write_coco(root / "valid", 3)


def ade(root):
    for split, count in (("training", 6), ("validation", 3)):
        for i in range(count):
            save(root / f"ADEChallengeData2016/images/{split}/{i}.jpg", picture(40, 40, i))
            save(root / f"ADEChallengeData2016/annotations/{split}/{i}.png", np.full((40, 40), i, np.uint8))


def cityscapes(root):
    for split, count in (("train", 6), ("val", 3)):
        write_streets(root / "leftImg8bit" / split, root / "gtFine" / split, count)


def div2k(root):
    for split, count in (("train", 6), ("valid", 3)):
        write_pairs(root / f"DIV2K_{split}_LR_bicubic/X3", root / f"DIV2K_{split}_HR", count, scale=3, template="{}x3")


def shards(root):
    for split, count in (("train", 6), ("val", 3)):
        write_shards(write_folder(root.parent / split, count), root / split, size=2)


def voc(root):
    root /= "VOCdevkit/VOC2012"
    for i in range(9):
        save(root / f"JPEGImages/{i}.jpg", picture(40, 40, i))
        save(root / f"SegmentationClass/{i}.png", np.full((40, 40), i, np.uint8))
    (root / "ImageSets/Segmentation").mkdir(parents=True)
    (root / "ImageSets/Segmentation/train.txt").write_text("\n".join("012345"))
    (root / "ImageSets/Segmentation/val.txt").write_text("\n".join("678"))


def set5(root):
    write_pairs(root / "LRbicx4", root / "GTmod12", 6)


def pairs_with_an_absent_input(root):
    write_pairs(root / "LR", root / "HR", 7)
    max((root / "LR").iterdir()).unlink()


def coco_of_crowds(root):
    file = write_coco(root, 6)
    content = json.loads(file.read_text())
    for annotation in content["annotations"]:
        annotation["iscrowd"] = 1
    file.write_text(json.dumps(content))


def a_list(root):
    write_folder(root / "train", 6)
    (root / "meta").mkdir()
    (root / "meta/train.txt").write_text("".join(f"class{i % 3}/{i:03}.jpg {i % 3}\n" for i in range(6)))
    return root / "meta/train.txt"


@pytest.mark.parametrize(
    ("write", "key", "held_out"),
    [
        (class_folders, "label", 3),
        (coco, "boxes", 3),
        (coco_with_an_absent_image, "boxes", None),
        (roboflow, "boxes", 3),
        (ade, "mask", 3),
        (cityscapes, "mask", 3),
        (div2k, "target", 3),
        (voc, "mask", 3),
        (set5, "target", None),
        (pairs_with_an_absent_input, "target", None),
        (coco_of_crowds, "boxes", None),
        (shards, "label", 3),
        (a_list, "label", None),
    ],
)
def test_init_writes_a_recipe_that_moves_with_its_data(write, key, held_out, tmp_path):
    root = tmp_path / "before" / "my: data #1"
    root.mkdir(parents=True)
    [report] = records("init", write(root) or root, "-o", tmp_path / "before/recipe.yaml")
    assert [part["samples"] for part in report["parts"].values()] == [6]
    recipe = shutil.move(tmp_path / "before", tmp_path / "after") / "recipe.yaml"
    assert key in mf.from_recipe(recipe).batch(0)
    if held_out:
        assert mf.from_recipe(recipe, "val").batch(0)["valid"].sum() == held_out


def test_init_keeps_an_existing_recipe(photos, tmp_path):
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text("mine")
    assert "--force" in mixfeed("init", photos, "-o", recipe, fails=True).stderr and recipe.read_text() == "mine"
    [report] = records("init", photos, photos, "-o", recipe, "--force")
    assert len(report["parts"]) == 2


def test_init_on_real_datasets(data, tmp_path):
    wanted = {"coco": "boxes", "imagenet": "label", "voc": "mask", "set5": "target", "set14": "target", "lvis": "boxes"}
    folders = [data / name for name in ("coco", "imagenet", "voc", "sr/Set5", "sr/Set14", "lvis")]
    mixfeed("init", *folders, "-o", tmp_path / "recipe.yaml")
    loader = mf.from_recipe(tmp_path / "recipe.yaml")
    steps = {loader.draws(step).source[0]: step for step in range(40)}
    assert all(key in loader.batch(steps[name]) for name, key in wanted.items())
