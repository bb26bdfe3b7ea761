"""Clips from a user's own dataset: picking frames, and fields that follow in every frame."""

import re

import albumentations as A
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support import ROOT, picture, plain, python, run, save
from torchvision import tv_tensors
from torchvision.transforms import v2

import mixfeed as mf
from mixfeed import fields as F
from mixfeed import transforms as T
from mixfeed._export.colours import class_colour

LENGTH, HEIGHT, WIDTH = 9, 48, 64
FRAMES = np.stack([picture(HEIGHT, WIDTH, seed) for seed in range(LENGTH)])
VIDEO = torch.from_numpy(FRAMES).permute(0, 3, 1, 2)


def numbered(length):
    """Each frame's level is its number."""
    return {"image": np.broadcast_to(np.arange(length, dtype=np.uint8)[:, None, None, None], (length, 2, 2, 3))}


def picks(length, picker, rows=200):
    batch = run(numbered(length), [picker], rows)
    assert torch.equal(batch["image"][:, :, 0, 0, 0].long(), batch["frames"])
    return batch["frames"].tolist()


def test_a_run_of_frames_starts_anywhere_that_it_fits():
    assert {*map(tuple, picks(10, T.RandomFrames(3, stride=4)))} == {(0, 4, 8), (1, 5, 9)}
    assert {*map(tuple, picks(4, T.RandomFrames(2, stride=[2, 3])))} == {(0, 2), (1, 3), (0, 3)}
    assert {*map(tuple, picks(3, T.RandomFrames(3, reverse=0.5)))} == {(0, 1, 2), (2, 1, 0)}


def test_a_clip_that_is_too_short_repeats_its_last_frame():
    assert picks(6, T.RandomFrames(4, stride=2), 1) == [[0, 2, 4, 5]]
    assert picks(2, T.UniformFrames(4), 1) == [[0, 1, 1, 1]]


def test_frames_within_a_distance_are_those_that_glee_could_take():
    expected = {(first, second) for first in range(7) for second in range(7) if 0 < second - first <= 2}
    assert {*map(tuple, picks(7, T.RandomFrames(2, within=2)))} == expected


def test_uniform_frames_lie_in_equal_segments():
    assert picks(100, T.UniformFrames(4), 1) == [[12, 37, 62, 87]]
    by_segment = zip(*picks(9, T.UniformFrames(3, jitter=True)))
    assert [*map(set, by_segment)] == [{0, 1, 2}, {3, 4, 5}, {6, 7, 8}]


def test_every_form_of_a_clip_gives_the_same_batch_and_only_picked_files_are_read(tmp_path):
    files = [save(tmp_path / f"{number}.png", frame) for number, frame in enumerate(FRAMES)]
    files[2].unlink()
    forms = [
        FRAMES,
        VIDEO,
        tv_tensors.Video(VIDEO),
        list(FRAMES),
        [*map(Image.fromarray, FRAMES)],
        files,
        [*map(str, files)],
    ]
    for form in forms:
        for item in ({"image": form, "label": 3}, (form, 3)):
            batch = run(item, [T.UniformFrames(3), T.RandomHorizontalFlip(1)])
            assert torch.equal(batch["image"][0], VIDEO[[1, 4, 7]].flip(-1)) and batch["label"].tolist() == [3]
    with pytest.raises(mf.SampleError, match=r"2\.png"):
        run({"image": files}, [T.UniformFrames(2)])


CHAINS = [
    [T.RandomResizedCrop(24), T.ColorJitter(0.4, 0.4, 0.4, 0.1), T.RandomDihedral(), T.Normalize()],
    [
        T.RandAugment(3),
        T.Pad(3, padding_mode="reflect"),
        T.ToFloat(dtype="bfloat16"),
        T.RandomErasing(1, value="random"),
    ],
    [T.RandomRotation(30, "bilinear"), v2.RandomResizedCrop(20), T.GaussianBlur(3)],
    [A.Compose([A.RandomCrop(20, 20), A.RandomBrightnessContrast(p=1)]), T.OnImage(lambda image: image)],
]


class Frame(T.Transform):
    """Takes no random number, so that a clip's chain draws what a still's does."""

    def __init__(self, *numbers):
        self.numbers = numbers

    def apply(self, sample, draw):
        sample.pick_frames(self.numbers)


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize("picks_first", [True, False])
def test_each_frame_gets_what_a_still_would(chain, picks_first):
    steps = [Frame(5, 0, 5), *chain] if picks_first else [*chain[:1], Frame(5, 0, 5), *chain[1:]]
    clips = run({"image": FRAMES}, steps, 2)["image"]
    for place, number in enumerate([5, 0, 5]):
        assert torch.equal(clips[:, place], run({"image": FRAMES[number]}, chain, 2)["image"])


@pytest.mark.parametrize("mixer", [T.MixUp(num_classes=2), T.CutMix(num_classes=2)])
def test_clips_are_mixed_frame_by_frame(mixer):
    def load(images, *chain):
        items = [{"image": image, "label": label} for label, image in enumerate(images)]
        return mf.Loader(items, global_batch_size=2, transform=[*chain, T.Normalize(), mixer]).batch(0)

    clips = load([FRAMES, FRAMES[::-1]], Frame(1, 2))
    for place, number in enumerate([1, 2]):
        stills = load([FRAMES[number], FRAMES[::-1][number]])
        assert torch.equal(clips["image"][:, place], stills["image"]) and torch.equal(clips["label"], stills["label"])


def tracks():
    """Two rectangles that move, painted red and green. The second appears late, and one frame has no semantic mask."""
    image = np.zeros((LENGTH, HEIGHT, WIDTH, 3), np.uint8)
    boxes = np.zeros((2, LENGTH, 4), np.float32)
    for frame in range(LENGTH):
        for track, (left, top) in enumerate([(2 + 5 * frame, 4), (44 - 4 * frame, 28)][: 1 + (frame >= 3)]):
            image[frame, top : top + 14, left : left + 16, track] = 255
            boxes[track, frame] = left, top, left + 16, top + 14
    masks = image.transpose(3, 0, 1, 2)[:2] > 0
    labels = [None if frame == 4 else masks[0, frame] + 2 * masks[1, frame] for frame in range(LENGTH)]
    return {"image": image, "boxes": boxes, "classes": [0, 1], "instance_masks": masks, "mask": labels}


def inside(mask):
    """Without the two pixels along its edge, where filters and rounding may differ."""
    return -torch.nn.functional.max_pool2d(-torch.nn.functional.pad(mask[None].float(), (2,) * 4), 5, 1)[0] > 0


MOVES = st.sampled_from(
    [
        T.RandomResizedCrop(40, (0.3, 1)),
        T.RandomCrop(36),
        T.RandomDihedral(),
        T.RandomZoomOut(side_range=(1, 1.4), p=1),
        T.RandomIoUCrop(),
        T.RandomAffine(25, (0.2, 0.2), (0.8, 1.2)),
        T.SanitizeBoxes(0, from_masks=True),
        T.Mosaic(32, fill=0),
        v2.RandomCrop(30, pad_if_needed=True),
        A.HorizontalFlip(p=1),
        lambda sample: sample,
    ]
)
ENDINGS = st.sampled_from([[], [T.Resize((44, 44)), T.CutMix()]])
PICKERS = st.sampled_from(
    [T.RandomFrames(3, stride=[1, 3], reverse=0.5), T.UniformFrames(4, True), T.RandomFrames(2, within=3)]
)


@settings(max_examples=60)
@given(st.lists(MOVES, max_size=1), PICKERS, st.lists(MOVES, max_size=2), ENDINGS, st.integers(0, 99))
def test_painted_tracks_stay_on_their_boxes_and_masks_in_every_frame(before, picker, after, ending, seed):
    chain = [*before, picker, *after, *ending]
    batch = mf.Loader([tracks()], global_batch_size=2, transform=chain, seed=seed).batch(0)
    for row, clip in enumerate(batch["image"]):
        boxes, masks, visible = (batch[key][row] for key in ("boxes", "instance_masks", "visible"))
        assert boxes.shape == (len(visible), len(clip), 4) and visible.any(dim=1).all()
        assert len({*batch["tracks"][row].tolist()}) == len(visible) and not boxes[~visible].any()
        for frame, image in enumerate(clip):
            for label in (0, 1):
                own = batch["classes"][row] == label
                painted = image[label] > 127
                covered = masks[own, frame].any(dim=0)
                assert covered[inside(painted)].all() and painted[inside(covered)].all()
                assert {*batch["mask"][row, frame][inside(painted)].tolist()} <= {label + 1, 255}
            for box, mask, is_visible in zip(boxes[:, frame], masks[:, frame], visible[:, frame]):
                y, x = torch.nonzero(inside(mask), as_tuple=True)
                assert is_visible or not len(x)
                assert ((x >= box[0]) & (x <= box[2]) & (y >= box[1]) & (y <= box[3])).all()


def test_a_track_goes_only_if_it_is_in_no_frame_and_a_frame_without_a_mask_is_ignored():
    item = {**tracks(), "tracks": [7, 3]}
    batch = run(item, [Frame(2, 4), T.RandomHorizontalFlip(1)])
    assert batch["visible"][0].tolist() == [[True, True], [False, True]] and batch["tracks"] == [[7, 3]]
    assert batch["boxes"][0].tolist() == [[[36, 4, 52, 18], [26, 4, 42, 18]], [[0, 0, 0, 0], [20, 28, 36, 42]]]
    assert batch["mask"][0, 1].unique().tolist() == [255] and batch["mask"][0, 0].unique().tolist() == [0, 1]
    assert run(item, [Frame(0, 2)])["tracks"] == [[7]]


def test_flow_keypoints_and_values_for_each_frame_follow():
    flow = np.arange(LENGTH, dtype=np.float32)[:, None, None, None] * np.ones((2, HEIGHT, WIDTH), np.float32)
    points = np.zeros((1, LENGTH, 2, 3), np.float32) + np.float32([[4, 5, 2], [9, 5, 1]])
    item = {"image": VIDEO, "flow": torch.from_numpy(flow), "keypoints": points, "action": list(range(10, 19))}
    kinds = {"keypoints": F.Keypoints(["left", "right"]), "action": F.PerFrame()}
    chain = [T.RandomHorizontalFlip(1), Frame(3, 6)]
    batch = mf.Loader(mf.sources.Dataset([item], kinds), global_batch_size=1, transform=chain).batch(0)
    assert batch["flow"][0, :, :, 0, 0].tolist() == [[-3, 3], [-6, 6]] and batch["action"].tolist() == [[13, 16]]
    assert batch["keypoints"][0].tolist() == [[[[55, 5, 1], [60, 5, 2]]] * 2]


@pytest.mark.parametrize(
    ("others", "chain", "words"),
    [
        ({"action": list(range(LENGTH))}, [T.UniformFrames(2)], "PerFrame"),
        ({"boxes": [[1, 1, 9, 9]]}, [T.UniformFrames(2)], r"\(n, T, ...\)"),
        ({"boxes": np.ones((1, 4, 4)).cumsum(2)}, [T.UniformFrames(2)], "4 frames, but the clip has 9"),
        ({}, [T.RandomFrames(2, fps=5)], "needs a video file"),
        ({}, [v2.UniformTemporalSubsample(2)], "mixfeed's own"),
    ],
)
def test_what_cannot_follow_the_frames_is_refused(others, chain, words):
    with pytest.raises(mf.MixfeedError, match=words):
        run({"image": FRAMES, **others}, chain)


def test_stills_and_clips_share_a_batch_alike_on_every_rank():
    still = {"image": FRAMES[0], "boxes": [[1, 2, 9, 8]], "classes": [1]}
    parts = {"stills": [still], "clips": mf.Part([tracks()], transform=[T.UniformFrames(3)])}
    options = {"global_batch_size": 2, "mixing": "per_sample", "transform": [T.Resize((HEIGHT, WIDTH))]}
    whole = mf.Loader(parts, **options).batch(0)
    for rank in range(2):
        own = mf.Loader(parts, rank=rank, world_size=2, **options).batch(0)
        assert plain({key: own[key][0] for key in whole}) == plain({key: whole[key][rank] for key in whole})
    row = whole["source"].index("stills")
    assert whole["frames"][row].tolist() == [0, 0, 0] and torch.equal(whole["image"][row], VIDEO[[0, 0, 0]])
    assert whole["boxes"][row].tolist() == [[[1, 2, 9, 8]] * 3] and whole["mask"][row].unique().tolist() == [255]


@pytest.mark.parametrize("ending", [[], [lambda sample: sample]])
def test_each_view_may_pick_its_own_frames(ending):
    batch = run(tracks(), [T.Views([[Frame(0, 1)], [Frame(8), T.RandomVerticalFlip(1)]]), *ending])
    first, second = batch["view_fields"]
    assert (first["frames"].tolist(), second["frames"].tolist()) == ([[0, 1]], [[8]]) and "frames" not in batch
    assert first["objects"][0].tolist() == [0] and second["boxes"][0].tolist() == [
        [[42, 30, 58, 44]],
        [[12, 6, 28, 20]],
    ]
    assert np.array_equal(batch["views"][1][0, 0].permute(1, 2, 0), tracks()["image"][8, ::-1])
    assert second["affine"].tolist() == [[[1, 0, 0], [0, -1, 48]]]


def test_a_preview_is_a_strip_of_frames_in_which_each_track_keeps_its_colour():
    item = {key: value for key, value in tracks().items() if key in ("boxes", "classes")}
    sheet = np.asarray(mf.preview(run({**item, "image": np.zeros_like(FRAMES)}, [Frame(0, 4, 8)])))
    strip = sheet[:, sheet[20].min(axis=1) < 250]  # without the paper between the panels
    colours = [{*map(tuple, panel.reshape(-1, 3).tolist())} for panel in np.array_split(strip, 3, axis=1)]
    first, second = map(class_colour, (0, 1))
    assert [(first in own, second in own) for own in colours] == [(True, False), (True, True), (True, True)]


def test_a_clip_s_boxes_go_back_to_the_original_and_detectors_refuse_it():
    batch = run(tracks(), [Frame(3, 4), T.Resize(24), T.RandomVerticalFlip(1), T.ToFloat()])
    assert mf.to_original(batch, batch["boxes"])[0].tolist() == tracks()["boxes"][:, 3:5].tolist()
    for export in (mf.to_detr, mf.to_torchvision):
        with pytest.raises(mf.MixfeedError, match="as_frames"):
            export(batch)


def test_the_example_learns_a_task_that_needs_the_frames_order(tmp_path):
    printed = python(ROOT / "examples/train_video.py", tmp_path, warm=True).stdout
    in_order, reversed_ = map(int, re.findall(r"(\d+)%", printed))
    assert in_order > 90 and reversed_ < 10
