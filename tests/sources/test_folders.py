"""Image folders and lists."""

import re

import numpy as np
import pytest
import torchvision
from support import picture, save

import mixfeed as mf
from mixfeed.sources import Coco, ImageFolder, ImageList


def test_a_folder_has_torchvision_s_order_labels_and_pixels(tmp_path):
    for i, name in enumerate(["b/2.png", "b/10.JPG", "b/deep/1.png", "b-c/1.bmp", "a/z.jpeg", "b/deep-er/0.png"]):
        save(tmp_path / name, picture(9, 12, i))
    source, reference = ImageFolder(tmp_path), torchvision.datasets.ImageFolder(tmp_path)
    assert (source.classes, len(source)) == (reference.classes, len(reference))
    for sample, (image, label), (path, _) in zip(source, reference, reference.samples):
        assert (str(tmp_path / sample["id"]), sample["label"]) == (path, label)
        assert np.array_equal(sample["image"].permute(1, 2, 0), image)
    assert source[-1]["id"] == "b-c/1.bmp"


def test_litter_is_passed_over_and_other_files_are_reported(tmp_path, caplog):
    save(tmp_path / "a/1.png", picture(9, 9))
    save(tmp_path / "a/no ending", picture(9, 9), format="JPEG")
    save(tmp_path / ".ipynb_checkpoints/1.png", picture(9, 9))
    save(tmp_path / "__MACOSX/a/1.png", picture(9, 9))
    for name in ("._1.png", ".DS_Store", "Thumbs.db", "notes.txt"):
        (tmp_path / "a" / name).write_text("x")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    source = ImageFolder(tmp_path)
    assert (source.classes, [sample["id"] for sample in source]) == (["a"], ["a/1.png", "a/no ending"])
    assert "1 file that is not an image was left out (first: a/notes.txt)" in caplog.text


def test_a_flat_folder_has_no_labels(photos):
    source = ImageFolder(photos / "class0")
    assert (len(source), source.classes, "label" in source[0]) == (8, [], False)


def test_classes_give_the_labels_of_a_shared_list(photos):
    source = ImageFolder(photos, classes=["other", "class2", "class1", "class0"])
    assert [int(source[i]["label"]) for i in (0, 8, 16)] == [3, 2, 1]


def test_grouping_reads_sizes_from_headers(photos):
    loader = mf.Loader(ImageFolder(photos), global_batch_size=4, group_by_aspect=True, num_workers=0)
    kinds = [set((batch["size"][:, 1] > batch["size"][:, 0]).tolist()) for batch in loader]
    assert all(len(kind) == 1 for kind in kinds) and set.union(*kinds) == {True, False}


def test_a_list_keeps_its_order_with_or_without_labels(photos, tmp_path):
    (tmp_path / "labelled.txt").write_text("class1/001.jpg 7\nclass0/000.jpg 2\n")
    (tmp_path / "bare.txt").write_text(f"{photos}/class1/001.jpg\n")
    source = ImageList(tmp_path / "labelled.txt", root=photos)
    assert [(sample["id"], sample["label"]) for sample in source] == [("class1/001.jpg", 7), ("class0/000.jpg", 2)]
    assert "label" not in ImageList(tmp_path / "bare.txt")[0]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("\n", "names no images"),
        ("class0/000.jpg 1\nclass0/003.jpg\n", "line 1 ends in a whole-number label but line 2 does not"),
        ("class0/000.jpg\nabsent.jpg\n", r"'absent.jpg' \(line 2\).*missing='skip'"),
    ],
)
def test_a_bad_list_is_refused(photos, tmp_path, text, words):
    (tmp_path / "list.txt").write_text(text)
    with pytest.raises(mf.SourceError, match=words):
        ImageList(tmp_path / "list.txt", root=photos)


@pytest.mark.parametrize("source", [ImageFolder, ImageList, Coco])
def test_a_missing_path_is_named(tmp_path, source):
    with pytest.raises(mf.SourceError, match="nowhere does not exist"):
        source(tmp_path / "nowhere")


def test_an_empty_folder_is_refused(tmp_path):
    with pytest.raises(mf.SourceError, match="holds no images"):
        ImageFolder(tmp_path)


def tree(root, *names):
    for name in names:
        save(root / name, picture(4, 4))
    return root


@pytest.mark.parametrize(
    ("names", "words", "options", "labels"),
    [
        ("train/a/0.png val/a/0.png", "train, val are named like splits", {"classes": ["val", "train"]}, [1, 0]),
        ("1/0.png 10/0.png 2/0.png", "'10' could have the label 2 or 1", {"classes": "numeric"}, [0, 2, 1]),
        ("1/0.png 10/0.png 2/0.png", "classes='text'", {"classes": "text"}, [0, 1, 2]),
        ("0.png 1.png old/0.png", "2 of its 3 images lie outside", {"missing": "skip"}, [0]),
        ("x/0.png x/a/0.png x/b/0.png", "only class", {"classes": ["x"]}, [0, 0, 0]),
        ("hot dog/0.png hot_dog/0.png", "spacing", {"classes": {"hot dog": 0, "hot_dog": 0}}, [0, 0]),
    ],
)
def test_a_doubt_names_the_argument_that_settles_it(tmp_path, names, words, options, labels):
    root = tree(tmp_path / "d", *re.findall(r"\S.*?\.png", names))
    with pytest.raises(mf.SourceError, match=words):
        ImageFolder(root)
    assert ImageFolder(root, **options).labels.tolist() == labels


def test_an_order_settles_no_other_doubt(tmp_path):
    with pytest.raises(mf.SourceError, match="like splits"):
        ImageFolder(tree(tmp_path, "seg_train/0.png", "seg_test/0.png"), classes="text")


def test_vehicles_and_glassware_are_not_splits(tmp_path):
    names = ["bus", "car", "test tube", "train"]
    assert ImageFolder(tree(tmp_path, *(f"{name}/0.png" for name in names))).classes == names


def test_folders_around_the_class_folders_are_entered(tmp_path):
    (tmp_path / "meta").mkdir()
    source = ImageFolder(tree(tmp_path, "all/pets/cat/0.png", "all/pets/dog/0.png"))
    assert (source.classes, source.labels.tolist(), source[1]["id"]) == (["cat", "dog"], [0, 1], "all/pets/dog/0.png")


def test_a_validation_folder_that_lacks_a_class_needs_the_training_classes(tmp_path):
    tree(tmp_path, "train/cat/0.png", "train/dog/0.png", "val/dog/0.png", "test/unknown/0.png")
    with pytest.raises(mf.SourceError, match=r"'dog' would have the label 0 here and 1 there.*classes="):
        ImageFolder(tmp_path / "val")
    assert ImageFolder(tmp_path / "val", classes=ImageFolder(tmp_path / "train")).labels.tolist() == [1]
    assert ImageFolder(tmp_path / "test").classes == ["unknown"]


def test_photos_that_need_a_plugin_are_left_out_only_on_request(tmp_path):
    (tree(tmp_path, "a.png") / "b.heic").write_bytes(bytes(64))
    with pytest.raises(mf.SourceError, match=r"b\.heic.*pillow-heif.*missing='skip'"):
        ImageFolder(tmp_path)
    assert len(ImageFolder(tmp_path, missing="skip")) == 1


def test_a_cache_folder_among_the_class_folders_is_no_class(tmp_path, monkeypatch):
    save(tmp_path / "dog/0.png", np.zeros((4, 4, 3), np.uint8))
    monkeypatch.setenv("MIXFEED_CACHE_DIR", str(tmp_path / "cache"))
    source = mf.sources.ImageFolder(tmp_path)
    assert source.classes == ["dog"] and source[0]["label"] == 0
