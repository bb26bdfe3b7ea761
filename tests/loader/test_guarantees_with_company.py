"""The nine guarantees, with mosaics, mixing, repeats and schedules in the chain."""

import json
import random
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import drawn, picture, plain, rows, take

import mixfeed as mf
from mixfeed import transforms as T


class Scenes:
    """Tiny images with an object each. Every seventh cannot be loaded if ``faulty``."""

    def __init__(self, length, faulty=False):
        self.sizes = [(10, 14) if index % 3 else (14, 10) for index in range(length)]
        self.faulty = faulty

    def __len__(self):
        return len(self.sizes)

    def __getitem__(self, index):
        if self.faulty and index % 7 == 3:
            raise OSError("damaged")
        mask = np.zeros((1, *self.sizes[index]), bool)
        mask[:, 2:8, 1:9] = True
        image = picture(*self.sizes[index], index) // 2 + random.randrange(100)
        return {"image": image, "label": index % 5, "boxes": [[1, 2, 9, 8]], "classes": [index], "instance_masks": mask}


def noisy(sample):
    return {**sample, "image": sample["image"] ^ torch.randint(4, (), dtype=torch.uint8)}


MIX = T.RandomChoice([T.MixUp(0.8, num_classes=5, label_smoothing=0.1), T.CutMix(num_classes=5)])
MAYBE_MIXUP = T.RandomApply([T.MixUp(0.8, num_classes=5, label_smoothing=0.1)])
MOSAIC = [T.Mosaic(8, p=0.8), T.RandomAffine(20, scale=(0.6, 1.4), interpolation="bilinear", size=12)]
CHAINS = [
    [*MOSAIC, T.RandomHSV(), T.Normalize(), T.RandomErasing(value="random"), T.PerStep(MIX)],
    [T.RandomResizedCrop(12), noisy, MIX, noisy, T.CopyPaste(), MAYBE_MIXUP, T.RandomHorizontalFlip()],
    [T.RandomCrop(12), T.CopyPaste(), *MOSAIC, T.PerStep(T.RandomChoice([T.Resize(8), T.Resize(16)]), every=2), MIX],
]
schedules = st.builds(lambda first, then: {0: first, 2: then}, st.sampled_from(CHAINS), st.sampled_from(CHAINS))
mixings = st.sampled_from(["per_step", "per_sample"])
repeats = st.integers(1, 4)
quick = settings(max_examples=15)


def loader(schedule, mixing="per_step", repeats=1, size=6, faulty=False, weight=2, **options):
    a, b = (mf.sources.Dataset(scenes, fields=["label"]) for scenes in (Scenes(11, faulty), Scenes(8)))  # for Mosaic
    parts = {"a": mf.Part(a, weight=1, repeats=repeats), "b": mf.Part(b, weight=weight)}
    options = {"num_workers": 0, "on_error": "replace", "error_budget": 1, **options}
    return mf.Loader(parts, global_batch_size=size, transform=schedule, mixing=mixing, **options)


@settings(max_examples=30)
@given(schedules, mixings, repeats, st.sampled_from([(1, 1), (5, 5), (6, 2), (9, 3)]), st.booleans(), st.booleans())
def test_ranks_joined_in_order_are_the_one_rank_batch(schedule, mixing, repeats, sizes, faulty, grouped):
    size, world = sizes
    options = {"mixing": mixing, "repeats": repeats, "size": size, "faulty": faulty, "group_by_aspect": grouped}
    whole = loader(schedule, **options)
    ranks = [loader(schedule, rank=rank, world_size=world, **options) for rank in range(world)]
    for step in (1, 2):
        assert [row for rank in ranks for row in rows(rank.batch(step))] == rows(whole.batch(step))


@quick
@given(schedules, mixings, repeats)
def test_passes_and_shares_are_exact_whatever_the_chain_draws(schedule, mixing, repeats):
    draws = drawn(loader(schedule, mixing, repeats), range(150))
    assert draws == drawn(loader(None, mixing, repeats), range(150))
    own = [index for name, index in draws if name == "a"]
    assert abs(len(own) - len(draws) / 3) <= 4 * 6
    counts = Counter(own)
    assert len(counts) == 11 and max(counts.values()) - min(counts.values()) <= repeats
    if mixing == "per_step":
        assert Counter(own[: 11 * repeats]) == dict.fromkeys(range(11), repeats)
        assert own[: 11 * repeats] != own[11 * repeats : 22 * repeats]


@quick
@given(st.sampled_from([CHAINS[1], [*MOSAIC, MIX]]), repeats)
def test_a_part_s_batches_do_not_depend_on_the_other_parts(chain, repeats):
    def batches_of_a(weight):
        made = loader(chain, repeats=repeats, weight=weight)
        steps = [step for step in range(30) if made.draws(step).source[0] == "a"][:2]
        return [rows(made.batch(step)) for step in steps]

    first, second = batches_of_a(1)
    assert [first, second] == batches_of_a(3) and len({*first, *second}) == 12


@quick
@given(schedules, mixings)
def test_the_trainer_s_generators_are_never_disturbed(schedule, mixing):
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    before = states()
    take(loader(schedule, mixing, 2), 3)
    assert states() == before


@quick
@given(schedules, st.sampled_from(["per_step", "per_rank", "per_sample"]), repeats, st.sampled_from([1, 3, 10**12]))
def test_a_run_resumes_exactly_from_a_small_state_at_any_step(schedule, mixing, repeats, step):
    first = loader(schedule, mixing, repeats, rank=1, world_size=2)
    first.seek(step)
    state = json.loads(json.dumps(first.state_dict()))
    assert len(json.dumps(state)) < 1000
    resumed = loader(schedule, mixing, repeats, rank=1, world_size=2)
    resumed.load_state_dict(state)
    assert plain(take(resumed, 2)) == plain(take(first, 2))
    with pytest.raises(mf.StateError, match="repeats"):
        loader(schedule, mixing, repeats + 1).load_state_dict(state)


def test_the_order_of_repeats_and_partners_is_pinned():
    items = [{"image": picture(4, 4), "boxes": [[0, 0, 4, 4]], "classes": [index]} for index in range(100)]
    batch = mf.Loader(mf.Part(items, repeats=2), global_batch_size=4, transform=[T.Mosaic(16)], seed=7).batch(1000)
    assert torch.stack(batch["classes"]).tolist() == [
        [78, 26, 31, 61],
        [78, 79, 31, 60],
        [58, 21, 50, 45],
        [58, 28, 81, 40],
    ]


@pytest.mark.parametrize("options", [{"executor": "threads"}, {"executor": "processes"}, {"device": "cpu"}])
def test_workers_give_the_same_batches_and_a_held_batch_never_changes(scenes, options):
    chain = [T.Resize(16), T.CopyPaste(), *MOSAIC, T.Normalize(), T.RandomErasing(value="random"), T.MixUp()]
    part = mf.Part(mf.sources.Coco(scenes, masks=True), repeats=2, transform={0: chain, 5: chain[2:]})
    with mf.Loader(part, global_batch_size=5, num_workers=2, **options) as made:
        held = take(made, 10)
        assert plain(held) == plain([made.batch(step) for step in range(10)])
