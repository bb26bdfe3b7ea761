import random
import sys
from collections import Counter

import numpy as np
import pytest
import torch
from stand_ins import install
from support import Numbers, plain, python, run_needy_block

from mixfeed import MixfeedError, StateError
from mixfeed.compat import basicsr
from mixfeed.compat.openselfsup import (
    DistributedGivenIterationSampler,
    DistributedSampler,
    PrefetchLoader,
    build_dataloader,
    worker_init_fn,
)

NORM = {"mean": [0.4, 0.5, 0.6], "std": [0.2, 0.25, 0.3]}


class Container:
    def __init__(self, data, stack=False, padding_value=0, cpu_only=False, pad_dims=2):
        self._data, self.stack, self.padding_value = data, stack, padding_value
        self.cpu_only, self.pad_dims = cpu_only, pad_dims

    @property
    def data(self):
        return self._data


class Contained(Numbers):
    def __getitem__(self, i):
        image = Container(torch.ones(3, 1 + i, 4 - i), stack=True, padding_value=7)
        return {"img": image, "meta": Container({"i": i}, cpu_only=True), "rest": (Container(torch.ones(i)), "a", i)}


class Views(Numbers):
    def __getitem__(self, i):
        image = torch.randint(256, (2, 3, 4, 4), dtype=torch.uint8)
        return {"img": image, "number": i, "python": random.random(), "numpy": np.random.rand()}


def column(batches, key="number"):
    return [value for batch in batches for value in batch[key].tolist()]


@pytest.mark.parametrize("workers", [0, 1])
def test_containers_become_one_padded_chunk_for_each_gpu(workers):
    with build_dataloader(Contained(4), 2, workers, num_gpus=2, dist=False, shuffle=False) as loader:
        (batch,) = loader
    assert list(batch) == ["img", "meta", "rest"] and type(batch["img"]) is Container
    assert [chunk.shape for chunk in batch["img"].data] == [(2, 3, 2, 4), (2, 3, 4, 2)]
    assert batch["img"].data[0][:, 0].tolist() == [[[1, 1, 1, 1], [7, 7, 7, 7]], [[1, 1, 1, 7], [1, 1, 1, 7]]]
    assert batch["meta"].cpu_only and batch["meta"].data == [[{"i": 0}, {"i": 1}], [{"i": 2}, {"i": 3}]]
    ragged, words, numbers = batch["rest"]
    assert [[len(one) for one in chunk] for chunk in ragged.data] == [[0, 1], [2, 3]]
    assert (words, numbers.tolist()) == (["a"] * 4, [0, 1, 2, 3])


def test_random_numbers_differ_across_ranks_epochs_and_seeds():
    drawn = []
    for seed, rank in [(0, 0), (0, 1), (1, 0), (0, 0)]:
        loader = build_dataloader(Views(8), 2, 0, seed=seed, sampler=DistributedSampler(Views(8), 2, rank))
        for epoch in (0, 1):
            loader.sampler.set_epoch(epoch)
            drawn += column(batches := list(loader), "python") + column(batches, "numpy")
    assert len(set(drawn)) == 48 and drawn[48:] == drawn[:16]


@pytest.mark.skipif(sys.platform == "win32", reason="has no such limit")
def test_importing_changes_no_limit_and_needs_none_of_the_originals():
    script = """
import resource, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (200, 250))
from mixfeed.compat import basicsr, megatron, openselfsup
assert resource.getrlimit(resource.RLIMIT_NOFILE) == (200, 250)
assert not {"mmcv", "basicsr", "megatron", "detectron2"} & set(sys.modules)
"""
    python("-c", script)


@pytest.mark.parametrize("workers", [0, 1])
def test_prefetch_normalises_views_with_or_without_cuda(workers):
    loader = build_dataloader(Views(5), 2, workers, prefetch=True, img_norm_cfg=NORM, drop_last=True)
    mean, std = (torch.tensor(NORM[key]).view(3, 1, 1) for key in ("mean", "std"))
    assert (len(loader), len(loader.dataset), loader.sampler.epoch) == (2, 5, 0)
    for batch, raw in zip(loader, build_dataloader(Views(5), 2, 0, drop_last=True), strict=True):
        torch.testing.assert_close(batch["img"].cpu(), (raw["img"] / 255 - mean) / std)
        assert batch["number"].device == batch["img"].device
    loader.close()


def test_the_prefetcher_takes_an_empty_loader_and_one_channel():
    assert list(PrefetchLoader([], **NORM)) == []
    (batch,) = PrefetchLoader([{"img": torch.full((2, 1, 2, 2), 255, dtype=torch.uint8)}], [0.5], [0.25])
    assert batch["img"].shape == (2, 1, 2, 2) and (batch["img"] == 2).all()


def test_replacement_works_without_dist():
    drawn = column(build_dataloader(Numbers(200), 50, 0, dist=False, replace=True))
    assert len(drawn) == 200 and 105 < len(set(drawn)) < 150  # 1 - 1/e of them is 126


@pytest.mark.parametrize("prefetch", [None, False])
def test_no_prefetch_needs_no_statistics(prefetch):
    assert sorted(column(build_dataloader(Numbers(5), 2, 0, prefetch=prefetch, pin_memory=True))) == list(range(5))


def test_bad_keywords_are_named():
    with pytest.raises(MixfeedError, match="Did you mean 'drop_last'"):
        build_dataloader(Numbers(5), 2, 0, droplast=True)
    with pytest.raises(MixfeedError, match="img_norm_cfg"):
        build_dataloader(Numbers(5), 2, 0, prefetch=True)


def test_padding_may_exceed_the_dataset():
    assert [list(DistributedSampler(Numbers(2), 7, rank, shuffle=False)) for rank in range(7)] == [[0], [1]] * 3 + [[0]]


def test_evaluation_slices_are_contiguous_and_their_padding_is_marked(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "3")
    kept = []
    for rank in "012":
        monkeypatch.setenv("RANK", rank)
        loader = build_dataloader(Numbers(7), 2, 0, shuffle=False)
        assert len(loader) == 2
        kept += [number for batch in loader for number in batch["number"][loader.valid].tolist()]
    assert kept == list(range(7))


def test_uniform_sampling_fills_one_epoch_despite_empty_classes():
    labels, drawn = np.array([0] * 50 + [7] * 8 + [90] * 2), []
    for rank in (0, 1):
        sampler = DistributedSampler(Numbers(60), 2, rank)
        sampler.set_uniform_indices(labels, 100)
        drawn += sampler
        assert list(sampler) == list(DistributedSampler(Numbers(60), 2, rank))
    assert Counter(labels[drawn].tolist()) == {0: 20, 7: 20, 90: 20}
    assert len({index for index in drawn if index < 50}) == 20


@pytest.mark.parametrize("seed_worker", [worker_init_fn, lambda seed: basicsr.worker_init_fn(0, 1, 0, seed)])
def test_worker_init_fn_follows_its_seed_and_the_workers_start(seed_worker):
    def drawn(seed, start):
        torch.manual_seed(start)
        seed_worker(seed)
        return random.random(), np.random.rand()

    assert drawn(0, 0) == drawn(0, 0)
    assert len({*drawn(0, 0), *drawn(1, 0), *drawn(0, 1)}) == 6


def test_samplers_leave_numpy_alone():
    before = plain(np.random.get_state()[1].astype(np.int64)), np.random.get_state()[2]
    for sampler in (DistributedSampler(Numbers(6)), DistributedGivenIterationSampler(Numbers(6), 4, 3)):
        sampler.set_uniform_indices([0, 0, 0, 0, 0, 1], 2)
        assert list(sampler).count(5) == len(sampler) // 2
    assert before == (plain(np.random.get_state()[1].astype(np.int64)), np.random.get_state()[2])


def test_a_short_given_run_draws_from_the_whole_dataset_by_rank():
    first, second = (list(DistributedGivenIterationSampler(Numbers(1000), 5, 4, 2, rank)) for rank in (0, 1))
    assert len(set(first + second)) == 40 and max(first) > 500
    assert list(DistributedGivenIterationSampler(Numbers(1000), 5, 4, 2, 1, last_iter=1)) == second[8:]


def test_a_uniform_epoch_resumes_exactly_through_the_prefetcher():
    def build(uniform=True):
        loader = build_dataloader(Views(10), 2, 1, seed=4, prefetch=True, img_norm_cfg=NORM)
        if uniform:
            loader.sampler.set_uniform_indices([0] * 8 + [1, 2], 3)
        return loader

    loader, resumed, forgetful = build(), build(), build(uniform=False)
    loader.sampler.set_epoch(3)
    batches, states = zip(*((plain(batch), loader.state_dict()) for batch in loader))
    resumed.load_state_dict(states[1])
    assert [plain(batch) for batch in resumed] == list(batches[2:])
    forgetful.load_state_dict(states[1])
    with pytest.raises(StateError, match="set_uniform_indices"):
        list(forgetful)
    loader.close()
    resumed.close()


@pytest.mark.parametrize("options", [{}, {"prefetch": True, "img_norm_cfg": NORM}])
def test_a_patched_runner_resumes_at_its_epoch_in_one_process(monkeypatch, options):
    class EpochBasedRunner:
        epoch = 0

        def train(self, data_loader):
            self.epoch += 1
            return [int(index) for batch in data_loader for index in batch["index"]]

    def run(first_epoch):
        runner = EpochBasedRunner()
        runner.epoch = first_epoch
        items = [{"img": torch.zeros(3, 2, 2), "index": index} for index in range(12)]
        loader = trainer.build_dataloader(items, 2, 0, dist=False, **options)
        return [runner.train(loader) for _ in range(first_epoch, 3)]

    theirs = {name: type(name, (), {}) for name in ("build_dataloader", "DistributedGroupSampler", "GroupSampler")}
    install(monkeypatch, "openselfsup.datasets", **theirs)
    install(monkeypatch, "mmcv.runner", EpochBasedRunner=EpochBasedRunner)
    trainer = install(monkeypatch, "openselfsup.apis.train", **theirs)
    run_needy_block("docs/migration/openselfsup.md")
    whole = run(0)
    assert run(1) == whole[1:] and whole[0] != whole[1]
