import logging
import random
from functools import partial
from itertools import count, islice

import numpy as np
import pytest
import torch
from support import Numbers, plain, torchrun
from torch.utils.data import BatchSampler, DataLoader

import mixfeed as mf
from mixfeed import transforms as T
from mixfeed.compat.dinov3 import CombinedDataLoader, MaskingGenerator, collate_data_and_cast

collate = partial(collate_data_and_cast, mask_ratio_tuple=(0.1, 0.5), mask_probability=0.5, dtype=torch.bfloat16)


def picks(steps, ratios=(0.25, 0.75), **options):
    loader = CombinedDataLoader(zip([count(0), count(10_000)], ratios), 1, **options)
    return [batch // 10_000 for batch in islice(loader, steps)]


def as_rank(monkeypatch, rank):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", str(rank))


@pytest.mark.parametrize("mode", [0, 1])
def test_the_seed_decides_the_picks_in_both_modes(mode, monkeypatch):
    ranks = []
    for rank in range(2):
        as_rank(monkeypatch, rank)
        ranks.append(picks(200, combining_mode=mode))
        assert ranks[-1] == picks(200, combining_mode=mode) != picks(200, combining_mode=mode, seed=1)
    assert (ranks[0] == ranks[1]) == (mode == CombinedDataLoader.GLOBAL_HOMOGENEOUS)
    assert abs(sum(map(sum, ranks)) - 300) <= 8


def test_ratios_need_not_sum_to_one_and_bad_options_fail_at_once():
    assert picks(100, ratios=(1, 3)) == picks(100)
    for ratio, mode in ((0, 0), (-1, 0), (1, 2)):
        with pytest.raises(ValueError) as caught:
            CombinedDataLoader([([1], ratio)], 1, mode)
        assert isinstance(caught.value, mf.MixfeedError)


def test_the_first_loader_to_run_out_ends_the_loop_and_only_delivered_batches_are_tallied(caplog):
    loader = CombinedDataLoader([(range(10), 0.5), (range(100, 200), 0.5)], 1, name="crops", logging_period=10)
    with caplog.at_level(logging.INFO, "mixfeed"):
        loops = [list(loader), list(loader)]
    for loop in loops:
        assert sorted(loop) == [*range(10), *range(100, 90 + len(loop))]
    assert loops[0] != loops[1] and loader.loader_count.tolist() == [20, len(loops[0] + loops[1]) - 20]
    assert "crops: shares after 10 steps are 0.500, 0.500" in caplog.text


def test_ranks_stop_at_the_same_step_though_their_loaders_differ_in_length(tmp_path):
    (script := tmp_path / "train.py").write_text(
        "import pathlib, sys, torch.distributed as dist\n"
        "from mixfeed.compat.dinov3 import CombinedDataLoader\n"
        "dist.init_process_group('gloo')\n"
        "rank = dist.get_rank()\n"
        "pairs = [(range(10 + rank), 0.25), (range(99), 0.75)]\n"
        "steps = [sum(1 for _ in CombinedDataLoader(pairs, 1, mode)) for mode in (0, 1)]\n"
        "pathlib.Path(sys.argv[1], f'{rank}.txt').write_text(str(steps))\n"
        "dist.destroy_process_group()\n"
    )
    torchrun(2, script, tmp_path)
    assert [(tmp_path / f"{rank}.txt").read_text() for rank in range(2)] == ["[40, 40]"] * 2


@pytest.mark.parametrize("steps", [0, 7, 20, 33])
def test_resume_is_exact_for_picks_and_children(steps):
    def make():
        children = [mf.Loader(Numbers(size), global_batch_size=2, num_workers=0) for size in (20, 50)]
        return CombinedDataLoader(zip(children, (0.5, 0.5)), 2)

    def run(loader, steps):
        return plain(list(islice((batch for _ in count() for batch in loader), steps)))

    loader, resumed = make(), make()
    run(loader, steps)
    resumed.load_state_dict(loader.state_dict())
    assert run(resumed, 45) == run(loader, 45) and resumed.loader_count.tolist() == loader.loader_count.tolist()


def test_children_built_on_a_batch_sampler_are_accepted_and_checked():
    child = DataLoader(range(8), batch_sampler=BatchSampler(range(8), 4, True))
    assert [batch.tolist() for batch in CombinedDataLoader([(child, 1)], 4)] == [[0, 1, 2, 3], [4, 5, 6, 7]]
    with pytest.raises(ValueError, match="batches of 4"):
        CombinedDataLoader([(child, 1)], 2)


def test_crops_are_crop_major_and_masks_have_exact_counts():
    def crops(b, views, size):
        return [torch.full((3, size, size), 10.0 * v + b) for v in range(views)]

    kinds = {"global_crops": (2, 8), "local_crops": (3, 4), "gram_teacher_crops": (2, 12)}
    samples = [({kind: crops(b, *shape) for kind, shape in kinds.items()}, ()) for b in range(4)]
    batch = collate(samples, n_tokens=196, mask_generator=MaskingGenerator(14), random_circular_shift=True)
    for kind, (views, _) in kinds.items():
        assert batch[f"collated_{kind}"].dtype == torch.bfloat16
        assert batch[f"collated_{kind}"][:, 0, 0, 0].tolist() == [10 * v + b for v in range(views) for b in range(4)]
    masks = batch["collated_masks"].numpy()
    assert sorted(masks.sum(1)) == [0, 0, 0, 0, 39, 58, 78, 98]
    assert batch["upperbound"] == batch["n_masked_patches"].item() == 273
    assert batch["mask_indices_list"].tolist() == np.flatnonzero(masks).tolist()
    assert batch["masks_weight"].tolist() == pytest.approx([1 / masks[row].sum() for row in np.nonzero(masks)[0]])


def test_masks_are_blocks_of_any_count():
    random.seed(0)
    generator = MaskingGenerator((14, 10))
    assert [generator(cells).sum() for cells in range(141)] == list(range(141))
    masks = np.stack([generator(40) for _ in range(50)])
    assert (masks[:, 1:] & masks[:, :-1]).sum() / masks.sum() > 0.6  # scattered cells would give 0.27


def test_one_pool_of_workers_serves_several_resolutions_reproducibly(photos):
    def part(size):
        views = T.Views([[T.RandomResizedCrop(size)]] * 2 + [[T.RandomResizedCrop(16)]] * 3)
        return mf.Part(mf.sources.ImageFolder(photos), transform=[views, T.Normalize()])

    with mf.Loader({"a": part(32), "b": part(64)}, global_batch_size=4, collate_fn=collate, num_workers=1) as loader:
        batches = list(loader)
        assert plain(batches[3]) == plain(loader.batch(3)) and loader.stats()["num_workers"] == 1
    assert {batch["collated_masks"].shape for batch in batches} == {(8, 4), (8, 16)}
    assert batches[0]["collated_local_crops"].shape == (12, 3, 16, 16)


def test_blur_comes_with_the_probability_that_is_written(photos):
    views = T.Views([[], *([T.RandomApply([T.GaussianBlur(9, (1.0, 2.0))], p=p)] for p in (1.0, 0.1))])
    source = mf.sources.ImageFolder(photos)
    loader = mf.Loader(source, global_batch_size=200, transform=[T.CenterCrop(32), views], num_workers=0)
    sharp, always, seldom = loader.batch(0)["views"]
    assert (always != sharp).flatten(1).any(1).all() and 8 <= (seldom != sharp).flatten(1).any(1).sum() <= 35
