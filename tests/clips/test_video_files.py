"""Each frame of a video file is the one that a player shows, however it is reached."""

import gc
import io
import multiprocessing
import sys
from fractions import Fraction

import numpy as np
import PIL.Image
import psutil
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import DATA

import mixfeed as mf
from mixfeed import transforms as T
from mixfeed._base.errors import BadFile
from mixfeed._decode.video import HEAD_SIZE, VideoIndex, is_video, open_video, scan_video

av = pytest.importorskip("av")

from video_files import (  # noqa: E402
    QUIET_X265,
    grey_frames,
    moving_frames,
    numbers_of,
    played,
    remux,
    write_sound,
    write_video,
)

TOLERANCE = 3
"""Levels by which a pixel may differ from FFmpeg's, whose 8-bit conversion rounds down several times."""

OPEN_HEVC = {"x265-params": f"{QUIET_X265}:keyint=10:min-keyint=10:open-gop=1:bframes=3:b-adapt=0:scenecut=0:qp=4"}
LAYERED_HEVC = {"x265-params": f"{QUIET_X265}:keyint=20:bframes=7:b-adapt=0:temporal-layers=3"}
OPEN_H264 = {"x264-params": "keyint=10:open-gop=1:bframes=3:b-adapt=0:scenecut=0"}
B_FRAMES = {"g": "9", "bf": "2", "b": "400k"}

ENCODINGS = {
    "h264.mp4": ("libx264", None),
    "h264.mkv": ("libx264", None),
    "h264.flv": ("libx264", None),
    "h264.avi": ("libx264", None),
    "h264.ts": ("libx264", None),
    "open-h264.mp4": ("libx264", OPEN_H264),
    "open-h264.m2ts": ("libx264", OPEN_H264),
    "matrices.mp4": ("libx264", {"x264-params": "cqm4iy=" + ",".join(map(str, range(30, 14, -1)))}),
    "baseline.mp4": ("libx264", {"profile": "baseline"}),
    "refresh.mp4": ("libx264", {"x264-params": "keyint=10:intra-refresh=1:bframes=0:ref=1:scenecut=0"}),
    "open-hevc.mp4": ("libx265", OPEN_HEVC),
    "open-hevc.ts": ("libx265", OPEN_HEVC),
    "layers.mkv": ("libx265", LAYERED_HEVC),
    "vp8.webm": ("libvpx", {"g": "12"}),
    "vp9.webm": ("libvpx-vp9", {"g": "12", "cpu-used": "8"}),
    "av1.mp4": ("libsvtav1", {"g": "17", "preset": "12", "svtav1-params": "lp=1"}),
    "mpeg4.avi": ("mpeg4", B_FRAMES),
    "mpeg4.mp4": ("mpeg4", B_FRAMES),
    "mpeg2.mpg": ("mpeg2video", B_FRAMES),
}


class Video:
    """A file, opened through its index's bytes. ``reads`` has the ranges that were fetched."""

    def __init__(self, path):
        self.name = str(path)
        self.data = path.read_bytes()
        self.index = VideoIndex.from_bytes(scan_video(io.BytesIO(self.data), self.name).to_bytes())
        self.reads = []

    def read_ranges(self, ranges):
        self.reads += ranges
        return [np.frombuffer(self.data[start:stop], np.uint8) for start, stop in ranges]

    def pictures(self, places):
        return open_video(self.index, self.read_ranges, self.name).pick(np.array(places)).frames()

    def frames(self, places=None):
        return [picture.whole() for picture in self.pictures(range(self.index.length) if places is None else places)]


def difference(ours, theirs):
    assert np.shape(ours) == np.shape(theirs)
    return np.abs(np.asarray(ours, np.int16) - theirs)


def checked(path, *filters, tolerance=TOLERANCE):
    """The video, after each frame has been sought by itself and held against FFmpeg's."""
    video = Video(path)
    assert is_video(video.data[:HEAD_SIZE])
    in_order = video.frames()
    assert difference(in_order, list(played(path, *filters))).max() <= tolerance
    for place, frame in enumerate(in_order):
        assert np.array_equal(video.frames([place])[0], frame), place
    return video


@pytest.fixture(scope="module")
def encoded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")

    def encode(name):
        path = folder / name
        return path if path.exists() else write_video(path, moving_frames(40), *ENCODINGS[name], rate=25)

    return encode


@pytest.mark.parametrize("name", ENCODINGS)
def test_seeking_gives_the_frames_of_reading_in_order(encoded, name):
    video = checked(encoded(name))
    assert video.index.times == pytest.approx(np.arange(40) / 25)


@pytest.mark.parametrize(
    ("codec", "ending", "pixels"),
    [
        ("mjpeg", "avi", "yuvj422p"),
        ("rawvideo", "avi", "bgr24"),
        ("png", "mov", "rgb24"),
        ("ffv1", "mkv", "gray"),
        ("libx264rgb", "mp4", "rgb24"),
    ],
)
def test_other_pixel_formats(tmp_path, codec, ending, pixels):
    checked(write_video(tmp_path / f"a.{ending}", moving_frames(4), codec, pix_fmt=pixels))


def test_a_variable_frame_rate_keeps_each_frames_time(tmp_path):
    ticks = [number if number < 25 else 25 + 4 * (number - 25) for number in range(50)]
    video = checked(write_video(tmp_path / "vfr.mp4", ticks=ticks))
    assert numbers_of(video.frames()) == list(range(50))
    assert video.index.times[[25, 30]].tolist() == [2.5, 4.5]


@pytest.mark.parametrize(
    ("turn", "filters"),
    [
        ((90,), ["transpose=cclock"]),
        ((180,), ["hflip", "vflip"]),
        ((270,), ["transpose=clock"]),
        ((0, True), ["hflip"]),
        ((0, False, True), ["vflip"]),
        ((90, True), ["transpose=cclock", "hflip"]),
        ((270, True), ["transpose=clock", "hflip"]),
    ],
)
def test_frames_are_upright(tmp_path, turn, filters):
    video = checked(write_video(tmp_path / "turned.mp4", moving_frames(3), turn=turn), *filters)
    assert video.index.size == ((64, 48) if turn[0] % 180 else (48, 64))


@pytest.mark.parametrize(("shape", "width"), [(Fraction(4, 3), 85), (Fraction(3, 4), 48)])
def test_pixels_are_square(tmp_path, shape, width):
    path = write_video(tmp_path / "wide.mp4", moving_frames(3), sample_aspect_ratio=shape, turn=(90,))
    video = Video(path)
    resized = [PIL.Image.fromarray(frame).resize((width, 48), PIL.Image.BICUBIC) for frame in played(path)]
    assert difference(video.frames(), np.rot90(resized, axes=(1, 2))).max() <= TOLERANCE + 1


def test_a_header_without_a_count_or_with_too_high_a_one(tmp_path):
    uncounted = checked(write_video(tmp_path / "none.webm", codec="libvpx-vp9", options={"lossless": "1"}))
    assert numbers_of(uncounted.frames()) == list(range(50))

    kept = [number for number in range(50) if not 10 <= number <= 14]
    frames = [frame for number, frame in enumerate(grey_frames()) if number in kept]
    gaps = checked(write_video(tmp_path / "gaps.avi", frames, "mpeg4", {"qmax": "2"}, ticks=kept))
    assert numbers_of(gaps.frames()) == kept
    assert gaps.index.times == pytest.approx(np.array(kept) / 10)


def test_an_edit_list_hides_frames(tmp_path):
    video = checked(remux(write_video(tmp_path / "base.mp4"), tmp_path / "trim.mp4", earlier=1.5))
    assert numbers_of(video.frames()) == list(range(15, 50))
    assert video.index.times[0] == 0


@pytest.mark.parametrize("name", ["open-h264.m2ts", "open-hevc.ts"])
@pytest.mark.parametrize("ending", ["mkv", "ts"])
def test_a_recording_that_begins_in_the_middle_of_an_open_gop(encoded, tmp_path, name, ending):
    assert checked(remux(encoded(name), tmp_path / f"late.{ending}", without=range(3))).index.length == 30


def test_b_frames_that_are_stamped_in_the_order_of_decoding(tmp_path):
    video = checked(remux(write_video(tmp_path / "base.mp4"), tmp_path / "raw.mp4", stamps_in_order=True))
    assert numbers_of(video.frames()) == list(range(50))


@pytest.mark.parametrize(("codec", "ending"), [("libx264", "mp4"), ("ffv1", "mkv")])  # the second tags its container
@pytest.mark.parametrize("matrix", [1, 6, 9])
@pytest.mark.parametrize("range_", [1, 2])
def test_colours_follow_the_matrix_and_the_range(tmp_path, codec, ending, matrix, range_):
    red, blue = {1: (0.2126, 0.0722), 6: (0.299, 0.114), 9: (0.2627, 0.0593)}[matrix]
    luma = 200 * red + 60 * (1 - red - blue) + 40 * blue
    stored = np.array([luma, (40 - luma) / (2 - 2 * blue), (200 - luma) / (2 - 2 * red)])
    stored = np.add(stored, [0, 128, 128]) if range_ == 2 else stored * [219, 224, 224] / 255 + [16, 128, 128]
    planes = np.broadcast_to(stored.round().astype(np.uint8)[:, None, None], (3, 48, 64)).copy()
    frame = av.VideoFrame.from_ndarray(planes, format="yuv444p")
    tags = {"pix_fmt": "yuv444p", "colorspace": matrix, "color_range": range_}
    video = checked(write_video(tmp_path / f"colour.{ending}", [frame], codec, **tags))
    assert difference(video.frames()[0][0, 0], [200, 60, 40]).max() <= 1


@pytest.mark.parametrize(("range_", "levels"), [(2, [16, 128, 234]), (1, [0, 130, 255])])
def test_ten_bits(tmp_path, range_, levels):
    frame = av.VideoFrame(1024, 16, "yuv420p10le")
    for plane, values in zip(frame.planes, (np.arange(1024), 512, 512)):
        np.frombuffer(plane, np.uint16).reshape(plane.height, -1)[:, : plane.width] = values
    options = {"x265-params": f"{QUIET_X265}:lossless=1:bframes=0"}  # with them, x265 gives a lone frame any time
    path = write_video(tmp_path / "ten.mp4", [frame], "libx265", options, pix_fmt="yuv420p10le", color_range=range_)
    assert checked(path).frames()[0][0, [64, 512, 940]].tolist() == [[level] * 3 for level in levels]


def test_only_the_packets_that_frames_depend_on_are_fetched(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (60, 96, 128, 3), np.uint8)
    options = {"qp": "20", "g": "10", "sc_threshold": "0", "b_strategy": "0", "preset": "veryfast"}
    for ending in ("mp4", "mkv", "ts"):
        video = Video(write_video(tmp_path / f"noise.{ending}", noise, options=options))
        video.frames([10, 50])
        assert sum(stop - start for start, stop in video.reads) < len(video.data) * (0.2 if ending == "ts" else 0.05)
    assert len(video.index.runs([9])[0].packets) < 10


def test_packets_that_cannot_be_located_are_demuxed_from_the_start(encoded, monkeypatch):
    """As in Matroska with header stripping, which FFmpeg cannot write."""
    monkeypatch.setattr("mixfeed._decode.video_scan._CONTIGUOUS", ())
    assert checked(encoded("h264.mkv")).index.header.layout == "sequential"


def test_joined_videos_each_keep_their_own_parameters(tmp_path):
    """The second states them once, in its first packet, so its other key frames cannot be begun at."""
    parts = [
        write_video(tmp_path / f"{qp}.h264", moving_frames(20, seed=qp), options={"qp": str(qp), "g": "5", "bf": "0"})
        for qp in (10, 30)
    ]
    first, second = (part.read_bytes() for part in parts)
    parameters = second[: second.index(b"\0\0\x01\x06")].rstrip(b"\0")
    assert second.count(parameters) == 4
    joined = io.BytesIO(first + parameters + second.replace(parameters, b""))
    with av.open(joined) as raw, av.open(str(tmp_path / "joined.mkv"), "w") as file:
        stream = file.add_stream_from_template(raw.streams.video[0])
        for number, packet in enumerate(packet for packet in raw.demux() if packet.size):
            packet.pts = packet.dts = number
            packet.time_base, packet.stream = Fraction(1, 10), stream
            file.mux(packet)
    assert checked(tmp_path / "joined.mkv").index.length == 40


def test_a_video_that_changes_its_size_keeps_the_first(tmp_path):
    parts = [write_video(tmp_path / f"{side}.webm", moving_frames(3, (side, side)), "libvpx-vp9") for side in (64, 32)]
    with av.open(str(parts[0])) as one, av.open(str(parts[1])) as two, av.open(str(tmp_path / "a.webm"), "w") as file:
        stream = file.add_stream_from_template(one.streams.video[0])
        for number, packet in enumerate(packet for part in (one, two) for packet in part.demux() if packet.size):
            packet.pts = packet.dts = 100 * number
            packet.stream = stream
            file.mux(packet)
    enlarged = [PIL.Image.fromarray(frame).resize((64, 64), PIL.Image.BICUBIC) for frame in played(parts[1])]
    assert difference(Video(tmp_path / "a.webm").frames(), [*played(parts[0]), *enlarged]).mean() < TOLERANCE


def test_the_index_is_small(tmp_path):
    frames = np.random.default_rng(0).integers(0, 256, (300, 16, 16, 3), np.uint8)
    assert len(Video(write_video(tmp_path / "ten-seconds.mp4", frames, rate=30)).index.to_bytes()) < 3500


@settings(max_examples=60, deadline=None, derandomize=True)
@given(data=st.data())
def test_any_crop_of_any_frames_is_that_of_the_whole_video(shaped_videos, data):
    video, whole = data.draw(st.sampled_from(shaped_videos))
    places = data.draw(st.lists(st.integers(0, len(whole) - 1), min_size=1, max_size=6))
    top, bottom = sorted(data.draw(st.sets(st.integers(0, whole.shape[1]), min_size=2, max_size=2)))
    left, right = sorted(data.draw(st.sets(st.integers(0, whole.shape[2]), min_size=2, max_size=2)))
    for place, picture in zip(places, video.pictures(places)):
        patch = picture.patch(top, bottom, left, right)
        assert (patch.top, patch.left) == (top, left)
        assert np.array_equal(patch.pixels, whole[place, top:bottom, left:right])


@pytest.fixture(scope="module")
def shaped_videos(encoded, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shaped")
    paths = [encoded(name) for name in ("open-h264.mp4", "open-hevc.ts", "layers.mkv", "mpeg4.avi", "mpeg2.mpg")]
    for number, turn in enumerate([(90,), (180,), (270, True)]):
        wide = {"sample_aspect_ratio": Fraction(5 + 2 * number, 7)}
        paths.append(write_video(folder / f"{number}.mp4", moving_frames(30), turn=turn, **wide))
    paths.append(write_video(folder / "odd.webm", moving_frames(9, (33, 47)), "libvpx-vp9", {"cpu-used": "8"}))
    return [(video, np.stack(video.frames())) for video in map(Video, paths)]


# Bad files


@pytest.mark.parametrize("name", ["fast.mp4", "h264.mp4", "h264.mkv", "vp9.webm", "mpeg4.avi", "h264.ts", "h264.flv"])
def test_a_cut_file_is_a_bad_file(encoded, tmp_path, name):
    fast_start = {"movflags": "+faststart"}
    whole = write_video(tmp_path / name, moving_frames(), muxer=fast_start) if name == "fast.mp4" else encoded(name)
    video = Video(whole)
    cuts = [video.index.starts[-2] + video.index.sizes[-2] // 2, len(video.data) // 2 | 1, 20, 0]
    if name in ("fast.mp4", "h264.mkv", "mpeg4.avi"):
        cuts.append(video.index.starts[-2] + video.index.sizes[-2])  # between two packets
    for cut in cuts:
        with pytest.raises(BadFile, match=r"^cut\.bin (is|has) "):
            scan_video(io.BytesIO(video.data[:cut]), "cut.bin")


@pytest.mark.parametrize("name", ["h264.mp4", "open-hevc.mp4", "vp9.webm", "mpeg4.avi"])
def test_a_frame_that_leans_on_a_lost_packet_is_never_delivered(encoded, tmp_path, name):
    sound = Video(encoded(name))
    start, size = sound.index.starts[1], sound.index.sizes[1]
    damaged = tmp_path / name
    for kept in (0, size // 2) if name.startswith("h264") else (0,):
        damaged.write_bytes(sound.data[: start + kept] + bytes(int(size - kept)) + sound.data[start + size :])
        with pytest.raises(BadFile, match=f"{name} is damaged"):
            Video(damaged).frames([6])


@pytest.mark.parametrize("name", ["h264.mkv", "h264.flv", "h264.ts"])
def test_a_hole_is_not_passed_over(encoded, name):
    video = Video(encoded(name))
    start = video.index.starts[10] - 16
    with pytest.raises(BadFile, match="damaged at byte"):
        scan_video(io.BytesIO(video.data[:start] + bytes(20) + video.data[start + 20 :]), name)


@pytest.mark.parametrize("name", ["h264.mp4", "h264.ts", "matrices.mp4", "baseline.mp4", "open-hevc.mp4"])
def test_a_recording_that_dropped_a_reference_frame_is_a_bad_file(encoded, tmp_path, name):
    """The container is sound, and H.264's decoder would put another frame in the lost one's place."""
    with pytest.raises(BadFile, match="is damaged"):
        Video(remux(encoded(name), tmp_path / name, without=[1])).frames([5])


def test_a_container_that_hides_damage_is_refused_with_the_remedy(tmp_path):
    with pytest.raises(BadFile, match=r"ffmpeg -i FILE -c copy new\.mkv"):
        Video(write_video(tmp_path / "a.wmv", grey_frames(3), "wmv2"))


@pytest.mark.parametrize("name", ["h264.mp4", "h264.ts"])
def test_a_file_that_has_changed_gives_no_other_frames(encoded, tmp_path, name):
    video = Video(encoded(name))
    video.data = write_video(tmp_path / name, moving_frames(60, seed=1), rate=25).read_bytes()
    with pytest.raises(BadFile, match="has changed since it was indexed"):
        video.frames([3])


def test_files_without_video(tmp_path):
    with pytest.raises(BadFile, match=r"sound\.mp4 has sound but no video"):
        Video(write_sound(tmp_path / "sound.mp4"))
    write_video(tmp_path / "other.mp4")
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(BadFile, match="not a video"):
        Video(tmp_path / "list.mp4")


def test_limits(encoded, monkeypatch):
    monkeypatch.setattr("mixfeed._decode.video_scan.MAX_FRAMES", 39)
    for name in ("h264.mp4", "h264.ts"):
        with pytest.raises(BadFile, match="over the limit of 39 frames"):
            Video(encoded(name))
    monkeypatch.setattr("mixfeed._decode.video_scan.MAX_FRAME_PIXELS", 3000)
    with pytest.raises(BadFile, match="is 64 x 48, which is over the limit of 3,000 pixels"):
        Video(encoded("h264.mp4"))


def test_a_read_that_fails_is_not_taken_for_the_end_or_for_damage(encoded):
    class Flaky(io.BytesIO):
        def read(self, count):
            if self.tell() > 5000:
                raise TimeoutError
            return super().read(min(count, 1000))

    with pytest.raises(TimeoutError):
        scan_video(Flaky(encoded("h264.ts").read_bytes()), "flaky.ts")


@pytest.mark.parametrize("format", ["JPEG", "PNG", "GIF", "WEBP", "AVIF", "TIFF", "BMP"])
def test_images_are_not_videos(format):
    file = io.BytesIO()
    PIL.Image.new("RGB", (64, 64), (71, 71, 71)).save(file, format)
    assert not is_video(file.getvalue()[:HEAD_SIZE])


def test_without_pyav_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(mf.MixfeedError, match=r"pip install 'mixfeed\[video\]'"):
        scan_video(io.BytesIO(), "a.mp4")


# A user's own dataset


def loader_of(items, *chain):
    source = mf.sources.Dataset(items)
    return mf.Loader(source, global_batch_size=len(items), transform=list(chain))


@pytest.mark.parametrize("form", [str, lambda path: path, lambda path: path.read_bytes()])
def test_a_dataset_may_give_a_path_or_bytes_and_a_short_video_repeats_its_last_frame(tmp_path, form):
    short = write_video(tmp_path / "short.mp4", grey_frames(3))
    batch = loader_of([(form(short), 1)], T.RandomFrames(8)).batch(0)
    assert numbers_of(batch["image"][0]) == batch["frames"][0].tolist() == [0, 1, 2, 2, 2, 2, 2, 2]


def test_a_chain_draws_a_video_as_it_draws_its_frames(shaped_videos):
    chain = [T.RandomFrames(4, stride=3, reverse=0.5), T.RandomResizedCrop(24), T.RandomHorizontalFlip(), T.Normalize()]
    from_files = loader_of([video.name for video, _ in shaped_videos], *chain).batch(0)
    from_arrays = loader_of([frames for _, frames in shaped_videos], *chain).batch(0)
    assert torch.equal(from_files["image"], from_arrays["image"])


def test_a_dataset_sees_a_video_that_is_replaced(tmp_path):
    for count in (3, 5):
        path = write_video(tmp_path / "a.mp4", grey_frames(count))
        assert numbers_of(loader_of([path], T.RandomFrames(5)).batch(0)["image"][0])[-1] == count - 1


@pytest.mark.parametrize("mixing", [[], [T.MixUp(num_classes=2)]])
def test_damage_that_shows_only_when_frames_are_drawn_names_its_file(encoded, tmp_path, mixing):
    sound = Video(encoded("h264.mp4"))
    start, size = sound.index.starts.item(1), sound.index.sizes.item(1)
    damaged = tmp_path / "damaged.mp4"
    damaged.write_bytes(sound.data[: start + 12] + bytes(size - 12) + sound.data[start + size :])
    source = mf.sources.Dataset([(sound.name, 0), (damaged, 1)])
    with pytest.raises(mf.SampleError, match=r"damaged\.mp4\).* is damaged: frame 4 is incomplete") as caught:
        mf.Loader(source, global_batch_size=2, transform=[T.UniformFrames(4), *mixing], on_error="raise").batch(0)
    assert caught.value.index == 1


def test_a_chain_must_pick_frames(encoded):
    with pytest.raises(mf.MixfeedError, match="picks no frames"):
        loader_of([encoded("h264.mp4")], T.Resize(16)).batch(0)


def _read_again_and_again(video, results):
    process = psutil.Process()
    gc.disable()  # nothing may wait for the collector
    usage = []
    for _ in range(2):
        for _ in range(300):
            video.pictures([0, 1, 2])[1].whole()  # which leaves the decoder early
        usage.append((process.num_threads(), process.num_fds(), process.memory_info().rss))
    results.put(usage)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_nothing_hangs_or_grows_after_a_fork(encoded):
    pytest.importorskip("torchvision")
    video = Video(encoded("h264.mp4"))
    video.frames([0, 1, 2])
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(target=_read_again_and_again, args=(video, results), daemon=True)
    child.start()
    before, after = results.get(timeout=60)
    child.join()
    assert before[:2] == after[:2] and after[0] == 1
    assert after[2] - before[2] < 2**20


# Real files


@pytest.mark.parametrize(
    "name",
    [
        "test.avi",
        "demo_skeleton.mp4",
        "demo_spatiotemporal_det.mp4",
        "kinetics/arm_wrestling/demo.mp4",
        "kinetics/other/test.mp4",
        "kinetics/other/test_video_structuralize.mp4",
    ],
)
def test_real_files(name):
    """Seeking every frame would take minutes, so those around each key frame stand for the rest."""
    path = DATA / "video" / name
    if not path.exists():
        pytest.skip(f"{path} is absent")
    video = Video(path)
    height, width = video.index.size
    keys = video.index.ranks[video.index.flags & 1 == 1]
    places = {place for key in keys.tolist() for place in range(max(key - 1, 0), key + 3)}
    in_order = video.pictures(range(video.index.length))
    with av.open(str(path)) as file:
        stream = file.streams.video[0]
        stream.thread_count = 1
        assert width == round(stream.width * (stream.sample_aspect_ratio or 1))
        for place, (picture, theirs) in enumerate(zip(in_order, file.decode(stream), strict=True)):
            if place not in places:
                picture.patch(0, 1, 0, 1)
                continue
            theirs = theirs.to_image(threads=1).resize((width, height), PIL.Image.BICUBIC)
            assert difference(picture.whole(), theirs).max() <= TOLERANCE + (width != stream.width)
            assert np.array_equal(video.frames([place])[0], picture.whole())


def test_a_title_that_is_not_utf_8_is_no_damage(tmp_path):
    path = tmp_path / "titled.mp4"
    with av.open(path, "w") as file:
        file.metadata["title"] = "cafe au lait"
        stream = file.add_stream("mpeg4", rate=10, width=32, height=32)
        for _ in range(3):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))))
        file.mux(stream.encode())
    assert b"cafe au" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"cafe au", b"caf\xe9 au"))
    assert mf.sources.VideoFolder(tmp_path)[0]["image"].shape == (3, 3, 32, 32)
