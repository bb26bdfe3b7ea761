"""The error budget on many ranks, runs, and what a change keeps."""

import cProfile
import pstats

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import Numbers, drawn, picture, save, take

import mixfeed as mf
from mixfeed._loader.base import is_beyond_chance
from mixfeed._loader.pipeline import Pipeline

RANKS, ROWS = 1024, 64


def first_alarm(bad_share, steps):
    """The first step at which any rank raises, under a budget of 1%. Of all ranks, the one with most bad rows would."""
    rng = np.random.default_rng(0)
    counts = np.zeros(RANKS, np.int64)
    for first in range(0, steps, 1000):
        totals = counts + rng.binomial(ROWS, bad_share, (min(1000, steps), RANKS)).cumsum(axis=0)
        counts = totals[-1]
        for step, most in enumerate(totals.max(axis=1).tolist(), first + 1):
            if most > 10 and is_beyond_chance(most, step * ROWS, 0.01, RANKS):
                return step
    return None


def test_a_thousand_ranks_raise_no_false_alarm_and_miss_no_true_one():
    assert first_alarm(0.005, 100_000) is None
    assert first_alarm(0.02, 200) is not None


class Damaged(Numbers):
    def __getitem__(self, index):
        if index % self.every == 0:
            raise ValueError("damaged")
        return index


def test_a_loader_holds_its_source_to_the_budget():
    def make(every):
        options = {"rank": 0, "world_size": RANKS, "on_error": "replace", "num_workers": 0}
        return mf.Loader(Damaged(10**8, every=every), global_batch_size=RANKS * ROWS, **options)

    unlucky = make(100)
    take(unlucky, 100)
    assert unlucky.stats()["replacements"]["default"] > 40
    with pytest.raises(mf.SampleError, match="over error_budget"):
        take(make(50), 200)


@given(st.integers(1, 90), st.integers(2, 12), st.integers(0, 3))
def test_a_pass_in_runs_holds_every_sample_once(length, runs, number):
    loader = mf.Loader(mf.Part(range(length), shuffle_runs=runs), global_batch_size=length)
    order = loader.draws(number).index
    assert sorted(order) == list(range(length))
    assert (np.diff(order) % length != 1).sum() <= length // runs


def test_runs_are_shuffled_saved_and_warned_of(photos, caplog):
    loader = mf.Loader(mf.Part(range(800), shuffle_runs=8), global_batch_size=800)
    assert (np.diff(loader.draws(0).index) != 1).sum() > 90 and loader.draws(0) != loader.draws(1)
    with pytest.raises(mf.StateError, match="runs"):
        mf.Loader(range(800), global_batch_size=800).load_state_dict(loader.state_dict())
    mf.Loader(mf.Part(mf.sources.ImageFolder(photos), shuffle_runs=4), global_batch_size=8)
    assert "sorted by class" in caplog.text


def test_planning_takes_calls_in_proportion_to_the_parts():
    def calls(count):
        with cProfile.Profile() as profile:
            loader = mf.Loader({f"p{i}": range(1000 + 7 * i) for i in range(count)}, global_batch_size=8)
            loader.seek(10)
            loader.set_weights({"p0": 3})
            loader.state_dict()
        return pstats.Stats(profile).total_calls

    assert calls(1000) < 12 * calls(100)


@pytest.mark.parametrize("device", [None, "cpu"])
def test_set_weights_keeps_the_work_ahead_that_still_holds(monkeypatch, device):
    starts = []
    start = Pipeline._start
    monkeypatch.setattr(Pipeline, "_start", lambda *given: starts.append(1) or start(*given))
    parts = {name: mf.Part(Numbers(100), weight=1) for name in "ab"}
    with mf.Loader(parts, global_batch_size=4, num_workers=1, device=device) as loader:
        for weight in (1, 1, 1, 0):
            loader.set_weights({"a": weight})
            for batch in take(loader, 1 if weight else 9):
                assert weight or batch["source"] == ["b"] * 4
    assert len(starts) == 2


def test_changes_keep_set_weights_and_tell_of_a_new_seed(caplog):
    def make(seed=0, **sizes):
        return mf.Loader({name: range(size) for name, size in sizes.items()}, global_batch_size=4, seed=seed)

    loader = make(a=100, b=100, c=100)
    loader.seek(10)
    loader.set_weights({"b": 0})
    grown = make(b=101, c=200)
    grown.load_state_dict(loader.state_dict(), allow_changes=True)
    assert {name for name, _ in drawn(grown, range(10, 60))} == {"c"} and not caplog.text
    reseeded = make(seed=1, a=100, b=100, d=100)
    reseeded.load_state_dict(loader.state_dict(), allow_changes=True)
    assert {name for name, _ in drawn(reseeded, range(10, 60))} == {"a", "d"}
    assert "shuffled anew" in caplog.text


@pytest.mark.parametrize("options", [{"reduce_zero_label": True}, {"ignore_index": 7}, {"channel": "red"}])
def test_a_masks_labels_belong_to_its_source(tmp_path, options):
    save(tmp_path / "a.jpg", picture(8, 8))
    save(tmp_path / "a.png", np.ones((8, 8), np.uint8))
    plain, changed = (mf.sources.MaskFolder(tmp_path, tmp_path, **own) for own in ({}, options))
    state = mf.Loader(plain, global_batch_size=1).state_dict()
    with pytest.raises(mf.StateError, match="labels"):
        mf.Loader(changed, global_batch_size=1).load_state_dict(state)
    released = state | {"plan": state["plan"].replace(plain.identity, plain._index.facts["identity"])}
    mf.Loader(changed, global_batch_size=1).load_state_dict(released)
