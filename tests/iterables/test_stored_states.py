"""States of ``combine`` and ``prefetch`` that release 0.1.0 saved. The golden file never changes."""

import itertools
import json

import pytest
from support import ROOT, Numbers, take

import mixfeed as mf

GOLDEN = ROOT / "tests/golden/iterables-1.json"


def loader(name, length, size):
    return mf.Loader({name: Numbers(length)}, global_batch_size=size, seed=3, num_workers=1)


def combined(**options):
    listed = [{"number": list(range(first, first + 3))} for first in range(0, 15, 3)]
    loaders = {"a": loader("a", 23, 4), "b": loader("b", 50, 3)}
    if "batch_size" not in options:  # rows can be mixed only among batches of one layout
        loaders["listed"] = listed
    return mf.combine(loaders, [2, 1, 0.7][: len(loaders)], seed=5, **options)


CASES = {
    "combine per_step": combined,
    "combine per_rank": lambda: combined(mixing="per_rank", rank=1, world_size=3),
    "combine per_sample": lambda: combined(mixing="per_sample", batch_size=5),
    "combine in epochs": lambda: combined(steps_per_epoch=7),
    "prefetch of a loader": lambda: mf.prefetch(loader("a", 23, 4), depth=3),
    "prefetch of combine": lambda: mf.prefetch(combined(mixing="per_sample", batch_size=5), depth=3),
    "combine of prefetch": lambda: mf.combine([mf.prefetch(loader("a", 23, 4)), loader("b", 50, 3)], [3, 2]),
}


def samples(batches):
    return [" ".join([*batch.get("source", ["listed"]), *(str(int(n)) for n in batch["number"])]) for batch in batches]


def record(case):
    """The state in the middle of a loop, after 17 batches, and the 20 batches that follow."""
    iterable = CASES[case]()
    batches = itertools.chain.from_iterable(itertools.repeat(iterable))
    list(itertools.islice(batches, 17))
    return {"state": iterable.state_dict(), "next": samples(itertools.islice(batches, 20))}


@pytest.mark.parametrize("case", CASES)
def test_a_stored_state_goes_on_with_the_same_samples(case):
    stored = json.loads(GOLDEN.read_text())[case]
    resumed = CASES[case]()
    resumed.load_state_dict(stored["state"])
    assert resumed.state_dict() == stored["state"]
    assert samples(take(resumed, 20)) == stored["next"]
    assert record(case) == stored
