"""Image folders and lists."""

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
    assert "1 files that are not images were left out (first: a/notes.txt)" in caplog.text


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
