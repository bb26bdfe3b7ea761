"""The index cache never gives stale or wrong data."""

import os
import shutil
import subprocess

import pytest
from support import picture, python, save, unshare, warm_python, write_coco

from mixfeed._index import columns
from mixfeed.sources import Coco, ImageFolder, ImageList

OPEN = """
import os, sys, time
from mixfeed.sources import ImageFolder
build = ImageFolder._build
def slow_build(*arguments):
    print("built")
    time.sleep(1)
    return build(*arguments)
ImageFolder._build = slow_build
if sys.argv[2:]:
    os.replace = lambda *_: os.kill(os.getpid(), 9)
print(len(ImageFolder(sys.argv[1])))
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MIXFEED_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def ids(source):
    return [sample["id"] for sample in source]


def test_eight_ranks_build_an_index_once(photos, cache):
    ranks = [subprocess.Popen([*warm_python(), "-c", OPEN, photos], stdout=subprocess.PIPE) for _ in range(8)]
    assert sorted(b"".join(rank.communicate()[0] for rank in ranks).split()) == [b"24"] * 8 + [b"built"]


def test_a_killed_build_is_done_again(photos, cache):
    assert python("-c", OPEN, photos, "die", warm=True, check=False).returncode == -9
    assert python("-c", OPEN, photos, warm=True).stdout.split() == ["built", "24"]
    assert python("-c", OPEN, photos).stdout.split() == ["24"]  # in a Python with another hash seed
    assert not list(cache.glob("*.partial"))


def test_a_damaged_or_outdated_index_is_rebuilt(photos, cache, monkeypatch):
    expected = ids(ImageFolder(photos))
    [file] = cache.glob("*.index")
    whole = file.read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in [*range(24), *range(24, len(whole), 97)]]
    for content in (b"", whole[:10], whole[:-70], whole + b"more", *flipped):
        file.unlink()
        file.write_bytes(content)
        assert ids(ImageFolder(photos)) == expected and file.read_bytes() == whole
    monkeypatch.setattr(columns, "VERSION", columns.VERSION + 1)
    assert ids(ImageFolder(photos)) == expected and len(list(cache.glob("*.index"))) == 2


@pytest.mark.parametrize("options", ["ro", "size=4k"])
def test_a_read_only_or_full_cache_folder_costs_only_a_warning(photos, cache, options):
    cache.mkdir()
    inside = unshare("--mount", f"mount -t tmpfs -o {options} none {cache}; echo full > {cache}/filler")
    done = python("-c", OPEN, photos, inside=inside)
    assert done.stdout.split() == ["built", "24"] and "MIXFEED_CACHE_DIR" in done.stderr


def test_an_edited_dataset_is_indexed_again(photos, tmp_path):
    root = shutil.copytree(photos, tmp_path / "copy")
    (root / "class1/deep").mkdir()
    edits = [
        lambda: save(root / "class1/deep/new.png", picture(8, 8)),
        lambda: (root / "class0/000.jpg").rename(root / "class2/000.jpg"),
        lambda: (root / "class2").rename(root / "class00"),
        lambda: shutil.rmtree(root / "class0"),
    ]
    for edit in edits:
        ImageFolder(root)
        edit()
        assert sorted(ids(ImageFolder(root))) == sorted(str(path.relative_to(root)) for path in root.rglob("*.*"))


def test_an_edit_that_keeps_the_size_and_the_time_is_seen(photos, tmp_path):
    listing, coco = tmp_path / "list.txt", write_coco(tmp_path, 2)
    listing.write_text("class0/000.jpg 1")
    assert ImageList(listing, root=photos)[0]["label"] == 1 and Coco(coco)[0]["boxes"][0, 0] == 4
    for file, old, new in ((listing, " 1", " 2"), (coco, '"bbox": [4', '"bbox": [5')):
        before = file.stat()
        file.write_text(file.read_text().replace(old, new))
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert ImageList(listing, root=photos)[0]["label"] == 2 and Coco(coco)[0]["boxes"][0, 0] == 5


def test_opening_a_cached_index_and_a_state_unpickles_nothing(scenes, cache):
    script = """
import json, sys, mixfeed as mf
state = json.dumps(mf.Loader(mf.sources.Coco(sys.argv[1], masks=True), global_batch_size=2).state_dict())
import pickle
pickle.load = pickle.loads = pickle.Unpickler = mf.sources._coco.parse = None
mf.Loader(mf.sources.Coco(sys.argv[1], masks=True), global_batch_size=2).load_state_dict(json.loads(state))
"""
    before = sorted(scenes.parent.rglob("*"))
    python("-c", script, scenes, warm=True)
    assert sorted(scenes.parent.rglob("*")) == before
