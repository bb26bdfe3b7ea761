"""The design's guarantees about order, seen through ``draws``."""

import json
import math
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support import Numbers, drawn

import mixfeed as mf
from mixfeed._plan.order import Interleaving, permute

MODES = ["per_step", "per_rank", "per_sample"]
seeds = st.integers(0, 2**64)
weights = st.lists(st.one_of(st.integers(1, 20), st.floats(0.01, 50)), min_size=1, max_size=6)


def shaped(length, seed=0):
    return Numbers(length, sizes=np.random.default_rng(seed).integers(10, 30, (length, 2)))


def mixture(weights, lengths=None, **options):
    parts = {f"p{i}": mf.Part(shaped(lengths[i] if lengths else 50, i), weight=w) for i, w in enumerate(weights)}
    return mf.Loader(parts, **{"global_batch_size": 12, "num_workers": 0, **options})


def indices(loader, steps, source="default"):
    return [index for name, index in drawn(loader, range(steps)) if name == source]


def worst_drift(choices, shares):
    counts = np.cumsum(np.asarray(choices)[:, None] == np.arange(len(shares)), axis=0)
    return abs(counts - np.arange(1, len(choices) + 1)[:, None] * np.divide(shares, sum(shares))).max()


@given(st.integers(1, 3000), st.integers(0, 2**64 - 1))
@example(4**8 + 1, 0)
def test_a_permutation_is_a_bijection(length, key):
    order = permute(np.arange(length), length, np.full(length, key, np.uint64))
    assert np.array_equal(np.sort(order), np.arange(length))


def test_every_order_of_a_tiny_source_is_equally_likely():
    passes = np.reshape(indices(mf.Loader(Numbers(4), global_batch_size=4000), 12), (-1, 4))
    counts = np.array(list(Counter(map(tuple, passes)).values()))
    assert len(counts) == 24
    assert ((counts - 500) ** 2 / 500).sum() < 50  # chi-squared with 23 degrees of freedom, p = 0.001


def test_neighbouring_places_are_unrelated():
    order = mf.Loader(Numbers(65536), global_batch_size=65536).draws(0).index
    assert abs(np.corrcoef(order[:-1], order[1:])[0, 1]) < 0.02
    assert abs((order[::2] % 2).mean() - 0.5) < 0.02
    assert len(set(np.diff(order))) > 40000


@given(st.lists(st.floats(0.001, 1000), min_size=1, max_size=64), st.integers(0, 2**64 - 1), st.integers(0, 2000))
def test_closed_form_turns_match_counting(shares, key, slot):
    mix = Interleaving(shares, key)
    choices, turns = mix.pick(np.arange(2000))
    seen = Counter()
    for choice, turn in zip(choices.tolist(), turns.tolist()):
        assert turn == seen[choice]
        seen[choice] += 1
    assert mix.turns_before(slot) == np.bincount(choices[:slot], minlength=len(shares)).tolist()
    assert worst_drift(choices, shares) <= 4


@given(weights, st.sampled_from(["per_step", "per_sample"]), st.sampled_from([2, 3, 4, 12]), st.booleans(), seeds)
def test_ranks_joined_in_order_are_the_one_rank_batch(weights, mixing, world, grouped, seed):
    options = {"mixing": mixing, "group_by_aspect": grouped, "seed": seed}
    ranks = [mixture(weights, rank=rank, world_size=world, **options) for rank in range(world)]
    whole = mixture(weights, **options)
    for step in (0, 1, 77, 10**9):
        assert [row for rank in ranks for row in drawn(rank, [step])] == drawn(whole, [step])


@given(st.lists(st.sampled_from([1, 2, 3, 4, 6]), min_size=2, max_size=4), weights, seeds)
def test_per_rank_neither_repeats_nor_skips_when_the_world_changes(worlds, weights, seed):
    state, seen = None, Counter()
    for world in worlds:
        options = {"mixing": "per_rank", "world_size": world, "seed": seed, "steps_per_epoch": 5}
        ranks = [mixture(weights, [999] * 6, rank=rank, **options) for rank in range(world)]
        for loader in ranks:
            if state:
                loader.load_state_dict(state)
            for batch in loader:
                assert len(set(batch["source"])) == 1
                seen.update(zip(batch["source"], batch["index"].tolist()))
        state = ranks[0].state_dict()
        assert all(loader.state_dict() == state for loader in ranks)
    for name, count in Counter(name for name, _ in seen.elements()).items():
        alone = mf.Loader({name: Numbers(999)}, global_batch_size=count, seed=seed)
        assert Counter(drawn(alone, [0])) == Counter({row: n for row, n in seen.items() if row[0] == name})


@given(st.integers(1, 60), st.integers(1, 16), st.sampled_from(MODES), seeds)
def test_a_pass_holds_every_sample_once(length, batch, mixing, seed):
    parts = {"a": mf.Part(Numbers(length), weight=2), "b": mf.Part(Numbers(7), weight=1)}
    loader = mf.Loader(parts, global_batch_size=batch, mixing=mixing, seed=seed)
    counts = np.zeros(length, int)
    for step in range(60):
        np.add.at(counts, [index for name, index in drawn(loader, [step]) if name == "a"], 1)
        assert counts.max() - counts.min() <= 1


def test_each_pass_epoch_and_seed_has_a_new_order():
    orders = [
        tuple(mf.Loader(Numbers(30), global_batch_size=30, seed=s).draws(e).index) for s in range(5) for e in range(5)
    ]
    assert len(set(orders)) == 25


@given(st.sampled_from(MODES), st.sampled_from([True, [0.8, 1.0, 1.3]]), weights, seeds)
def test_a_batch_has_one_aspect_group_and_each_group_goes_in_passes(mixing, grouping, weights, seed):
    loader = mixture(weights, mixing=mixing, group_by_aspect=grouping, seed=seed)
    edges = [1.0] if grouping is True else grouping
    group = {
        (f"p{part}", index): sum(width / height > edge for edge in edges)
        for part in range(len(weights))
        for index, (height, width) in enumerate(shaped(50, part).sizes)
    }
    for step in range(80):
        assert len({group[row] for row in drawn(loader, [step])}) == 1
    counts = Counter(drawn(loader, range(80)))
    for stream in {(name, g) for (name, _), g in group.items()}:
        times = [counts[row] for row, g in group.items() if (row[0], g) == stream]
        assert max(times) - min(times) <= 1


@given(st.lists(st.lists(st.integers(0, 6), max_size=3), min_size=2, max_size=40), st.floats(0.01, 1), seeds)
def test_repeat_factors_give_floor_or_ceil_in_a_pass_of_fixed_length(labels, threshold, seed):
    labels = [[0], *labels]
    share = {c: sum(c in image for image in labels) / len(labels) for image in labels for c in image}
    factors = [max([1, *(math.sqrt(threshold / share[c]) for c in image)]) for image in labels]
    part = mf.Part(Numbers(len(labels), labels=labels), repeat_threshold=threshold)
    loader = mf.Loader(part, global_batch_size=round(sum(factors)), seed=seed)
    for step in range(5):
        counts = np.bincount(loader.draws(step).index, minlength=len(labels))
        assert all(math.floor(factor) <= count <= math.ceil(factor) for factor, count in zip(factors, counts))


def test_repeat_factors_follow_the_formula_on_a_long_tail():
    counts = np.maximum(1, 25_000 / np.arange(1, 1204) ** 1.4).astype(int)  # as many classes as LVIS, down to one image
    images, rng = 100_170, np.random.default_rng(0)
    labels, expected = [[] for _ in range(images)], np.ones(images)
    for label, count in enumerate(counts):
        holders = rng.choice(images, count, replace=False)
        expected[holders] = np.maximum(expected[holders], math.sqrt(1e-3 / (count / images)))
        for image in holders:
            labels[image].append(label)
    part = mf.Part(Numbers(images, labels=labels), repeat_threshold=1e-3)
    loader = mf.Loader(part, global_batch_size=round(expected.sum()))
    times = np.array([np.bincount(loader.draws(step).index, minlength=images) for step in range(30)])
    assert expected.max() > 10
    assert (times >= np.floor(expected)).all() and (times <= np.ceil(expected)).all()
    assert abs(times.mean(axis=0) - expected).max() < 0.1


@given(weights, st.sampled_from(["samples", "batches"]), seeds)
def test_shares_of_steps_are_exact(weights, unit, seed):
    sizes = [2 * (i + 1) for i in range(len(weights))]
    parts = {str(i): mf.Part(Numbers(9), weight=w, global_batch_size=sizes[i]) for i, w in enumerate(weights)}
    loader = mf.Loader(parts, weight_unit=unit, seed=seed)
    draws = [loader.draws(step) for step in range(400)]
    assert all(len(d.index) == sizes[int(d.source[0])] for d in draws)
    shares = np.divide(weights, sizes) if unit == "samples" else weights
    assert worst_drift([int(d.source[0]) for d in draws], shares) <= 4


@given(weights, st.sampled_from(["per_rank", "per_sample"]), st.sampled_from([1, 3, 4]), seeds)
def test_shares_of_rank_batches_and_of_samples_are_exact(weights, mixing, world, seed):
    ranks = [mixture(weights, mixing=mixing, rank=rank, world_size=world, seed=seed) for rank in range(world)]
    unit, counts = 12 // world if mixing == "per_rank" else 1, np.zeros(len(weights))
    for step in range(100):
        np.add.at(counts, [int(name[1:]) for rank in ranks for name in rank.draws(step).source], 1 / unit)
        assert abs(counts - counts.sum() * np.divide(weights, sum(weights))).max() <= 4


@given(st.integers(1, 39), seeds)
def test_aspect_groups_count_by_their_summed_factors(wide, seed):
    source = Numbers(40, sizes=[(1, 2)] * wide + [(2, 1)] * (40 - wide))
    part = mf.Part(source, sample_weights=[3] * wide + [1] * (40 - wide))
    loader = mf.Loader(part, global_batch_size=2, group_by_aspect=True, seed=seed)
    assert worst_drift([int(loader.draws(step).index[0] >= wide) for step in range(300)], [3 * wide, 40 - wide]) <= 4


@pytest.mark.parametrize("mixing", ["per_rank", "per_sample"])
@pytest.mark.parametrize("shares", [[1, 1], [2, 3]])
def test_no_rank_favours_a_source(mixing, shares):
    for rank in range(10):
        loader = mixture(shares, mixing=mixing, global_batch_size=10, rank=rank, world_size=10)
        seen = np.mean([loader.draws(step).source[0] == "p0" for step in range(3000)])
        assert seen == pytest.approx(shares[0] / sum(shares), abs=0.035)


def test_the_pattern_of_sources_is_not_periodic():
    loader = mixture([1, 1])
    pattern = [loader.draws(step).source[0] for step in range(600)]
    assert all(pattern[period:] != pattern[:-period] for period in range(1, 300))


@given(weights, st.sampled_from(["per_step", "per_rank"]), st.booleans(), seeds)
def test_a_part_s_order_depends_on_its_name_alone(weights, mixing, grouped, seed):
    options = {"global_batch_size": 4, "mixing": mixing, "group_by_aspect": grouped, "seed": seed}
    others = {f"{i}": mf.Part(shaped(5), weight={0: w, 9: 1}) for i, w in enumerate(weights)}
    mixed = indices(mf.Loader({**others, "mine": mf.Part(shaped(40), weight=100)}, **options), 40, "mine")
    assert mixed == indices(mf.Loader({"mine": shaped(40)}, **options), 40, "mine")[: len(mixed)]
    assert mixed != indices(mf.Loader({"other": shaped(40)}, **options), 40, "other")[: len(mixed)]


def test_the_order_in_which_parts_are_written_has_no_effect():
    parts = {name: mf.Part(Numbers(9), weight=1) for name in "abc"}
    forwards, backwards = (mf.Loader(p, global_batch_size=2) for p in (parts, dict(reversed(parts.items()))))
    assert drawn(forwards, range(30)) == drawn(backwards, range(30))


def test_an_alone_part_has_whole_steps_while_the_others_mix():
    parts = {
        "pure": mf.Part(Numbers(30), weight=1, alone=True, global_batch_size=4),
        "a": mf.Part(Numbers(30), weight=6),
        "b": mf.Part(Numbers(30), weight=3),
    }
    loader = mf.Loader(parts, global_batch_size=6, mixing="per_sample", weight_unit="batches")
    kinds = Counter(tuple(sorted(loader.draws(step).source)) for step in range(100))
    assert kinds == {("pure",) * 4: 10, tuple("aaaabb"): 90}


@pytest.mark.parametrize(("temperature", "expected"), [(1, 100 / 1000), (2, 10 / 40), (1e9, 0.5)])
def test_temperature_flattens_the_shares_that_sizes_give(temperature, expected):
    loader = mf.Loader({"a": Numbers(100), "b": Numbers(900)}, global_batch_size=1, temperature=temperature)
    assert len(indices(loader, 1000, "a")) == pytest.approx(1000 * expected, abs=1)


@given(st.sampled_from(MODES), st.integers(1, 30), seeds)
def test_set_weights_is_one_more_stage_and_overrides_later_ones(mixing, step, seed):
    live = mixture([{0: 1, 40: 0}, 1], mixing=mixing, seed=seed)
    live.seek(step)
    live.set_weights({"p0": 3})
    written = mixture([{0: 1, step: 3}, 1], mixing=mixing, seed=seed)
    assert drawn(live, range(80)) == drawn(written, range(80))
    counts = Counter(drawn(live, range(80)))
    assert max(times := [counts["p0", index] for index in range(50)]) - min(times) <= 1


def test_class_balance_and_sample_weights_act_inside_a_part():
    labels = [0] * 90 + [1] * 9 + [2]
    parts = {
        "balanced": mf.Part(Numbers(100, labels=labels), weight=1, balance_classes=True),
        "weighted": mf.Part(Numbers(4), weight=1, sample_weights=[0, 1, 1, 8]),
    }
    loader = mf.Loader(parts, global_batch_size=100)
    assert np.bincount(np.take(labels, indices(loader, 60, "balanced"))) == pytest.approx([1000] * 3, abs=4)
    assert np.bincount(indices(loader, 60, "weighted")) == pytest.approx([0, 300, 300, 2400], abs=4)


def test_replacement_draws_independently():
    order = mf.Loader(mf.Part(Numbers(10_000), replacement=True), global_batch_size=10_000).draws(0).index
    assert len(set(order)) == pytest.approx(10_000 * (1 - 1 / math.e), rel=0.02)


def test_without_shuffling_samples_come_in_order():
    assert indices(mf.Loader(mf.Part(Numbers(5), shuffle=False), global_batch_size=3), 3) == [0, 1, 2, 3, 4, 0, 1, 2, 3]


def test_the_default_epoch_is_all_samples_over_the_mean_batch():
    parts = {"a": mf.Part(Numbers(100), weight=1, global_batch_size=2), "b": mf.Part(Numbers(403), weight=4)}
    assert len(mf.Loader(parts, global_batch_size=8)) == 100
    assert len(mf.Loader(Numbers(3), global_batch_size=8)) == 1


@pytest.mark.parametrize("mixing", MODES)
def test_a_far_step_of_a_huge_source_needs_no_memory(mixing):
    tracemalloc.start()
    parts = {"a": mf.Part(Numbers(10**9), weight=0.123456789), "b": mf.Part(Numbers(10**12), weight=1)}
    loader = mf.Loader(parts, global_batch_size=4096, mixing=mixing)
    loader.seek(10**9)
    draws, state = loader.draws(10**9), loader.state_dict()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 << 20
    assert len(set(zip(draws.source, draws.index))) == 4096
    drawn_of_a = json.loads(state["plan"])["cursors"]["a"][1][0]
    assert drawn_of_a / 4096e9 == pytest.approx(0.123456789 / 1.123456789, abs=2e-9)
