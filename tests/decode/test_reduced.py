"""``decode="reduced"``: near the full decode, in the same place, and the same whatever makes it quicker."""

import numpy as np
import pytest
import torch
from PIL import Image
from support import picture, plain, save, take

import mixfeed as mf
from mixfeed import transforms as T


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    for number, options in enumerate([{}, {"subsampling": 0}, {"progressive": True}, {"restart_marker_rows": 1}]):
        pixels = Image.fromarray(picture(61, 83, number)).resize((643 + number, 485 - number), Image.BICUBIC)
        save(folder / f"a/{number}.jpg", np.asarray(pixels), quality=92, **options)
    save(folder / "a/4.png", picture(400, 500))
    return folder


def evaluate(source, chain, **options):
    return mf.EvalLoader(source, global_batch_size=4, transform=chain, **options).batch(0)


@pytest.mark.parametrize(("side", "reduction"), [(125, 1), (120, 2), (61, 2), (60, 4), (31, 4), (30, 8), (8, 8)])
def test_it_is_pillow_s_draft_at_the_scale_that_leaves_twice_the_output(large, side, reduction):
    batch = evaluate(mf.sources.ImageFolder(large), [T.Resize((side, side))], decode="reduced")
    for ours, name in zip(batch["image"], batch["id"]):
        image = Image.open(large / name)
        _, box = image.draft("RGB", (image.width // reduction, image.height // reduction))
        expected = np.asarray(image.resize((side, side), Image.BILINEAR, box), int)
        assert abs(ours.permute(1, 2, 0).numpy() - expected).max() <= 1
    full = evaluate(mf.sources.ImageFolder(large), [T.Resize((side, side))])
    assert torch.equal(batch["image"], full["image"]) == (reduction == 1)


def test_on_photographs_it_is_near_the_full_decode(data):
    source = mf.sources.ImageFolder(data / "imagenet")
    chain = [T.RandomResizedCrop(40), T.RandomHorizontalFlip()]
    full, reduced = (
        mf.Loader(source, global_batch_size=250, transform=chain, decode=decode).batch(0)
        for decode in ("full", "reduced")
    )
    distance = (full["image"].float() - reduced["image"]).abs()
    assert 0 < distance.mean() < 1.5 and distance.mean(dim=(1, 2, 3)).max() < 4
    assert torch.equal(full["affine"], reduced["affine"])


VIEWS = T.Views([[T.RandomResizedCrop(64)], [T.RandomResizedCrop(16), T.ColorJitter(0.4)]])
MOSAIC = [
    T.Resize(None, max_size=64),
    T.Mosaic(64),
    T.RandomAffine(0, scale=(0.5, 1.5), interpolation="bilinear", size=64),
]


@pytest.mark.parametrize(
    "chain",
    [
        [T.RandomResizedCrop(48), T.RandomDihedral()],
        [VIEWS],
        [T.OnImage(lambda image: image), VIEWS],
        [T.Views([[T.RandomResizedCrop(32), lambda sample: sample], [T.RandomResizedCrop(16)], [T.Resize((99, 99))]])],
        MOSAIC,
    ],
)
def test_the_index_and_the_cache_change_nothing(large, chain, tmp_path, monkeypatch):
    def batches(source, decode="reduced"):
        return plain(
            take(mf.Loader(source.as_tags(), global_batch_size=5, transform=chain, decode=decode, num_workers=0), 4)
        )

    monkeypatch.setenv("MIXFEED_CACHE_DIR", str(tmp_path))
    expected = batches(mf.sources.ImageFolder(large))
    full = batches(mf.sources.ImageFolder(large), "full")
    assert (expected == full) == isinstance(chain[0], T.OnImage)
    cached = mf.sources.ImageFolder(large, cache=1e8)
    assert batches(cached, "full") == full and batches(cached) == expected and batches(cached, "full") == full
    cached.as_tags().build_block_index()
    assert batches(mf.sources.ImageFolder(large)) == batches(mf.sources.ImageFolder(large, cache=1e8)) == expected


def test_a_dataset_s_own_files_are_reduced_too_and_other_values_are_refused(large):
    chain = [T.Resize((30, 30))]
    own = evaluate(sorted(large.glob("a/*.jpg")), chain, decode="reduced")
    assert torch.equal(own["image"], evaluate(mf.sources.ImageFolder(large), chain, decode="reduced")["image"])
    with pytest.raises(mf.MixfeedError, match="decode"):
        evaluate(mf.sources.ImageFolder(large), chain, decode="draft")
