"""``seek``, ``set_weights`` and ``close`` against the threads that work ahead."""

import random
import threading
import time

import psutil
import pytest
from support import plain

import mixfeed as mf
from mixfeed import transforms as T
from mixfeed._base.host import CLOSE_SECONDS
from mixfeed._loader.device import Transfer

WRAPPERS = {
    "bare": lambda loader: loader,
    "prefetched": mf.prefetch,
    "generator": lambda loader: mf.prefetch(batch for batch in loader),
    "nested": lambda loader: mf.prefetch(mf.combine([mf.prefetch(loader, depth=1)]), depth=3),
}


def mixture(photos, **options):
    parts = {name: mf.Part(mf.sources.ImageFolder(photos), weight=1) for name in "ab"}
    return mf.Loader(parts, global_batch_size=2, transform=[T.RandomResizedCrop(8)], steps_per_epoch=10**6, **options)


def delay_transfers(monkeypatch, delay):
    """Call ``delay`` before each batch that a prefetch thread moves."""
    move = Transfer._move

    def slow_move(*arguments):
        if threading.current_thread().name == "mixfeed-prefetch":
            delay()
        return move(*arguments)

    monkeypatch.setattr(Transfer, "_move", slow_move)


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("device", [None, "cpu"])
@pytest.mark.parametrize("executor", ["threads", "processes"])
def test_any_run_of_changes_gives_the_batches_of_a_loader_that_works_nothing_ahead(
    photos, monkeypatch, executor, device, wrapper
):
    jitter, script = random.Random(0), random.Random(1)
    delay_transfers(monkeypatch, lambda: time.sleep(jitter.choice([0, 0, 0.004])))
    reference = mixture(photos, num_workers=0)
    expected = iter(reference)
    with mixture(photos, num_workers=2, prefetch=4, executor=executor, device=device) as loader:
        batches = iter(WRAPPERS[wrapper](loader))
        for _ in range(40):
            assert plain(next(batches)) == plain(next(expected))
            time.sleep(script.choice([0, 0.003]))
            action = script.choice(["seek", "seek", "set_weights", "set_weights", "close", None, None])
            arguments = {"seek": [script.randrange(1000)], "set_weights": [{"a": script.randrange(4)}]}.get(action, [])
            for target in (loader, reference) if action else ():
                getattr(target, action)(*arguments)
        batches.close()
        assert loader.state_dict() == reference.state_dict()


def slowly(rows):
    time.sleep(CLOSE_SECONDS + 0.4)
    return rows


class SlowToArrive(list):
    def __reduce__(self):
        return slowly, (list(self),)


@pytest.mark.parametrize("action", ["seek", "close"])
def test_a_thread_that_is_slower_than_any_wait_delivers_no_old_batch(action):
    def collate(rows):
        return SlowToArrive(rows) if rows == [2] else rows

    children = set(psutil.Process().children())
    part = mf.Part(range(9999), shuffle=False)
    with mf.Loader(part, global_batch_size=1, collate_fn=collate, num_workers=1, prefetch=3, device="cpu") as loader:
        batches = iter(loader)
        next(batches)
        time.sleep(0.2)
        if action == "close":
            loader.close()
        loader.seek(1000)
        for step, batch in zip(range(1000, 1008), batches):
            assert batch == [step]
            time.sleep(0.1)
    assert set(psutil.Process().children()) == children


@pytest.mark.parametrize("device", [None, "cpu"])
def test_a_close_from_another_thread_is_named_and_the_loader_goes_on(tmp_path, device):
    stall = tmp_path / "stall"
    stall.touch()

    def collate(rows):
        while stall.exists():
            time.sleep(0.01)
        return rows

    def close_once_started():
        while loader._pipeline._batches is None:
            time.sleep(0.01)
        loader.close()

    part = mf.Part(range(9), shuffle=False)
    with mf.Loader(part, global_batch_size=1, collate_fn=collate, num_workers=1, device=device) as loader:
        closer = threading.Thread(target=close_once_started)
        closer.start()
        with pytest.raises(mf.MixfeedError, match="Another thread closed"):
            next(iter(loader))
        stall.unlink()
        closer.join()
        assert next(iter(loader)) == [0]
