"""``per_class`` and ``set_sample_weights``, against plans that are written out draw by draw."""

import bisect
import io
import itertools
import json
import math
from collections import Counter
from fractions import Fraction

import numpy as np
import psutil
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import Numbers, drawn, take, torchrun, write_folder

import mixfeed as mf
from mixfeed._base.keys import fold, named_key
from mixfeed._plan.order import ONE, permute

FAR = 10**9


def shuffled(items, key):
    return [items[place] for place in permute(np.arange(len(items)), len(items), np.full(len(items), key, np.uint64))]


def cut(items, length):
    """Into pieces of one length. The last is filled from the start."""
    ring = itertools.cycle(items)
    return [[next(ring) for _ in range(length)] for _ in range(math.ceil(len(items) / length))]


def joined(loaders, step):
    return [pair for loader in loaders for pair in drawn(loader, [step])]


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def class_runs_by_hand(labels, run, class_count, step, seed):
    key = named_key(seed, "class runs", "default")
    members = [[row for row, own in enumerate(labels) if own == label] for label in sorted(set(labels))]
    round, place = divmod(step, math.ceil(len(members) / class_count))
    steps = cut(shuffled(range(len(members)), fold(fold(key, 0), round)), class_count)
    rows = []
    for number in steps[place]:
        is_filling = any(number in earlier for earlier in steps[:place])
        own_pass, own_place = divmod(round, math.ceil(len(members[number]) / run))
        order = shuffled(members[number], fold(fold(fold(key, 1), 2 * number + is_filling), own_pass))
        rows += cut(order, run)[own_place]
    return rows


def people(sizes):
    return np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)) * 3, sizes)).tolist()


@settings(max_examples=12)
@given(st.lists(st.integers(1, 9), min_size=8, max_size=14), st.integers(1, 4), st.sampled_from([4, 8]), st.integers(0))
def test_p_by_k_batches_are_those_of_a_plan_made_by_hand(sizes, run, class_count, seed):
    labels = people(sizes)
    part = mf.Part(Numbers(len(labels), labels=labels), per_class=run)
    options = {"global_batch_size": run * class_count, "seed": seed}
    for world in (1, 2, 4):
        ranks = [mf.Loader(part, rank=rank, world_size=world, **options) for rank in range(world)]
        for step in (*range(7), FAR):
            rows = [index for _, index in joined(ranks, step)]
            assert rows == class_runs_by_hand(labels, run, class_count, step, seed)
            runs = cut(rows, run)
            assert len({labels[row] for row in rows}) == class_count
            assert all(len({labels[row] for row in own}) == 1 for own in runs)
            assert all(len(set(own)) == min(run, labels.count(labels[own[0]])) for own in runs)


def test_p_by_k_shows_every_sample_and_every_class_alike():
    labels = people([2, 5, 8, 12, 3, 4, 7])
    loader = mf.Loader(mf.Part(Numbers(len(labels), labels=labels), per_class=4), global_batch_size=12)
    assert {index for _, index in drawn(loader, range(9))} == set(range(len(labels)))  # three rounds
    counts = Counter(labels[index] for _, index in drawn(loader, range(3000)))
    assert max(counts.values()) / min(counts.values()) < 1.06


def test_p_by_k_holds_in_a_mixture_and_resumes_from_every_step():
    labels = people([4, 5, 6, 7, 8])

    def make(**options):
        parts = {"ids": mf.Part(Numbers(30, labels=labels), weight=2, per_class=2, alone=True)}
        parts |= {name: mf.Part(Numbers(9), weight=1) for name in "ab"}
        return mf.Loader(parts, global_batch_size=8, mixing="per_sample", num_workers=0, **options)

    whole = make()
    for step in range(10):
        rows = [index for name, index in drawn(whole, [step]) if name == "ids"]
        assert sorted(Counter(labels[row] for row in rows).values()) in ([], [2] * 4)
        ranks = [make(rank=rank, world_size=4) for rank in range(4)]
        for loader in ranks:
            loader.load_state_dict(through_a_file(whole.state_dict()))
        assert [index for loader in ranks for index in take(loader, 1)[0]["number"]] == list(
            take(whole, 1)[0]["number"]
        )


def test_a_bad_file_s_substitute_has_its_class(tmp_path):
    source = mf.sources.ImageFolder(write_folder(tmp_path, 24))
    (tmp_path / source[0]["id"]).write_bytes(b"no picture")
    loader = mf.Loader(mf.Part(source, per_class=8), global_batch_size=16, on_error="replace", num_workers=0)
    assert all(len(run.unique()) == 1 for batch in take(loader, 4) for run in batch["label"].split(8))
    assert loader.stats()["replacements"]["default"]


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (None, {}, "per_class needs the classes"),
        ([0, 0, 1, 1, 2, -100], {}, "sample 5"),
        ([[0], [0, 1], [1], [1], [2], [2]], {}, "none or several"),
        ([0, 0, 1, 1, 2, 2], {"global_batch_size": 5}, "multiple of 2"),
        ([0, 0, 1, 1, 2, 2], {"global_batch_size": 6, "rank": 0, "world_size": 2}, "multiple of 4"),
        ([0, 0, 1, 1, 2, 2], {"global_batch_size": 8}, "has 3 classes"),
        ([0, 0, 1, 1, 2, 2], {"group_by_aspect": True}, "Leave group_by_aspect out"),
    ],
)
def test_per_class_is_refused_where_it_cannot_hold(labels, options, message):
    with pytest.raises(mf.MixfeedError, match=message):
        mf.Loader(mf.Part(Numbers(6, labels=labels), per_class=2), **{"global_batch_size": 4, **options})


def test_per_class_shares_no_step_and_takes_no_weights():
    part = mf.Part(Numbers(4, labels=[0, 0, 1, 1]), per_class=2)
    for mixing, remedy in (("per_sample", "alone=True"), ("per_rank", "per_step")):
        with pytest.raises(mf.MixfeedError, match=remedy):
            mf.Loader({"a": part, "b": Numbers(4)}, global_batch_size=4, mixing=mixing)
    with pytest.raises(mf.MixfeedError, match="whole order"):
        mf.Loader(part, global_batch_size=4).set_sample_weights({"default": np.ones(4)})


def weighted_pass_by_hand(weights, origin, number):
    """Evenly spaced points on the line of the summed weights, shuffled."""
    key = named_key(0, "stream", "mined", 0)
    key = fold(key, 2 + origin) if origin else key
    ends = list(itertools.accumulate(Fraction(len(weights) * weight, sum(weights)) for weight in weights))
    offset = Fraction((fold(key, 1) % ONE + number * 663_608_943) % ONE, ONE)
    points = shuffled(range(len(weights)), fold(fold(key, 0), number))
    return [bisect.bisect_right(ends, point + offset) for point in points]


def mining(grouped=False, **options):
    sizes = np.random.default_rng(0).integers(10, 30, (2, 40, 2))
    parts = {
        "mined": mf.Part(Numbers(40, sizes=sizes[0]), weight=3),
        "other": mf.Part(Numbers(40, sizes=sizes[1]), weight=1),
    }
    return mf.Loader(parts, **{"global_batch_size": 4, "num_workers": 0, "group_by_aspect": grouped, **options})


some_weights = st.lists(st.integers(0, 9), min_size=40, max_size=40).filter(any)


@settings(max_examples=15)
@given(st.lists(some_weights, min_size=1, max_size=3), st.sampled_from([0, 3, FAR]), st.sampled_from([1, 2, 4]))
def test_changed_weights_give_the_passes_of_a_plan_made_by_hand(updates, step, world):
    ranks = [mining(mixing="per_sample", rank=rank, world_size=world) for rank in range(world)]
    untouched = mining(mixing="per_sample")
    for weights in updates:
        for loader in ranks:
            loader.seek(step)
            loader.set_sample_weights({"mined": weights})
        rows = [pair for later in range(step, step + 27) for pair in joined(ranks, later)]
        expected = [index for number in range(3) for index in weighted_pass_by_hand(weights, 3 * step, number)]
        mined = [index for name, index in rows if name == "mined"]
        assert [*map(sorted, cut(mined, 3))] == [*map(sorted, cut(expected[:81], 3))]  # a step's rows are turned
        before = drawn(untouched, range(step, step + 27))
        assert [name == "mined" or index for name, index in rows] == [
            name == "mined" or index for name, index in before
        ]
        step += 27


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("mixing", ["per_step", "per_sample", "per_rank"])
def test_a_resume_from_any_step_needs_nothing_but_the_state(mixing, grouped):
    rng = np.random.default_rng(1)
    updates = {2: {"mined": rng.random(40)}, 5: {"other": torch.rand(40)}, 6: {"mined": np.arange(40) < 20}}

    def go_on(ranks, states):
        steps = []
        for step in range(ranks[0].step, 12):
            for loader in ranks:
                loader.set_sample_weights(updates[step]) if step in updates and step not in states else None
                loader.set_weights({"other": 2}) if step == 4 else None
            states.setdefault(step, through_a_file(ranks[0].state_dict()))
            steps.append([take(loader, 1)[0]["number"].tolist() for loader in ranks])
        return [[*itertools.chain(*step)] for step in steps]

    def ranks_of(world):
        return [mining(grouped, mixing=mixing, rank=rank, world_size=world) for rank in range(world)]

    states = {}
    whole = go_on(ranks_of(2), states)
    assert [state["version"] for state in states.values()] == [1, 1] + [2] * 10
    for step, world in zip(range(12), itertools.repeat(2) if mixing == "per_rank" else itertools.cycle([1, 2, 4])):
        ranks = ranks_of(world)
        for loader in ranks:
            loader.load_state_dict(states[step])
        assert go_on(ranks, {step: None}) == whole[step:]
    assert max(index for name, index in drawn(ranks[0], range(12, 60)) if name == "mined") < 20


def test_weights_set_at_the_start_are_a_part_s_own_and_multiply_with_its_balance():
    source, weights = Numbers(9, labels=[0] * 7 + [1] * 2), np.arange(9)
    written = mf.Loader(mf.Part(source, sample_weights=weights, balance_classes=True), global_batch_size=4, seed=3)
    loader = mf.Loader(mf.Part(source, sample_weights=9 - weights, balance_classes=True), global_batch_size=4)
    loader.set_sample_weights({"default": weights})
    weights[:] = 0  # the loader has its own copy
    loader.seed = 3
    assert drawn(loader, range(20)) == drawn(written, range(20))


def test_the_workers_go_on_and_no_batch_from_ahead_is_delivered():
    with mf.Loader(Numbers(50), global_batch_size=4, num_workers=2, executor="processes") as loader:
        past = [batch["number"].tolist() for batch in take(loader, 3)]
        workers = psutil.Process().children()
        loader.set_sample_weights({"default": np.arange(50) == 7})
        assert [batch["number"].tolist() for batch in take(loader, 3)] == [[7] * 4] * 3
        assert psutil.Process().children() == workers
        assert [loader.draws(step).index.tolist() for step in range(3)] == past
        with pytest.raises(mf.StateError, match="sample weights were set"):
            loader.seek(2)


@pytest.mark.parametrize("wrong", [[1] * 39, [-1] + [1] * 39, [math.nan] * 40, [0] * 40, "heavy", [[1]] * 40])
def test_wrong_weights_change_nothing(wrong):
    loader = mining()
    before = loader.state_dict(), drawn(loader, range(5))
    with pytest.raises(mf.MixfeedError, match="'other' must be 40 finite numbers"):
        loader.set_sample_weights({"mined": np.arange(40), "other": wrong})
    assert (loader.state_dict(), drawn(loader, range(5))) == before


def test_the_state_holds_only_the_weights_in_force_and_loses_them_with_their_source():
    loader = mf.Loader({"a": Numbers(3000), "b": Numbers(8)}, global_batch_size=4)
    for step in range(5):
        loader.seek(step)
        loader.set_sample_weights({"a": (torch.arange(3000) == step).float().requires_grad_(), "b": np.eye(8)[0]})
    state = loader.state_dict()
    assert 16_000 < len(json.dumps(state)) < 17_500
    changed = mf.Loader({"a": Numbers(3000), "b": Numbers(3001)}, global_batch_size=4)
    changed.load_state_dict(state, allow_changes=True)
    rows = drawn(changed, range(4, 20))
    assert {index for name, index in rows if name == "a"} == {4} and len({*rows}) > 20


DISAGREEING = """
import torch.distributed as dist, mixfeed as mf
from support import Numbers
dist.init_process_group("gloo")
rank, loader = dist.get_rank(), mf.Loader(Numbers(3), global_batch_size=2)
for weights in ([1, 1, rank], [1, 1, -rank], [0, 0, 1]):
    try:
        loader.set_sample_weights({"default": weights})
    except mf.MixfeedError:
        assert weights != [0, 0, 1] and loader.state_dict()["version"] == 1
    else:
        assert weights == [0, 0, 1] and loader.draws(0).index == 2
"""


def test_ranks_that_disagree_all_raise(tmp_path):
    (tmp_path / "run.py").write_text(DISAGREEING)
    assert torchrun(2, tmp_path / "run.py").returncode == 0
