"""Failures reported of other loaders, each as a small case with the right outcome.

Those about bad files, workers, descriptors, devices and frameworks are in the test files on those subjects.
"""

import copy
import json
import os
import random
from collections import Counter

import numpy as np
import psutil
import pytest
import torch
from PIL import Image
from support import Numbers, drawn, picture, plain, rows, run, save, take, write_folder, write_json, write_pairs

import mixfeed as mf
from mixfeed import transforms as T
from mixfeed.sources import Coco, ImageFolder, Paired


class Noisy(Numbers):
    def __getitem__(self, index):
        return {"number": index, "noise": torch.tensor([random.random(), np.random.rand(), torch.rand(()).item()])}


def numbers(batches):
    return [number for batch in batches for number in batch["number"].tolist()]


def ranks(parts, world_size, **options):
    return [mf.Loader(parts, rank=rank, world_size=world_size, **options) for rank in range(world_size)]


def resumed(loader, state):
    loader.load_state_dict(state)
    return loader


def weighted(**weights):
    return {name: mf.Part(Numbers(50), weight=weight) for name, weight in weights.items()}


def test_resuming_reads_no_earlier_batch():
    class Counting(Numbers):
        def __getitem__(self, index):
            read.append(index)
            return index

    read, far = [], mf.Loader(Numbers(10**8), global_batch_size=4)
    far.seek(10**6)
    take(resumed(mf.Loader(Counting(10**8), global_batch_size=4, num_workers=0), far.state_dict()), 2)
    assert read == [index for _, index in drawn(far, [10**6, 10**6 + 1])]


def test_a_state_from_the_end_of_an_epoch_gives_no_empty_epoch():
    first, unbroken = (mf.Loader(Numbers(100), global_batch_size=10, num_workers=0) for _ in range(2))
    inside_last_step = [first.state_dict() for _ in range(2) for _ in first][-1]
    expected = [numbers(unbroken) for _ in range(4)]
    for state in (inside_last_step, first.state_dict()):
        second = resumed(mf.Loader(Numbers(100), global_batch_size=10, num_workers=0), state)
        assert [numbers(second), numbers(second)] == expected[2:] and len(expected[2]) == 100


@pytest.mark.parametrize("step", [0, 1, 33])
def test_a_mixture_resumes_at_any_step(step):
    first, second = (mf.Loader({"a": Noisy(5), "b": Noisy(50)}, global_batch_size=5) for _ in range(2))
    take(first, step)
    assert plain(take(resumed(second, first.state_dict()), 20)) == plain(take(first, 20))


def test_a_distributed_resume_repeats_no_prefetched_sample():
    before, after = (ranks(Numbers(40), 2, global_batch_size=4, prefetch=4) for _ in range(2))
    seen = [number for rank in before for number in numbers(take(rank, 2))]
    seen += [number for rank in after for number in numbers(resumed(rank, before[0].state_dict()))]
    assert sorted(seen) == list(range(40))


@pytest.mark.parametrize("world_size", [3, 1])
def test_four_ranks_resume_as_another_number(photos, world_size):
    def joined(loaders):
        return [[row for batch in step for row in rows(batch)] for step in zip(*(take(rank, 3) for rank in loaders))]

    options = {"global_batch_size": 12, "transform": [T.RandomResizedCrop(16)]}
    joined(four := ranks(ImageFolder(photos), 4, **options))
    others = [resumed(rank, four[0].state_dict()) for rank in ranks(ImageFolder(photos), world_size, **options)]
    assert joined(others) == joined(four)


def test_resuming_onto_a_source_that_grew_is_refused_at_once():
    before, after = (mf.Loader({"pets": Numbers(length)}, global_batch_size=4) for length in (100, 101))
    with pytest.raises(mf.StateError, match=r"'pets' was 100 and is now 101.*allow_changes=True"):
        after.load_state_dict(before.state_dict())


def test_sources_can_have_a_fixed_ratio_in_each_batch():
    loader = mf.Loader(weighted(a=1, b=4), global_batch_size=10, mixing="per_sample")
    assert all(Counter(loader.draws(step).source) == {"a": 2, "b": 8} for step in range(200))
    loader = mf.Loader(weighted(a=0.6, b=0.3, c=0.1), global_batch_size=16, mixing="per_sample")
    assert Counter(name for name, _ in drawn(loader, range(10))) == {"a": 96, "b": 48, "c": 16}


@pytest.mark.parametrize(("unit", "small_steps"), [("samples", 80), ("batches", 50)])
def test_each_source_can_have_its_own_batch_size(unit, small_steps):
    parts = {name: mf.Part(Numbers(50), weight=1, global_batch_size=size) for name, size in (("a", 2), ("b", 8))}
    first, second = ([rank.draws(step).source for step in range(100)] for rank in ranks(parts, 2, weight_unit=unit))
    assert first == second
    assert Counter(map(tuple, first)) == {("a",): small_steps, ("b",) * 4: 100 - small_steps}


def test_a_curriculum_over_sources():
    walked, sought = (mf.Loader(weighted(a={0: 1, 10: 0}, b={0: 0, 10: 1}), global_batch_size=2) for _ in range(2))
    batches = take(walked, 20)
    assert [batch["source"][0] for batch in batches] == ["a"] * 10 + ["b"] * 10
    sought.seek(15)
    assert plain(take(sought, 5)) == plain(batches[15:])


def test_weighted_sampling_works_across_ranks():
    part = mf.Part(Numbers(3), sample_weights=[1, 1, 8], replacement=True)
    first, second = ranks(part, 2, global_batch_size=10)
    merged = [pair for step in range(1000) for pair in drawn(first, [step]) + drawn(second, [step])]
    assert merged == drawn(mf.Loader(part, global_batch_size=10), range(1000))
    assert np.bincount([index for _, index in merged]) / len(merged) == pytest.approx([0.1, 0.1, 0.8], abs=0.012)


@pytest.mark.parametrize("replacement", [False, True])
def test_weights_hold_beyond_two_to_the_24(replacement):
    half = 2**23 + 1
    part = mf.Part(Numbers(2 * half), sample_weights=np.repeat([2.0, 1.0], half), replacement=replacement)
    assert (mf.Loader(part, global_batch_size=10**5).draws(0).index >= half).mean() == pytest.approx(1 / 3, abs=0.006)


def test_an_epoch_has_the_length_that_was_asked_for():
    for rank in ranks({"a": Numbers(7), "b": Numbers(900)}, 2, global_batch_size=4, steps_per_epoch=50):
        assert len(rank) == len(list(rank)) == len(list(rank)) == 50


def test_an_empty_aspect_group_stops_nothing():
    sizes = {"a": [(1, 2)] * 20, "b": [(1, 2), (2, 1)] * 10}
    parts = {name: mf.Part(Numbers(20, sizes=sizes[name]), weight=1) for name in sizes}
    batches = take(mf.Loader(parts, global_batch_size=4, group_by_aspect=True), 100)
    kinds = Counter((b["source"][0], *{sizes[b["source"][0]][i] for i in b["index"]}) for b in batches)
    assert kinds == {("a", (1, 2)): 50, ("b", (1, 2)): 25, ("b", (2, 1)): 25}


def test_ranks_together_leave_no_sample_unused():
    loaders = ranks(Numbers(12), 4, global_batch_size=4)
    for _ in range(3):
        assert sorted(number for rank in loaders for number in numbers(rank)) == list(range(12))


def one_image(root, annotations, categories=(("apple", 1),)):
    save(root / "a.png", picture(20, 30))
    return write_json(
        root / "coco.json",
        images=[{"id": 1, "file_name": "a.png", "height": 20, "width": 30}],
        annotations=[{"image_id": 1, "bbox": [1, 1, 8, 8], **annotation} for annotation in annotations],
        categories=[{"id": id, "name": name} for name, id in categories],
    )


def test_category_ids_do_not_collide_across_datasets(tmp_path):
    a = one_image(tmp_path / "a", [{"category_id": 1}])
    b = one_image(tmp_path / "b", [{"category_id": 1}, {"category_id": 2}], [("bottle", 1), ("apple", 2)])
    assert [Coco(file, classes=["apple", "bottle"])[0]["classes"].tolist() for file in (a, b)] == [[0], [1, 0]]


def test_no_worker_epoch_or_rank_repeats_another_s_random_numbers():
    loaders = ranks(Noisy(8), 2, global_batch_size=4, num_workers=2)
    noise = torch.cat([batch["noise"] for rank in loaders for batch in take(rank, 6)])
    assert len(noise.unique()) == noise.numel() == 72


def test_the_number_of_workers_changes_nothing():
    none, one, three = (plain(list(mf.Loader(Noisy(103), global_batch_size=8, num_workers=n))) for n in (0, 1, 3))
    assert none == one == three and [len(batch["source"]) for batch in none] == [8] * 12


def test_epochs_differ_without_set_epoch_and_seeds_are_not_shifted_epochs():
    zero, one = (mf.Loader(Numbers(40), global_batch_size=4, seed=seed) for seed in (0, 1))
    assert len({tuple(numbers(loader)) for loader in (zero, zero, one)}) == 3


@pytest.mark.parametrize(("length", "world_size"), [(21, 2), (3, 4)])
def test_evaluation_neither_counts_filler_nor_leaves_a_rank_short(length, world_size):
    place = {"global_batch_size": 4, "world_size": world_size, "num_workers": 0}
    by_rank = [list(mf.EvalLoader(Numbers(length), rank=rank, **place)) for rank in range(world_size)]
    assert len(set(map(len, by_rank))) == 1
    assert sorted(n for rank in by_rank for b in rank for n in b["number"][b["valid"]].tolist()) == list(range(length))


def test_a_worker_s_memory_stays_far_below_the_size_of_the_annotations(tmp_path):
    save(tmp_path / "a.png", picture(20, 30))
    outline = json.dumps([[round(5 + np.sin(i), 6) for i in range(24)]])
    objects = (
        f'{{"image_id": {i % 1000}, "category_id": 1, "bbox": [1, 1, 8, 8], "segmentation": {outline}}}'
        for i in range(500_000)
    )
    images = json.dumps([{"id": i, "file_name": "a.png"} for i in range(1000)])
    file = tmp_path / "coco.json"
    file.write_text(f'{{"images": {images}, "categories": [{{"id": 1}}], "annotations": [{",".join(objects)}]}}')

    def private_bytes(_):
        return next(int(line.split()[1]) * 1024 for line in open("/proc/self/smaps_rollup") if "Private_Dirty" in line)

    (source := Coco(file))[0]
    used = list(mf.EvalLoader(source, global_batch_size=10, collate_fn=private_bytes, num_workers=2))
    assert max(used) < file.stat().st_size / 3 and max(used[-4:]) - min(used[4:8]) < 2**22


def test_a_source_smaller_than_a_batch_needs_no_new_workers(tmp_path):
    def collate(samples):
        return len(samples), os.getpid()

    source = ImageFolder(write_folder(tmp_path, 15))
    with mf.Loader(source, global_batch_size=16, collate_fn=collate, num_workers=2) as loader:
        batches = set(take(loader, 100))
        assert {size for size, _ in batches} == {16}
        assert len(batches) <= 2 and all(psutil.pid_exists(pid) for _, pid in batches)


@pytest.mark.parametrize(("mode", "format"), [("CMYK", "JPEG"), ("L", "JPEG"), ("RGBA", "PNG"), ("RGB", "PNG")])
def test_any_kind_of_file_named_jpg_gives_pillow_s_rgb(tmp_path, mode, format):
    Image.fromarray(picture(20, 30)).convert(mode).save(tmp_path / "a.jpg", format)
    assert np.array_equal(
        ImageFolder(tmp_path)[0]["image"].permute(1, 2, 0), Image.open(tmp_path / "a.jpg").convert("RGB")
    )


def test_targets_follow_the_image():
    def outline(region):
        ys, xs = region.nonzero(as_tuple=True)
        return [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]

    inside = torch.zeros(100, 120, dtype=torch.bool)
    inside[30:70, 35:90] = True
    image = (inside * 255).byte().expand(3, -1, -1)
    item = {"image": image, "boxes": [[35, 30, 90, 70]], "instance_masks": inside[None], "mask": inside.long()}
    for seed in range(100):
        batch = run(copy.copy(item), [T.RandomCrop(70), T.Resize((48, 96)), T.RandomHorizontalFlip()], seed=seed)
        for region in (batch["image"][0, 0] > 127, batch["instance_masks"][0][0], batch["mask"][0]):
            assert np.allclose(outline(region), batch["boxes"][0][0], atol=1)


def test_bad_segmentations_are_reported_and_leave_labels_and_masks_aligned(tmp_path, caplog):
    square = [1, 1, 9, 1, 9, 9, 1, 9]
    annotations = [
        {"category_id": 1, "segmentation": [[1, 1, 8, 8]]},
        {"category_id": 1, "segmentation": []},
        {"category_id": 1, "segmentation": [[1, 1, 9, 1, 10**9, 9]]},
        {"category_id": 1, "segmentation": {"size": [20, 30], "counts": [100, 500]}, "iscrowd": 1},
        {"category_id": 2, "segmentation": [[1, 1, 8, 8], square]},
    ]
    sample = Coco(one_image(tmp_path, annotations, [("a", 1), ("b", 2)]), masks=True, bad_objects="skip")[0]
    assert sample["classes"].tolist() == [1] and sample["instance_masks"].sum((1, 2)).tolist() == [64]
    assert all(said in caplog.text for said in ("1 crowd", "3 objects that have no usable mask", "1 polygon with"))


def test_pairs_that_disagree_are_all_named_when_the_source_is_opened(tmp_path):
    write_pairs(tmp_path / "lq", tmp_path / "gt", 3, size=(64, 64))
    save(tmp_path / "lq/1.png", picture(63, 63))
    (tmp_path / "lq/2.png").unlink()
    with pytest.raises(mf.SourceError) as caught:
        Paired(tmp_path / "lq", tmp_path / "gt", scale=4)
    assert "gt/2.png has no match" in str(caught.value) and "gt/1.png is 256 x 256, not 4 times" in str(caught.value)
