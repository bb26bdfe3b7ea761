"""The block index: it is used, it changes no batch, and nothing in it is trusted."""

import json
import os
import pickle
import signal
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest
from support import picture, plain, python, save, take, warm_python, write_json

import mixfeed as mf
from mixfeed import transforms as T
from mixfeed._index import blocks
from mixfeed._index.blocks import BlockIndex

COUNT = 12
CHAIN = [T.RandomResizedCrop(32, scale=(0.05, 0.5)), T.RandomHorizontalFlip()]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MIXFEED_CACHE_DIR", str(tmp_path / "cache"))
    for number in range(COUNT):
        save(tmp_path / f"photos/a/{number:02}.jpg", picture(160, 200, number), quality=95, subsampling=number % 3)
    return tmp_path / "photos"


@pytest.fixture
def hits(monkeypatch):
    """The files whose marks were found."""
    found, marks_of = set(), BlockIndex.marks_of

    def noting(index, file, data):
        marks = marks_of(index, file, data)
        if len(marks.cursors):
            found.add(str(file))
        return marks

    monkeypatch.setattr(BlockIndex, "marks_of", noting)
    return found


@pytest.fixture
def reads(monkeypatch):
    """The files that a build reads."""
    names, entry_of = [], blocks._entry_of
    monkeypatch.setattr(blocks, "_entry_of", lambda blob: names.append(Path(blob.path).name) or entry_of(blob))
    return names


def batches(source, **options):
    with mf.Loader(source, global_batch_size=6, transform=CHAIN, **{"num_workers": 0, **options}) as loader:
        return plain(take(loader, 6))


def as_list(folder):
    (folder.parent / "list.txt").write_text("\n".join(f"a/{number:02}.jpg 0" for number in range(COUNT)))
    return mf.sources.ImageList(folder.parent / "list.txt", root=folder)


def as_coco(folder):
    images = [{"id": n, "file_name": f"a/{n:02}.jpg", "height": 160, "width": 200} for n in range(COUNT)]
    boxes = [{"id": n, "image_id": n, "category_id": 1, "bbox": [9, 9, 150, 120]} for n in range(COUNT)]
    file = write_json(folder.parent / "c.json", images=images, annotations=boxes, categories=[{"id": 1, "name": "a"}])
    return mf.sources.Coco(file, images=folder)


def as_shard(folder):
    with tarfile.open(folder.parent / "shard-0.tar", "w") as shard:
        shard.add(folder / "a", "a")
    return mf.sources.Tar(folder.parent / "shard-0.tar")


@pytest.mark.parametrize("make", [mf.sources.ImageFolder, as_list, as_coco, as_shard])
def test_it_is_small_is_picked_up_and_changes_nothing(folder, hits, make):
    source = make(folder)
    before = batches(source)
    listing = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    assert not hits and not list(folder.parent.glob("cache/*.blocks*"))
    report = source.build_block_index()
    assert report["files"] == report["indexed"] == COUNT
    assert report["bytes"] <= 0.05 * sum(file.stat().st_size for file in folder.glob("*/*"))
    assert batches(source) == before and len(hits) == COUNT
    assert listing == {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_a_spawned_worker_maps_it_and_is_sent_no_copy(folder):
    source = mf.sources.ImageFolder(folder)
    before = batches(source)
    source.build_block_index()
    index = mf.Loader(source, global_batch_size=2)._pipeline.task.feeds[0].blocks
    assert len(pickle.dumps(index)) < 600 and pickle.loads(pickle.dumps(index))
    assert batches(source, num_workers=1, executor="processes", multiprocessing_context="spawn") == before


def test_an_edited_file_goes_without_it_until_the_next_build(folder, hits, reads):
    mf.sources.ImageFolder(folder).build_block_index()
    file = folder / "a/03.jpg"
    times = file.stat()
    content = bytearray(file.read_bytes())
    content[content.index(b"\xff\xdb") + 5] += 9  # the same length, the same bits in the scan, and other pixels
    file.write_bytes(content)
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    save(folder / "a/00a.jpg", picture(160, 200, 99), quality=95)
    source = mf.sources.ImageFolder(folder)
    before = batches(source)
    assert len(hits) == COUNT - 1 and str(file) not in hits
    reads.clear()
    assert source.build_block_index()["indexed"] == COUNT + 1 and sorted(reads) == ["00a.jpg", "03.jpg"]
    assert batches(source) == before and len(hits) == COUNT + 1


def test_outdated_entries_do_not_pile_up(folder):
    source = mf.sources.ImageFolder(folder)
    size = source.build_block_index()["bytes"]
    for number, file in enumerate(sorted(folder.glob("*/*"))):
        os.utime(file, (number, number))
        assert source.build_block_index()["bytes"] <= 1.25 * size


def scramble(path):
    content = np.fromfile(path, np.uint8)
    content[np.random.default_rng(0).integers(len(content), size=8)] ^= 0x10
    content.tofile(path)


@pytest.mark.parametrize("ending", ["blocks", "blocks-table"])
@pytest.mark.parametrize(
    "damage", [scramble, Path.unlink, lambda path: os.truncate(path, 0), lambda path: os.truncate(path, 301)]
)
def test_a_damaged_index_changes_nothing_and_is_mended(folder, hits, ending, damage):
    source = mf.sources.ImageFolder(folder)
    before = batches(source)
    source.build_block_index()
    damage(*folder.parent.glob(f"cache/*.{ending}"))
    assert batches(source) == before and len(hits) < COUNT
    assert source.build_block_index()["indexed"] == COUNT
    assert batches(source) == before and len(hits) == COUNT


def test_files_that_do_not_suit_load_and_fail_as_before(folder, reads):
    save(folder / "a/00.jpg", picture(160, 200), progressive=True)
    save(folder / "a/01.jpg", picture(160, 200), format="PNG")
    (folder / "a/02.jpg").write_bytes((folder / "a/02.jpg").read_bytes()[:3000])
    (folder / "a/03.jpg").write_bytes((folder / "a/03.jpg").read_bytes()[:3000] + b"\xff\xd9")
    source = mf.sources.ImageFolder(folder)
    (folder / "a/04.jpg").unlink()

    def outcome():
        with pytest.raises(mf.SampleError) as error:
            batches(source)
        return str(error.value), batches(source, on_error="replace", error_budget=1)

    before = outcome()
    assert source.build_block_index()["indexed"] == COUNT - 5 and outcome() == before
    reads.clear()
    source.build_block_index()
    assert not reads


def test_an_interrupted_build_goes_on(folder, reads, monkeypatch):
    def interrupted(samples, *_):
        yield from (next(samples) for _ in range(5))
        raise KeyboardInterrupt

    source = mf.sources.ImageFolder(folder)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(blocks, "track", interrupted)
        source.build_block_index()
    reads.clear()
    assert source.build_block_index()["indexed"] == COUNT and len(reads) == COUNT - 5


KILLED = """
import os, sys, mixfeed
from mixfeed._index import blocks as build
build._SECONDS_BETWEEN_SAVES = 0
build.track = lambda samples, *_: (next(samples) if count < 7 else os.kill(os.getpid(), 9) for count in range(8))
mixfeed.sources.ImageFolder(sys.argv[1]).build_block_index()
"""


def test_a_killed_build_goes_on_and_ranks_that_build_at_once_agree(folder, reads):
    assert python("-c", KILLED, folder, warm=True, check=False).returncode == -signal.SIGKILL
    assert mf.sources.ImageFolder(folder).build_block_index()["indexed"] == COUNT and len(reads) == COUNT - 7
    for path in folder.parent.glob("cache/*.blocks*"):
        path.unlink()
    code = "import mixfeed, json, sys; print(json.dumps(mixfeed.sources.ImageFolder(sys.argv[1]).build_block_index()))"
    ranks = [subprocess.Popen([*warm_python(), "-c", code, folder], stdout=subprocess.PIPE) for _ in range(2)]
    first, second = (json.loads(rank.communicate()[0]) for rank in ranks)
    assert first.pop("read") + second.pop("read") == COUNT and first == second and first["indexed"] == COUNT


def test_a_cache_folder_that_cannot_be_written_is_named(folder, monkeypatch):
    source = mf.sources.ImageFolder(folder)
    monkeypatch.setenv("MIXFEED_CACHE_DIR", str(folder / "a/00.jpg/cache"))
    with pytest.raises(mf.SourceError, match="MIXFEED_CACHE_DIR"):
        source.build_block_index()
    assert batches(source)
