"""Video files in every source that takes them: their index, bad files, remote ranges, ranks and workers."""

import itertools
import json
import os
import pickle
import shutil
import sys
import zipfile

import numpy as np
import psutil
import pytest
import video_files
from hypothesis import given
from hypothesis import strategies as st
from support import picture, plain, rows, save, take, write_tar
from typer.testing import CliRunner
from video_files import moving_frames, played, write_sound
from web_server import Server

import mixfeed as mf
from mixfeed import transforms as T
from mixfeed._cli import app
from mixfeed._index import videos as video_index
from mixfeed._index.journal import open_journal
from mixfeed._storage import ranges
from mixfeed._storage.files import Extent, read_blob
from mixfeed.sources import File, ImageFolder, ImageList, Table, Tar, VideoFolder, _videos

CHAIN = [T.RandomFrames(3, stride=2), T.RandomResizedCrop(16), T.RandomHorizontalFlip()]
NAMES = ["run/0.mp4", "run/1.MKV", "run/deep/2.mp4", "walk/3.avi", "walk/4.mp4", "walk/5.mov"]
LABELS = [0, 0, 0, 1, 1, 1]
LENGTHS = [9, 10, 11, 12, 13, 14]
SIZES = [[32, 48], [48, 32]] * 3


def write_video(path, length, size=(32, 48), seed=0, noise=0):
    """Grey, with a key frame in every five. ``noise`` makes it large."""
    generator = np.random.default_rng(seed)
    greys = (
        frame[..., :1] // 2 + generator.integers(noise + 1, size=(*size, 1))
        for frame in moving_frames(length, size, seed)
    )
    frames = (grey.astype(np.uint8).repeat(3, axis=2) for grey in greys)
    codec, options = ("mpeg4", {}) if path.suffix == ".avi" else ("libx264", {"qp": "4", "preset": "superfast"})
    return video_files.write_video(path, frames, codec, options | {"g": "5"})


def assert_shows(clip, path, numbers=slice(None)):
    """Against FFmpeg, reading in order."""
    np.testing.assert_allclose(clip.permute(0, 2, 3, 1).numpy().astype(int), np.stack([*played(path)])[numbers], atol=3)


def loader(source, transform=CHAIN, size=6, **options):
    return mf.Loader(source, global_batch_size=size, transform=transform, **{"num_workers": 0, **options})


def clips(source, **options):
    with loader(source, **options) as made:
        return [plain([batch["image"], batch["frames"], batch["label"]]) for batch in take(made, 2)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Tests must not change it."""
    root = tmp_path_factory.mktemp("run") / "videos"
    for seed, (name, length, size) in enumerate(zip(NAMES, LENGTHS, SIZES)):
        write_video(root / name, length, size, seed)
    return root


@pytest.fixture
def copied(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "videos")


@pytest.fixture
def scanned(monkeypatch):
    """The names of the files that are gone through."""
    names = []
    scan_video = video_index.scan_video
    monkeypatch.setattr(video_index, "scan_video", lambda file, name: names.append(name) or scan_video(file, name))
    return names


@pytest.fixture
def server(tmp_path):
    server = Server(tmp_path)
    yield server
    server.close()


def test_a_folder_knows_its_videos_and_gives_each_whole(folder):
    source = VideoFolder(folder)
    assert source.classes == ["run", "walk"] and source.labels.tolist() == LABELS
    assert source.column("lengths").tolist() == LENGTHS and source.sizes.tolist() == SIZES
    for number, name in enumerate(NAMES):
        sample = source[number]
        assert sample["id"] == name and sample["frames"].tolist() == list(range(LENGTHS[number]))
        assert_shows(sample["image"], folder / name)
    assert "label" not in VideoFolder(folder / "walk")[0]


def test_a_video_too_long_for_memory_is_not_given_whole(folder, monkeypatch):
    monkeypatch.setattr(_videos, "MOST_WHOLE_BYTES", 9 * 3 * 32 * 48)
    assert len(VideoFolder(folder)[0]["image"]) == 9
    with pytest.raises(mf.SampleError, match=r"10 frames.*as_clips"):
        VideoFolder(folder)[1]


def test_a_folder_has_an_image_folder_s_options_and_doubts(copied):
    with pytest.raises(mf.SourceError, match="VideoFolder"):
        ImageFolder(copied)
    shutil.copy(copied / NAMES[0], copied / "stray.mp4")
    with pytest.raises(mf.SourceError, match=r"1 of its 7 videos lies outside any class folder: stray\.mp4"):
        VideoFolder(copied)
    (copied / "run/0.txt").write_text("Running.")
    source = VideoFolder(copied, captions=".txt", missing="skip", classes=["walk", "run"])
    assert (len(source), source[0]["captions"], source[0]["label"]) == (1, ["Running."], 1)
    with pytest.raises(mf.SourceError, match="cache= does not keep"):
        loader(VideoFolder(copied, missing="skip", cache=1e6))


class Own(mf.sources.Source):
    schema = {"image": mf.fields.Image(), "label": mf.fields.Plain()}  # noqa: RUF012

    def __init__(self, images):
        self.images = images

    def __len__(self):
        return len(self.images)

    def record(self, index):
        return {"image": self.images[index], "label": LABELS[index % len(LABELS)]}


def listed(folder, out):
    (out / "list.txt").write_text("".join(f"{name} {label}\n" for name, label in zip(NAMES, LABELS)))
    return ImageList(out / "list.txt", root=folder)


def in_csv(folder, out, header="id,video,label\n", **options):
    lines = (f"{number},{name},{label}\n" for number, (name, label) in enumerate(zip(NAMES, LABELS)))
    (out / "table.csv").write_text(header + "".join(lines))
    return Table(out / "table.csv", root=folder, **options)


def in_parquet(folder, out):
    arrow = pytest.importorskip("pyarrow")
    parquet = pytest.importorskip("pyarrow.parquet")
    table = arrow.table({"video": [(folder / name).read_bytes() for name in NAMES], "label": LABELS})
    parquet.write_table(table, out / "table.parquet", compression="none", use_dictionary=False)
    return Table(out / "table.parquet")


def in_tar(folder, out):
    members = {}
    for name, label in zip(NAMES, LABELS):
        members |= {name: (folder / name).read_bytes(), f"{name[:-4]}.cls": b"%d" % label}
    return Tar(write_tar(out / "shard.tar", members))


def in_zip(folder, out, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(out / "videos.zip", "w", method) as archive:
        for name in NAMES:
            archive.write(folder / name, name)
    return VideoFolder(out / "videos.zip")


def in_pack(folder, out):
    files = [(folder / name).read_bytes() for name in NAMES]
    (out / "pack.bin").write_bytes(b"".join(files))
    edges = np.cumsum([0, *map(len, files)])
    return Own([File(out / "pack.bin", start, stop) for start, stop in itertools.pairwise(edges)])


FORMS = {
    "list": listed,
    "csv": in_csv,
    "csv without a header": lambda folder, out: in_csv(folder, out, "", label=2),
    "parquet": in_parquet,
    "tar": in_tar,
    "zip": in_zip,
    "deflated zip": lambda folder, out: in_zip(folder, out, zipfile.ZIP_DEFLATED),
    "own files": lambda folder, out: Own([File(folder / name) for name in NAMES]),
    "own bytes": lambda folder, out: Own([(folder / name).read_bytes() for name in NAMES]),
    "own ranges": in_pack,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_folder_s_clips(folder, tmp_path, form):
    source = FORMS[form](folder, tmp_path)
    assert clips(source) == clips(VideoFolder(folder))
    assert source._length_column().tolist() == LENGTHS and source.sizes.tolist() == SIZES


def test_a_list_may_hold_stills_beside_videos(copied):
    save(copied / "still.png", picture(20, 30))
    (copied / "list.txt").write_text("still.png\n" * 40 + "run/0.mp4\n")
    source = ImageList(copied / "list.txt", cache=1e6)
    assert source.column("lengths").tolist() == [1] * 40 + [9]
    assert source.sizes.tolist() == [[20, 30]] * 40 + [SIZES[0]]
    assert source[0]["image"].shape == (3, 20, 30) and source[40]["image"].shape == (9, 3, 32, 48)
    with pytest.raises(mf.MixfeedError, match="picks no frames"):
        loader(source, [T.Resize(8)])
    own = Own([File(copied / "still.png")] * 39 + [File(copied / NAMES[0])])
    assert own[39]["image"].shape == (9, 3, 32, 48)


def test_shards_and_tables_of_stills_pass_over_the_videos_beside_them(copied, tmp_path, caplog):
    photo = save(copied / "7.png", picture(20, 30)).read_bytes()
    video = (copied / NAMES[0]).read_bytes()
    alone = Tar(write_tar(tmp_path / "stills.tar", {"a.png": photo}))
    write_tar(tmp_path / "both/0.tar", {"a.png": photo, "a.mp4": video, "b.mp4": video})
    write_tar(tmp_path / "both/1.tar", {"c.mp4": video, "c.cls": b"1"})
    both = Tar(tmp_path / "both")
    assert (len(both), both.identity, both.labels) == (1, alone.identity, None) and both.column("lengths") is None
    assert "3 videos were left out" in caplog.text
    assert Tar(tmp_path / "both", image="mp4").column("lengths").tolist() == [9, 9, 9]
    for header, cell in (("video,frame", "7.png"), ("video,id", "7")):
        (copied / "table.csv").write_text(f"{header},label\nrun/0.mp4,{cell},0\n")
        assert Table(copied / "table.csv")[0]["id"] == "7.png"


def test_a_table_of_videos_names_is_told_their_ending(copied):
    (copied / "table.csv").write_text("Label;Video ID\n0;run/0\n1;walk/4\n")
    with pytest.raises(mf.SourceError, match=r"suffix='\.mp4'"):
        Table(copied / "table.csv")
    assert Table(copied / "table.csv", suffix=".mp4").column("lengths").tolist() == [9, 13]


def test_without_pyav_the_error_says_what_to_install(copied, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(mf.MixfeedError, match=r"pip install 'mixfeed\[video\]'"):
        loader(VideoFolder(copied))


# The index.


@pytest.mark.parametrize("kind", [VideoFolder, lambda root: Own([File(root / name) for name in NAMES])])
def test_only_a_file_that_has_changed_is_indexed_again(copied, scanned, kind):
    before = kind(copied)
    assert not scanned
    assert before._length_column().tolist() == LENGTHS and len(scanned) == 6
    assert kind(copied).sizes.tolist() == SIZES and len(scanned) == 6
    changed = write_video(copied / NAMES[4], 20, (16, 16), seed=9, noise=90)  # in place: its folder's time stays
    with pytest.raises(mf.SampleError, match=r"4\.mp4 has changed since it was indexed"):
        before[4]
    after = kind(copied)
    assert_shows(after[4]["image"], changed)
    assert scanned[6:] == [str(changed)] and after.sizes[4].tolist() == [16, 16]


def test_an_index_that_is_out_of_date_is_replaced(copied, tmp_path, monkeypatch):
    monkeypatch.setenv("MIXFEED_CACHE_DIR", str(tmp_path / "cache"))
    VideoFolder(copied).column("lengths")
    before = sorted(os.listdir(tmp_path / "cache"))
    (copied / NAMES[0]).rename(copied / "walk/6.mp4")
    assert VideoFolder(copied).column("lengths").tolist() == [*LENGTHS[1:], 9]
    assert sorted(os.listdir(tmp_path / "cache")) == before


@pytest.mark.parametrize("kind", [lambda folder, out: VideoFolder(folder), in_zip])
def test_many_files_are_indexed_in_other_processes_which_then_end(copied, tmp_path, scanned, monkeypatch, kind):
    monkeypatch.setattr(video_index, "_SCANS_BEFORE_PROCESSES", 1)
    (copied / NAMES[4]).write_bytes(b"not a video")
    children = psutil.Process().children()
    source = kind(copied, tmp_path)
    assert source.column("lengths").tolist() == [9, 10, 11, 12, 1, 14] and len(scanned) == 1
    assert psutil.Process().children() == children
    assert_shows(source[5]["image"], copied / NAMES[5])


def test_an_interrupted_indexing_goes_on(copied, scanned, monkeypatch):
    def interrupted(items, *_):
        yield from (item for _, item in zip(range(4), items))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(video_index, "track", interrupted)
        patch.setattr(video_index.storage, "concurrently", map)
        VideoFolder(copied).column("lengths")
    assert VideoFolder(copied).column("lengths").tolist() == LENGTHS
    assert sorted(scanned) == [str(copied / name) for name in NAMES]


def test_a_journal_drops_a_damaged_end_and_outdated_entries(tmp_path, monkeypatch):
    monkeypatch.setenv("MIXFEED_CACHE_DIR", str(tmp_path))
    with open_journal("a") as journal:
        journal.add("kept", 0, b"kept")
        for version in range(10):
            journal.add("changed", version, b"%d" % version * 100)
        journal.add("last", 0, b"last")
    (path,) = tmp_path.iterdir()
    os.truncate(path, path.stat().st_size - 1)
    for _ in range(2):
        with open_journal("a") as journal:
            found = [journal.get(*asked) for asked in (("kept", 0), ("changed", 9), ("changed", 8), ("last", 0))]
        assert found == [b"kept", b"9" * 100, None, None] and path.stat().st_size < 200


@given(st.integers(0, 40), st.lists(st.tuples(st.integers(0, 199), st.integers(0, 60)), min_size=1, max_size=5))
def test_any_ranges_are_read_as_they_lie(tmp_path_factory, offset, wanted):
    data = np.random.default_rng(0).bytes(offset + 200)
    path = tmp_path_factory.getbasetemp() / "ranges.bin"
    path.write_bytes(data + b"after")
    blob = Extent(str(path), start=offset, stop=len(data))
    spans = [(start, min(200, start + 1 + size)) for start, size in wanted]
    expected = [data[offset + start : offset + stop] for start, stop in spans]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ranges, "CHUNK_BYTES", 16)
        patch.setattr(ranges, "_PIECE_BYTES", 48)
        file = ranges.open_for_survey(blob, len(data) + 5)
        for (start, stop), own in zip(spans, expected):
            file.seek(start)
            assert file.read(stop - start) == own
        assert [part.tobytes() for part in file.layout().read_ranges(blob, read_blob, spans)] == expected


# Bad files.


DAMAGES = {
    "empty": lambda path: path.write_bytes(b""),
    "noise": lambda path: path.write_bytes(np.random.default_rng(0).bytes(3000)),
    "cut": lambda path: os.truncate(path, path.stat().st_size // 2),
    "sound": write_sound,
    "dangling": lambda path: (path.unlink(), path.symlink_to("nowhere")),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_bad_video_keeps_its_place_and_is_named_or_replaced(folder, copied, damage, caplog):
    DAMAGES[damage](copied / NAMES[4])
    source = VideoFolder(copied)
    assert source.identity == VideoFolder(folder).identity
    assert source.column("lengths").tolist() == [9, 10, 11, 12, 1, 14]
    with pytest.raises(mf.SampleError, match="on_error='replace'") as raised:
        loader(source).batch(0)
    assert (raised.value.index, raised.value.file) == (4, str(copied / NAMES[4]))
    caplog.clear()
    replaced = next(iter(loader(source, on_error="replace")))
    sound = loader(VideoFolder(folder)).batch(0)
    assert [ours == theirs for ours, theirs in zip(rows(replaced), rows(sound))] == (sound["index"] != 4).tolist()
    assert NAMES[4] in caplog.text


def test_a_video_that_is_removed_in_mid_run_is_a_bad_file(copied):
    made = loader(VideoFolder(copied))
    (copied / NAMES[1]).unlink()
    with pytest.raises(mf.SampleError, match=r"1\.MKV\), drawn at step 0, cannot be read"):
        made.batch(0)


def test_a_video_that_is_cut_in_mid_run_is_replaced_but_a_new_shard_is_an_error(copied, tmp_path):
    shard = loader(in_tar(copied, tmp_path), on_error="replace")
    made = loader(VideoFolder(copied), on_error="replace")
    DAMAGES["cut"](copied / NAMES[0])
    assert set(made.batch(0)["index"].tolist()) == {1, 2, 3, 4, 5}
    in_tar(copied, tmp_path)
    with pytest.raises(mf.MixfeedError, match=r"shard\.tar has changed since it was indexed"):
        shard.batch(0)


def test_a_read_that_fails_in_passing_is_tried_again(folder, monkeypatch):
    expected = clips(VideoFolder(folder))
    failures = [OSError(5, "Input/output error")] * 2
    preadv = os.preadv

    def flaky(*arguments):
        if failures:
            raise failures.pop()
        return preadv(*arguments)

    monkeypatch.setattr(os, "preadv", flaky)
    assert clips(VideoFolder(folder)) == expected and not failures


def test_a_stuck_read_meets_the_timeout_by_name(copied):
    with loader(VideoFolder(copied).select([2] * 2), size=2, num_workers=1, timeout=0.5) as made:
        (copied / NAMES[2]).unlink()
        os.mkfifo(copied / NAMES[2])
        with pytest.raises(mf.MixfeedError, match=r"deep/2\.mp4"):
            next(iter(made))


# Remote files.


@pytest.fixture(scope="module")
def long_video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("long") / "long.mp4", 150, (96, 128), noise=120)


def served(form, video, server):
    root = video.parent
    if form == "tar":
        write_tar(root / "shard.tar", {video.name: video.read_bytes()})
        return lambda **options: Tar(f"{server.url}/{root.name}/shard.tar", **options)
    if form == "zip":
        with zipfile.ZipFile(root / "videos.zip", "w") as archive:
            archive.write(video, video.name)
    return lambda **options: VideoFolder(f"{server.url}/{root.name}{'/videos.zip' * (form == 'zip')}", **options)


@pytest.mark.parametrize("form", ["folder", "tar", "zip"])
def test_only_a_clip_s_bytes_are_fetched_and_the_disk_cache_keeps_them(long_video, tmp_path, server, form):
    (tmp_path / "videos").mkdir()
    source = served(form, tmp_path / "videos" / os.path.basename(shutil.copy(long_video, tmp_path / "videos")), server)
    made = loader(source(disk_cache=1e7), [T.RandomFrames(3)], size=1)
    server.requests = server.sent = 0
    batch = made.batch(0)
    assert_shows(batch["image"][0], long_video, batch["frames"][0].numpy())
    assert server.requests == 1 and 0 < server.sent < long_video.stat().st_size / 8
    again = loader(source(disk_cache=1e7), [T.RandomFrames(3)], size=1)
    assert plain(again.batch(0)) == plain(batch) and server.sent < long_video.stat().st_size / 8
    server.requests = 0
    again.batch(0)
    assert server.requests == 0


def test_a_failing_server_gives_the_same_clips_and_a_changed_file_is_noticed(copied, server):
    expected = clips(VideoFolder(copied))
    server.failures = 0.15
    assert clips(VideoFolder(f"{server.url}/videos", disk_cache=1e7)) == expected and server.failed
    server.failures = 0
    source = VideoFolder(f"{server.url}/videos")
    source[0]
    write_video(copied / NAMES[0], 20, seed=7, noise=50)
    with pytest.raises(mf.SampleError, match="has changed since it was indexed"):
        source[0]
    assert_shows(VideoFolder(f"{server.url}/videos", disk_cache=1e7)[0]["image"], copied / NAMES[0])


# The loader.


class Idle(T.Transform):
    def apply(self, sample, draw):
        pass


@pytest.mark.parametrize(
    "chain",
    [
        None,
        [T.Resize(8)],
        [lambda sample: sample],
        [Idle()],
        [T.Views([[T.UniformFrames(2)], [T.Resize(4)]])],
        {0: CHAIN, 100: [T.Resize(8)]},
        [T.Views([[T.Resize(8)], [T.Resize(4)]])],
    ],
)
def test_a_chain_that_picks_no_frames_is_refused_at_once(folder, chain):
    for source in (VideoFolder(folder), VideoFolder(folder).select([1, 2]), Own([File(folder / NAMES[0])])):
        with pytest.raises(mf.MixfeedError, match="picks no frames"):
            loader(source, chain)


def test_pieces_have_picked_their_frames_and_a_list_of_paths_has_not(folder):
    source = VideoFolder(folder).select([1])
    assert loader(source.as_frames(), [T.Resize(8)]).batch(0)["image"].shape == (6, 3, 12, 8)
    windows = loader(source.as_clips(2, stride=8), None, size=2).batch(0)
    assert sorted(windows["frames"].tolist()) == [[0, 8], [1, 9]]
    assert_shows(windows["image"][0], folder / NAMES[1], windows["frames"][0].numpy())
    with pytest.raises(mf.MixfeedError, match="picks no frames"):
        loader([{"image": folder / NAMES[1]}], [T.Resize(8)])


def test_every_kind_of_worker_gives_the_same_clips(folder):
    source = VideoFolder(folder)
    expected = clips(source)
    assert clips(pickle.loads(pickle.dumps(source))) == expected
    for executor in ("threads", "processes"):
        assert clips(VideoFolder(folder), num_workers=2, executor=executor) == expected


def test_an_evaluation_sees_each_video_once_and_counts_no_bad_one(copied):
    DAMAGES["cut"](copied / NAMES[4])
    options = {"transform": [T.UniformFrames(2), T.Resize((8, 8))], "on_error": "replace", "num_workers": 0}
    ranks = (
        mf.EvalLoader(VideoFolder(copied), global_batch_size=4, rank=rank, world_size=2, **options) for rank in (0, 1)
    )
    seen = [index for made in ranks for batch in made for index in batch["index"][batch["valid"]].tolist()]
    assert sorted(seen) == [0, 1, 2, 3, 5]


@pytest.mark.parametrize("mixing", ["per_sample", "per_step"])
def test_stills_frames_and_videos_mix_alike_on_any_ranks_and_after_a_resume(folder, photos, tmp_path, mixing):
    for number in range(20):
        save(tmp_path / f"class{number % 2}/video{number % 4}/{number // 4}.jpg", picture(24, 32, number))
    sources = {
        "stills": ImageFolder(photos),
        "frames": ImageFolder(tmp_path, clips=True),
        "videos": VideoFolder(folder),
    }
    parts = {name: mf.Part(source, weight=1) for name, source in sources.items()}

    def run(ranks, steps, state=None):
        shares = []
        for rank in range(ranks):
            with loader(parts, size=8, mixing=mixing, separate_labels=True, rank=rank, world_size=ranks) as made:
                if state:
                    made.load_state_dict(json.loads(state))
                shares.append(take(made, steps))
                ended = json.dumps(made.state_dict())
        drawn = {name for share in shares for batch in share for name in batch["source"]}
        return [[row for batch in step for row in rows(batch)] for step in zip(*shares)], ended, drawn

    unbroken, _, drawn = run(1, 6)
    assert drawn == sources.keys() and len({*map(tuple, unbroken)}) == 6
    assert run(2, 6)[0] == unbroken == run(4, 6)[0]
    first, state, _ = run(2, 2)
    assert first + run(4, 4, state)[0] == unbroken


def read_in_forked_workers(folder, reads):
    """Each worker's memory, threads and descriptors: once it is warm, and at the end."""
    import torchvision  # noqa: F401 (whose threads are said to bring on the hang)

    options = {"num_workers": 2, "executor": "processes", "multiprocessing_context": "fork", "timeout": 30}
    with loader(VideoFolder(folder), [T.RandomFrames(3), T.Resize((16, 16))], size=4, **options) as made:
        made.batch(0)
        others = set(psutil.Process().children())
        usage = []
        for steps in (20, reads // 4):
            take(made, steps)
            workers = sorted(set(psutil.Process().children()) - others, key=lambda worker: worker.pid)
            usage.append([(worker.memory_info().rss, worker.num_threads(), worker.num_fds()) for worker in workers])
    return np.array(usage)


def test_forked_workers_end_and_stay_flat_after_the_parent_has_read_a_clip(folder):
    early, late = read_in_forked_workers(folder, 160)
    memory, threads, descriptors = (late - early).max(axis=0)
    assert len(late) == 2 and memory < 4e6 and threads == 0 and descriptors <= 1  # a file may be open just then


def test_the_commands_work_on_videos(copied, tmp_path, monkeypatch):
    chain = [{"RandomFrames": 3}, {"RandomResizedCrop": 16}, "Normalize"]
    parts = {"videos": {"source": {"type": "VideoFolder", "root": "videos"}}}
    train = {"global_batch_size": 2, "parts": parts, "transform": chain}
    recipe = tmp_path / "recipe.json"
    recipe.write_text(json.dumps({"version": 2, "train": train | {"num_workers": 0}}))

    def run(command, *arguments):
        result = CliRunner().invoke(app, [command, str(recipe), "--json", *map(str, arguments)], catch_exceptions=False)
        return json.loads(result.stdout.splitlines()[0])

    assert run("plan")["id"] in NAMES
    assert run("preview", "-o", tmp_path / "preview.png")["drawn"] == 2
    assert run("index")["sources"][0]["files"] == 0
    assert run("bench", "--seconds", 0.1)["images_per_second"] > 0
    DAMAGES["cut"](copied / NAMES[4])
    monkeypatch.setattr("mixfeed._loader.trials._PIXELS_AT_ONCE", 4 * 32 * 48)
    (part,) = run("check", "--deep")["splits"]["train"]["parts"].values()
    assert part["image_sizes"]["median"] in SIZES and [bad["index"] for bad in part["bad"]] == [4]
