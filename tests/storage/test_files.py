"""One interface for local paths, URLs and paths in a zip, held to what the same files give on disk."""

import contextlib
import shutil
import zipfile

import pytest
from web_server import Server

from mixfeed._base import retry
from mixfeed._base.errors import BadFile, MixfeedError
from mixfeed._index.archives import ZipDirectory
from mixfeed._storage import files as storage
from mixfeed._storage.locations import Locations

CONTENT = bytes(range(200))


@pytest.fixture(params=["disk", "zip", "web", "zip on the web"])
def root(request, tmp_path, monkeypatch):
    monkeypatch.setattr(retry, "FIRST_WAIT", 0)
    (tmp_path / "data/inner").mkdir(parents=True)
    (tmp_path / "data/a b.bin").write_bytes(CONTENT)
    shutil.make_archive(tmp_path / "data", "zip", tmp_path / "data")
    with contextlib.closing(Server(tmp_path)) as server:
        folder = server.url if "web" in request.param else tmp_path
        name = "data.zip" if "zip" in request.param else "data"
        root = Locations(None, ZipDirectory).folder("root", f"{folder}/{name}")
        assert storage.is_remote(root) == ("web" in request.param)
        assert storage.is_in_archive(root) == ("zip" in request.param)
        yield root


def test_names_listings_and_bytes(root):
    file = storage.join(root, "inner/../a b.bin")
    assert storage.scan(root)[:2] == (["inner"], ["a b.bin"])
    assert (storage.name_of(file), storage.kind_of(file), storage.stamp(file).size) == ("a b.bin", "file", 200)
    assert storage.kind_of(storage.join(root, "absent")) is None
    assert storage.parent(storage.join(root, "a b.bin")) == root
    assert storage.file_at(file).read().tobytes() == storage.read_start(storage.file_at(file), 999) == CONTENT
    with storage.open_file(file, 200) as opened:
        assert opened.read() == CONTENT


def test_a_range_is_read_exactly_or_not_at_all(root):
    file = storage.join(root, "a b.bin")
    assert storage.Extent(file, start=5, stop=9).read().tobytes() == CONTENT[5:9]
    assert storage.Extent(file, start=190).read().tobytes() == CONTENT[190:]
    with pytest.raises(MixfeedError, match=r"\[190:201\] is truncated"):
        storage.Extent(file, start=190, stop=201).read()


@pytest.mark.parametrize("stated_size", [100, 300])
def test_a_member_that_inflates_to_another_size_is_a_bad_file(tmp_path, stated_size):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.bin", CONTENT)
        archive.getinfo("a.bin").file_size = stated_size
    file = Locations(None, ZipDirectory).file("file", tmp_path / "a.zip/a.bin")
    with pytest.raises(BadFile, match="cannot be inflated"):
        storage.file_at(file).read()
