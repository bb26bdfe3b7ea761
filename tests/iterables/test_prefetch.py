"""Prefetching and devices. The CUDA cases skip without a GPU."""

import gc
import itertools
import random
import sys
import threading
import time
import weakref
from collections import namedtuple
from dataclasses import dataclass

import pytest
import torch
from support import Numbers, plain, python, take
from torch.utils.data import DataLoader

import mixfeed as mf
from mixfeed import transforms as T
from mixfeed.compat.dinov3 import CombinedDataLoader

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
Pair = namedtuple("Pair", "left right")


@dataclass(frozen=True)
class Record:
    value: torch.Tensor


def threads():
    return [thread for thread in threading.enumerate() if thread.name == "mixfeed-prefetch"]


@pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=needs_gpu)])
def test_nested_batches_move_whole(device):
    one = torch.ones(2)
    (batch,) = mf.prefetch([{"a": [one, Pair(one, "text")], "b": Record(one)}], device=device)
    assert {t.device.type for t in (batch["a"][0], batch["a"][1].left, batch["b"].value)} == {device}
    assert batch["a"][1].right == "text"


@devices
def test_an_error_surfaces_at_its_own_batch(device):
    def failing():
        yield from (torch.zeros(1), None, torch.ones(1))
        raise KeyError("batch 3")

    seen = []
    with pytest.raises(KeyError, match="batch 3"):
        for batch in mf.prefetch(failing(), depth=8, device=device):
            seen.append(batch)
    assert plain(seen) == plain([torch.zeros(1), None, torch.ones(1)])


def test_empty_and_abandoned_loops_leave_no_thread():
    before = threads()
    assert list(mf.prefetch([])) == []
    endless = mf.prefetch(iter(int, 1))
    for _ in range(20):
        assert next(iter(endless)) == 0
    assert threads() == before


def test_an_iterator_loses_no_batch_and_no_error_between_loops():
    def failing():
        yield from range(7)
        raise KeyError("batch 7")

    ahead = mf.prefetch(failing(), depth=3)
    seen = []
    with pytest.raises(KeyError, match="batch 7"):
        for _ in range(8):
            for batch in ahead:
                seen.append(batch)
                time.sleep(0.01)
                break
    assert seen == list(range(7))


class Counter:
    """Another library's loader with a state."""

    def __init__(self):
        self.last = -1

    def __iter__(self):
        while self.last < 11:
            self.last += 1
            yield self.last

    def state_dict(self):
        return {"last": self.last}

    def load_state_dict(self, state):
        self.last = state["last"]


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_state_is_that_of_the_batch_delivered_and_leaving_early_loses_nothing():
    counter = Counter()
    ahead = mf.prefetch(counter, depth=4)
    for _ in ahead:
        wait_until(lambda: counter.last == 4)
        assert (ahead.state_dict(), ahead.last) == ({"last": 0}, 0)
        break
    assert list(ahead) == list(range(1, 12))
    assert not hasattr(mf.prefetch([1]), "state_dict")


def test_with_depth_0_batches_are_moved_but_not_fetched_ahead():
    batches = iter(mf.prefetch(((torch.ones(1), threading.current_thread()) for _ in "ab"), depth=0, device="meta"))
    tensor, thread = next(batches)
    assert tensor.is_meta and thread is threading.current_thread()


@pytest.mark.parametrize("workers", [0, 1])
def test_a_loader_takes_the_depth_and_the_device_itself(photos, workers):
    def output(batch):
        return batch["image"], torch.zeros(1)

    before = threads()
    with mf.Loader(mf.sources.ImageFolder(photos), global_batch_size=2, num_workers=workers, output=output) as loader:
        take(loader, 1)
        assert mf.prefetch(loader, depth=3, device="meta") is loader
        assert all(tensor.is_meta for tensor in take(loader, 1)[0])
        (thread,) = set(threads()) - set(before)
        take(mf.prefetch(loader, depth=3, device="meta"), 1)  # as a trainer does in each epoch
        assert thread.is_alive() and loader.step == 3


def test_a_combine_has_each_of_its_loaders_read_ahead_and_resumes_exactly():
    def mixed(loaded):
        def load(rows):
            loaded.extend(rows)
            return torch.tensor(rows)

        return mf.combine([DataLoader(range(9), collate_fn=load), Counter(), counting(), iter(range(200, 300))])

    wanted = [int(batch) for batch in take(mixed([]), 40)]
    loaded = []
    before = set(threads())
    first = mixed(loaded)
    seen = take(first, 8) + take(mf.prefetch(first, depth=3), 8)
    wait_until(lambda: len(set(loaded)) == first.stats()["counts"]["0"] + 3)
    first.close()
    assert len(set(threads()) - before) == 1  # the mixfeed loader's, which lives as long as its workers
    seen += take(first, 4)
    second = mf.prefetch(mixed(loaded_on_resuming := []), depth=3)
    second.load_state_dict(first.state_dict())
    assert [int(batch) for batch in seen + take(second, 20)] == wanted
    assert loaded_on_resuming[0] == first.stats()["counts"]["0"]
    assert take(mf.prefetch(mf.combine([[torch.ones(1)]]), device="meta"), 1)[0].is_meta


class Noisy(Numbers):
    def __getitem__(self, index):
        time.sleep(0.002)
        return {"noise": random.random()}


NESTINGS = {
    "direct": lambda loader: loader,
    "combined": lambda loader: mf.combine([loader], steps_per_epoch=len(loader)),
    "generator": lambda loader: (batch for batch in loader),
    "peeked": lambda loader: map(loader.batch, range(len(loader))),
    "twice": lambda loader: mf.combine([mf.prefetch(loader)], steps_per_epoch=len(loader)),
}


@pytest.mark.parametrize("nesting", NESTINGS)
def test_inline_user_code_at_any_depth_leaves_the_trainer_s_generator_alone(nesting):
    inner, alone = (mf.Loader(Noisy(40), global_batch_size=4, num_workers=0) for _ in range(2))
    random.seed(0)
    batches, drawn = [], []
    for batch in mf.prefetch(NESTINGS[nesting](inner)):
        time.sleep(0.003)
        batches.append(batch)
        drawn.append(random.random())
    random.seed(0)
    assert drawn == [random.random() for _ in range(10)]
    assert plain(batches) == plain(list(alone))


def counting(**options):
    return mf.Loader(mf.Part(range(99), shuffle=False), global_batch_size=1, num_workers=1, **options)


def let_threads_run():
    time.sleep(0.05)


def test_a_seek_through_a_generator_counts_from_the_next_batch():
    loader = counting()
    batches = iter(mf.prefetch((int(batch) for batch in loader), depth=2))
    assert next(batches) == 0
    let_threads_run()
    loader.seek(50)
    assert [next(batches) for _ in range(3)] == [50, 51, 52]


def test_a_loader_that_a_wrapper_comes_to_late_is_not_run_ahead_either():
    loader = counting()
    ahead = mf.prefetch(itertools.chain([-2, -1], loader), depth=4)
    batches = iter(ahead)
    assert next(batches) == -2
    let_threads_run()
    assert loader.step == 0
    assert [int(next(batches)) for _ in range(3)] == [-1, 0, 1]
    let_threads_run()
    assert loader.step == 2
    batches.close()
    assert int(next(iter(ahead))) == 2


def test_a_loop_that_is_left_just_before_a_wrapped_loader_does_not_end_the_next_in_silence():
    is_near = threading.Event()

    def wrapper():
        yield from (-2, -1)
        is_near.set()
        yield from counting()

    ahead = mf.prefetch(wrapper(), depth=4)
    for _ in ahead:
        is_near.wait()
        break
    with pytest.raises(mf.MixfeedError, match="each loader by itself"):
        list(ahead)


@pytest.mark.parametrize("nesting", ["direct", "combined", "generator", "twice"])
def test_a_loader_s_own_step_and_state_are_those_of_the_batch_delivered(nesting):
    loader, alone = counting(), counting()
    take(alone, 2)
    batches = iter(mf.prefetch(NESTINGS[nesting](loader), depth=3))
    next(batches), next(batches)
    let_threads_run()
    assert (loader.step, loader.last, loader.state_dict()) == (2, alone.last, alone.state_dict())
    batches.close()
    assert int(next(iter(loader))) == 2


@pytest.mark.parametrize("wrap", [lambda mixed: mixed, lambda mixed: (batch for batch in mixed)])
@pytest.mark.parametrize("mix", [mf.combine, lambda loaders: CombinedDataLoader(zip(loaders, (1, 1)), 1)])
def test_a_mixture_s_own_state_is_that_of_the_batch_delivered(mix, wrap):
    loader = counting()
    mixed, alone = mix([loader, range(100, 200)]), mix([counting(), range(100, 200)])
    take(alone, 3)
    batches = iter(mf.prefetch(wrap(mixed), depth=6))
    for _ in range(3):
        next(batches)
    let_threads_run()
    assert mixed.state_dict() == alone.state_dict()
    batches.close()
    assert plain(take(mixed, 6)) == plain(take(alone, 6))


def test_a_forgotten_loader_with_a_device_is_freed():
    loader = counting(device="cpu")
    next(iter(mf.prefetch(loader)))
    reference = weakref.ref(loader)
    del loader
    gc.collect()
    assert reference() is None


def test_taking_a_batch_takes_no_lock_that_ctrl_c_could_leave_held():
    entered = []
    batches = iter(mf.prefetch(range(9)))
    next(batches)
    sys.setprofile(lambda frame, *_: entered.append(frame.f_code))
    next(batches)
    sys.setprofile(None)
    assert entered and threading.Condition.__enter__.__code__ not in entered


@pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=needs_gpu)])
def test_packed_and_sparse_tensors_move_and_rows_may_be_changed_one_by_one(device):
    packed = torch.nn.utils.rnn.pack_sequence([torch.ones(3), torch.ones(2)])
    rows = [torch.ones(1, 4), torch.ones(2, 4)]
    ((packed, sparse, rows),) = mf.prefetch([(packed, torch.eye(2).to_sparse(), rows)], device=device)
    assert packed.data.device.type == sparse.device.type == device and packed.batch_sizes.is_cpu
    weight = torch.ones(4, requires_grad=True, device=device)
    sum((row.div_(2) * weight).sum() for row in rows).backward()


@devices
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [[], [T.Views([[T.RandomResizedCrop(32)], [T.Resize(20)]])]])
def test_a_slow_consumer_on_the_device_sees_the_cpu_s_values(photos, device, dtype, shape):
    source, options = (
        mf.sources.ImageFolder(photos),
        {"global_batch_size": 8, "transform": [*shape, T.Normalize(dtype=dtype)]},
    )
    with mf.Loader(source, device=device, **options) as loader:
        assert loader._pipeline.task.assembly.convert_later
        batches = []
        for batch in itertools.chain.from_iterable([loader] * 4):
            time.sleep(0.03)  # the workers get as far ahead as they may, and would reuse any buffer let go too early
            batches.append(batch)
    assert batches[0]["label"].device.type == device
    assert plain(batches) == plain(take(mf.Loader(source, num_workers=0, **options), 12))


@needs_gpu
def test_a_batch_is_not_overwritten_while_the_gpu_still_reads_it():
    sums = []
    for batch in mf.prefetch((torch.full((1 << 20,), float(i)) for i in range(40)), device="cuda"):
        torch.cuda._sleep(10**7)
        sums.append(batch.mean())
    assert torch.stack(sums).tolist() == list(range(40))


@needs_gpu
def test_reserved_gpu_memory_is_flat_over_epochs():
    loader, reserved = mf.prefetch([torch.zeros(1 << 22)] * 4, device="cuda"), []
    for _ in range(40):
        assert sum(float(batch.sum()) for batch in loader) == 0
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[-1] <= reserved[9] + (32 << 20)


@pytest.mark.parametrize("executor", ["threads", "processes"])
def test_a_script_that_ends_inside_a_prefetched_loader_says_nothing(photos, executor):
    script = f"""
import mixfeed as mf
loader = mf.Loader(mf.sources.ImageFolder("{photos}"), global_batch_size=2, executor="{executor}", endless=True)
batches = iter(mf.prefetch(loader, device="cpu"))
next(batches)
"""
    assert not python("-c", script).stderr
