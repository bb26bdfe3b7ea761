"""Automatic augmentation, erasing and the colour of detection recipes, against timm, torchvision and OpenCV."""

import random
from collections import Counter

import numpy as np
import pytest
import scipy.stats
import torch
from PIL import Image
from support import assert_same_distribution, levels, picture, run
from timm.data import auto_augment as timm
from torchvision.transforms import v2

import mixfeed as mf
from mixfeed import transforms as T
from mixfeed.transforms import _policies
from mixfeed.transforms._draw import Draw
from mixfeed.transforms._policies import augment
from mixfeed.transforms._transform import Transform

IMAGE = picture(60, 80) // 2 + 40
FILL = (124, 116, 104)


class Fixed(Transform):
    def __init__(self, *operation):
        self.operation = operation

    def apply(self, sample, draw):
        augment(sample, *self.operation, FILL)


@pytest.mark.parametrize("filter", ["bilinear", "bicubic"])
@pytest.mark.parametrize(
    ("name", "amount", "tolerance"),
    [
        *[(name, 0, 0) for name in ("Equalize", "Invert")],
        ("AutoContrast", 0, 1),
        *[("Posterize", bits, 0) for bits in (0, 3, 8)],
        *[("Solarize", level, 0) for level in (0, 100, 256)],
        ("SolarizeAdd", 99, 0),
        *[(name, factor, 2) for name in ("Color", "Contrast", "Brightness", "Sharpness") for factor in (0.2, 1.8)],
        *[(name, amount, 1) for name, amount in (("Rotate", -27), ("ShearX", 0.27), ("ShearY", -0.27))],
        *[(name, 20.3, 1) for name in ("TranslateX", "TranslateY")],
    ],
)
def test_an_operation_agrees_with_timm(name, amount, tolerance, filter):
    arguments = () if timm.LEVEL_TO_ARG[name] is None else (-amount if "Translate" in name else amount,)
    resample = Image.Resampling[filter.upper()]
    expected = np.asarray(timm.NAME_TO_OP[name](Image.fromarray(IMAGE), *arguments, fillcolor=FILL, resample=resample))
    chain = [Fixed(name, amount, filter)]
    assert abs(levels(run(IMAGE, chain)) - expected).max() <= tolerance
    floats = run(IMAGE / 255, chain)["image"][0].permute(1, 2, 0).numpy() * 255
    assert abs(floats - expected).max() <= tolerance + 1.01


def record_ours(monkeypatch, module, transform, count):
    """The (name, amount) of each operation that so many draws apply."""
    applied = []
    monkeypatch.setattr(module, "augment", lambda sample, name, amount, *_: applied.append((name, amount)))
    run(IMAGE, [transform], count)
    return applied


def assert_same_operations(ours, theirs):
    names = sorted({name for name, _ in theirs})
    counts = [[Counter(name for name, _ in applied)[name] for name in names] for applied in (ours, theirs)]
    assert sum(counts[0]) == len(ours) == pytest.approx(len(theirs), rel=0.06)
    assert scipy.stats.chi2_contingency(counts).pvalue > 1e-3
    for name in set(names) - {"Identity", "AutoContrast", "Equalize", "Invert"}:
        amounts = ([[round(amount, 3)] for one, amount in applied if one == name] for applied in (ours, theirs))
        assert_same_distribution(*amounts)


@pytest.mark.parametrize(
    "config",
    [
        "rand-m9-mstd0.5-inc1",
        "rand-m7-n3-mstd101-p0.8",
        "rand-m12-mmax15-mstd2-inc1",
        "rand-m5-mstd1-t3aw",
        "rand-tweights",
    ],
)
def test_timm_s_policies_choose_as_timm_does(monkeypatch, config):
    theirs = []
    policy = timm.rand_augment_transform(config, {})
    for operation in policy.ops:
        name = operation.name.removesuffix("Increasing").removesuffix("Rel")

        def record(image, amount=0, name=name, **_):
            amount *= {"TranslateX": 80, "TranslateY": 60}.get(name, 1)
            theirs.append(
                ("Color", 1 - amount)
                if name == "Desaturate"
                else (name, max(0, amount) if name == "Posterize" else amount)
            )

        operation.aug_fn = record
    random.seed(0)
    np.random.seed(0)
    for _ in range(3000):
        policy(None)
    assert_same_operations(record_ours(monkeypatch, _policies, T.TimmRandAugment(config), 3000), theirs)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("RandAugment", (3, 17)), ("TrivialAugmentWide", ()), *[("AutoAugment", (one,)) for one in v2.AutoAugmentPolicy]],
)
def test_torchvision_s_policies_choose_as_torchvision_does(monkeypatch, name, arguments):
    theirs = []

    def record(image, name, amount, **_):
        is_factor = name in ("Brightness", "Color", "Contrast", "Sharpness")
        amount = 1 + amount if is_factor else 255 * amount if name == "Solarize" else amount
        theirs.append((name, int(amount) if "Translate" in name else amount))
        return image

    policy = getattr(v2, name)(*arguments)
    policy._apply_image_or_video_transform = record
    torch.manual_seed(0)
    for _ in range(2500):
        policy(torch.empty(3, 60, 80))
    assert_same_operations(record_ours(monkeypatch, _policies, getattr(T, name)(*arguments), 2500), theirs)


def test_a_policy_moves_the_mask_with_the_image():
    mask = (np.indices((60, 80)) // 9).sum(axis=0)
    item = {"image": np.dstack([mask * 10] * 3).astype(np.uint8), "mask": mask}
    for operation in (("Rotate", 20), ("ShearX", 0.3), ("TranslateY", -7)):
        batch = run(item, [Fixed(*operation, "nearest")])
        assert (batch["image"][0, 0] == torch.where(batch["mask"][0] == 255, FILL[0], batch["mask"][0] * 10)).all()
        assert (batch["mask"] == 255).any()


def test_photometric_distortion_agrees_with_torchvision():
    fixed = {"brightness": (1.1, 1.1), "contrast": (0.7, 0.7), "saturation": (1.3, 1.3), "hue": (0.04, 0.04), "p": 1}
    image = torch.from_numpy(IMAGE).permute(2, 0, 1)
    torch.manual_seed(0)
    possible = torch.stack([v2.RandomPhotometricDistort(**fixed)(image) for _ in range(80)]).int()
    for ours in run(IMAGE, [T.RandomPhotometricDistort(**fixed)], 12)["image"]:
        assert (possible - ours).abs().flatten(1).max(dim=1).values.min() <= 2

    def summary(images):
        return torch.cat([images.float().mean(dim=(2, 3)), images.float().std(dim=(2, 3))], dim=1).round()

    small = image[:, ::6, ::6]
    theirs = torch.stack([v2.RandomPhotometricDistort()(small) for _ in range(700)])
    assert_same_distribution(summary(run(small, [T.RandomPhotometricDistort()], 700)["image"]), summary(theirs))


def test_hsv_gains_follow_their_formula_and_ranges():
    import matplotlib.colors

    colour = np.full((1, 1, 3), (150, 90, 120), np.uint8)
    before = matplotlib.colors.rgb_to_hsv(colour[0, 0] / 255)
    after = matplotlib.colors.rgb_to_hsv(run(colour, [T.RandomHSV(0.05, 0.7, 0.4)], 1500)["image"][:, :, 0, 0] / 255)
    gains = np.column_stack([after[:, 0] - before[0], after[:, 1:] / before[1:] - 1])
    assert_same_distribution(gains, np.random.default_rng(0).uniform(-1, 1, (1500, 3)) * (0.05, 0.7, 0.4))

    bright = picture(20, 30)
    batch = run(bright, [T.RandomHSV(0.05, 0.7, 0.9)], 8)
    for row in range(8):
        draw = Draw(int(mf.Loader([bright], global_batch_size=8)._locate().job(0).key[row]))
        turn, saturation, value = (draw.uniform(-most, most) for most in (0.05, 0.7, 0.9))
        hsv = matplotlib.colors.rgb_to_hsv(bright / 255) * (1, 1 + saturation, 1 + value) + (turn, 0, 0)
        expected = matplotlib.colors.hsv_to_rgb(np.dstack([hsv[..., 0] % 1, hsv[..., 1:].clip(0, 1)])) * 255
        assert abs(levels(batch, row) - expected).max() <= 1


def test_erasing_has_torchvision_s_rectangles_and_normal_noise():
    blank = np.zeros((40, 50, 3), np.uint8)
    images = run(blank, [T.ToFloat(), T.RandomErasing(1, value="random")], 800)["image"]
    rows, columns = (images[:, 0].ne(0).any(dim=axis).int() for axis in (2, 1))
    ours = np.column_stack([rows.argmax(1), columns.argmax(1), rows.sum(1), columns.sum(1)])
    torch.manual_seed(0)
    theirs = [list(v2.RandomErasing().make_params([torch.empty(3, 40, 50)]).values())[:4] for _ in range(800)]
    assert_same_distribution(ours, theirs)
    assert scipy.stats.kstest(images[images != 0][:5000], "norm").pvalue > 1e-3


@pytest.mark.parametrize("device", [None, "cpu"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_erasing_writes_its_value_wherever_it_stands(dtype, device):
    def load(*chain):
        return mf.Loader([IMAGE], global_batch_size=6, transform=chain, device=device).batch(0)["image"]

    whole = load(T.Normalize(dtype=dtype))
    after = load(T.Normalize(dtype=dtype), T.RandomErasing(value=(7, 8, 9)), T.RandomHorizontalFlip(1)).flip(3)
    erased = after[:, :1] == 7
    assert 0 < erased.any(dim=(1, 2, 3)).sum() < 6
    assert torch.equal(after, torch.where(erased, torch.tensor([7, 8, 9], dtype=dtype)[:, None, None], whole))
    for chain in ([T.RandomErasing(value=255)], [T.ToFloat(), T.RandomErasing(value=1)]):
        before = load(*chain, T.Normalize(0.5, 0.5, dtype=dtype))
        torch.testing.assert_close(before, torch.where(erased, 1, load(T.Normalize(0.5, 0.5, dtype=dtype))))
    with pytest.raises(mf.SampleError, match=r"cannot hold 0\.5"):
        load(T.RandomErasing(1, value=0.5))
    with pytest.raises(mf.SampleError, match="normalised twice"):
        load(T.Normalize(), T.RandomErasing(1), T.Normalize())


@pytest.mark.parametrize("alpha", [0.001, 0.2, 1, 32])
def test_beta_draws_have_their_distribution(alpha):
    ours = np.array([Draw(key).beta(alpha) for key in range(3000)])
    assert_same_distribution(ours[:, None].round(4), np.random.default_rng(0).beta(alpha, alpha, (3000, 1)).round(4))


def test_a_choice_follows_its_weights():
    sizes = run(IMAGE, [T.RandomChoice([T.CenterCrop(1), [T.CenterCrop(2)], T.CenterCrop(3)], p=[1, 3, 0])], 2000)[
        "size"
    ]
    assert sizes.max() == 2 and scipy.stats.binomtest(int((sizes[:, 0] == 1).sum()), 2000, 0.25).pvalue > 1e-3


def test_on_image_runs_timm_s_own_transform_seeded_and_leaves_targets_alone():
    step = T.OnImage(timm.rand_augment_transform("rand-m9-p1", {}, transforms=["Invert", "Color"]))
    item = {"image": IMAGE, "boxes": [[1, 2, 30, 40]]}
    first, again = run(item, [step], 8), run(item, [step], 8)
    assert torch.equal(first["image"], again["image"]) and len(first["image"].unique(dim=0)) > 1
    assert first["boxes"][0].tolist() == [[1, 2, 30, 40]]
    assert (levels(run(IMAGE, [T.OnImage(lambda image: 255 - image, pil=False)])) == 255 - IMAGE).all()
    with pytest.raises(mf.SampleError, match="'boxes' cannot follow"):
        run(item, [T.OnImage(lambda image: image.resize((8, 8)))])


def test_a_built_in_is_callable_and_draws_from_torch_s_generator():
    image = Image.fromarray(IMAGE)
    crop = T.RandomResizedCrop(16)
    torch.manual_seed(0)
    first, second = crop(image), crop(image)
    torch.manual_seed(0)
    assert first != second and (crop(IMAGE) == np.asarray(first)).all()
    assert T.Normalize()(image).shape == (3, 60, 80)
    assert T.RandomHorizontalFlip(1)({"image": image, "boxes": [[0, 0, 10, 10]]})["boxes"].tolist() == [[70, 0, 80, 10]]
    flipped, target = T.RandomHorizontalFlip(1)(image, {"boxes": torch.tensor([[0.0, 0, 10, 10]])})
    assert flipped == image.transpose(Image.FLIP_LEFT_RIGHT) and target["boxes"].tolist() == [[70, 0, 80, 10]]
    assert v2.Compose([T.Resize(30), v2.ToImage()])(image).shape == (3, 30, 40)
    with pytest.raises(mf.MixfeedError, match="only in a Loader"):
        T.Mosaic(8)(image)


def test_views_nest_and_share_their_window():
    twins = T.Views([[], [T.RandomSolarize(0, p=1)], [T.Resize(8)]])
    views = run(IMAGE, [T.Views([[T.RandomResizedCrop(16), twins], [T.Resize(6)]]), T.ToFloat()], 2)["views"]
    assert [view.shape[-1] for view in views] == [16, 16, 8, 8]
    torch.testing.assert_close(views[0], 1 - views[1])
    assert (torch.nn.functional.avg_pool2d(views[0], 2) - views[2]).abs().max() < 0.04


def test_on_image_does_not_move_an_image_from_its_targets_in_silence(caplog):
    item = {"image": IMAGE, "boxes": [[1, 2, 30, 40]]}
    movers = v2.Compose([v2.ColorJitter(), v2.RandomHorizontalFlip()]), timm.auto_augment_transform("v0", {})
    for mover in (*movers, timm.rand_augment_transform("rand-m9", {}), timm.augment_and_mix_transform("augmix", {})):
        run(IMAGE, [T.OnImage(mover)])
        with pytest.raises(mf.SampleError, match="would move the image but not its boxes"):
            run(item, [T.OnImage(mover)])
    run(item, [T.OnImage(v2.ColorJitter(0.4))])
    assert not caplog.records
    run(item, [T.OnImage(lambda image: image)])
    assert "leaves 'boxes' where it is" in caplog.text


def test_others_transforms_that_cannot_work_point_to_those_that_can():
    with pytest.raises(mf.SampleError, match="wrap it in OnImage"):
        run(IMAGE, [T.Resize(8), timm.rand_augment_transform("rand-m9-p1", {})])
    with pytest.raises(mf.MixfeedError, match="CutMix needs a whole batch"):
        run(IMAGE, [v2.CutMix(num_classes=3)])


def test_a_declared_grey_image_keeps_its_one_channel_through_pillow():
    source = mf.sources.Dataset([{"image": IMAGE[..., 0]}], fields={"image": mf.fields.Image()})
    chain = [T.RandomApply([T.OnImage(lambda image: image)])]
    images = mf.Loader(source, global_batch_size=8, transform=chain).batch(0)["image"]
    assert images.shape == (8, 1, 60, 80) and (images.numpy() == IMAGE[..., 0]).all()


@pytest.mark.parametrize("values", [IMAGE[..., 0], IMAGE[..., 0] * np.uint16(200), IMAGE[..., 0] / np.float32(255)])
def test_a_direct_call_keeps_a_grey_image_s_mode(values):
    image = Image.fromarray(values)
    assert T.RandomHorizontalFlip(1)(image) == image.transpose(Image.FLIP_LEFT_RIGHT)
    assert T.Resize(30)(torch.from_numpy(values.copy())[None]).shape == (1, 30, 40)
