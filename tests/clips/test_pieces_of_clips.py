"""``as_frames`` and ``as_clips``, against lists that are written out by hand."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import save, write_json

import mixfeed as mf
from mixfeed import fields as F
from mixfeed import transforms as T

LONGEST = 12


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    """Each frame's level is ten times its number."""
    folder = tmp_path_factory.mktemp("frames")
    return [save(folder / f"{number}.png", np.full((8, 12, 3), 10 * number, np.uint8)) for number in range(LONGEST)]


class Videos(mf.sources.Source):
    """Track 0 is in every frame, and track 1 in the last alone."""

    def __init__(self, frames, lengths):
        self.frames, self.lengths, self.classes = frames, lengths, ["always", "late"]
        self.schema = {"image": F.Image(), "id": F.Plain(), "boxes": F.Boxes(), "classes": F.PerObject()}

    def __len__(self):
        return len(self.lengths)

    def record(self, index):
        length = self.lengths[index]
        boxes = np.zeros((2, length, 4), np.float32)
        boxes[0], boxes[1, -1] = (1, 1, 5, 5), (6, 2, 11, 7)
        return {"image": self.frames[:length], "id": f"video{index}", "boxes": boxes, "classes": [0, 1]}


def windows_of(source):
    samples = [source[row] for row in range(len(source))]
    assert all((sample["image"][:, 0, 0, 0] == 10 * sample["frames"]).all() for sample in samples)
    assert [sample["classes"].tolist() for sample in samples] == [labels.tolist() for labels in source.labels]
    return [(sample["id"], sample["frames"].tolist()) for sample in samples]


def test_each_frame_is_a_still_with_the_tracks_that_are_in_it(frames):
    stills = Videos(frames, [3, 1, 2]).as_frames()
    expected = [("video0", 0), ("video0", 1), ("video0", 2), ("video1", 0), ("video2", 0), ("video2", 1)]
    (batch,) = mf.EvalLoader(stills, global_batch_size=8, num_workers=0)
    assert list(zip(batch["id"], batch["frame"].tolist())) == expected
    assert batch["image"].shape == (6, 3, 8, 12) and batch["image"][:, 0, 0, 0].tolist() == [0, 10, 20, 0, 0, 10]
    classes = [[0], [0], [0, 1], [0, 1], [0], [0, 1]]
    assert [one.tolist() for one in batch["classes"]] == [one.tolist() for one in stills.labels] == classes
    assert batch["boxes"][2].tolist() == [[1, 1, 5, 5], [6, 2, 11, 7]]
    assert stills.sizes.tolist() == [[8, 12]] * 6


@given(
    st.lists(st.integers(1, LONGEST), min_size=1, max_size=3), st.integers(1, 4), st.integers(1, 3), st.integers(1, 5)
)
def test_windows_begin_a_step_apart_and_the_last_ends_with_the_clip(frames, lengths, count, stride, step):
    expected = []
    for video, length in enumerate(lengths):
        fitting = [start for start in range(length) if start + (count - 1) * stride < length] or [0]
        for start in sorted({*fitting[::step], fitting[-1]}):
            expected.append((f"video{video}", [min(start + k * stride, length - 1) for k in range(count)]))
    assert windows_of(Videos(frames, lengths).as_clips(count, stride, step=step)) == expected


def test_so_many_windows_are_spread_from_the_first_to_the_last(frames):
    videos = Videos(frames, [11, 2])
    assert [window for _, window in windows_of(videos.as_clips(2, 2, per_video=3))] == [
        *([0, 2], [4, 6], [8, 10]),
        *[[0, 1]] * 3,
    ]
    assert windows_of(videos.as_clips(3, per_video=1))[0] == ("video0", [4, 5, 6])


def test_pieces_are_split_by_video_and_take_further_views(frames):
    stills = Videos(frames, [2, 3, 4] * 4).as_frames()
    first, rest = ({side[row]["id"] for row in range(len(side))} for side in stills.split(0.5))
    assert first and rest and not first & rest
    assert stills.map_classes({"always": None}).select([4])[0]["boxes"].tolist() == [[6, 2, 11, 7]]
    assert Videos(frames, [9]).as_clips(2, stride=8).as_frames()[1]["frame"] == 8


def test_a_state_does_not_resume_with_other_windows(frames):
    videos = Videos(frames, [9, 9])
    state = mf.Loader(videos.as_clips(2, stride=2, per_video=2), global_batch_size=2).state_dict()
    with pytest.raises(mf.StateError, match="ids or labels"):
        mf.Loader(videos.as_clips(2, stride=3, per_video=2), global_batch_size=2).load_state_dict(state)


def test_stills_and_datasets_cannot_be_cut_in_time(photos):
    with pytest.raises(mf.SourceError, match="clips=True"):
        mf.sources.ImageFolder(photos).as_frames()
    with pytest.raises(mf.SourceError, match=r"sources\.Source"):
        mf.sources.Dataset([{"image": np.zeros((3, 4, 4, 3), np.uint8)}]).as_clips(2)


def test_a_loader_refuses_chains_that_would_freeze_every_row(frames, tmp_path):
    def load(source, picker):
        return mf.Loader(source, global_batch_size=1, transform=[picker]).batch(0)["frames"].tolist()

    windows = Videos(frames, [3]).as_clips(3)
    assert load(windows, T.RandomFrames(2, stride=2)) == [[0, 2]]
    with pytest.raises(mf.MixfeedError, match="windows of 3 frames"):
        load(windows.select([0]), T.RandomFrames(3, stride=2))

    for name in ("jump/v1/1.png", "jump/v1/2.png", "run/v2/1.png"):
        save(tmp_path / name, np.zeros((4, 4, 3), np.uint8))
    images = [{"id": 1, "file_name": "jump/v1/1.png", "height": 4, "width": 4, "video_id": 1}]
    tracks = write_json(tmp_path / "vid.json", videos=[{"id": 1}], images=images, annotations=[], categories=[])
    for source in (mf.sources.ImageFolder(tmp_path), mf.sources.Coco(tracks, images=tmp_path, keep_empty=True)):
        with pytest.raises(mf.MixfeedError, match="clips=True"):
            load(source, T.UniformFrames(2))
    assert len(load(mf.sources.ImageFolder(tmp_path, clips=True).as_frames(), T.UniformFrames(2))[0]) == 2


def test_a_clip_with_its_channels_first_is_refused():
    dataset = [{"image": torch.zeros(3, 16, 8, 8, dtype=torch.uint8)}]
    with pytest.raises(mf.MixfeedError, match=r"transpose\(0, 1\)"):
        mf.Loader(dataset, global_batch_size=1, transform=[T.RandomFrames(2)]).batch(0)
