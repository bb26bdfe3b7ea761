"""The way to a device, against the stand-in for CUDA and torch's meta device."""

import sys
import threading

import numpy as np
import pytest
import torch
from support import ROOT, picture, python, save

import mixfeed as mf
from mixfeed import transforms as T

sys.path.append(str(ROOT / "scripts"))
from stand_in_cuda import StandIn

needs_no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="the stand-in replaces CUDA")


def test_gpu_check_passes():
    report = python(ROOT / "scripts/gpu_check.py", warm=True).stdout
    assert report.count(": yes") >= 3 and report.count("images a second") == 3


@needs_no_gpu
def test_the_thread_has_the_callers_device_and_one_core():
    threads = torch.get_num_threads()
    with StandIn(device=3):
        seen = mf.prefetch(((torch.cuda.current_device(), torch.get_num_threads()) for _ in "a"), device="cuda")
        assert list(seen) == [(3, 1)]
    later = []
    (thread := threading.Thread(target=lambda: later.append(torch.get_num_threads()))).start()
    thread.join()
    assert later == [threads] == [torch.get_num_threads()]


@needs_no_gpu
def test_a_column_is_one_copy_and_masks_cross_as_bytes(scenes, tmp_path):
    save(tmp_path / "a.jpg", picture(64, 64))
    save(tmp_path / "a.png", np.eye(64, dtype=np.uint8))
    with StandIn() as cuda:
        batch = mf.Loader(mf.sources.Coco(scenes, keypoints=True), global_batch_size=12, device="cuda").batch(0)
        assert len(cuda.copies) == len(batch.keys() - {"id", "source"})
        batch = mf.Loader(mf.sources.MaskFolder(tmp_path, tmp_path), global_batch_size=2, device="cuda").batch(0)
    assert 2 * 64 * 64 in cuda.copies and 2 * 64 * 64 * 8 not in cuda.copies
    assert batch["mask"].dtype == torch.int64 and torch.equal(batch["mask"][1], torch.eye(64).long())


def test_objects_are_moved_on_the_loops_own_thread():
    class Boxes:
        def to(self, device):
            return device.type, threading.current_thread()

    class Pinnable:
        def __init__(self):
            self.images = torch.zeros(2)

        def pin_memory(self):
            return self

    [(boxes, pinnable)] = mf.prefetch([(Boxes(), Pinnable())], device="meta")
    assert boxes == ("meta", threading.current_thread()) and pinnable.images.is_meta


def test_to_torchvision_reads_nothing_from_the_device(scenes):
    images, _ = mf.to_torchvision(mf.Loader(mf.sources.Coco(scenes), global_batch_size=12, device="meta").batch(0))
    assert images[0].is_meta and {tuple(image.shape) for image in images} == {(3, 48, 64), (3, 64, 48)}


@pytest.mark.parametrize("workers", [0, 1])
def test_a_default_device_does_not_reach_loading(workers):
    class Made:
        def __len__(self):
            return 2

        def __getitem__(self, index):
            return torch.ones(3, 8, 8, dtype=torch.uint8), index

    chain = [T.Normalize(dtype="bf16")]
    with torch.device("meta"), mf.Loader(Made(), global_batch_size=2, transform=chain, num_workers=workers) as loader:
        assert next(iter(loader))["image"].is_cpu
