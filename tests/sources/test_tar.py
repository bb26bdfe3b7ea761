import gzip
import io
import json
import os
import shutil
import subprocess
import tarfile

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import picture, pixels_and_labels, take, write_tar

import mixfeed as mf
from mixfeed.sources import ImageFolder, Tar


def png(seed):
    file = io.BytesIO()
    Image.fromarray(picture(12, 16, seed)).save(file, "PNG")
    return file.getvalue()


def shows(sample, seed):
    return np.array_equal(sample["image"].permute(1, 2, 0), picture(12, 16, seed))


def ids(source):
    return [source[row]["id"] for row in range(len(source))]


@pytest.mark.parametrize(
    "options", [{}, {"group_by_aspect": True}, {"executor": "processes", "multiprocessing_context": "spawn"}]
)
def test_shards_give_their_folder_s_batches(photos, shards, options):
    assert pixels_and_labels(Tar(shards), **options) == pixels_and_labels(ImageFolder(photos), **options)


@pytest.mark.parametrize("pattern", ["train-{000..002}.tar", "train-00{0,1,2}.tar", "*.tar", "train-00[0-2].ta?", "**"])
def test_ways_to_name_shards(shards, pattern):
    assert ids(Tar(shards / pattern)) == ids(Tar(sorted(shards.iterdir()))) == ids(Tar(shards))
    assert len(Tar(shards / pattern)) == 24


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        ("train-{000..003}.tar", "train-003.tar does not exist"),
        ("val-*.tar", "names no .tar file"),
        ("{9..0}.tar", "runs backwards"),
        ("{0..99999}-{0..99999}.tar", "over the limit"),
    ],
)
def test_a_wrong_pattern_is_explained(shards, pattern, words):
    with pytest.raises(mf.SourceError, match=words):
        Tar(shards / pattern)


@pytest.mark.parametrize("cache", [0, 2**20])
@pytest.mark.parametrize("gap", [0, 10**5])
def test_members_are_grouped_by_key_wherever_they_lie(tmp_path, gap, cache, caplog):
    members = {
        "./a.txt": "\ufeffa café\r\n".encode(),
        "./b.json": b"[1, 2]",
        "./filler.bin": bytes(gap),
        "./a.png": png(0),
        "./._a.png": b"litter",
        "./a.depth.png": png(9),
        "./a.json": json.dumps({"score": 0.5}).encode(),
        "./a.cls": b"7\n",
        "./b.PNG": png(1),
        "./c.1.png": png(2),
        "./c.2.png": png(3),
    }
    source = Tar(write_tar(tmp_path / "one.tar", members), cache=cache)
    assert ids(source) == ["a", "b", "c.1", "c.2"] and all(shows(source[row], row) for row in range(4))
    assert "2 members are neither" in caplog.text and "3 samples have no label" in caplog.text
    batch = mf.EvalLoader(source, global_batch_size=4).batch(0)
    assert batch["label"].tolist() == [7, -100, -100, -100] and batch["captions"] == [["a café"], [], [], []]
    assert batch["json"] == [{"score": 0.5}, [1, 2], None, None]


@given(
    names=st.lists(st.text("abcé漢 -_", min_size=1, max_size=40), min_size=1, max_size=5, unique=True),
    depth=st.integers(0, 12),
    format=st.sampled_from([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]),
)
def test_long_and_foreign_names(tmp_path_factory, names, depth, format):
    keys = ["a-rather-long-folder-name/" * depth + name for name in names]
    members = {f"{key}.png": png(seed) for seed, key in enumerate(keys)}
    source = Tar(write_tar(tmp_path_factory.mktemp("tar") / "0.tar", members, format=format))
    assert ids(source) == keys and all(shows(source[row], row) for row in range(len(keys)))


def test_an_archive_for_each_class_as_tar_itself_writes_them(photos, tmp_path):
    copy = shutil.copytree(photos, tmp_path / "photos")
    os.link(copy / "class0/000.jpg", copy / "class0/again.jpg")
    for number, folder in enumerate(sorted(copy.iterdir())):
        names = sorted(file.name for file in folder.iterdir())
        subprocess.run(["tar", "cf", tmp_path / f"n{number:08}.tar", *names], cwd=folder, check=True)
    (tmp_path / "n00000000.tar.idx").write_text("another tool's index")
    source = Tar(tmp_path)
    assert source.classes == ["n00000000", "n00000001", "n00000002"]
    assert pixels_and_labels(source, 4) == pixels_and_labels(ImageFolder(copy), 4)
    assert Tar(tmp_path, classes=["other", *source.classes[::-1]])[0]["label"] == 3
    assert "label" not in Tar(tmp_path, label_from="none")[0]


def test_numbered_shards_are_not_taken_for_classes(tmp_path):
    for number in range(2):
        write_tar(tmp_path / f"{number:05}.tar", {f"all/{'dog' if number else 'owl'}/{number}.png": png(number)})
    assert "label" not in Tar(tmp_path)[0]
    by_folder = Tar(tmp_path, label_from="folder")
    assert by_folder.classes == ["dog", "owl"] and by_folder[0]["label"] == 1


def test_a_shard_cut_anywhere_is_refused(tmp_path):
    whole = write_tar(tmp_path / "whole.tar", {f"{'n' * 120}{i}.png": png(i) for i in range(2)}).read_bytes()
    end = -(-len(whole.rstrip(b"\0")) // 512) * 512
    for size in [*range(0, end + 1, 256), end + 511]:
        (cut := tmp_path / f"{size}.tar").write_bytes(whole[:size])
        with pytest.raises(mf.SourceError, match=rf"{size}.tar .*truncated.*Copy it again"):
            Tar(cut)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (gzip.compress, r"compressed \(gzip\).*Unpack"),
        (lambda data: data + data, "joined by `cat`"),
        (lambda data: data.replace(b"b.png", b"x.png"), "damaged"),
        (lambda data: data.replace(b"12345", b"tabby"), "a.cls must hold a whole number"),
        (lambda data: b"<html>" * 200, "not a tar archive"),
    ],
)
def test_a_bad_shard_is_explained(tmp_path, spoil, words):
    shard = write_tar(tmp_path / "0.tar", {"a.png": png(0), "a.cls": b"12345", "b.png": png(1)})
    shard.write_bytes(spoil(shard.read_bytes()))
    with pytest.raises(mf.SourceError, match=words):
        Tar(shard)


@pytest.mark.parametrize("bad", ["a.png", "a.json"])
def test_a_bad_member_is_named(tmp_path, bad):
    shard = write_tar(tmp_path / "0.tar", {"a.png": png(0), "a.json": b"{}", bad: b"{"})
    with pytest.raises(mf.SampleError, match=f"0.tar:{bad}"):
        mf.Loader(Tar(shard), global_batch_size=1).batch(0)


def test_a_rewritten_shard_is_indexed_again(tmp_path):
    assert shows(Tar(write_tar(tmp_path / "0.tar", {"a.png": png(0)}))[0], 0)
    assert shows(Tar(write_tar(tmp_path / "0.tar", {"b.txt": b"b", "b.png": png(1)}))[0], 1)


def test_no_shard_is_held_open(tmp_path):
    for number in range(300):
        write_tar(tmp_path / f"{number}.tar", {f"{number}.png": png(0)})
    with mf.Loader(Tar(tmp_path), global_batch_size=100, num_workers=2) as loader:
        assert len({id for batch in take(loader, 3) for id in batch["id"]}) == 300
        assert sum(file.path.endswith(".tar") for file in psutil.Process().open_files()) <= 2


@pytest.mark.parametrize(
    ("archives", "words", "options", "labels"),
    [
        ({"monday": "cat/0 dog/0", "tuesday": "dog/1"}, "label_from=", {"label_from": "folder"}, [0, 1, 1]),
        ({"all": "train/bus/0 val/bus/0 val/train/0"}, "split=", {"split": "train", "label_from": "folder"}, [0]),
        ({"all": "train/bus/0 val/car/0"}, "split=", {"split": "all", "label_from": "folder"}, [0, 1]),
    ],
)
def test_a_doubt_names_the_argument_that_settles_it(tmp_path, archives, words, options, labels):
    for archive, names in archives.items():
        write_tar(tmp_path / f"{archive}.tar", {f"{name}.png": png(0) for name in names.split()})
    with pytest.raises(mf.SourceError, match=words):
        Tar(tmp_path)
    assert Tar(tmp_path, **options).labels.tolist() == labels


def test_a_folder_of_several_splits_is_refused(tmp_path):
    for name in ("Train-0", "Train-1", "Test-0"):
        write_tar(tmp_path / f"{name}.tar", {f"{name}.png": png(0)})
    with pytest.raises(mf.SourceError, match="several splits"):
        Tar(tmp_path)
    assert len(Tar(tmp_path / "*.tar")) == 3


def test_a_member_that_a_later_one_replaces_is_not_lost_unasked(tmp_path):
    alike = write_tar(tmp_path / "0.tar", {"a.png": png(0), "./a.png": png(0)})
    unlike = write_tar(tmp_path / "1.tar", {"a.png": png(0), "./a.png": png(1)})
    with pytest.raises(mf.SourceError, match=r"same name: \S+1\.tar:a\.png"):
        Tar(unlike)
    assert len(Tar(alike)) == 1 and shows(Tar(unlike, missing="skip")[0], 1)


def test_shards_in_the_order_of_a_listing_are_refused(tmp_path, monkeypatch):
    listed = [write_tar(tmp_path / f"{key}.tar", {f"{key}.png": png(0)}) for key in "201"]
    monkeypatch.setattr(os, "listdir", lambda _: [path.name for path in listed])
    with pytest.raises(mf.SourceError, match="sorted"):
        Tar(listed)
    assert ids(Tar(tmp_path / "{2,0,1}.tar")) == [*"201"] and ids(Tar(listed[::-1])) == [*"102"]


def test_a_caption_may_have_a_name_of_its_own(tmp_path):
    members = {"0.input.png": png(0), "0.output.txt": b"mine", "cat.1.png": png(1), "cat.2.txt": b"another's"}
    source = Tar(write_tar(tmp_path / "0.tar", members))
    assert mf.EvalLoader(source, global_batch_size=2, num_workers=0).batch(0)["captions"] == [["mine"], []]
