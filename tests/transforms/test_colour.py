"""Colour transforms against torchvision and against the formulas, and views."""

import colorsys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import picture, plain, run
from torchvision.transforms.v2 import functional as F

import mixfeed as mf
from mixfeed import transforms as T
from mixfeed._decode.encoded import EncodedPicture

IMAGE = torch.from_numpy(np.vstack([picture(30, 45), np.random.default_rng(0).integers(0, 256, (30, 45, 3), np.uint8)]))
IMAGE = IMAGE.permute(2, 0, 1).contiguous()


def gap(ours, expected):
    return (ours.int() - expected.int()).abs().max()


@given(st.sampled_from(["brightness", "contrast", "saturation", "hue"]), st.floats(0, 2))
def test_each_jitter_is_within_one_level_of_torchvision(name, factor):
    factor = factor / 2 - 0.5 if name == "hue" else factor
    ours = run(IMAGE, [T.ColorJitter(**{name: (factor, factor)})])["image"][0]
    assert gap(ours, getattr(F, f"adjust_{name}")(IMAGE, factor)) <= 1


@given(st.sampled_from([(1, 1), (3, 3), (9, 9), (23, 5)]), st.floats(0.1, 5))
def test_blur_is_within_one_level_of_torchvision(kernel, sigma):
    ours = run(IMAGE, [T.GaussianBlur(kernel, sigma)])["image"][0]
    assert gap(ours, F.gaussian_blur(IMAGE, list(kernel), [sigma, sigma])) <= 1


def test_a_blur_wider_than_the_image_keeps_a_flat_one_flat():
    assert run(np.full((1, 3, 3), 77, np.uint8), [T.GaussianBlur(21, 4)])["image"].unique().tolist() == [77]


def test_greyscale_and_solarising_agree_with_torchvision():
    assert gap(run(IMAGE, [T.RandomGrayscale(1)])["image"][0], F.rgb_to_grayscale(IMAGE, 3)) <= 1
    assert torch.equal(run(IMAGE, [T.RandomSolarize(128, 1)])["image"][0], F.solarize(IMAGE, 128))


def test_jitter_comes_in_every_order_and_coins_have_their_odds():
    jittered = run(IMAGE, [T.ColorJitter((1.7, 1.7), (0.4, 0.4), (1.9, 1.9))], 100)["image"]
    assert len({plain(image) for image in jittered}) == 6
    changed = run(IMAGE[:, :2, :2], [T.RandomApply([T.RandomSolarize(0, 0.5)], 0.4)], 2000)["image"] != IMAGE[:, :2, :2]
    assert changed.flatten(1).any(dim=1).float().mean() == pytest.approx(0.2, abs=0.03)


def test_colour_before_a_crop_sees_the_whole_image():
    ours = run(IMAGE, [T.ColorJitter(contrast=(0.2, 0.2)), T.CenterCrop(6)])["image"][0]
    assert gap(ours, F.center_crop(F.adjust_contrast(IMAGE, 0.2), [6, 6])) <= 1


def test_photometric_distortion_follows_its_formulas():
    image, off = IMAGE[:, 25:35, :10], {"brightness": 0, "contrast": (1, 1), "saturation": (1, 1), "hue": 0}

    def outcomes(**options):
        return run(image, [T.PhotometricDistortion(**{**off, **options})], 400)["image"]

    def in_hsv(turn, gain):
        hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in image.flatten(1).T.tolist()]
        return torch.tensor([colorsys.hsv_to_rgb((h + turn) % 1, min(1, s * gain), v) for h, s, v in hsv]).T.round()

    for options, expected in [
        ({"contrast": (1.4, 1.4)}, [(image * 1.4).clamp(max=255).floor()]),
        ({"saturation": (1.4, 1.4)}, [in_hsv(0, 1.4)]),
        ({"hue": 0.1}, [in_hsv(step / 180, 1) for step in range(-18, 19) if step]),
    ]:
        changed = [result for result in outcomes(**options) if not torch.equal(result, image)]
        assert len(changed) == pytest.approx(200, abs=35)
        assert all(min(gap(result.flatten(), e.flatten()) for e in expected) <= 1 for result in changed)
    offsets = (outcomes(brightness=32).int() - image).flatten(1).median(dim=1).values
    assert (offsets.min(), offsets.max()) == pytest.approx((-32, 31), abs=2)


def test_luma_is_bt_601():
    expected = (torch.tensor([65.481, 128.553, 24.966]) @ (IMAGE.flatten(1) / 255) + 16).view(1, 1, 60, 45) / 255
    torch.testing.assert_close(run(IMAGE, [T.ToLuma()])["image"], expected)
    torch.testing.assert_close(run(IMAGE, [T.ToLuma(), T.Normalize(0.5, 0.25)])["image"], (expected - 0.5) / 0.25)


def test_views_differ_share_one_decode_and_take_what_follows(photos, monkeypatch):
    decodes, add_to = [], EncodedPicture.add_to
    monkeypatch.setattr(EncodedPicture, "add_to", lambda *arguments: decodes.append(1) or add_to(*arguments))
    views = T.Views([[T.RandomResizedCrop(32)]] * 2 + [[T.Resize((8, 12))]])
    source = mf.sources.ImageFolder(photos)
    batch = mf.Loader(source, global_batch_size=4, transform=[views, T.ToFloat()]).batch(0)
    assert len(decodes) == 4 and "image" not in batch and batch["label"].shape == (4,)
    assert [view.shape for view in batch["views"]] == [(4, 3, 32, 32), (4, 3, 32, 32), (4, 3, 8, 12)]
    assert not torch.equal(*batch["views"][:2])
    alone = mf.Loader(source, global_batch_size=4, transform=[T.Resize((8, 12)), T.ToFloat()]).batch(0)
    assert torch.equal(batch["views"][2], alone["image"])
    through_function = mf.Loader(
        source, global_batch_size=4, transform=[views, lambda sample: sample, T.ToFloat()]
    ).batch(0)
    assert plain(through_function) == plain(batch)
