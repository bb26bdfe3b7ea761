"""Files that change on their server, replies that are empty, and what others may not read."""

import contextlib
import hashlib
import http.server
import stat
import threading
from pathlib import Path

import pytest
from support import picture, save

import mixfeed as mf
from mixfeed._base import retry
from mixfeed.sources import ImageFolder, ImageList, Yolo


@contextlib.contextmanager
def serving(root, has_versions=True, empty_replies=()):
    """Each name in the list ``empty_replies`` is answered once with no bytes."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            file = root / self.path[1:]
            if not file.is_file():
                return super().do_GET()
            content = file.read_bytes()
            self.send_response(200)
            if has_versions:
                self.send_header("ETag", hashlib.sha256(content).hexdigest())
            if file.name in empty_replies:
                empty_replies.remove(file.name)
                content = b""
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), lambda *args: Handler(*args, directory=root)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.fixture
def labelled(tmp_path):
    save(tmp_path / "set/a.jpg", picture(16, 16))
    (tmp_path / "set/a.txt").write_text("0 .5 .5 .5 .5")
    return tmp_path


@pytest.mark.parametrize("has_versions", [True, False])
def test_a_label_that_is_corrected_on_a_web_server_is_read_again(labelled, has_versions):
    with serving(labelled, has_versions) as url:
        assert Yolo(f"{url}/set").labels == [0]
        (labelled / "set/a.txt").write_text("1 .5 .5 .5 .5")
        assert Yolo(f"{url}/set").labels == [1]


def test_an_empty_reply_does_not_make_a_background(labelled):
    with serving(labelled, empty_replies=["a.txt"] * 2) as url:  # to the question for its version, and to the read
        assert len(Yolo(f"{url}/set").labels[0]) == 1


def test_an_image_is_empty_only_if_every_reply_is(labelled, monkeypatch):
    monkeypatch.setattr(retry, "FIRST_WAIT", 0.001)
    (labelled / "list.txt").write_text("set/a.jpg")
    empty_replies = []
    with serving(labelled, empty_replies=empty_replies) as url:
        source = ImageList(f"{url}/list.txt")
        empty_replies += ["a.jpg"] * 3
        assert source[0]["image"].shape == (3, 16, 16)
        (labelled / "set/a.jpg").write_bytes(b"")
        with pytest.raises(mf.SampleError, match=r"a\.jpg is empty"):
            source[0]


def test_a_new_cache_folder_is_private_and_an_old_one_keeps_its_mode(photos, tmp_path, monkeypatch):
    (tmp_path / "team").mkdir()
    (tmp_path / "team").chmod(0o775)
    for name, mode in (("new/cache", 0o700), ("team", 0o775)):
        monkeypatch.setenv("MIXFEED_CACHE_DIR", str(tmp_path / name))
        ImageFolder(photos)
        assert stat.S_IMODE((tmp_path / name).stat().st_mode) == mode


def test_a_url_that_went_through_path_is_told_apart():
    with pytest.raises(mf.SourceError, match="lost a slash") as caught:
        ImageFolder(Path("https://me:hunter2@127.0.0.1/photos"))
    assert "hunter2" not in str(caught.value)
