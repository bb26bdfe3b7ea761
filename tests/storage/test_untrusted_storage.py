"""Files that change under a run, and servers that answer wrongly."""

import contextlib
import http.server
import io
import os
import threading
import time
from types import SimpleNamespace

import fsspec
import pytest
from PIL import Image, ImageFile
from support import picture, pixels_and_labels, python, save, take, write_tar
from web_server import Server

import mixfeed as mf
from mixfeed._base import retry
from mixfeed._index import columns
from mixfeed._storage import remote
from mixfeed.sources import ImageFolder, ImageList, Tar


def tiles(levels):
    """Members of one size, whose names do not show their order."""
    members = {}
    for number, level in enumerate(levels):
        Image.new("L", (8, 8), level).save(file := io.BytesIO(), "BMP")
        members |= {f"{number:03}.bmp": file.getvalue(), f"{number:03}.cls": b"%3d" % level}
    return members


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(retry, "FIRST_WAIT", 0.001)


@contextlib.contextmanager
def answering(answer):
    """``answer`` gets the request, and gives a status, headers and a body."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_GET(self):
            status, headers, body = answer(self)
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def part_of(data, request, lacking=0):
    first, last = request.headers.get("Range", "bytes=0-")[6:].split("-")
    body = data[int(first) : int(last or len(data)) + 1 - lacking]
    return 206, {"Content-Range": f"bytes {first}-{int(first) + len(body) - 1}/{len(data)}"}, body


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_shard_that_is_replaced_in_mid_run_is_refused(tmp_path, is_remote):
    write_tar(tmp_path / "s.tar", tiles(range(8)))
    with contextlib.closing(Server(tmp_path)) as server:
        source = Tar(f"{server.url if is_remote else tmp_path}/s.tar")
        loader = mf.Loader(source, global_batch_size=8, num_workers=0, on_error="replace")
        batch = loader.batch(0)
        assert batch["image"][:, 0, 0, 0].tolist() == batch["label"].tolist()
        os.replace(write_tar(tmp_path / "new", tiles(range(7, -1, -1))), tmp_path / "s.tar")
        with pytest.raises(mf.SampleError, match="changed since it was indexed"):
            loader.batch(0)


def test_a_local_shard_is_known_by_more_than_its_size_and_time(tmp_path):
    shard = write_tar(tmp_path / "s.tar", tiles(range(8)))
    source = Tar(shard)
    shard.chmod(0o400)
    assert source[3]["image"].max() == 3
    other = write_tar(tmp_path / "new", tiles(range(7, -1, -1)))
    os.utime(other, ns=(0, shard.stat().st_mtime_ns))
    os.replace(other, shard)
    with pytest.raises(mf.SampleError, match="changed since it was indexed"):
        mf.Loader(source, global_batch_size=8).batch(0)


@pytest.mark.parametrize("wrong", [b'{"error": "busy"}', b"<html>No type</html>"])
@pytest.mark.parametrize("through_loader", [False, True])
def test_a_wrong_reply_for_a_loose_file_is_not_kept(tmp_path, quick_retries, wrong, through_loader):
    image = save(tmp_path / "a.png", picture(8, 8)).read_bytes()
    (tmp_path / "list.txt").write_text("a.png 0")
    faults = []
    with answering(lambda request: (200, {}, faults.pop()) if faults else part_of(image, request)) as url:
        source = ImageList(tmp_path / "list.txt", root=url, disk_cache=1e6)
        loader = mf.Loader(source, global_batch_size=1)
        faults.append(wrong)
        with pytest.raises(mf.SampleError) if b"error" in wrong else contextlib.nullcontext():
            loader.batch(0) if through_loader else source[0]
        assert not faults and source[0]["image"].permute(1, 2, 0).tolist() == picture(8, 8).tolist()


@pytest.mark.parametrize("fault", ["page", "short", "busy", "json"])
def test_a_wrong_reply_is_tried_again_and_never_cached(tmp_path, quick_retries, fault):
    shard = write_tar(tmp_path / "s.tar", tiles([5, 9])).read_bytes()
    faults = []

    def answer(request):
        if not faults:
            return part_of(shard, request)
        faults.pop()
        if fault == "json":
            return 200, {}, b'{"error": "busy"}'
        if fault == "short":
            return part_of(shard, request, lacking=7)
        return (
            (200, {"Content-Type": "text/html"}, b"<html>Soon</html>")
            if fault == "page"
            else (429, {"Retry-After": "1"}, b"")
        )

    with answering(answer) as url:
        source = Tar(f"{url}/s.tar", disk_cache=1e6)
        faults.append(1)
        started = time.monotonic()
        assert [source[1]["image"].max() for _ in range(2)] == [9, 9] and not faults
        assert fault != "busy" or time.monotonic() - started >= 1
        if fault != "busy":
            faults += [1] * 99
            with pytest.raises(mf.SourceError, match="web page" if fault == "page" else "short"):
                source[0]


def test_signed_addresses_redirects_and_proxies(tmp_path, monkeypatch):
    shard = write_tar(tmp_path / "s.tar", tiles([5])).read_bytes()
    redirects = {"/a%3Ab%7E.tar?sig=a%2Fb%3D": "/cdn?name=x%3B+y%27&sig=c%2Fd"}

    def answer(request):
        path = "/" + request.path.removeprefix("http://").partition("/")[2]
        if path in redirects:
            return 302, {"Location": redirects[path]}, b""
        return part_of(shard, request) if path in redirects.values() else (403, {}, b"")

    with answering(answer) as url, answering(lambda _: (403, {}, b"")) as walled:
        assert len(Tar(url + next(iter(redirects)))) == 1
        for name in ("no_proxy", "NO_PROXY", "HTTP_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", url)
        assert len(Tar(walled + next(iter(redirects)))) == 1


def error(kind=Exception, message="", cause=None, **attributes):
    made = type(kind, (Exception,), {})(message) if isinstance(kind, str) else kind(message)
    made.__cause__ = cause
    vars(made).update(attributes)
    return made


@pytest.mark.parametrize(
    ("failure", "is_permanent"),
    [
        (OSError("Forbidden: b/o"), True),
        (OSError("Forbidden: userRateLimitExceeded"), False),
        (error(status_code=403), True),
        (error(code=401), True),
        (error(FileNotFoundError, cause=error(response=SimpleNamespace(status_code=403))), True),
        (error(response={"Error": {"Code": "RequestTimeout"}, "ResponseMetadata": {"HTTPStatusCode": 400}}), False),
        (error("NoCredentialsError"), False),
    ],
)
def test_each_clouds_refusal_is_told_from_an_outage_and_from_an_absence(failure, is_permanent):
    assert remote.is_permanent(failure) == is_permanent and not remote.is_absence(failure)


def test_s3s_own_retries_do_not_multiply_ours(quick_retries):
    requests = []
    with answering(lambda request: requests.append(1) or (503, {}, b"")) as url:
        options = {"key": "a", "secret": "b", "endpoint_url": url, "client_kwargs": {"region_name": "us-east-1"}}
        with pytest.raises(mf.SourceError, match="after 9 tries"):
            ImageFolder("s3://bucket/", storage_options=options)
    assert len(requests) <= 9


def test_a_file_system_of_open_files_reads_no_more_than_a_sample(tmp_path, quick_retries):
    shard = write_tar(tmp_path / "s.tar", tiles(range(50))).read_bytes()
    fetched = []
    made = []

    class File(fsspec.spec.AbstractBufferedFile):
        def _fetch_range(self, start, end):
            fetched.append(end - start)
            return shard[start:end]

    class Hub(fsspec.AbstractFileSystem):
        """Its first instance finds no credentials."""

        def __init__(self, **options):
            super().__init__(**options)
            made.append(self)

        def info(self, path, **options):
            if self is made[0]:
                raise error("NoCredentialsError")
            return {"name": path, "type": "file", "size": len(shard)}

        def _open(self, path, mode="rb", **options):
            return File(self, path, mode, **options)

    fsspec.register_implementation("hub", Hub, clobber=True)
    assert Tar("hub://repository/s.tar")[3]["label"] == 3 and fetched[-1] < 2000


def test_runs_cost_one_request_each(tmp_path):
    write_tar(tmp_path / "s.tar", tiles(number * 7 % 250 for number in range(8192)))
    requests = {}
    with contextlib.closing(Server(tmp_path)) as server:
        source = Tar(f"{server.url}/s.tar")
        for runs in (1, 8):
            before = server.requests
            for batch in take(mf.Loader(mf.Part(source, shuffle_runs=runs), global_batch_size=32, num_workers=0), 4):
                assert batch["image"][:, 0, 0, 0].tolist() == batch["label"].tolist()
            requests[runs] = server.requests - before
    assert requests[8] <= 4 * 32 / 8 and requests[1] >= 6 * requests[8]


@pytest.mark.parametrize("format", ["JPEG", "BMP", "TIFF", "GIF"])
def test_pillows_leniency_gives_no_grey_images(tmp_path, monkeypatch, format):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    exif = Image.Exif()
    exif[0x0112] = 3  # which sends a JPEG to Pillow
    file = save(tmp_path / "a.jpg", picture(96, 96), format=format, **({"exif": exif} if format == "JPEG" else {}))
    assert ImageFolder(tmp_path)[0]["image"].shape == (3, 96, 96)
    file.write_bytes(file.read_bytes()[:-600])
    with pytest.raises(mf.SampleError):
        ImageFolder(tmp_path)[0]


def test_unordered_arguments_are_sorted_or_refused(shards):
    assert Tar(set(shards.iterdir())).identity == Tar(shards).identity
    with pytest.raises(mf.MixfeedError, match="set's order"):
        mf.Loader(range(4), global_batch_size=1, transform={mf.transforms.Normalize()})
    with pytest.raises(mf.MixfeedError, match="a list"):
        mf.combine([[1], [2]], {1, 2})


OVERWRITE = """
import glob, os, sys, mixfeed as mf
from mixfeed._index import columns
columns.MOST_PRIVATE_BYTES = int(sys.argv[2])
mf.sources.ImageFolder(sys.argv[1]).build_block_index()
loader = mf.Loader(mf.sources.ImageFolder(sys.argv[1]), global_batch_size=24, transform=mf.transforms.CenterCrop(9))
before = loader.batch(0)
for file in glob.glob(os.environ["MIXFEED_CACHE_DIR"] + "/*"):
    open(file, "w").close()
assert (loader.batch(0)["image"] == before["image"]).all()
"""


@pytest.mark.parametrize("most_private", [0, columns.MOST_PRIVATE_BYTES])
def test_overwriting_the_cache_does_not_kill_a_run(photos, tmp_path, most_private):
    env = {"MIXFEED_CACHE_DIR": str(tmp_path / "c"), "TMPDIR": str(tmp_path)}
    python("-c", OVERWRITE, photos, most_private, warm=True, env=env)
    assert bool([*tmp_path.glob("mixfeed-indexes-*/*.index.*")]) == (most_private == 0)


def test_each_nodes_copy_keeps_its_index_and_an_open_asks_only_of_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("MIXFEED_CACHE_DIR", str(tmp_path / "cache"))
    for node in "ab":
        for number in range(40):
            save(tmp_path / f"{node}/class{number % 2}/{number}.jpg", picture(8, 8 + number))

    def open_on(node):
        (tmp_path / "local").unlink(missing_ok=True)
        (tmp_path / "local").symlink_to(tmp_path / node)
        assert len(ImageFolder(tmp_path / "local").sizes) == 40
        return {file: file.stat().st_mtime_ns for file in (tmp_path / "cache").glob("*.index")}

    built = open_on("a") | open_on("b")
    asked = []
    stat = os.stat
    monkeypatch.setattr(os, "stat", lambda path, **options: asked.append(str(path)) or stat(path, **options))
    assert open_on("a") == open_on("b") == built
    assert not [path for path in asked if path.endswith(".jpg")]


def test_a_list_over_http_gives_its_folders_batches(photos, tmp_path):
    (tmp_path / "list.txt").write_text(
        "".join(f"{file.parent.name}/{file.name} {file.parent.name[-1]}\n" for file in sorted(photos.glob("*/*")))
    )
    with contextlib.closing(Server(photos)) as server:
        assert pixels_and_labels(ImageList(tmp_path / "list.txt", root=server.url)) == pixels_and_labels(
            ImageFolder(photos)
        )
