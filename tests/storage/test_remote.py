import base64
import json
import logging
import os
import pickle
import shutil
import socket
import subprocess
import sys
import time
import traceback
import uuid
from pathlib import Path

import fsspec
import pytest
from support import (
    free_port,
    picture,
    pixels_and_labels,
    python,
    run_needy_block,
    save,
    take,
    write_coco,
    write_folder,
    write_pairs,
    write_shards,
    write_streets,
)
from web_server import Server

import mixfeed as mf
from mixfeed._base import retry
from mixfeed.sources import Cityscapes, Coco, ImageFolder, ImageList, MaskFolder, Paired, Tar

SECRET = "dummy-5ecret"
SOURCES = {
    "folder": lambda root, **options: ImageFolder(f"{root}/photos", **options),
    "list": lambda root, **options: ImageList(f"{root}/photos.txt", **options),
    "coco": lambda root, **options: Coco(f"{root}/scenes/coco.json", masks=True, **options),
    "pairs": lambda root, **options: Paired(f"{root}/lq", f"{root}/gt", scale=4, **options),
    "streets": lambda root, **options: Cityscapes(f"{root}/streets", **options),
    "masks": lambda root, **options: MaskFolder(f"{root}/gt", f"{root}/masks", **options),
    "braces": lambda root, **options: Tar(f"{root}/{{shards,shards}}/train-{{000..001}}.tar", **options),
    "glob": lambda root, **options: Tar(f"{root}/sh*/*.tar", **options),
}


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    root = tmp_path_factory.mktemp("datasets")
    write_shards(write_folder(root / "photos", 12), root / "shards")
    save(root / "photos/class1/a b+é#%20.jpg", picture(30, 40))
    (root / "photos.txt").write_text("./photos/class0/000.jpg 0\nphotos/class1/a b+é#%20.jpg 1\n", encoding="utf-8")
    write_coco(root / "scenes", 4)
    write_pairs(root / "lq", root / "gt", 3, size=(12, 12))
    write_streets(root / "streets/leftImg8bit/train", root / "streets/gtFine/train", 2)
    for number in range(3):
        save(root / f"masks/{number}.png", picture(48, 48, number)[:, :, 0])
    return root


@pytest.fixture
def web(datasets, tmp_path):
    server = Server(shutil.copytree(datasets, tmp_path / "served"))
    yield server
    server.close()


@pytest.fixture(autouse=True)
def _quick_retries_and_no_other_host(monkeypatch, tmp_path):
    monkeypatch.setattr(retry, "FIRST_WAIT", 0.0005)
    monkeypatch.setenv("MIXFEED_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


@pytest.fixture(scope="module")
def s3_options():
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    env = {**os.environ, "AWS_EC2_METADATA_DISABLED": "true", "MOTO_S3_DEFAULT_MAX_KEYS": "3"}  # so listings are paged
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        while server.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.1)
        yield {"key": "dummy", "secret": SECRET, "endpoint_url": f"http://127.0.0.1:{port}"}
        server.kill()


@pytest.fixture
def s3(s3_options):
    """A function that puts a folder in a new bucket, and the file system that it uses."""
    system = fsspec.filesystem("s3", **s3_options)

    def upload(folder):
        system.mkdir(bucket := f"b{uuid.uuid4().hex}")
        files = {f"{bucket}/{file.relative_to(folder)}": file for file in folder.rglob("*") if file.is_file()}
        system.pipe({key: file.read_bytes() for key, file in files.items()})
        return f"s3://{bucket}"

    return upload, system


def test_a_folder_its_shards_and_those_on_s3_give_the_same_pixels(photos, shards, s3, s3_options):
    remote = Tar(s3[0](shards), storage_options=s3_options)
    wanted = pixels_and_labels(ImageFolder(photos))
    assert pixels_and_labels(Tar(shards)) == pixels_and_labels(remote) == wanted
    for start in ("fork", "spawn"):
        assert pixels_and_labels(remote, executor="processes", multiprocessing_context=start) == wanted
    assert pixels_and_labels(remote) == wanted, "the children must leave their parent's connections whole"


def test_every_source_reads_from_s3(datasets, s3, s3_options):
    root = s3[0](datasets)
    for name, make in SOURCES.items():
        remote = make(root, storage_options=s3_options)
        assert pixels_and_labels(remote, 2, num_workers=0) == pixels_and_labels(make(datasets), 2), name


@pytest.mark.parametrize("make", SOURCES.values(), ids=SOURCES)
def test_every_source_reads_from_a_failing_web_server(datasets, web, make):
    web.failures = 0.15
    wanted = pixels_and_labels(make(datasets), 12, group_by_aspect=True)
    for _ in ("builds its index", "checks it"):
        assert pixels_and_labels(make(web.url), 12, group_by_aspect=True, on_error="replace") == wanted
    assert web.failed >= 3


def test_a_file_system_that_is_not_asynchronous(photos):
    fsspec.filesystem("memory").put(str(photos), root := f"/{uuid.uuid4().hex}", recursive=True)
    wanted = pixels_and_labels(ImageFolder(photos))
    assert (
        pixels_and_labels(ImageFolder(f"memory:/{root}"))
        == pixels_and_labels(ImageFolder(f"file://{photos}"))
        == wanted
    )


def test_a_remote_run_prints_nothing_and_ends(web, shards, s3, s3_options):
    script = f'''
import gc, mixfeed as mf
for url, options in (("{web.url}/shards", None), ("{s3[0](shards)}", {s3_options})) * 2:
    gc.collect()
    for executor in ("auto", "threads"):
        next(iter(mf.Loader(mf.sources.Tar(url, storage_options=options), global_batch_size=8, executor=executor)))
kept = iter(mf.Loader(mf.sources.Tar("{web.url}/shards"), global_batch_size=2, executor="threads"))
next(kept)
'''
    done = python("-c", script)
    assert done.stdout + done.stderr == ""


def test_a_state_moves_between_local_and_remote_copies(datasets, web):
    here, there = (mf.Loader(Tar(f"{root}/shards"), global_batch_size=4) for root in (datasets, web.url))
    take(here, 2)
    there.load_state_dict(here.state_dict())
    assert take(there, 1)[0]["id"] == take(here, 1)[0]["id"]


def test_reads_run_at_once_and_ahead_of_the_batch_in_hand(web):
    with mf.Loader(ImageFolder(f"{web.url}/photos"), global_batch_size=4, num_workers=1, prefetch=3) as loader:
        web.delay, web.most_at_once = 0.5, 0
        take(loader, 1)
    assert web.most_at_once == 12


def test_an_outage_is_raised_and_never_replaced(web):
    with mf.Loader(ImageFolder(f"{web.url}/photos"), global_batch_size=2, on_error="replace") as loader:
        web.failures = 1
        with pytest.raises(mf.SampleError, match=r"\.jpg cannot be read .* after 9 tries"):
            take(loader, 1)
        web.failures = 0
        assert take(loader, 1)[0]["index"].tolist() == loader.draws(0).index.tolist()


def test_an_object_that_is_gone_or_empty_is_a_bad_file(photos, s3, s3_options, caplog):
    root = s3[0](photos)
    source = ImageFolder(root, storage_options=s3_options)
    s3[1].rm(f"{root}/class0/000.jpg")
    s3[1].pipe(f"{root}/class1/001.jpg", b"")
    mf.Loader(source, global_batch_size=24, on_error="replace").batch(0)
    assert "000.jpg), drawn at step 0, is not on its server" in caplog.text and "001.jpg" in caplog.text
    assert len(ImageFolder(root, storage_options=s3_options)) == 23


def test_a_server_without_index_pages_serves_what_a_file_names(datasets, web, caplog):
    web.lists_folders = False
    for name in ("list", "coco", "braces"):
        assert pixels_and_labels(SOURCES[name](web.url)) == pixels_and_labels(SOURCES[name](datasets))
    assert "taken to be there" in caplog.text


def test_what_cannot_be_read_remotely_is_explained(web, s3_options):
    with pytest.raises(mf.SourceError, match="LMDB"):
        Paired(f"{web.url}/lq.lmdb", f"{web.url}/gt.lmdb", scale=4)
    with pytest.raises(mf.SourceError, match="does not exist"):
        ImageFolder("s3://absent/photos", storage_options=s3_options)
    with pytest.raises(mf.SourceError, match="Protocol not known"):
        ImageFolder("s4://bucket/photos")
    web.honours_ranges = False
    with pytest.raises(mf.MixfeedError, match="ignores Range"):
        pixels_and_labels(Tar(f"{web.url}/shards"))


BASIC = base64.b64encode(f"me:{SECRET}".encode()).decode()
WAYS_IN = {
    "password": ("http://me:{secret}@{place}", None, lambda r: r.headers.get("Authorization") == f"Basic {BASIC}"),
    "signed": ("http://{place}?sig={secret}%2F", None, lambda r: r.raw_path.endswith(f"?sig={SECRET}%2F")),
    "header": ("http://{place}", {"headers": {"X-Key": SECRET}}, lambda r: r.headers.get("X-Key") == SECRET),
}


@pytest.mark.parametrize(("form", "options", "admits"), WAYS_IN.values(), ids=WAYS_IN)
@pytest.mark.parametrize("executor", ["threads", "processes"])
def test_no_credential_is_shown_or_stored(web, form, options, admits, executor, caplog, tmp_path):
    caplog.set_level(logging.DEBUG)
    url, web.admits = form.format(secret=SECRET, place=f"{web.url[7:]}/photos"), admits
    Path(web.root, "photos/class0/000.jpg").write_bytes(b"bad")
    source = ImageFolder(url, storage_options=options, disk_cache=2**13)
    with mf.Loader(source, global_batch_size=13, on_error="replace", executor=executor, prefetch=0) as loader:
        shown = [repr(take(loader, 1)[0]["id"]), repr(source), repr(loader.state_dict())]
        web.admits = lambda request: False
        for refused in (lambda: take(loader, 3), lambda: source[12], lambda: ImageFolder(url, storage_options=options)):
            with pytest.raises(mf.MixfeedError, match="status 401") as caught:
                refused()
            shown += traceback.format_exception(caught.value)
    stored = [file.read_bytes().decode("latin-1") for file in (tmp_path / "cache").rglob("*") if file.is_file()]
    assert "000.jpg" in caplog.text and stored
    assert not [text for text in (*shown, *stored, caplog.text) if SECRET in text or BASIC in text]


@pytest.mark.parametrize(
    "source",
    [
        f"{{type: Tar, shards: 's3://b/a.tar', storage_options: {{secret: {SECRET}: x}}}}",
        f"[{{storage_options: {{secret: {SECRET}}}}}]",
        f"{{type: Tar, shards: 's3://b/a.tar', storage_options: {SECRET}}}",
        f"{{type: ImageFolder, root: ['http://me:{SECRET}@127.0.0.1/a']}}",
        f"'http://me:{SECRET}@127.0.0.1/a'",
    ],
)
def test_a_recipe_s_mistakes_show_no_credential(source, tmp_path):
    (tmp_path / "r.yaml").write_text(f"val:\n  global_batch_size: 1\n  source: {source}")
    with pytest.raises(mf.MixfeedError) as caught:
        mf.from_recipe(tmp_path / "r.yaml", "val")
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_a_recipe_takes_urls(shards, s3, s3_options, tmp_path):
    source = {"type": "Tar", "shards": [f"{s3[0](shards)}/*.tar"], "storage_options": s3_options, "disk_cache": 1e6}
    (tmp_path / "r.json").write_text(
        json.dumps({"train": {"global_batch_size": 24, "parts": {"a": {"source": source}}}})
    )
    loader = mf.from_recipe(tmp_path / "r.json")
    assert len(set(loader.batch(0)["id"])) == 24 and SECRET.encode() not in pickle.dumps(loader.state_dict())


def entries(tmp_path):
    return list((tmp_path / "cache/downloads").glob("*/entries/*/*"))


def test_the_disk_cache_spares_the_server_and_survives_damage(web, tmp_path):
    source = Tar(f"{web.url}/shards", disk_cache=2**20)
    wanted, before = pixels_and_labels(source, num_workers=0), web.requests
    assert pixels_and_labels(source, executor="processes") == wanted and web.requests == before
    damaged, emptied, *_ = entries(tmp_path)
    damaged.write_bytes(damaged.read_bytes()[::-1])
    emptied.write_bytes(b"")
    assert pixels_and_labels(source, num_workers=0) == wanted and web.requests == before + 2


def test_the_disk_cache_keeps_to_its_budget_across_workers(web, tmp_path):
    for blocks in (5, 2):
        pixels_and_labels(Tar(f"{web.url}/shards", disk_cache=blocks * 4096), executor="processes", num_workers=2)
        assert 0 < sum(-(-file.stat().st_size // 4096) for file in entries(tmp_path)) <= blocks


def test_the_disk_cache_notices_a_changed_object(tmp_path, s3, s3_options):
    local = save(tmp_path / "data/a.png", picture(30, 30, 0))
    root = s3[0](local.parent)
    for seed in (1, 2):
        s3[1].pipe(f"{root}/a.png", save(local, picture(30, 30, seed)).read_bytes())
        assert ImageFolder(root, storage_options=s3_options, disk_cache=2**20)[0]["image"].equal(
            ImageFolder(local.parent)[0]["image"]
        )
    assert len(entries(tmp_path)) == 1


@pytest.mark.parametrize("decode", ["full", "reduced"])
def test_what_the_decoded_cache_holds_is_not_fetched_again(web, decode):
    source = ImageFolder(f"{web.url}/photos", cache=1e8)
    loader = mf.EvalLoader(source, global_batch_size=len(source), decode=decode)
    loader.batch(0)
    before = web.requests
    loader.batch(0)
    assert web.requests == before


def test_the_manual_s_bucket_opens(s3, s3_options, shards, monkeypatch):
    _, system = s3
    system.mkdir("bucket")
    system.pipe({f"bucket/{shard.name}": shard.read_bytes() for shard in shards.iterdir()})
    monkeypatch.setitem(fsspec.config.conf, "s3", s3_options)
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_options["endpoint_url"])
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    assert run_needy_block("docs/scale.md")["shards"][23]["image"].equal(mf.sources.Tar(shards)[23]["image"])
