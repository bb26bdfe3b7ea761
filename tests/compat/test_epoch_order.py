from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mixfeed.compat._schedules import EpochOrder, EpochSchedule, Sharding

keys = st.integers(0, 2**64 - 1)


@given(st.integers(1, 40), st.integers(1, 4), keys)
def test_an_epoch_is_whole_passes_and_its_padding_repeats_its_start(length, passes, key):
    draws = length * passes
    samples = list(EpochOrder(length, draws, key).each_sample(range(2 * draws)))
    assert all(sorted(samples[start : start + length]) == list(range(length)) for start in range(0, draws, length))
    assert samples[draws:] == samples[:draws]


@given(st.lists(st.integers(0, 9), min_size=1, max_size=40), st.integers(1, 200), keys)
def test_classes_and_their_samples_come_equally_often_within_one(labels, draws, key):
    drawn = Counter(EpochOrder(len(labels), draws, key, labels=np.array(labels)).each_sample(range(draws)))
    classes = [[drawn[sample] for sample, label in enumerate(labels) if label == wanted] for wanted in set(labels)]
    assert np.ptp([sum(counts) for counts in classes]) <= 1
    assert all(np.ptp(counts) <= 1 for counts in classes)


world_sizes = st.sampled_from([1, 2, 3, 4, 6])


@given(world_sizes, world_sizes, st.integers(0, 4), keys)
def test_a_dealt_step_has_the_same_samples_and_augmentation_on_any_world_size(began_on, goes_on_with, step, key):
    def rows(dealt_to, world_size):
        order = EpochOrder(25, 60, key)
        sharding = Sharding(world_size=dealt_to, batch_size=12 // dealt_to)
        shards = [range(rank, 60, dealt_to) for rank in range(dealt_to)]
        found = []
        for rank in range(world_size):
            job = EpochSchedule(order, sharding, shards, steps=5, key=key, rank=rank, world_size=world_size).job(step)
            found += zip(job.sample.tolist(), job.key.tolist())
        return sorted(found)

    alone = rows(dealt_to=1, world_size=1)
    assert len(alone) == 12
    assert rows(began_on, goes_on_with) == alone
