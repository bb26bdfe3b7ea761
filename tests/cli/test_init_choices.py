"""What ``mixfeed init`` takes a folder for, and what it refuses to guess."""

import json
import shlex
import shutil
import tarfile

import numpy as np
import pytest
from PIL import Image
from support import save
from test_cli import mixfeed
from typer.testing import CliRunner

import mixfeed as mf
from mixfeed._cli import app, choosing

BOX = "0 0.5 0.5 0.5 0.5\n"
MASK = np.tri(48, 64, dtype=np.uint8)


def photo(seed, size=(64, 48)):
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return np.array(Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC))


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def coco(path, box, names=("0.jpg",), category=None, **extra):
    images = [{"id": i, "file_name": name, "width": 64, "height": 48} for i, name in enumerate(names)]
    objects = [{"id": i, "image_id": i, "category_id": 1, "bbox": box, **extra} for i in range(len(names))]
    categories = [{"id": 1, "name": "cat", **(category or {})}]
    write(path, json.dumps({"images": images, "annotations": objects, "categories": categories}))


def yolo(root, count=4, line=BOX):
    for number in range(count):
        save(root / f"images/{number}.jpg", photo(number))
        write(root / f"labels/{number}.txt", line)


@pytest.fixture
def root(tmp_path):
    return tmp_path / "d"


def init(root, *options, fails=False):
    return mixfeed("init", root, "-o", root.parent / "recipe.yaml", *options, fails=fails).output


def loader(root, split="train"):
    return mf.from_recipe(root.parent / "recipe.yaml", split, num_workers=0)


def offered(said):
    return [shlex.split(line)[1:] for line in said.splitlines() if line.startswith("    mixfeed init")]


def two_formats(root):
    yolo(root, 1, BOX + "0 0.2 0.2 0.1 0.1")
    write(root / "data.yaml", "train: images\nnames: [cat]")
    coco(root / "annotations.json", [2, 2, 9, 9])


def test_each_of_several_readings_has_a_command_that_takes_it(root):
    two_formats(root)
    said = init(root, "--force", fails=True)
    assert "annotations.json as COCO" in said and "data.yaml as YOLO" in said
    assert not (root.parent / "recipe.yaml").exists()
    boxes = []
    for command in offered(said):
        mixfeed(*command)
        boxes.append(len(loader(root).dataset[0]["boxes"]))
    assert boxes == [1, 2]
    assert "coco, yolo" in init(root, "--force", "--as", "voc", fails=True)


def test_a_terminal_is_asked(root, monkeypatch):
    two_formats(root)
    monkeypatch.setattr(choosing, "_can_ask", lambda output: True)
    done = CliRunner().invoke(app, ["init", str(root), "-o", str(root.parent / "recipe.yaml")], input="7\n2\n")
    assert "from 1 to 2" in done.output and len(loader(root).dataset[0]["boxes"]) == 2


def test_predictions_give_way_to_the_truth(root):
    save(root / "images/0.jpg", photo(0))
    coco(root / "a/boxes.json", [15, 15, 9, 9], score=0.31)
    write(root / "runs/labels/0.txt", "0 0.5 0.5 0.5 0.5 0.9")
    write(root / "found.csv", "image,xmin,ymin,xmax,ymax,class,score\nimages/0.jpg,3,3,9,9,cat,0.4")
    save(root / "pred_masks/0.png", MASK)
    coco(root / "truth/boxes.json", [1, 1, 9, 9])
    assert init(root).count("a model's predictions") == 4
    assert loader(root).dataset[0]["boxes"].tolist() == [[1, 1, 10, 10]]


def test_predictions_alone_need_asking_for(root):
    save(root / "0.jpg", photo(0))
    coco(root / "boxes.json", [15, 15, 9, 9], score=0.31)
    [command] = offered(said := init(root, fails=True))
    assert "predictions" in said and mixfeed(*command)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("PNGImages/street{}.png", "PedMasks/street{}_mask.png"),
        ("a/{}.jpg", "b/{}.png"),
        ("scans/img_{}.png", "truth/seg_{}.png"),
        ("input/{}.png", "gt/{}.png"),
        ("train_images/{}.jpg", "train_masks/{}.png"),
        ("train/{}_jpg.rf.0a.jpg", "train/{}_jpg.rf.0a_mask.png"),
    ],
)
def test_masks_are_not_photos(root, image, mask):
    for number in range(3):
        save(root / image.format(number), photo(number))
        save(root / mask.format(number), MASK)
    init(root)
    assert len(loader(root).dataset) == 3 and np.array_equal(loader(root).dataset[0]["mask"], MASK)


def test_the_legends_of_masks(root, tmp_path):
    write(root / "labelmap.txt", "# label:color_rgb:parts:actions\nbackground:0,0,0::\nleaf:20,200,90::\n")
    save(root / "JPEGImages/0.png", photo(0))
    save(root / "SegmentationClass/0.png", MASK[..., None] * np.uint8([20, 200, 90]))
    save(root / "SegmentationObject/0.png", MASK[..., None] * np.uint8([128, 0, 0]))
    other = tmp_path / "e"
    write(other / "train/_classes.csv", "Pixel Value, Class\n0, background\n1, leaf")
    save(other / "train/0.jpg", photo(0))
    save(other / "train/0_mask.png", MASK)
    for folder in (root, other):
        init(folder, "--force")
        source = loader(folder).dataset
        assert list(source.classes) == ["background", "leaf"] and np.array_equal(source[0]["mask"], MASK)
    write(root / "labelmap.txt", "background:0;0;0::\nleaf:20,200,90::\n")
    assert "Line 1 of" in init(root, "--force", fails=True)


def test_folders_whose_files_pair_up_are_no_classes(root, tmp_path):
    for number in range(3):
        save(root / f"before/{number}.png", photo(number))
        save(root / f"after/{number}.png", photo(number) // 2)
        save(tmp_path / f"pets/cat/{number}.png", photo(number))
        save(tmp_path / f"pets/dog/{number}.png", photo(number + 9))
    assert "pair up" in init(root, fails=True)
    shutil.move(root / "before", root / "sharp")
    shutil.move(root / "after", root / "blur")
    init(root)
    assert np.array_equal(loader(root).dataset[0]["target"].permute(1, 2, 0), photo(0))
    init(tmp_path / "pets", "--force")
    assert list(loader(root).dataset.classes) == ["cat", "dog"]


def test_a_file_of_categories_is_no_coco(root):
    yolo(root)
    write(root / "classes.txt", "cat\n")
    write(root / "notes.json", json.dumps({"categories": [{"id": 0, "name": "cat"}]}))
    assert "read YOLO" in init(root) and "boxes" in next(iter(loader(root)))


def test_masks_and_named_images_pair_split_by_split(root, tmp_path):
    for split, count in (("train", 3), ("val", 2)):
        for number in range(count):
            save(tmp_path / f"images/{split}/{number}.jpg", photo(number))
            save(root / f"masks/{split}/{number}.png", MASK)
    init(root, "--images", tmp_path / "images")
    assert [len(loader(root, split).dataset) for split in ("train", "val")] == [3, 2]


@pytest.mark.parametrize("names_images", [False, True])
@pytest.mark.parametrize("splits", ["train: ../train/images\nval: ../valid/images", "train: images\nval: images"])
def test_validation_never_overlaps_training(root, splits, names_images):
    yolo(root)
    write(root / "data.yaml", f"{splits}\nnames: [pen]")
    init(root, "--val", 0.25, *["--images", root / "images"] * names_images)
    train, val = ({sample["id"] for sample in loader(root, split).dataset} for split in ("train", "val"))
    assert (len(train), len(val), len(train | val)) == (3, 1, 4) and list(loader(root).dataset.classes) == ["pen"]


def test_splits_that_reuse_names_keep_their_own_images(root):
    for seed, split in enumerate(("train", "val")):
        save(root / f"pictures/{split}/0.png", photo(seed))
        coco(root / f"{split}.json", [1, 1, 9, 9], ["0.png"])
    init(root)
    for seed, split in enumerate(("train", "val")):
        assert np.array_equal(loader(root, split).dataset[0]["image"].permute(1, 2, 0), photo(seed))


@pytest.mark.parametrize(
    ("classes", "is_mirrored"),
    [
        ("turn_left turn_right stop", False),
        ("LeftHand RightHand", False),
        ("kidney_l kidney_r liver", False),
        ("左折 直進", False),
        ("0 1 2", False),
        ("A B C space", False),
        ("license_plate car", False),
        ("cat dog", True),
        ("upright bright leftovers", True),
    ],
)
def test_nothing_with_a_side_is_mirrored(root, classes, is_mirrored):
    for seed, name in enumerate(classes.split()):
        save(root / name / "a.png", photo(seed))
    init(root)
    assert ("RandomHorizontalFlip" in (root.parent / "recipe.yaml").read_text()) == is_mirrored


@pytest.mark.parametrize(("names", "is_mirrored"), [(["left_eye", "right_eye"], True), (["p1", "p2"], False)])
def test_keypoints_are_mirrored_only_in_pairs(root, names, is_mirrored):
    save(root / "0.jpg", photo(0))
    coco(root / "a.json", [1, 1, 30, 30], category={"keypoints": names}, keypoints=[5, 5, 2, 9, 9, 2])
    init(root)
    assert ("RandomHorizontalFlip" in (root.parent / "recipe.yaml").read_text()) == is_mirrored
    assert all("keypoints" in loader(root).batch(step) for step in range(4))


def frames(folder, seed, size=(64, 48), name="{:05}.png"):
    for number in range(3):
        save(folder / name.format(number), np.roll(photo(seed, size), number, axis=1))


def class_frames(root):
    for seed, video in enumerate(["train/jump/a", "train/run/b", "val/run/c"]):
        frames(root / video, seed, name="img_{}.png")


def reds(root):
    for seed, video in enumerate(["train_sharp{}/000", "train_sharp{}/001", "val_sharp{}/000"]):
        frames(root / video.format(""), seed, (128, 96))
        frames(root / video.format("_bicubic/X4"), seed, (32, 24))


def davis(root):
    for seed, video in enumerate("abc"):
        frames(root / "JPEGImages/480p" / video, seed)
        save(root / f"Annotations/480p/{video}/00000.png", MASK)
    write(root / "ImageSets/2017/train.txt", "a\nb")
    write(root / "ImageSets/2017/val.txt", "c")


def youtube_vis(root):
    for split, names in (("train", "ab"), ("valid", "c")):
        videos, tracks = [], []
        for id, name in enumerate(names):
            frames(root / split / "JPEGImages" / name, id)
            videos.append({"id": id, "width": 64, "height": 48, "file_names": [f"{name}/{n:05}.png" for n in range(3)]})
            outlines = {"bboxes": [[1, 1, 9, 9]] * 3, "segmentations": [[[1, 1, 10, 1, 10, 10]]] * 3}
            tracks.append({"id": id, "video_id": id, "category_id": 1, **outlines})
        content = {"videos": videos, "annotations": tracks, "categories": [{"id": 1, "name": "cat"}]}
        write(root / f"{split}.json", json.dumps(content))


def video_files(root):
    av = pytest.importorskip("av")
    for seed, name in enumerate(["train/jump/a", "train/run/b", "val/run/c"]):
        (root / name).parent.mkdir(parents=True)
        with av.open(str(root / f"{name}.mp4"), "w") as file:
            stream = file.add_stream("libx264", rate=10, width=64, height=48)
            for _ in range(5):
                file.mux(stream.encode(av.VideoFrame.from_ndarray(photo(seed))))
            file.mux(stream.encode())


def video_lists(root):
    video_files(root / "videos")
    write(root / "train.txt", "train/jump/a.mp4 0\ntrain/run/b.mp4 1")
    write(root / "val.txt", "val/run/c.mp4 1")


def video_shards(root):
    video_files(root)
    for split in ("train", "val"):
        with tarfile.open(root / f"{split}-0.tar", "w") as shard:
            for file in (root / split).glob("*/*"):
                shard.add(file, file.name)
        shutil.rmtree(root / split)


@pytest.mark.parametrize(
    ("make", "key"),
    [
        (class_frames, "label"),
        (reds, "target"),
        (davis, "mask"),
        (youtube_vis, "instance_masks"),
        (video_files, "label"),
        (video_lists, "label"),
        (video_shards, "frames"),
    ],
)
def test_clips(root, make, key):
    make(root)
    init(root)
    for split, count in (("train", 2), ("val", 1)):
        batch = next(iter(loader(root, split)))
        assert batch["image"].ndim == 5 and len(batch["image"]) == count and key in batch


def test_a_small_set_fills_its_batches(root):
    for seed in range(5):
        save(root / ("cat", "dog")[seed % 2] / f"p{seed}.jpg", photo(seed))
    init(root)
    assert len(ids := loader(root).batch(0)["id"]) == len(set(ids)) == 4


def test_numbered_stills_in_subfolders_are_not_taken_for_frames(root):
    for seed, name in enumerate(["ill/ann/1", "ill/ann/2", "well/bob/1", "well/bob/2"]):
        save(root / f"{name}.png", photo(seed))
    assert [command[-1] for command in offered(init(root, fails=True))] == ["folders", "frames"]


def test_a_table_without_labels_does_not_hide_the_classes(root):
    for seed, name in enumerate(["cat/a.jpg", "dog/b.jpg"]):
        save(root / name, photo(seed))
    write(root / "files.csv", "path\ncat/a.jpg\ndog/b.jpg")
    assert "files.csv" in init(root) and list(loader(root).dataset.classes) == ["cat", "dog"]


def test_a_yolo_folder_with_splits_and_no_description(root):
    yolo(root / "train", 3)
    yolo(root / "valid", 2)
    yolo(root / "test", 1)
    init(root)
    assert [len(loader(root, split).dataset) for split in ("train", "val")] == [3, 2]


def test_dota_is_cropped_at_its_own_scale(root):
    save(root / "images/a.png", photo(0))
    write(root / "labelTxt/a.txt", "10 10 20 10 20 20 10 20 ship 0")
    assert "Not read" not in init(root)
    [[left, top, right, bottom]] = loader(root).batch(0)["boxes"][0].tolist()
    assert (right - left, bottom - top) == (10, 10)


def test_a_flat_folder_is_said_to_have_no_labels(root):
    save(root / "0.jpg", photo(0))
    assert "1 sample with no labels" in init(root)
