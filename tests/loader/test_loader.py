"""The loaders' members, executors, buffers and errors."""

import gc
import multiprocessing
import pickle
import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import Numbers, picture, plain, rows, take
from torch.utils.data import default_collate

import mixfeed as mf
from mixfeed import transforms as T

CROP = [T.RandomResizedCrop(96), T.RandomHorizontalFlip(), T.Normalize()]


class Noisy(Numbers):
    def __getitem__(self, index):
        return {"noise": torch.tensor([random.random(), np.random.random(), torch.rand(()).item()])}


class Broken(Numbers):
    def __getitem__(self, index):
        if index == 5:
            raise KeyError("no such thing")
        return index


def noisy_collate(samples):
    return default_collate(samples), torch.rand(3)


def mixed(photos, scenes, **options):
    coco = mf.sources.Coco(scenes, masks=True, keypoints=True)
    parts = {"coco": mf.Part(coco, weight=1), "photos": mf.Part(mf.sources.ImageFolder(photos), weight=2)}
    return mf.Loader(parts, **{"global_batch_size": 6, "transform": CROP, "num_workers": 0, **options})


@pytest.mark.parametrize(
    "options",
    [
        {"num_workers": 1, "prefetch": 0},
        {"num_workers": 3, "executor": "threads"},
        {"num_workers": 3, "executor": "processes", "multiprocessing_context": "fork"},
        {"num_workers": 1, "executor": "processes", "multiprocessing_context": "forkserver"},
        {"num_workers": 1, "executor": "processes", "multiprocessing_context": multiprocessing.get_context("spawn")},
        {"num_workers": 2, "device": "cpu", "executor": "threads"},
        {"num_workers": 2, "device": "cpu", "executor": "processes", "pin_memory": True},
    ],
)
def test_where_a_batch_is_loaded_never_changes_it(photos, scenes, options):
    with mixed(photos, scenes, mixing="per_sample", **options) as loader:
        assert plain(take(loader, 14)) == plain(take(mixed(photos, scenes, mixing="per_sample"), 14))


@pytest.mark.parametrize("world", [2, 3])
def test_ranks_joined_have_the_one_rank_pixels(photos, scenes, world):
    ranks = [take(mixed(photos, scenes, rank=rank, world_size=world), 8) for rank in range(world)]
    for whole, *shares in zip(take(mixed(photos, scenes), 8), *ranks):
        assert rows(whole) == [row for share in shares for row in rows(share)]


def test_a_shared_batch_fills_in_what_a_source_lacks(photos, scenes):
    batch = mixed(photos, scenes, mixing="per_sample", transform=[T.Normalize()]).batch(0)
    height, width = batch["size"].max(dim=0).values.tolist()
    assert batch["image"].shape == (6, 3, height, width) and batch["image"].is_contiguous()
    assert torch.equal(batch["size"], batch["original_size"])
    for row, source in enumerate(batch["source"]):
        count, (h, w) = len(batch["boxes"][row]), batch["size"][row]
        assert (count > 0, int(batch["label"][row]) == -100) == (source == "coco",) * 2
        assert batch["classes"][row].shape == (count,) and batch["keypoints"][row].shape == (count, 3, 3)
        assert batch["instance_masks"][row].shape == (count, height, width)
        assert not batch["image"][row, :, h:].any() and not batch["image"][row, :, :, w:].any()


def test_an_epoch_is_a_window_on_one_stream():
    loader = mf.Loader(Numbers(10), global_batch_size=4, steps_per_epoch=3, num_workers=0)
    unused = iter(loader)
    assert [loader.last.step for _ in loader] == [0, 1, 2]
    next(iter(loader))
    assert [loader.last.step for _ in loader] == [4, 5]
    loader.sampler.set_epoch(1)
    assert loader.step == 6 and loader.batch_sampler is None
    loader.sampler.set_epoch(4)
    assert plain(next(unused)) == plain(loader.batch(12))
    assert loader.last == loader.draws(12) and loader.step == 13


@pytest.mark.parametrize("wrap", [lambda loader: loader, mf.prefetch], ids=["bare", "prefetched"])
def test_an_endless_loop_gives_the_epochs_one_after_another(wrap):
    options = {"global_batch_size": 4, "steps_per_epoch": 3, "num_workers": 0}
    by_epoch = mf.Loader(Numbers(10), **options)
    expected = [plain(batch) for _ in range(4) for batch in by_epoch]
    endless = wrap(mf.Loader(Numbers(10), endless=True, **options))
    endless.set_epoch(1)
    assert [plain(batch) for _, batch in zip(range(9), endless)] == expected[3:]
    assert len(endless) == 3


def test_the_dataset_has_the_length_that_frameworks_ask_for():
    first, second = Numbers(10), Numbers(7)
    assert mf.Loader(first, global_batch_size=4).dataset is first
    assert mf.EvalLoader(first, global_batch_size=4).dataset is first
    assert mf.Loader({"b": second, "a": first}, global_batch_size=4).dataset.datasets == [first, second]


def test_seek_and_set_weights_discard_what_was_prefetched(photos, scenes):
    with mixed(photos, scenes, num_workers=2, prefetch=6) as loader:
        take(loader, 2)
        loader.seek(1000)
        assert plain(take(loader, 1)[0]) == plain(loader.batch(1000))
        loader.set_weights({"photos": 0})
        assert {batch["source"][0] for batch in take(loader, 8)} == {"coco"}


def test_two_draws_of_one_image_are_augmented_differently():
    loader = mf.Loader([picture(60, 60)], global_batch_size=8, transform=CROP, num_workers=0)
    assert len({plain(image) for batch in take(loader, 3) for image in batch["image"]}) == 24


@pytest.mark.parametrize("collate_fn", [None, noisy_collate])
def test_user_code_is_seeded_per_draw_and_leaves_our_generators_alone(collate_fn):
    def states():
        return random.getstate(), plain(np.random.get_state()), plain(torch.get_rng_state())

    before, runs = states(), []
    for workers in (0, 2):
        with mf.Loader(Noisy(3), global_batch_size=4, num_workers=workers, collate_fn=collate_fn) as loader:
            runs.append(take(loader, 6))
            assert plain(loader.batch(2)) == plain(runs[-1][2])
    assert states() == before
    assert plain(runs[0]) == plain(runs[1])
    noise = [torch.cat([b[0]["noise"].ravel(), b[1]]) if collate_fn else b["noise"].ravel() for b in runs[0]]
    assert len(torch.cat(noise).unique()) == len(torch.cat(noise))


@pytest.mark.parametrize("executor", ["threads", "processes"])
def test_a_batch_is_the_caller_s_while_any_view_is_held_and_then_used_again(photos, executor):
    source = mf.sources.ImageFolder(photos)
    with mf.Loader(source, global_batch_size=4, transform=CROP, executor=executor, num_workers=2) as loader:
        views = [batch["image"][1, :, 5:9].numpy()[::2] for batch in take(loader, 5)]
        copies, addresses = [view.copy() for view in views], set()
        gc.collect()
        for _ in range(60):
            addresses.add(take(loader, 1)[0]["image"].data_ptr())
    assert all(np.array_equal(view, copy) for view, copy in zip(views, copies))
    assert len(addresses) < 20


@pytest.mark.parametrize("workers", [0, 1])
def test_other_items_are_collated_as_dataloader_would(workers):
    items = [(torch.full((3, 120, 120), i).bfloat16(), {"n": i, "s": str(i)}, np.full(9000, i / 2)) for i in range(4)]
    with mf.Loader(mf.Part(items, shuffle=False), global_batch_size=4, num_workers=workers) as loader:
        assert plain(next(iter(loader))) == plain(default_collate(items))


def test_whatever_collate_fn_returns_survives_the_trip_from_a_worker():
    def odd(samples):
        grid = torch.arange(2 * 3 * 64 * 64).view(2, 3, 64, 64)
        return [grid.to(memory_format=torch.channels_last), grid[:, 1, ::2], torch.empty(0, 4), torch.tensor(True)]

    with mf.Loader(
        Numbers(4), global_batch_size=2, collate_fn=odd, num_workers=1, multiprocessing_context="fork"
    ) as loader:
        batch = next(iter(loader))
    assert plain(batch) == plain(odd([]))
    assert batch[0].is_contiguous(memory_format=torch.channels_last)


def test_collate_fn_gets_rows_of_the_batch_table(photos, scenes):
    batch, samples = mixed(photos, scenes).batch(0), mixed(photos, scenes, collate_fn=list).batch(0)
    assert set(samples[0]) == set(batch)
    assert torch.equal(torch.stack([sample["image"] for sample in samples]), batch["image"])


@given(st.integers(1, 40), st.integers(1, 4), st.integers(1, 5))
def test_evaluation_counts_each_sample_once_in_equal_steps(length, world, size):
    options = {"global_batch_size": size * world, "world_size": world, "num_workers": 0}
    loaders = [mf.EvalLoader(Numbers(length), rank=rank, **options) for rank in range(world)]
    ranks = [list(loader) for loader in loaders]
    assert {len(batches) for batches in ranks} == {len(loaders[0])}
    batches = [batch for step in zip(*ranks) for batch in step]
    assert {len(batch["number"]) for batch in (batches[:-1] if world == 1 else batches)} <= {size}
    assert torch.cat([batch["number"][batch["valid"]] for batch in batches]).tolist() == list(range(length))
    assert loaders[-1].last.valid.tolist() == batches[-1]["valid"].tolist()


def test_evaluation_starts_afresh_each_time(photos):
    with mf.EvalLoader(mf.sources.ImageFolder(photos), global_batch_size=5, transform=CROP) as loader:
        first = list(loader)
        next(iter(loader))
        assert plain(list(loader)) == plain(first)


def test_the_rank_is_looked_up_again_at_each_loop(monkeypatch):
    loader = mf.Loader(Numbers(100), global_batch_size=4, mixing="per_rank", num_workers=0)
    loader.seek(7)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    explicit = mf.Loader(Numbers(100), global_batch_size=4, mixing="per_rank", rank=1, world_size=2)
    assert plain(next(iter(loader))) == plain(explicit.batch(7))


def test_a_running_loader_can_be_pickled(photos, scenes):
    with mixed(photos, scenes, num_workers=1) as loader:
        take(loader, 2)
        with pickle.loads(pickle.dumps(loader)) as twin:
            assert plain(take(twin, 3)) == plain(take(loader, 3))


def test_stats_count_what_was_delivered(photos, scenes):
    with mixed(photos, scenes, num_workers=2, executor="threads") as loader:
        take(loader, 9)
        stats = loader.stats()
    assert (stats["steps"], stats["samples"], stats["executor"]) == (9, {"coco": 18, "photos": 36}, "threads")
    assert stats["shares"] == pytest.approx({"coco": 1 / 3, "photos": 2 / 3})
    assert min(stats["seconds"].values()) > 0 and stats["waited"] > 0


@pytest.mark.parametrize("workers", [0, 2])
def test_a_failing_sample_is_named_and_the_loader_stays_at_its_step(workers):
    with mf.Loader({"toy": mf.Part(Broken(9), shuffle=False)}, global_batch_size=2, num_workers=workers) as loader:
        for _ in range(2):
            with pytest.raises(mf.SampleError, match=r"Sample 5 of source 'toy'.*step 2.*KeyError") as caught:
                list(loader)
            assert (caught.value.source, caught.value.index, caught.value.step, loader.step) == ("toy", 5, 2, 2)
        loader.seek(3)
        assert next(iter(loader)).tolist() == [6, 7]


@pytest.mark.parametrize(
    ("parts", "options", "words"),
    [
        (Numbers(9), {"global_batch_size": 0}, "global_batch_size must be at least 1"),
        (Numbers(9), {"global_batch_size": None}, "no batch size"),
        (Numbers(9), {"rank": 0, "world_size": 3}, "4 .* not divisible by the world size, 3"),
        (Numbers(9), {"rank": 2, "world_size": 2}, "rank"),
        (Numbers(9), {"mixing": "per_batch"}, "mixing must be one of"),
        (Numbers(9), {"executor": "threads", "num_workers": 1}, "cannot run user code"),
        (Numbers(9), {"num_workers": -1}, "num_workers"),
        (Numbers(9), {"multiprocessing_context": "clone"}, "multiprocessing_context"),
        (Numbers(9), {"temperature": 0}, "temperature"),
        (Numbers(9), {"seed": 1.5}, "seed"),
        (Numbers(9), {"device": "abacus"}, "device"),
        (Numbers(9), {"timeout": 1, "num_workers": 0}, "needs worker processes"),
        (Numbers(9), {"group_by_aspect": True}, "attribute `sizes`"),
        (Numbers(9), {"transform": [T.Normalize]}, r"write Normalize\(\)"),
        (Numbers(9), {"transform": [T.Normalize(), T.Resize(4)]}, "Resize works on uint8"),
        (Numbers(0), {}, "is empty"),
        ({}, {}, "at least one part"),
        (iter([1]), {}, "__len__"),
        (mf.Part(Numbers(9), repeat_threshold=0.1), {}, "attribute `labels`"),
        (mf.Part(Numbers(9), sample_weights=[1]), {}, "9 finite numbers"),
        (mf.Part(Numbers(9), weight={0: 1, 5: 0}), {}, "weight 0 at step 5"),
        (mf.Part(Numbers(9), global_batch_size=2), {"mixing": "per_sample"}, "alone=True"),
        ({"a": mf.Part(Numbers(9), weight=1), "b": Numbers(9)}, {}, "all parts have a weight or none"),
    ],
)
def test_a_bad_argument_is_named_when_the_loader_is_made(parts, options, words):
    with pytest.raises(mf.MixfeedError, match=words):
        mf.Loader(parts, **{"global_batch_size": 4, **options})


@pytest.mark.parametrize("weight", [-1, float("nan"), "1", {-1: 1}, {}])
def test_a_bad_weight_is_refused(weight):
    with pytest.raises(mf.MixfeedError, match="weight"):
        mf.Part(Numbers(3), weight=weight)
