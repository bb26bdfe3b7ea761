"""Bad files, passing errors, and workers that die or hang."""

import errno
import gc
import os
import shutil
import signal
import threading
import time
import weakref

import psutil
import pytest
from support import Numbers, plain, rows, take

import mixfeed as mf
from mixfeed import transforms as T
from mixfeed._base import retry
from mixfeed._storage import files as _storage
from mixfeed.sources import ImageFolder

CHAIN = [T.RandomResizedCrop(16)]
BAD = {3: "class0/009.jpg", 9: "class1/004.jpg"}


@pytest.fixture
def copy(photos, tmp_path):
    return shutil.copytree(photos, tmp_path / "copy")


@pytest.fixture
def damaged(copy):
    """One file is empty and one is cut short, after their sizes were read."""
    source = ImageFolder(copy)
    source.sizes = source.sizes
    (copy / BAD[3]).write_bytes(b"")
    (copy / BAD[9]).write_bytes((copy / BAD[9]).read_bytes()[:-40])
    return source


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(retry, "FIRST_WAIT", 0.001)


class Troubled(Numbers):
    """Calls ``trouble`` before it gives sample 5."""

    def __getitem__(self, index):
        if index == 5:
            self.trouble()
        return super().__getitem__(index)


def in_order(trouble, **options):
    return mf.Loader(mf.Part(Troubled(12, trouble=trouble), shuffle=False), global_batch_size=2, **options)


def workers():
    return [child for child in psutil.Process().children() if "multiprocessing" not in " ".join(child.cmdline())]


@pytest.mark.parametrize("executor", ["threads", "processes"])
def test_a_bad_file_is_named_and_the_loader_stays_at_its_step(damaged, executor):
    options = {"global_batch_size": 2, "transform": CHAIN, "executor": executor, "num_workers": 2}
    with mf.Loader({"photos": mf.Part(damaged, shuffle=False)}, **options) as loader:
        for step, index, cause in ((1, 3, "is empty"), (1, 3, "is empty"), (4, 9, "truncated")):
            loader.seek(2 if step == 4 else loader.step)
            with pytest.raises(mf.SampleError, match=f"{BAD[index]}.*{cause}.*on_error='replace'") as caught:
                list(loader)
            assert (caught.value.source, caught.value.index, caught.value.step) == ("photos", index, step)
            assert loader.step == step


def test_substitutes_shift_no_other_draw_and_are_the_same_everywhere(damaged, photos, caplog):
    def make(source, **options):
        common = {"transform": CHAIN, "group_by_aspect": True, "on_error": "replace", "error_budget": 0.5}
        return mf.Loader(source, global_batch_size=4, **common, **options)

    wide = damaged.sizes[:, 1] > damaged.sizes[:, 0]
    with make(damaged, num_workers=2) as loader:
        batches, clean, replaced = take(loader, 18), take(make(ImageFolder(photos)), 18), 0
        for batch, wanted in zip(batches, clean):
            for row, (index, drawn) in enumerate(zip(batch["index"].tolist(), wanted["index"].tolist())):
                assert index not in BAD and wide[index] == wide[drawn]
                assert (rows(batch)[row] == rows(wanted)[row]) == (drawn not in BAD)
                replaced += drawn in BAD
        assert loader.last.index.tolist() == batches[-1]["index"].tolist()
        assert loader.stats()["replacements"] == {"default": replaced} and replaced > 3
    assert caplog.text.count("replaces it") >= replaced and BAD[9] in caplog.text
    ranks = [take(make(damaged, rank=rank, world_size=2, executor="processes"), 18) for rank in (0, 1)]
    assert [rows(first) + rows(second) for first, second in zip(*ranks)] == [*map(rows, batches)]


def test_too_many_bad_files_raise(damaged):
    loader = mf.Loader(damaged, global_batch_size=4, transform=CHAIN, on_error="replace")
    with pytest.raises(mf.SampleError, match=r"1[12] bad samples.*error_budget=0\.01"):
        take(loader, 100)
    assert loader.stats()["steps"] == loader.step


def test_a_source_that_is_all_bad_raises(copy):
    for file in copy.glob("*/*"):
        file.write_bytes(b"?")
    with pytest.raises(mf.SampleError, match="No substitute"):
        take(mf.Loader(ImageFolder(copy), global_batch_size=2, on_error="replace"), 1)


def test_in_evaluation_a_bad_row_is_not_valid(damaged):
    loader = mf.EvalLoader(damaged, global_batch_size=5, transform=CHAIN, on_error="replace")
    assert [i for batch in loader for i in batch["index"][batch["valid"]].tolist()] == sorted({*range(24)} - {*BAD})


@pytest.mark.parametrize("failures", [3, 99])
def test_io_errors_are_retried_then_raised_and_never_replaced(photos, monkeypatch, quick_retries, failures):
    loader = mf.Loader(ImageFolder(photos), global_batch_size=2, transform=CHAIN, on_error="replace")
    expected, real, left = plain(loader.batch(0)), os.preadv, list(range(failures))

    def failing(*arguments):
        if left:
            raise OSError(errno.EIO, f"Input/output error {left.pop()}")
        return real(*arguments)

    monkeypatch.setattr(os, "preadv", failing)
    if failures == 3:
        assert plain(loader.batch(0)) == expected and not left
    else:
        with pytest.raises(mf.SampleError, match="Input/output error"):
            loader.batch(0)


def count_works():
    return sum(type(found).__name__ == "Work" for found in gc.get_objects())


def test_a_replaced_sample_leaves_no_batch_for_the_collector(damaged):
    loader = mf.Loader(damaged, global_batch_size=24, transform=CHAIN, on_error="replace")
    loader.batch(0)
    gc.collect()
    before = count_works()
    gc.disable()
    try:
        image = weakref.ref(loader.batch(1)["image"])
        assert image() is None
        assert count_works() == before
    finally:
        gc.enable()


def test_a_bug_is_never_taken_for_a_bad_file(photos):
    def buggy(sample):
        raise OSError("image file is truncated")

    with pytest.raises(mf.SampleError, match="failed with OSError"):
        mf.Loader(ImageFolder(photos), global_batch_size=2, transform=[buggy], on_error="replace").batch(0)
    with pytest.raises(mf.SampleError, match="TypeError"):
        in_order(lambda: None + 1, on_error="replace").batch(2)


def test_a_dataset_s_failure_is_replaced_only_if_it_repeats():
    once = iter(["x"])
    assert in_order(lambda: int(next(once, "0")), on_error="replace").batch(2)["number"].tolist() == [4, 5]
    assert 5 not in in_order(lambda: int("x"), on_error="replace").batch(2)["number"]


def test_killed_workers_change_no_batch(photos, caplog):
    options, before = {"global_batch_size": 4, "transform": CHAIN, "num_workers": 2}, workers()
    with mf.Loader(ImageFolder(photos), executor="processes", multiprocessing_context="fork", **options) as loader:
        batches = take(loader, 2)
        for number in range(5):
            [worker for worker in workers() if worker not in before][number % 2].kill()
            batches += take(loader, 8)
    assert plain(batches) == plain(take(mf.Loader(ImageFolder(photos), **options), 42))
    assert caplog.text.count("died (SIGKILL") == 5


@pytest.mark.parametrize("deaths", [2, 3])
def test_a_sample_that_kills_its_worker_three_times_is_named(tmp_path, deaths):
    def die():
        if (so_far := len(list(tmp_path.iterdir()))) < deaths:
            (tmp_path / str(so_far)).touch()
            os.kill(os.getpid(), signal.SIGKILL)

    with in_order(die, num_workers=2, multiprocessing_context="fork") as loader:
        if deaths == 3:
            with pytest.raises(mf.SampleError, match=r"Sample 5 .* step 2, killed its worker 3 times"):
                list(loader)
            assert loader.step == 2
        assert [n for batch in loader for n in batch["number"].tolist()][-8:] == list(range(4, 12))


def test_past_the_timeout_a_stuck_sample_is_an_error_and_the_run_can_go_on():
    with in_order(lambda: time.sleep(600), num_workers=2, timeout=2, multiprocessing_context="fork") as loader:
        with pytest.raises(mf.SampleError, match=r"Sample 5 .* timeout=2 s"):
            list(loader)
        loader.seek(loader.step + 1)
        assert [n for batch in loader for n in batch["number"].tolist()] == list(range(6, 12))


@pytest.mark.parametrize("options", [{"num_workers": 0}, {"executor": "threads"}, {"multiprocessing_context": "fork"}])
def test_a_stuck_read_is_named_in_a_warning(copy, tmp_path, monkeypatch, caplog, options):
    read = _storage.LocalDisk.read

    def stuck(disk, extent, **options):
        while extent.path.endswith(BAD[3]) and not (tmp_path / "go").exists():
            time.sleep(0.01)
        return read(disk, extent, **options)

    def release_once_named():
        deadline = time.monotonic() + 60
        while BAD[3] not in caplog.text and time.monotonic() < deadline:
            time.sleep(0.01)
        (tmp_path / "go").touch()

    source = ImageFolder(copy)
    monkeypatch.setattr(_storage.LocalDisk, "read", stuck)
    (releaser := threading.Thread(target=release_once_named)).start()
    assert len(list(mf.EvalLoader(source, global_batch_size=4, warn_after=0.3, **options))) == 6
    releaser.join()
    assert caplog.text.count(f"{BAD[3]}), drawn at step 0, has been loading") == 1
