"""Mixing ready-made loaders."""

from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import Numbers, plain, take
from torch.utils.data import DataLoader, DistributedSampler

import mixfeed as mf


def children():
    sizes = {"a": (23, 4), "b": (50, 3)}
    return {
        n: mf.Loader({n: Numbers(length)}, global_batch_size=size, num_workers=0) for n, (length, size) in sizes.items()
    }


@given(
    st.lists(st.floats(0.1, 9), min_size=1, max_size=5), st.integers(0, 99), st.sampled_from(["per_step", "per_rank"])
)
def test_shares_are_exact_and_ranks_agree_only_per_step(weights, seed, mixing):
    loaders = [[number] for number in range(len(weights))]
    ranks = [take(mf.combine(loaders, weights, mixing=mixing, seed=seed, rank=r, world_size=2), 100) for r in (0, 1)]
    counts = Counter(ranks[0] if mixing == "per_step" else ranks[0] + ranks[1])
    assert all(abs(counts[n] - counts.total() * w / sum(weights)) <= 4 for n, w in enumerate(weights))
    assert (ranks[0] == ranks[1]) == (mixing == "per_step") or max(weights) > 0.9 * sum(weights)


def test_mixed_batches_take_every_row_once_in_exact_shares():
    loaders = {n: DataLoader([(torch.tensor([i]), n) for i in range(99)], size) for n, size in (("a", 7), ("b", 3))}
    batches = take(mf.combine(loaders, {"a": 1, "b": 4}, mixing="per_sample", batch_size=10), 12)
    assert all(names == ["a"] * 2 + ["b"] * 8 for _, names in batches)
    assert torch.cat([numbers[2:, 0] for numbers, _ in batches]).tolist() == list(range(96))


@given(st.integers(0, 30), st.sampled_from([{}, {"mixing": "per_rank"}, {"mixing": "per_sample", "batch_size": 5}]))
def test_state_includes_the_children_s(stop, options):
    unbroken, resumed = (mf.combine(children(), [2, 1], **options) for _ in range(2))
    take(unbroken, stop)
    resumed.load_state_dict(unbroken.state_dict())
    assert plain(take(resumed, 15)) == plain(take(unbroken, 15))
    assert resumed.state_dict()["step"] == stop + 15


def test_a_child_that_ends_starts_again_in_a_new_order():
    loader = DataLoader(range(20), 20, sampler=DistributedSampler(range(20), 1, 0))
    passes = [batch.tolist() for batch in mf.combine([loader], steps_per_epoch=3)]
    assert len(set(map(tuple, passes))) == 3


def test_with_stop_the_loop_ends_and_the_failed_pick_is_not_counted():
    combined = mf.combine({"short": "ab", "long": range(99)}, on_end="stop")
    seen = list(combined)
    assert [item for item in seen if isinstance(item, str)] == ["a", "b"]
    assert combined.stats()["counts"] == {"short": 2, "long": len(seen) - 2}
    assert next(iter(combined)) == "a"


def test_a_loader_that_failed_goes_on_at_the_same_step():
    class FailsOnce(Numbers):
        def __getitem__(self, index):
            if index == 2 and not failed:
                failed.append(index)
                raise KeyError(index)
            return index

    failed = []
    combined = mf.combine([mf.Loader(mf.Part(FailsOnce(5), shuffle=False), global_batch_size=1, num_workers=0)])
    with pytest.raises(mf.SampleError):
        take(combined, 3)
    assert [int(batch) for batch in take(combined, 5)] == [2, 3, 4, 0, 1]


STATELESS = {
    "shuffled": lambda: DataLoader(range(10), 2, sampler=DistributedSampler(range(10), 1, 0)),
    "unbatched": lambda: DataLoader(range(5), None),
    "keys": lambda: dict.fromkeys(range(5)),
    "iterator": lambda: iter(range(99)),
}


@pytest.mark.parametrize("kind", STATELESS)
@pytest.mark.parametrize("stop", [3, 5, 7])
def test_a_child_without_state_goes_on_where_it_was(kind, stop):
    unbroken, resumed = (mf.combine([STATELESS[kind]()]) for _ in range(2))
    take(unbroken, stop)
    resumed.load_state_dict(unbroken.state_dict())
    assert plain(take(resumed, 9)) == plain(take(unbroken, 9))


def test_a_resumed_dataloader_loads_nothing_that_it_skips():
    loaded = []
    combined = mf.combine([DataLoader(range(9), collate_fn=loaded.extend)])
    take(combined, 4)
    combined.load_state_dict(combined.state_dict())
    take(combined, 1)
    assert loaded == [0, 1, 2, 3, 4]


def test_an_iterator_cannot_be_sent_back():
    combined = mf.combine([iter(range(9))])
    state = combined.state_dict()
    take(combined, 2)
    combined.load_state_dict(state)
    with pytest.raises(mf.StateError, match="cannot go back 2 batches"):
        take(combined, 1)


@pytest.mark.parametrize(
    ("act", "words"),
    [
        (lambda: take(mf.combine([[]]), 1), "gives no batches"),
        (lambda: take(mf.combine([iter([1])]), 2), "cannot start again"),
        (lambda: mf.combine([[1], [2]], [1]), "one weight for each"),
        (lambda: mf.combine({"a": [1]}, {"b": 1}), "a weight for each"),
        (lambda: mf.combine([[1]], mixing="per_sample"), "batch_size"),
        (lambda: mf.combine([[1]], mixing="per_sample", batch_size=0), "batch_size must be at least 1"),
        (lambda: mf.combine([[1]], seed=1).load_state_dict(mf.combine([[1]]).state_dict()), "seed was 0"),
        (lambda: take(mf.combine([[{"x": [1]}], [{"y": [1]}]], mixing="per_sample", batch_size=2), 1), "keys"),
    ],
)
def test_misuse_is_named(act, words):
    with pytest.raises(mf.MixfeedError, match=words):
        act()


def test_a_set_is_not_a_loader():
    with pytest.raises(mf.MixfeedError, match="is a set"):
        mf.combine({"a": {"x", "y"}})
