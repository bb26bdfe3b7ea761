"""The options that give a batch the form that a model takes."""

import numpy as np
import pytest
import torch
from support import picture, plain, run, take, write_pairs
from torchvision.transforms import v2

import mixfeed as mf
from mixfeed import transforms as T

IMAGE = picture(40, 60)
CHAIN = [T.RandomResizedCrop(16), T.Normalize()]


def test_content_and_affine_say_where_the_original_lies():
    batch = run(IMAGE, [T.Resize((20, 30)), T.RandomCrop((24, 36)), T.RandomHorizontalFlip(1)])
    assert batch["content"].tolist() == [[6, 0, 36, 20]] and batch["affine"].tolist() == [[[-0.5, 0, 36], [0, 0.5, 0]]]
    assert batch["content"].dtype == batch["affine"].dtype == torch.float32


@pytest.mark.parametrize(
    ("step", "is_known"),
    [
        (lambda sample: {**sample, "extra": 1}, True),
        (v2.ColorJitter(0.4), True),
        (lambda sample: {**sample, "image": sample["image"].flip(2)}, False),
        (v2.RandomHorizontalFlip(), False),
    ],
)
def test_the_affine_is_nan_after_user_code_that_may_have_moved_the_image(step, is_known):
    batch = run(IMAGE, [T.Letterbox(30), step, T.Resize(60)])
    assert batch["affine"].tolist() == [[[1, 0, 0], [0, 1, 10]]] if is_known else batch["affine"].isnan().all()
    assert batch["content"].tolist() == [[0, 10, 60, 50] if is_known else [0, 0, 60, 60]]


def test_output_picks_renames_or_calls_and_keeps_the_fast_path(photos):
    def load(output):
        options = {"global_batch_size": 4, "transform": CHAIN, "executor": "threads", "output": output}
        with mf.Loader(mf.sources.ImageFolder(photos), **options) as loader:
            return next(iter(loader))

    whole = load(None)
    assert plain(load(("image", "label"))) == plain([whole["image"], whole["label"]])
    assert plain(load({"image": "pixel_values"})) == plain({"pixel_values": whole["image"]})
    assert load(lambda batch: batch["id"]) == whole["id"]
    with pytest.raises(mf.MixfeedError, match="Did you mean 'label'"):
        load(("image", "labels"))
    with pytest.raises(mf.MixfeedError, match="output must be"):
        load("image")


@pytest.mark.parametrize("options", [{"num_workers": 0}, {"executor": "processes"}, {"device": "cpu"}])
def test_padding_to_a_multiple_and_channels_last_change_no_value(scenes, options):
    source = mf.sources.Coco(scenes, masks=True)
    common = {"global_batch_size": 2, "transform": [T.Resize(30), T.Normalize()]}
    usual = mf.EvalLoader(source, **common).batch(0)
    with mf.EvalLoader(source, pad_to_multiple=32, memory_format=torch.channels_last, **common, **options) as loader:
        batch = next(iter(loader))
    assert batch["image"].is_contiguous(memory_format=torch.channels_last)
    assert torch.equal(batch["image"], torch.nn.functional.pad(usual["image"], (0, 24, 0, 24)))
    assert torch.equal(batch["instance_masks"][1], torch.nn.functional.pad(usual["instance_masks"][1], (0, 24, 0, 24)))
    assert torch.equal(batch["size"], usual["size"]) and torch.equal(batch["content"], usual["content"])


def test_a_pair_s_target_is_padded_in_step(tmp_path):
    write_pairs(tmp_path / "lq", tmp_path / "gt", 1, size=(10, 13), scale=2)
    source = mf.sources.Paired(tmp_path / "lq", tmp_path / "gt", scale=2)
    batch = mf.EvalLoader(source, global_batch_size=1, pad_to_multiple=8).batch(0)
    assert (batch["image"].shape[2:], batch["target"].shape[2:]) == ((16, 16), (32, 32))


def test_evaluation_by_aspect_sees_each_sample_once_with_no_padding(scenes):
    source = mf.sources.Coco(scenes)
    ranks = [
        mf.EvalLoader(source, global_batch_size=6, group_by_aspect=True, rank=rank, world_size=2) for rank in (0, 1)
    ]
    batches = [batch for rank in ranks for batch in take(rank, len(rank))]
    assert len(ranks[0]) == 3 and all(len(batch["size"].unique(dim=0)) == 1 for batch in batches)
    assert sorted(torch.cat([batch["index"][batch["valid"]] for batch in batches]).tolist()) == list(range(12))


def test_evaluation_can_leave_masks_at_their_original_size(scenes):
    labels = np.arange(2400).reshape(40, 60) % 7
    chain = [T.Resize(20), lambda sample: sample, T.RandomHorizontalFlip(1)]
    batch = mf.EvalLoader([(IMAGE, labels)], global_batch_size=1, transform=chain, original_masks=True).batch(0)
    assert batch["image"].shape[2:] == (20, 30) and batch["mask"][0].tolist() == labels.tolist()
    source = mf.sources.Coco(scenes, masks=True)
    batch = mf.EvalLoader(source, global_batch_size=2, transform=chain, original_masks=True).batch(0)
    assert plain(batch["instance_masks"]) == plain([source[row]["instance_masks"] for row in (0, 1)])


def test_buckets_give_each_batch_one_size_and_a_rare_one_is_warned_of(photos, caplog):
    source = mf.sources.ImageFolder(photos)
    buckets = T.ResizeToBucket([(16, 16), (12, 20), (20, 12)])
    loader = mf.Loader(source, global_batch_size=3, transform=[buckets], group_by_aspect=buckets, num_workers=0)
    sizes = [batch["size"].unique(dim=0).tolist() for batch in take(loader, 16)]
    assert sorted(set(map(str, sizes))) == ["[[12, 20]]", "[[16, 16]]", "[[20, 12]]"] and not caplog.records
    mf.Loader(source, global_batch_size=8, group_by_aspect=[0.55])
    assert "only 1 image with a width / height from 0 to 0.55" in caplog.text


def test_a_recipe_takes_schedules_buckets_and_output(photos, tmp_path):
    (tmp_path / "recipe.toml").write_text(
        f"""
        version = 1
        [train]
        global_batch_size = 2
        output = ["image", "label"]
        memory_format = "channels_last"
        group_by_aspect = {{ResizeToBucket = [[8, 8], [8, 16]]}}
        transform = {{0 = [{{CenterCrop = 8}}], 1_000 = [{{CenterCrop = 4}}]}}
        parts.photos.source = {{type = "ImageFolder", root = "{photos}"}}
        """
    )
    loader = mf.from_recipe(tmp_path / "recipe.toml")
    assert [loader.batch(step)[0].shape[-1] for step in (999, 1000)] == [8, 4]


@pytest.mark.parametrize("counts", [(1, 1), (1, 3)])
def test_a_datasets_boxes_are_a_tensor_for_each_row_even_without_transforms(counts):
    image = torch.zeros(3, 16, 16, dtype=torch.uint8)
    items = [{"image": image, "boxes": torch.tensor([[1.0, 1, 9, 9]] * count)} for count in counts]
    batch = mf.EvalLoader(items, global_batch_size=2).batch(0)
    weight = torch.ones(4, requires_grad=True)
    sum((boxes.div_(2) * weight).sum() for boxes in batch["boxes"]).backward()
    assert weight.grad.tolist() == [sum(counts) * half for half in (0.5, 0.5, 4.5, 4.5)]
