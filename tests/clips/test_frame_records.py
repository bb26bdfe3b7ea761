"""A user's source whose records list a file for each frame."""

import numpy as np
import pytest
from PIL import Image

import mixfeed as mf
from mixfeed import fields
from mixfeed import transforms as T
from mixfeed.sources import File, Source

LENGTH = 6


def pixels(video, frame, height=12, width=16):
    return np.random.default_rng([video, frame]).integers(0, 256, (height, width, 3), np.uint8)


class Videos(Source):
    def __init__(self, root, **options):
        super().__init__(**options)
        self.root = root
        self.schema = {"image": fields.Image(), "target": fields.Image()}
        self.schema |= {"mask": fields.Mask(), "boxes": fields.Boxes()}

    def __len__(self):
        return 2

    def record(self, index):
        return {
            "image": [File(self.root / f"{index}-{frame}.png") for frame in range(LENGTH)],
            "target": [str(self.root / f"{index}-{frame}x2.png") for frame in range(LENGTH)],
            "mask": [self.root / f"{frame}.png" if frame % 2 else None for frame in range(LENGTH)],
            "boxes": [[[1, 1, 4 + frame, 8] if frame > 1 else None for frame in range(LENGTH)]],
        }


@pytest.fixture
def root(tmp_path):
    for frame in range(LENGTH):
        Image.fromarray(np.full((12, 16), frame, np.uint8)).save(tmp_path / f"{frame}.png")
        for video in range(2):
            Image.fromarray(pixels(video, frame)).save(tmp_path / f"{video}-{frame}.png")
            Image.fromarray(pixels(video, frame, 24, 32)).save(tmp_path / f"{video}-{frame}x2.png")
    return tmp_path


def first_batch(source, **options):
    return mf.EvalLoader(source, global_batch_size=2, transform=[T.UniformFrames(2)], num_workers=0, **options).batch(0)


def test_lists_of_files_are_a_clip_of_which_only_picked_frames_and_the_first_are_read(root):
    for unpicked in (*root.glob("*-[235]*.png"), root / "3.png"):
        unpicked.unlink()
    batch = first_batch(Videos(root))
    assert batch["frames"].tolist() == [[1, 4]] * 2
    for video in range(2):
        assert np.array_equal(batch["image"][video].permute(0, 2, 3, 1), [pixels(video, 1), pixels(video, 4)])
        assert np.array_equal(batch["target"][video, 1].permute(1, 2, 0), pixels(video, 4, 24, 32))
    assert batch["mask"][0].flatten(1).unique(dim=1).tolist() == [[1], [255]]
    assert batch["boxes"][0].tolist() == [[[0, 0, 0, 0], [1, 1, 8, 8]]]


def test_sizes_and_lengths_come_from_the_records(root):
    assert Videos(root).sizes.tolist() == [[12, 16]] * 2
    assert Videos(root)._length_column().tolist() == [LENGTH] * 2


def test_cached_frames_are_not_read_again(root):
    source = Videos(root, cache=1e7)
    before = first_batch(source)
    for file in root.glob("*.png"):
        file.unlink()
    after = first_batch(source)
    assert all(before[key].equal(after[key]) for key in ("image", "target", "mask"))


@pytest.mark.parametrize("cache", [0, 1e7])
def test_a_frame_of_another_size_is_a_bad_file(root, cache):
    Image.fromarray(pixels(0, 0, 12, 15)).save(root / "1-4.png")
    source = Videos(root, cache=cache)
    for _ in range(2):
        with pytest.raises(mf.SampleError, match=r"1-4\.png.* is 15 x 12, but its clip is 16 x 12"):
            first_batch(source)


def test_frames_in_memory_are_a_clip_too(root):
    class InMemory(Videos):
        def record(self, index):
            return super().record(index) | {"image": np.stack([pixels(index, frame) for frame in range(LENGTH)])}

    assert first_batch(InMemory(root))["image"].equal(first_batch(Videos(root))["image"])
    assert InMemory(root)._length_column().tolist() == [LENGTH] * 2
