import struct
import zipfile
import zlib

import pytest
from support import pixels_and_labels
from web_server import Server

import mixfeed as mf
from mixfeed._index.archives import ZipDirectory
from mixfeed._storage.locations import Locations
from mixfeed.sources import Coco, ImageFolder


def pack(folder, path, prefix="", method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        archive.writestr("__MACOSX/._litter", "")
        for file in sorted(folder.rglob("*"), reverse=True):
            archive.write(file, prefix + str(file.relative_to(folder)))
    return path


@pytest.mark.parametrize(("prefix", "method"), [("", zipfile.ZIP_STORED), ("wrapper/", zipfile.ZIP_DEFLATED)])
def test_a_zip_gives_its_folders_batches(photos, tmp_path, prefix, method):
    folder = ImageFolder(photos)
    zipped = ImageFolder(pack(photos, tmp_path / "p.zip", prefix, method))
    assert zipped.identity == folder.identity and (zipped.sizes == folder.sizes).all()
    assert zipped.build_block_index()["files"] == 24
    assert pixels_and_labels(zipped, executor="processes", num_workers=1) == pixels_and_labels(folder)
    assert len(ImageFolder(tmp_path / f"p.zip/{prefix}class1")) == 8


def test_annotations_in_a_remote_zip(scenes, tmp_path):
    pack(scenes.parent, tmp_path / "s.zip")
    server = Server(tmp_path)
    try:
        for _ in range(2):
            remote = Coco(f"{server.url}/s.zip/coco.json", disk_cache=1e7)
            assert pixels_and_labels(remote) == pixels_and_labels(Coco(scenes))
    finally:
        server.close()


def test_a_damaged_member_is_a_bad_file(photos, tmp_path):
    path = pack(photos, tmp_path / "p.zip", method=zipfile.ZIP_STORED)
    data = bytearray(path.read_bytes())
    data[data.index((photos / "class0/000.jpg").read_bytes()) + 700] ^= 1
    path.write_bytes(data)
    with pytest.raises(mf.SampleError, match=r"p.zip/class0/000.jpg .* checksum"):
        ImageFolder(path)[0]


@pytest.mark.parametrize(
    ("name", "size", "method", "words"),
    [
        ("../a.jpg", 1, zipfile.ZIP_STORED, "outside the archive"),
        ("a.jpg", 2**26 + 1, zipfile.ZIP_DEFLATED, "200 times"),
        ("a.jpg", 1, zipfile.ZIP_BZIP2, "packed with bzip2"),
    ],
)
def test_unsafe_archives_are_refused(tmp_path, name, size, method, words):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", method) as archive:
        archive.writestr(name, bytes(size))
    with pytest.raises(mf.SourceError, match=words):
        ImageFolder(tmp_path / "a.zip")


def test_a_truncated_zip_is_refused(photos, tmp_path):
    path = pack(photos, tmp_path / "p.zip")
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(mf.SourceError, match="not a whole zip"):
        ImageFolder(path)


def test_a_member_that_cannot_be_read_matters_only_when_it_is(scenes, tmp_path):
    path = pack(scenes.parent, tmp_path / "s.zip")
    with zipfile.ZipFile(path, "a", zipfile.ZIP_BZIP2) as archive:
        archive.write(scenes, "other.json")
    assert len(Coco(path / "coco.json")) == 12
    with pytest.raises(mf.SourceError, match=r"other\.json is packed with bzip2"):
        Coco(path / "other.json")


def test_a_replaced_zip_is_an_error_and_no_bad_file(photos, tmp_path):
    source = ImageFolder(pack(photos, tmp_path / "p.zip"))
    pack(photos, tmp_path / "new.zip", "moved/").replace(tmp_path / "p.zip")
    with pytest.raises(mf.SourceError, match="has changed since it was indexed"):
        source[0]


def pack_in_code_page(path, photos, folders, code_page, has_unicode_field=False):
    """zipfile writes only ASCII and UTF-8, so each folder is packed under a stand-in of the same length."""
    stand_ins = {}
    with zipfile.ZipFile(path, "w") as archive:
        for letter, folder in zip("QXZ", folders):
            name = f"{folder}/photo.jpg"
            stored = name.encode(code_page)
            member = zipfile.ZipInfo(letter * len(stored))
            stand_ins[member.filename.encode()] = stored
            if has_unicode_field:
                field = struct.pack("<BI", 1, zlib.crc32(stored)) + name.encode()
                member.extra = struct.pack("<HH", 0x7075, len(field)) + field
            archive.writestr(member, (photos / "class0/000.jpg").read_bytes())
    for stand_in, stored in stand_ins.items():
        path.write_bytes(path.read_bytes().replace(stand_in, stored))
    return path


@pytest.mark.parametrize(
    ("folders", "code_page", "has_field"),
    [(["thé", "über"], "cp437", False), (["狗", "猫"], "utf-8", False), (["ソファ", "表"], "shift_jis", True)],
)
def test_names_without_the_utf8_flag(photos, tmp_path, folders, code_page, has_field):
    assert ImageFolder(pack_in_code_page(tmp_path / "p.zip", photos, folders, code_page, has_field)).classes == folders


@pytest.mark.parametrize(("folders", "code_page"), [(["ソファ", "ソース"], "shift_jis"), (["狗", "猫"], "gbk")])
def test_names_in_another_code_page_need_it_named(photos, tmp_path, folders, code_page):
    path = pack_in_code_page(tmp_path / "p.zip", photos, folders, code_page)
    with pytest.raises(mf.SourceError, match="encoding="):
        ImageFolder(path)
    assert list(ZipDirectory(str(path), Locations(None, ZipDirectory), code_page).entries_of("")) == folders
