"""Every kind of field through random chains, against a plain reference that does one step at a time."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support import picture, plain
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as reference

import mixfeed as mf
from mixfeed import fields as F
from mixfeed import transforms as T

HEIGHT, WIDTH = 27, 45
KINDS = {
    "bands": F.Image(),
    "parts": F.Mask(ignore_index=-7),
    "depth": F.Dense(fill=-1),
    "offsets": F.Dense("nearest", fill=5),
    "rectangles": F.Boxes("xywh"),
    "joints": F.Keypoints(names=["left_hand", "head", "right_hand"]),
    "outlines": F.InstanceMasks(),
    "track": F.PerObject(),
    "phrase": F.PerObject(),
    "camera": F.Plain(),
}
PIXELS = ("image", "bands", "parts", "depth", "offsets", "outlines")
FILLS = {"image": 0, "bands": 0, "parts": -7, "depth": -1, "offsets": 5, "outlines": False}


def scene():
    rng = np.random.default_rng(0)
    joints = np.concatenate([rng.integers(0, (WIDTH, HEIGHT), (3, 3, 2)) + 0.37, np.full((3, 3, 1), 2)], axis=2)
    return {
        "image": picture(HEIGHT, WIDTH),
        "bands": picture(HEIGHT, WIDTH, 1).astype(np.float32) / 255,
        "parts": rng.integers(0, 900, (HEIGHT, WIDTH)),
        "depth": rng.random((HEIGHT, WIDTH), np.float32) * 80,
        "offsets": rng.integers(-300, 300, (HEIGHT, WIDTH, 2)).astype(np.int16),
        "rectangles": [[2.3, 3.3, 9, 8], [18.3, 9.3, 12, 11], [36.3, 1.3, 8, 24]],
        "joints": joints,
        "outlines": rng.random((3, HEIGHT, WIDTH)) > 0.5,
        "track": np.array([11, 22, 33]),
        "phrase": ["a cat", "a hat", "a mat"],
        "camera": np.eye(3),
    }


class Reference:
    """Arrays are (C, H, W). Each method does its step at once."""

    def __init__(self):
        self.fields = fields = scene()
        for name in ("image", "bands", "offsets"):
            fields[name] = fields[name].transpose(2, 0, 1)
        for name in ("parts", "depth"):
            fields[name] = fields[name][None]
        boxes = np.array(fields["rectangles"])
        fields["rectangles"] = np.stack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], axis=1)
        fields["phrase"] = np.array(fields["phrase"])

    @property
    def size(self):
        return self.fields["image"].shape[1:]

    def move(self, pixels, points, mirrors=False):
        fields = self.fields
        for name in PIXELS:
            fields[name] = pixels(name, fields[name])
        far_corner = self.size[::-1]
        boxes = np.sort(points(fields["rectangles"]), axis=1).clip(0, far_corner)
        fields["rectangles"] = boxes
        joints = np.concatenate([points(fields["joints"][..., :2]), fields["joints"][..., 2:]], axis=2)
        joints[((joints[..., :2] < 0) | (joints[..., :2] > far_corner)).any(axis=2) | (joints[..., 2] == 0)] = 0
        fields["joints"] = joints[:, ::-1] if mirrors else joints
        has_area = (boxes[:, 1] - boxes[:, 0] > 1e-5).all(axis=1)
        for name in ("rectangles", "joints", "outlines", "track", "phrase"):
            fields[name] = fields[name][has_area]

    def flip(self, axis):
        length = self.size[axis]
        sign, offset = ((1, -1), (0, length)) if axis == 0 else ((-1, 1), (length, 0))
        self.move(lambda _, array: np.flip(array, 1 + axis), lambda points: points * sign + offset, mirrors=True)

    def centre_crop(self, height, width):
        spare = self.size[0] - height, self.size[1] - width
        top, left = (round(extra / 2) if extra >= 0 else -(-extra // 2) for extra in spare)

        def cropped(name, array):
            padded = np.pad(array, [(0, 0), (200, 200), (200, 200)], constant_values=FILLS[name])
            return padded[:, 200 + top : 200 + top + height, 200 + left : 200 + left + width]

        self.move(cropped, lambda points: points - (left, top))

    def resize(self, height, width):
        old_height, old_width = self.size

        def resized(name, array):
            if name in ("image", "bands", "depth"):
                planes = [Image.fromarray(plane.copy()).resize((width, height), Image.BILINEAR) for plane in array]
                return np.stack(planes)
            rows = (2 * np.arange(height) + 1) * old_height // (2 * height)
            columns = (2 * np.arange(width) + 1) * old_width // (2 * width)
            return array[:, rows][:, :, columns]

        self.move(resized, lambda points: points * (width / old_width, height / old_height))

    def darken(self, factor):
        for name in ("image", "bands"):
            self.fields[name] = reference.adjust_brightness(torch.from_numpy(self.fields[name].copy()), factor).numpy()


# With odd sides, no pixel's centre falls on the boundary between two others.
sides = st.integers(2, 30).map(lambda half: 2 * half + 1)
crops = st.tuples(sides, sides).map(lambda size: (T.CenterCrop(size), Reference.centre_crop, size))
resizes = st.tuples(sides, sides).map(lambda size: (T.Resize(size), Reference.resize, size))
flips = st.sampled_from(
    [(T.RandomHorizontalFlip(1), Reference.flip, (1,)), (T.RandomVerticalFlip(1), Reference.flip, (0,))]
)
colour = st.just((T.ColorJitter((0.8, 0.8)), Reference.darken, (0.8,)))
library = st.sampled_from(
    [(v2.RandomHorizontalFlip(1), Reference.flip, (1,)), (v2.RandomVerticalFlip(1), Reference.flip, (0,))]
)


def load(chain, seed=0):
    source = mf.sources.Dataset([scene()], fields=KINDS)
    return mf.Loader(source, global_batch_size=2, transform=chain, seed=seed).batch(0)


def unfolded(chain):
    """A function makes all that comes before it be drawn."""
    return [step for transform in chain for step in (transform, lambda sample: sample)]


def assert_follows(batch, steps):
    expected = Reference()
    for _, method, arguments in steps:
        method(expected, *arguments)
    fields = expected.fields
    roundings = sum(method in (Reference.resize, Reference.darken) for _, method, _ in steps)
    assert abs(batch["image"][1].numpy().astype(int) - fields["image"]).max() <= 2 * roundings
    np.testing.assert_allclose(batch["bands"][1], fields["bands"], atol=1e-4)
    np.testing.assert_allclose(batch["depth"][1], fields["depth"][0], atol=1e-2)
    np.testing.assert_allclose(batch["rectangles"][1], fields["rectangles"].reshape(-1, 4), atol=1e-3)
    np.testing.assert_allclose(batch["joints"][1], fields["joints"], atol=1e-3)
    np.testing.assert_array_equal(batch["parts"][1], fields["parts"][0])
    np.testing.assert_array_equal(batch["offsets"][1].permute(2, 0, 1), fields["offsets"])
    np.testing.assert_array_equal(batch["outlines"][1], fields["outlines"])
    assert batch["track"][1].tolist() == fields["track"].tolist()
    assert batch["phrase"][1] == fields["phrase"].tolist()
    assert batch["camera"][1].tolist() == np.eye(3).tolist()
    dtypes = [batch[name].dtype for name in ("bands", "parts", "depth", "offsets")]
    assert dtypes == [torch.float32, torch.int64, torch.float32, torch.int16]


@settings(max_examples=120)
@given(st.lists(crops | flips | colour | library, max_size=4), st.lists(resizes, max_size=1), st.data())
def test_a_folded_chain_gives_what_the_reference_gives(before, resize, data):
    steps = [*before, *resize, *data.draw(st.lists(crops | flips | colour | library, max_size=3))]
    assert_follows(load([transform for transform, _, _ in steps]), steps)


@settings(max_examples=120)
@given(st.lists(crops | resizes | flips | colour | library, max_size=6))
def test_an_unfolded_chain_gives_what_the_reference_gives(steps):
    assert_follows(load(unfolded(transform for transform, _, _ in steps)), steps)


any_sides = st.tuples(st.integers(1, 60), st.integers(1, 60))
random_steps = st.one_of(
    st.builds(T.RandomCrop, any_sides, fill=st.sampled_from([0, (9, 8, 7)])),
    st.sampled_from([T.RandomHorizontalFlip(), T.RandomVerticalFlip(), T.RandomDihedral()]),
    st.sampled_from([T.RandomSolarize(100), T.RandomGrayscale(0.5), T.ColorJitter(0.4, 0, 0.4, 0.1)]),
)


class Flush(T.RandomHorizontalFlip):
    """Ends a folded run, and unlike a function takes no random number."""

    def apply(self, sample, draw):
        sample.flush()


@given(st.lists(random_steps, max_size=6), st.integers(0, 99))
def test_folding_random_steps_with_colour_changes_nothing(chain, seed):
    folded = load(chain, seed)
    stepwise = load([step for transform in chain for step in (transform, Flush())], seed)
    for name in ("rectangles", "joints", "bands"):  # each stage rounds these to float32
        torch.testing.assert_close(folded.pop(name), stepwise.pop(name))
    assert plain(folded) == plain(stepwise)


def test_albumentations_moves_every_kind():
    albumentations = pytest.importorskip("albumentations")
    chain = [albumentations.Compose([albumentations.HorizontalFlip(p=1), albumentations.CenterCrop(15, 17)])]
    assert_follows(load(chain), [(None, Reference.flip, (1,)), (None, Reference.centre_crop, (15, 17))])


def test_what_a_library_drops_goes_from_every_field():
    chain = [v2.Compose([v2.CenterCrop((15, 17)), v2.SanitizeBoundingBoxes()])]
    batch = load(chain)
    assert batch["phrase"][0] == ["a hat"]
    assert_follows(batch, [(None, Reference.centre_crop, (15, 17))])
