"""Mosaic, copy-paste, MixUp and CutMix, against their definitions."""

import numpy as np
import pytest
import scipy.stats
import torch
from support import assert_same_distribution, levels, picture, save, write_coco
from torchvision.ops import masks_to_boxes
from torchvision.transforms import v2

import mixfeed as mf
from mixfeed import fields as F
from mixfeed import transforms as T
from mixfeed._decode.encoded import EncodedPicture


def flat(number, height=12, width=16):
    """A sample whose every field tells its number."""
    return {
        "image": np.full((height, width, 3), 10 * number + 10, np.uint8),
        "label": number,
        "boxes": [[0, 0, width, height]],
        "classes": [number],
        "instance_masks": np.ones((1, height, width), bool),
        "keypoints": [[[3.5, 2.5, 2]]],
    }


def load(items, chain, size=4, step=0, **options):
    return mf.Loader(items, global_batch_size=size, transform=chain, **options).batch(step)


def test_a_mosaic_is_four_whole_tiles_around_a_uniform_point():
    items = [flat(n, 6 + n, 14 - n) for n in range(8)]
    for number, item in enumerate(items):
        item.update(mask=np.full(item["image"].shape[:2], number), depth=item["image"][..., 0] / 4, tags=[number])
        del item["label"]
    batch = load(mf.sources.Dataset(items, {"depth": F.Dense(fill=-1)}), [T.Mosaic((30, 40))], 500)
    centres = torch.stack([boxes[0, 2:] for boxes in batch["boxes"]])
    assert_same_distribution(centres, np.random.default_rng(0).integers((20, 15), (60, 45), (500, 2)))
    assert batch["affine"].isnan().all() and batch["image"].shape[2:] == (60, 80)
    for row in range(20):
        x, y = centres[row].int().tolist()
        numbers = batch["classes"][row].tolist()
        expected = np.full((60, 80), 255)
        for place, number in enumerate(numbers):
            height, width = 6 + number, 14 - number
            left, top = x - width * (place % 2 == 0), y - height * (place < 2)
            expected[top : top + height, left : left + width] = number
            assert batch["boxes"][row][place].tolist() == [left, top, left + width, top + height]
            assert batch["keypoints"][row][place].tolist() == [[left + 3.5, top + 2.5, 2]]
            assert masks_to_boxes(batch["instance_masks"][row])[place, :2].tolist() == [left, top]
        assert numbers[0] == batch["index"][row] and batch["tags"][row] == list(dict.fromkeys(numbers))
        assert (batch["mask"][row].numpy() == expected).all()
        assert (levels(batch, row)[..., 0] == np.where(expected == 255, 114, 10 * expected + 10)).all()
        assert (batch["depth"][row].numpy() == np.where(expected == 255, -1, (10 * expected + 10) / 4)).all()


@pytest.mark.parametrize("degrees", [0, 30])
def test_a_folded_mosaic_is_the_warp_of_its_canvas_with_no_seams(scenes, degrees):
    source = mf.sources.Coco(scenes, masks=True)
    before = [T.Resize(None, max_size=64), T.Mosaic(64)]
    warp = T.RandomAffine((degrees, degrees), scale=(1.37, 1.37), interpolation="bilinear", fill=114, size=64)
    folded = load(source, [*before, warp], 8)
    stepwise = load(source, [*before, lambda sample: sample, warp], 8)
    differences = (folded["image"].int() - stepwise["image"].int()).abs().amax(dim=1)
    assert (differences > 1).float().mean() < 0.07  # where tiles meet, only the canvas blends them
    torch.testing.assert_close(folded["boxes"], stepwise["boxes"], atol=1e-3, rtol=0)
    whites = load([flat(24, 64, 64)["image"]], [T.Mosaic(32), warp], 64)["image"][:, :, 16:48, 16:48]
    assert whites.unique().tolist() == [250]


def count_decodes(monkeypatch):
    decoded = []
    add_to = EncodedPicture.add_to
    monkeypatch.setattr(
        EncodedPicture, "add_to", lambda self, *region: (decoded.append(self.file), add_to(self, *region))[1]
    )
    return decoded


def test_only_what_is_in_view_is_decoded_and_a_mixed_row_only_once(photos, monkeypatch):
    source = mf.sources.ImageFolder(photos)
    mosaic = mf.Loader(source.as_tags(), global_batch_size=8, transform=[T.Mosaic(200), T.CenterCrop(8)])
    mixed = mf.Loader(source, global_batch_size=8, transform=[T.Resize((8, 8)), T.MixUp(num_classes=3)])
    decoded = count_decodes(monkeypatch)
    mosaic.batch(0)
    assert len(decoded) < 8
    decoded.clear()
    mixed.batch(0)
    assert len(decoded) == len(set(decoded)) == 8


def test_partners_follow_the_part_s_weights_across_aspect_groups_and_shift_no_draw():
    class Items(list):
        sizes = ((12, 16), (16, 12), (12, 16), (16, 12))

    items = Items({**flat(number, *size), "label": None} for number, size in enumerate(Items.sizes))
    part = mf.Part(items, sample_weights=[1, 2, 0, 5])
    batch = load(part, [T.Mosaic(40)], 400, group_by_aspect=True)
    counts = np.bincount(torch.stack(batch["classes"])[:, 1:].ravel())
    assert counts[2] == 0 and scipy.stats.chisquare(counts[[0, 1, 3]], [150, 300, 750]).pvalue > 1e-3
    assert torch.equal(batch["index"], load(part, [T.Resize(8)], 400, group_by_aspect=True)["index"])


@pytest.mark.parametrize(
    "chain", [[T.Mosaic(64)], [T.Mosaic(64), lambda sample: sample], [T.Resize((8, 8)), T.MixUp()]]
)
@pytest.mark.parametrize("damage", [0, 700])
def test_a_bad_partner_is_named_or_replaced(tmp_path, caplog, chain, damage):
    source = mf.sources.Coco(write_coco(tmp_path, 6))
    (tmp_path / "4.jpg").write_bytes((tmp_path / "4.jpg").read_bytes()[:damage])

    def loader(**options):
        return mf.Loader(mf.Part(source, shuffle=False), global_batch_size=6, transform=chain, world_size=6, **options)

    errors = []
    for step in range(8):
        try:
            loader(rank=5).batch(step)
        except mf.SampleError as error:
            errors.append(error)
        assert loader(rank=5, on_error="replace").batch(step)["index"].tolist() == [5]
    assert errors and all(error.index == 4 and "4.jpg" in error.file and "partner" in str(error) for error in errors)
    assert "Sample 4 of source" in caplog.text


@pytest.mark.parametrize(
    "last", [[], [T.Normalize()], [T.Normalize(dtype="bfloat16"), T.RandomErasing(value="random")]]
)
def test_mixup_blends_neighbours_and_their_labels(last):
    items = [(picture(10, 12, number), number) for number in range(6)]
    unmixed = load(items, [*last, T.RandomHorizontalFlip(0)], 5)
    mixed = load(items, [*last, T.MixUp(2, num_classes=6, label_smoothing=0.12)], 5)
    labels = unmixed["label"]
    assert mixed["label"].dtype == torch.float32 and mixed["image"].dtype == unmixed["image"].dtype
    for row, mate in enumerate([1, 0, 3, 2, 3]):
        share = (mixed["label"][row, labels[row]] - 0.02) / 0.88
        expected = torch.full((6,), 0.02)
        expected[labels[[row, mate]]] += 0.88 * torch.stack([share, 1 - share])
        torch.testing.assert_close(mixed["label"][row], expected)
        blend = share * unmixed["image"][row].float() + (1 - share) * unmixed["image"][mate].float()
        assert (mixed["image"][row] - blend).abs().max() <= (0.03 if last else 0.501)


def test_cutmix_pastes_torchvision_s_rectangles_with_their_share_of_the_label():
    items = [{**flat(number), "mask": np.full((12, 16), number)} for number in range(2)]
    batch = load(mf.Part(items, shuffle=False), [T.CutMix(num_classes=2)], 1200)
    is_pasted = batch["mask"] != batch["index"][:, None, None]
    assert torch.equal(batch["image"][:, 0].long(), 10 * batch["mask"] + 10)
    torch.testing.assert_close(batch["label"][:, 1], batch["mask"].float().mean(dim=(1, 2)))
    for row in torch.nonzero(is_pasted.any(dim=(1, 2)) & ~is_pasted.all(dim=(1, 2)))[:40, 0]:
        assert torch.equal(batch["instance_masks"][row], torch.stack([~is_pasted[row], is_pasted[row]]))
        assert torch.equal(batch["boxes"][row][1], masks_to_boxes(is_pasted[row][None])[0] + torch.tensor([0, 0, 1, 1]))
    torch.manual_seed(0)
    drawn = [v2.CutMix(num_classes=2).make_params([torch.empty(2, 3, 12, 16)]) for _ in range(1200)]
    assert_same_distribution(
        is_pasted.sum(dim=(1, 2))[:, None], [[round(192 * (1 - one["lam_adjusted"]))] for one in drawn]
    )


def test_rows_that_are_not_mixed_have_soft_labels_too_and_a_step_may_share_its_draw():
    items = [(picture(8, 8, number), number) for number in range(8)]
    assert torch.equal(load(items, [T.RandomApply([T.MixUp(num_classes=8)], p=0)], 8)["label"].sum(0), torch.ones(8))
    chain = [T.PerStep(T.MixUp(num_classes=8), every=2)]
    shares = [load(items, chain, 8, step)["label"].amax(dim=1).unique().tolist() for step in range(3)]
    assert len(shares[0]) == 1 and shares[0] == shares[1] != shares[2]


def test_repeats_are_neighbours_that_are_augmented_apart_and_never_mixed_with_each_other():
    part = mf.Part([(picture(20, 20, number), number) for number in range(50)], repeats=3)
    batch = load(part, [T.RandomResizedCrop(8)], 12)
    assert (batch["index"].view(4, 3).diff() == 0).all() and len(batch["index"].unique()) == 4
    assert len(batch["image"].unique(dim=0)) == 12 and len(mf.Loader(part, global_batch_size=10)) == 5
    for step in range(4):
        assert (load(part, [T.MixUp(50, num_classes=50)], 8, step)["label"].count_nonzero(dim=1) == 2).all()


def test_copy_paste_updates_what_it_covers():
    def scene(number, *boxes):
        masks = np.zeros((len(boxes), 60, 80), bool)
        for mask, (left, top, right, bottom) in zip(masks, boxes):
            mask[top:bottom, left:right] = True
        classes = [10 * number + place for place in range(len(boxes))]
        return {"image": picture(60, 80, number), "boxes": list(boxes), "classes": classes, "instance_masks": masks}

    # The pasted object covers x from 0 to 40. It hides the first, trims the second a little and the third much, and
    # leaves enough of the fourth.
    own = scene(0, (5, 5, 15, 15), (35, 0, 50, 10), (20, 12, 45, 22), (0, 30, 70, 50), (60, 0, 70, 9))
    other = scene(1, (0, 0, 40, 60))
    batch = load(mf.Part([own, other], shuffle=False), [T.CopyPaste(1)], 64)
    rows = [row for row in range(0, 64, 2) if 10 in batch["classes"][row]]
    assert rows
    for row in rows:
        assert batch["classes"][row].tolist() == [1, 3, 4, 10]
        assert batch["boxes"][row].tolist() == [[40, 0, 50, 10], [40, 30, 70, 50], [60, 0, 70, 9], [0, 0, 40, 60]]
        assert batch["instance_masks"][row].sum(dim=(1, 2)).tolist() == [100, 600, 90, 2400]
        assert (levels(batch, row) == np.hstack([other["image"][:, :40], own["image"][:, 40:]])).all()


def test_a_chain_that_cannot_work_is_refused_when_the_loader_is_made(tmp_path, scenes, photos):
    save(tmp_path / "a.png", picture(8, 8))
    for source, chain, words in [
        (mf.sources.ImageFolder(tmp_path), [T.Resize(8), T.MixUp(num_classes=3)], "needs a 'label' or objects"),
        ([picture(8, 8)], {0: [], 9: [T.PerStep(T.RandomChoice([T.CutMix()]))]}, "needs a 'label' or objects"),
        (mf.sources.ImageFolder(photos), [T.MixUp()], "needs num_classes"),
        (mf.sources.ImageFolder(photos), [T.MixUp(num_classes=2)], "has 3 classes"),
        ([(picture(8, 8), np.zeros((8, 8), int))], [T.MixUp()], "cannot blend 'mask'"),
        (mf.sources.Coco(scenes), [T.Resize(8), T.CopyPaste()], "needs instance masks"),
        (mf.sources.Coco(scenes), [T.SanitizeBoxes(from_masks=True)], "needs instance masks"),
        (mf.sources.ImageFolder(photos), [T.RandomApply([T.RandomIoUCrop()])], "needs 'boxes'"),
        (mf.sources.Coco(scenes), {5: [T.Resize(8)]}, "must begin at step 0"),
    ]:
        with pytest.raises(mf.MixfeedError, match=words):
            mf.Loader(source, global_batch_size=2, transform=chain)
    with pytest.raises(mf.MixfeedError, match="need a Loader"):
        mf.EvalLoader(mf.sources.Coco(scenes), global_batch_size=2, transform=[T.Mosaic(8)])


def test_a_mosaic_s_label_has_each_class_s_share_of_the_area():
    source = mf.sources.Arrays(np.stack([np.full((32, 32, 3), label, np.uint8) for label in range(5)]), np.arange(5))
    batch = load(source, [T.Mosaic(32, fill=9, p=0.8), T.RandomHorizontalFlip()], 20)
    for image, (height, width), label in zip(batch["image"], batch["size"], batch["label"]):
        areas = torch.bincount(image[0, :height, :width].ravel(), minlength=5)[:5]
        torch.testing.assert_close(label, areas / areas.sum())
    with pytest.raises(mf.MixfeedError, match="as_tags"):
        load(source, [T.Mosaic(32), T.CenterCrop(32)])


def test_what_mixing_would_leave_wrong_is_refused(caplog):
    items = [{**flat(number), "track": np.array([number])} for number in range(4)]
    with pytest.raises(mf.SampleError, match="'track' has a row for each box"):
        load(items, [T.MixUp(num_classes=4)])
    items = [flat(number) for number in range(4)]
    with pytest.raises(mf.MixfeedError, match=r"as_tags\(\).*MixUp"):
        load(items, [T.Mosaic(8)])
    load(items, [T.RandomCrop(8), T.CutMix(num_classes=4), T.Resize(6), T.RandomHorizontalFlip()])
    assert not caplog.records


@pytest.mark.parametrize("later", [T.RandomResizedCrop((12, 16)), T.CutMix(num_classes=4)])
def test_nothing_may_change_the_areas_that_cutmix_has_labelled(later):
    chain = [T.RandomApply([T.CutMix(num_classes=4)]), T.RandomApply([later])]
    with pytest.raises(mf.MixfeedError, match=f"{type(later).__name__} follows CutMix"):
        load([flat(number) for number in range(4)], chain)


def test_parts_that_share_batches_need_soft_labels_alike():
    items = [(flat(number)["image"], number) for number in range(4)]
    mix = T.MixUp(num_classes=4)
    with pytest.raises(mf.MixfeedError, match="labels soft, but not all"):
        load({"a": mf.Part(items, transform=[mix]), "b": items}, [T.Resize(12)], mixing="per_sample")
    batch = load({"a": mf.Part(items, transform=[mix]), "b": items}, [T.RandomApply([mix], p=0)], mixing="per_sample")
    assert batch["label"].shape == (4, 4)


def test_two_per_step_draws_in_one_list_are_independent():
    pad = T.PerStep(T.RandomApply([T.Pad(1)]))
    chain = [pad, T.PerStep(T.RandomApply([T.Pad(10)])), pad]
    loader = mf.Loader([flat(0)], global_batch_size=2, transform=chain)
    assert {loader.batch(step)["image"].shape[3] - 16 for step in range(60)} == {0, 2, 4, 20, 22, 24}


def test_rows_without_objects_have_keypoints_of_the_others_shape():
    empty = {"image": flat(0)["image"], "boxes": [], "keypoints": []}
    full = {key: flat(1)[key] for key in empty}
    assert torch.cat(load([empty, full], [T.Resize(6)])["keypoints"]).shape == (2, 1, 3)
