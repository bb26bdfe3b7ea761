"""What the commands tell a newcomer, and what ``check`` tells of videos and of files known to be bad."""

import json

import pytest
from support import python, write_folder, write_pairs
from test_cli import mixfeed, records

import mixfeed as mf


def recipe(folder, source, **settings):
    train = {"global_batch_size": 2, "parts": {"a": {"source": source}}, "num_workers": 0, **settings}
    (folder / "r.json").write_text(json.dumps({"version": 2, "train": train}))
    return folder / "r.json"


@pytest.mark.parametrize("command", ["check", "preview", "plan", "bench", "index"])
def test_a_dataset_in_place_of_a_recipe(tmp_path, photos, scenes, command):
    (tmp_path / "data.yaml").write_text("train: images\nnames: [cat]\n")
    (tmp_path / "data.zip").touch()
    for path in (photos, scenes, tmp_path / "data.yaml", tmp_path / "data.zip"):
        assert f"mixfeed init {path}" in mixfeed(command, path, fails=True).stderr


def test_version():
    assert mixfeed("--version").stdout == f"mixfeed {mf.__version__}\n"


def test_completion_needs_no_torch():
    script = "import sys; sys.modules['torch'] = None; from mixfeed._cli import main; main()"
    env = {"_MIXFEED_COMPLETE": "complete_bash", "COMP_WORDS": "mixfeed che", "COMP_CWORD": "1"}
    assert python("-c", script, env=env).stdout.split() == ["check"]


@pytest.mark.parametrize("mark", ["\n", "\r", "\u2028", "\x85"])
def test_a_files_name_starts_no_line(tmp_path, mark):
    write_folder(tmp_path / "photos", 1)
    for ending in ("jpg", "doc"):
        (tmp_path / f"photos/class0/x{mark}All is well.{ending}").write_text("no image")
    path = recipe(tmp_path, {"type": "ImageFolder", "root": "photos"})
    checked = mixfeed("check", path, "--deep", fails=True)
    assert "1 step an epoch" in checked.stdout and "1 class\n" in checked.stdout
    for result in (checked, mixfeed("preview", path, fails=True)):
        lines = [line for line in result.output.splitlines() if "All is well" in line]
        assert lines and not any(line.strip().startswith("All is well") for line in lines)


@pytest.fixture
def videos(tmp_path):
    pytest.importorskip("av")
    from clips.video_files import grey_frames, write_video

    (tmp_path / "v/run").mkdir(parents=True)
    for length in (3, 9, 12):
        write_video(tmp_path / f"v/run/{length}.mp4", grey_frames(length))
    return {"type": "VideoFolder", "root": "v"}


def test_frame_counts(tmp_path, videos):
    path = recipe(tmp_path, videos, transform=[{"RandomFrames": {"count": 5, "stride": 2}}])
    [report] = records("check", path)
    frames = {"shortest": 3, "median": 9, "longest": 12}
    expected = {"count": 3, "frames": frames, "frames_needed": 9, "too_short": 1}
    assert report["splits"]["train"]["parts"]["a"]["videos"] == expected
    said = mixfeed("check", path).stdout
    assert "1 video is shorter than the 9 frames" in said and "Videos" in said and "image" not in said.lower()


@pytest.mark.parametrize("options", [(), ("--deep",)])
def test_a_bad_video_is_listed_once_and_fails(tmp_path, videos, options, caplog):
    (tmp_path / "v/run/bad.mp4").write_text("no video")
    path = recipe(tmp_path, {**videos, "then": [{"as_clips": {"count": 2, "per_video": 3}}]})
    result = mixfeed("check", path, *options, fails=True)
    assert result.stdout.count("Bad:") == 1 and "Every" not in result.stdout
    assert "cannot be read" not in caplog.text


def test_a_bad_video_that_would_stop_nothing(tmp_path, videos):
    (tmp_path / "v/run/bad.mp4").write_text("no video")
    picker = [{"UniformFrames": 2}]
    assert "will be replaced" in mixfeed("check", recipe(tmp_path, videos, transform=picker, on_error="replace")).stdout
    without = {**videos, "then": [{"select": [0, 1, 2]}]}
    assert "Every source opens" in mixfeed("check", recipe(tmp_path, without, transform=picker)).stdout


def test_images_that_the_index_could_not_read(tmp_path):
    write_pairs(tmp_path / "lq", tmp_path / "gt", 3)
    (tmp_path / "gt/1.png").write_text("no image")
    pairs = recipe(tmp_path, {"type": "Paired", "lq": "lq", "gt": "gt", "scale": 4})
    assert "Bad: sample 1" in mixfeed("check", pairs, fails=True).stdout
    grouped = recipe(tmp_path, {"type": "ImageFolder", "root": "gt"}, group_by_aspect=True)
    assert "Bad: sample 1" in mixfeed("check", grouped, fails=True).stdout
