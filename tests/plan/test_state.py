"""Checkpoints, and the stored files that pin order and format for every release."""

import io
import json
import re
import shutil

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, Numbers, drawn, plain, take

import mixfeed as mf

GOLDEN = ROOT / "tests/golden"
MODES = ["per_step", "per_rank", "per_sample"]


def pinned(mixing, grouped=True, **options):
    """Uses every option that decides order. The golden files depend on it, so it never changes."""

    def source(length):
        sizes = [(10 + i * 7 % 9, 10 + i * 5 % 11) for i in range(length)]
        return Numbers(length, sizes=sizes, labels=[[i % 2, 2 + i % 13 // 12] for i in range(length)])

    parts = {
        "plain": mf.Part(source(101), weight={0: 2, 9: 0.7}),
        "repeated": mf.Part(source(37), weight=1, repeat_threshold=0.4, alone=True, global_batch_size=4),
        "balanced": mf.Part(source(29), weight={3: 1.5}, balance_classes=True),
        "weighted": mf.Part(source(11), weight=1 / 3, sample_weights=range(11), replacement=True),
        "ordered ü": mf.Part(source(7), weight=0.4, shuffle=False),
    }
    options = {"global_batch_size": 8, "seed": 5, "num_workers": 0, "steps_per_epoch": 6, **options}
    return mf.Loader(parts, mixing=mixing, group_by_aspect=grouped and [0.8, 1.0], **options)


def spelt(loader, steps):
    return [" ".join(f"{name[0]}{index}" for name, index in drawn(loader, [step])) for step in steps]


def orders():
    steps = [*range(24), 10**9]
    found = {
        f"{m}, grouped={g}": spelt(pinned(m, g, rank=1, world_size=2), steps) for m in MODES for g in (False, True)
    }
    heated = mf.Loader({"a": Numbers(10**9), "b": Numbers(12345)}, global_batch_size=2, temperature=7.5)
    return {**found, "temperature": spelt(heated, steps)}


def test_the_order_is_the_golden_one():
    assert orders() == json.loads((GOLDEN / "order.json").read_text())


@pytest.mark.parametrize("mixing", MODES)
def test_a_stored_state_of_format_1_goes_on_with_the_same_samples(mixing):
    stored = json.loads((GOLDEN / "state-1.json").read_text())[mixing]
    loader = pinned(mixing, rank=0, world_size=2)
    loader.load_state_dict(stored["state"])
    # The one thing that is saved otherwise: those releases gave a user's dataset no identity.
    saved = loader.state_dict()
    assert saved | {"plan": re.sub(r'"identity":"\w+"', '"identity":""', saved["plan"])} == stored["state"]
    assert spelt(loader, range(loader.step, loader.step + 12)) == stored["next"]


def test_built_in_sources_keep_the_identities_that_stored_states_know(photos, scenes):
    parts = {"folder": mf.sources.ImageFolder(photos), "coco": mf.sources.Coco(scenes)}
    loader = mf.Loader(parts, global_batch_size=4, group_by_aspect=True)
    stored = json.loads((GOLDEN / "state-1.json").read_text())["sources"]
    loader.load_state_dict(stored["state"])
    assert spelt(loader, range(loader.step, loader.step + 12)) == stored["next"]


@given(st.sampled_from(MODES), st.integers(0, 25), st.booleans())
def test_a_resumed_run_is_the_unbroken_one(mixing, stop, reweighted):
    unbroken = pinned(mixing)
    take(unbroken, stop)
    if reweighted:
        unbroken.set_weights({"plain": 9})
    torch.save(unbroken.state_dict(), file := io.BytesIO())
    assert len(file.getvalue()) < 4096
    resumed = pinned(mixing)
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert resumed.step == stop
    assert plain(take(resumed, 10)) == plain(take(unbroken, 10))


def two(a=None, b=None, length=20, **options):
    parts = {"a": mf.Part(Numbers(length), **{"weight": 1, **(a or {})}), "b": mf.Part(Numbers(500), weight=1)}
    return mf.Loader({**parts, **(b or {})}, **{"global_batch_size": 4, "num_workers": 0, **options})


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"mixing": "per_sample"}, "mixing was 'per_step'"),
        ({"weight_unit": "batches"}, "weight_unit"),
        ({"global_batch_size": 8}, "global_batch_size of part 'a' was 4 and is now 8"),
        ({"length": 21}, "length of part 'a' was 20 and is now 21"),
        ({"a": {"weight": 2}}, "weight of part 'a'"),
        ({"a": {"shuffle": False}}, "sampling .* of part 'a'"),
        ({"b": {"c": mf.Part(Numbers(3), weight=1)}}, "part 'c' is new"),
    ],
)
def test_a_change_to_the_order_is_named(change, words):
    with pytest.raises(mf.StateError, match=f"{words}.*allow_changes=True"):
        two(**change).load_state_dict(two().state_dict())


def test_with_allow_changes_each_unchanged_source_goes_on():
    before = two()
    seen = [i for batch in take(before, 20) if batch["source"][0] == "b" for i in batch["index"].tolist()]
    after = two(length=33, global_batch_size=6, b={"c": mf.Part(Numbers(3), weight=1)})
    after.load_state_dict(before.state_dict(), allow_changes=True)
    seen += [i for batch in take(after, 20) if batch["source"][0] == "b" for i in batch["index"].tolist()]
    assert seen == mf.Loader({"b": Numbers(500)}, global_batch_size=len(seen)).draws(0).index.tolist()

    again = two(length=33, global_batch_size=6, b={"c": mf.Part(Numbers(3), weight=1)})
    again.load_state_dict(after.state_dict())
    assert plain(take(again, 5)) == plain(take(after, 5))
    with pytest.raises(mf.StateError, match="before step 20"):
        again.seek(3)


def test_a_source_may_move_but_not_change_its_labels(photos, tmp_path):
    def loader(root):
        return mf.Loader(mf.sources.ImageFolder(root), global_batch_size=2)

    state, moved = loader(photos).state_dict(), shutil.copytree(photos, tmp_path / "moved", copy_function=shutil.copy)
    loader(moved).load_state_dict(state)
    (moved / "class0/000.jpg").rename(moved / "class1/000.jpg")
    with pytest.raises(mf.StateError, match="ids or labels of part 'default'"):
        loader(moved).load_state_dict(state)


@pytest.mark.parametrize(
    "state", [{}, None, {"version": 1, "step": -1, "plan": "{}"}, {"version": 1, "step": 0, "plan": "["}]
)
def test_what_is_not_a_state_is_refused(state):
    with pytest.raises(mf.StateError, match="not a state"):
        two().load_state_dict(state)


def test_a_state_from_a_newer_release_says_so():
    with pytest.raises(mf.StateError, match="newer mixfeed"):
        two().load_state_dict({**two().state_dict(), "version": 3})
