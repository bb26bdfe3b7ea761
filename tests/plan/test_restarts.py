"""What ``allow_changes=True`` does with the parts that have changed, and with weights that were set."""

import numpy as np
import pytest

import mixfeed as mf


def loader(parts, **options):
    return mf.Loader(parts, global_batch_size=10, num_workers=0, **options)


def taken_over(earlier, later, step):
    earlier.seek(step)
    later.load_state_dict(earlier.state_dict(), allow_changes=True)
    return later


def indices(loader, steps):
    return np.concatenate([loader.draws(step).index for step in steps]).tolist()


class Noise:
    def __init__(self, length):
        self.length = length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return np.random.random()


@pytest.mark.parametrize("options", [{}, {"replacement": True}, {"shuffle_runs": 4}, {"repeats": 2}])
def test_a_restarted_part_has_a_new_order_and_new_random_numbers(options):
    current = loader(mf.Part(Noise(1000), **options))
    openings, numbers = [], []
    for round in range(6):
        steps = range(5 * round, 5 * round + 5)
        openings.append(set(indices(current, steps)))
        numbers += [number for step in steps for number in current.batch(step).tolist()]
        current = taken_over(current, loader(mf.Part(Noise(1001 + round), **options)), steps.stop)
    assert len(set().union(*openings)) > 0.75 * sum(map(len, openings))
    assert len(set(numbers)) == len(numbers)


def test_a_restarted_part_begins_a_whole_pass_and_resumes_exactly():
    later = taken_over(loader(range(70)), loader(range(90)), 3)
    assert sorted(indices(later, range(3, 12))) == list(range(90))
    later.seek(8)
    again = loader(range(90))
    again.load_state_dict(later.state_dict())
    assert indices(again, range(8, 30)) == indices(later, range(8, 30))


def test_set_weights_outlive_a_new_part_which_keeps_its_own_stages():
    parts = {"good": mf.Part(range(99), weight=1), "spoilt": mf.Part(range(99), weight=1)}
    first = loader(parts)
    first.set_weights({"spoilt": 0, "good": 3})
    later = taken_over(first, loader(parts | {"new": mf.Part(range(99), weight={0: 1, 50: 0})}), 10)
    sources = [later.draws(step).source[0] for step in range(10, 90)]
    assert sorted(sources[:40]) == ["good"] * 30 + ["new"] * 10
    assert set(sources[40:]) == {"good"}


def test_a_size_is_not_compared_with_weights_that_were_set():
    first = loader({"a": range(99), "b": range(99)})
    first.set_weights({"a": 0.3, "b": 0.7})
    with pytest.raises(mf.StateError, match="Give every part a weight"):
        taken_over(first, loader({"a": range(99), "b": range(99), "new": range(99)}), 10)


def test_a_datasets_own_targets_tell_that_it_is_in_another_order():
    class Tagged(list):
        targets = property(list)

    state = loader(Tagged(range(20))).state_dict()
    loader(Tagged(range(20))).load_state_dict(state)
    with pytest.raises(mf.StateError, match="ids or labels"):
        loader(Tagged(range(20)[::-1])).load_state_dict(state)
