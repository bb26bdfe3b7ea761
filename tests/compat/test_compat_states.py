"""Every compat loader gives the first release's samples, and goes on from the states that it saved.

The record was made by running this file with the first release installed. It never changes.
"""

import hashlib
import io
import json
import random
import tempfile
from functools import partial
from itertools import count, permutations
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import mixfeed as mf
from mixfeed.compat import basicsr, detic, dinov3, openselfsup

RECORD = Path(__file__).parents[1] / "golden/compat-1.json"
STEPS = 16
STOPS = (0, 1, 3, 7)
REFUSED = -1
RANKS = ((0, 1), (1, 2))
TRAIN = {"phase": "train", "batch_size_per_gpu": 2, "num_worker_per_gpu": 0}
LABELS = [0] * 8 + [1, 3, 3]
RECORDS = [
    {
        "number": number,
        "dataset_source": int(number >= 12),
        "height": 40,
        "width": (60, 40, 30)[number % 3],
        "annotations": [{"category_id": int(number == 0)}],
    }
    for number in range(30)
]
BY_SOURCE = {"multi_dataset_grouping": True, "num_datasets": 2, "use_diff_bs_size": True, "dataset_bs": [2, 3]}


class Noisy:
    """Items that show which sample was read, and how the generators were seeded for it."""

    def __len__(self):
        return 11

    def __getitem__(self, number):
        return {"number": number, "noise": random.getrandbits(32), "img": torch.full((1, 1, 1), number)}


def noisy(record):
    return {"number": record["number"], "noise": random.getrandbits(32)}


def choosy(record):
    """Refuses a third of the records, after drawing."""
    mapped = noisy(record)
    return mapped if mapped["noise"] % 3 else None


def marking(record):
    """Shows which rows ``choosy`` refuses."""
    return choosy(record) or {"number": REFUSED, "noise": 0}


def loops(loader):
    for _ in count():
        yield from loader


def epochs(loader, labels=None):
    for epoch in count(loader.sampler.epoch):
        loader.sampler.set_epoch(epoch)
        if labels is not None:
            loader.sampler.set_uniform_indices(labels, 4)
        for batch in loader:
            yield {**batch, "valid": loader.valid}


def prefetched(loader, make_prefetcher):
    prefetcher = make_prefetcher(loader)
    for epoch in count(loader.sampler.epoch):
        loader.sampler.set_epoch(epoch)
        prefetcher.reset()
        yield from iter(prefetcher.next, None)


def enlarged(dataset, rank, world_size, options=TRAIN):
    sampler = basicsr.EnlargedSampler(dataset, world_size, rank, 1.2)
    return basicsr.build_dataloader(dataset, options, dist=True, sampler=sampler, seed=3)


def pairs(folder, rank, world_size):
    for number in range(5):
        small = np.arange(8 * 8 * 3, dtype=np.uint8).reshape(8, 8, 3) + 10 * number
        for name, pixels in (("lq", small), ("gt", small.repeat(2, 0).repeat(2, 1))):
            (folder / name).mkdir(exist_ok=True)
            Image.fromarray(pixels).save(folder / name / f"{number}.png")
    options = {**TRAIN, "dataroot_lq": str(folder / "lq"), "dataroot_gt": str(folder / "gt"), "num_worker_per_gpu": 1}
    options.update(type="PairedImageDataset", scale=2, gt_size=8, use_hflip=True, use_rot=True)
    return enlarged(basicsr.build_dataset(options), rank, world_size, options)


def selfsup(**options):
    return openselfsup.build_dataloader(Noisy(), 2, 0, seed=5, **options)


def given_iterations():
    return selfsup(sampler=openselfsup.DistributedGivenIterationSampler(Noisy(), 9, 2, last_iter=1))


def detection(sampler, mapper=noisy, **options):
    return detic.build_custom_train_loader(RECORDS, mapper=mapper, sampler=sampler, total_batch_size=4, **options)


def by_ratio():
    return detic.MultiDatasetSampler(RECORDS, [1, 2], [True, False], ["box", "box"], 0.5, seed=2)


def by_factor():
    return detic.RepeatFactorTrainingSampler([1 + number % 4 / 2 for number in range(30)], seed=1)


def combined(mode, children):
    return dinov3.CombinedDataLoader(zip(children, (0.4, 0.6)), 1, mode, seed=7)


def lists():
    return [[{"number": number} for number in range(start, start + 3)] for start in (0, 10)]


def stateful_children(world_size):
    own = mf.Loader(Noisy(), global_batch_size=world_size, num_workers=0)
    return [own, openselfsup.build_dataloader(Noisy(), 1, 0)]


def cases(folder, rank, world_size, choosy=choosy):
    """For each name, a function that makes the loader, and one that gives its batches as a trainer takes them."""
    uniform = partial(epochs, labels=LABELS)
    on_cpu = partial(prefetched, make_prefetcher=basicsr.CPUPrefetcher)
    on_cuda = partial(prefetched, make_prefetcher=lambda loader: basicsr.CUDAPrefetcher(loader, {"num_gpu": 0}))
    normalised = {"prefetch": True, "img_norm_cfg": {"mean": [0.0], "std": [1 / 255]}}
    validation = {"phase": "val", "shard_validation": True}
    return {
        "basicsr enlarged": (lambda: enlarged(Noisy(), rank, world_size), epochs),
        "basicsr cpu prefetcher": (lambda: enlarged(Noisy(), rank, world_size), on_cpu),
        "basicsr cuda prefetcher": (lambda: pairs(folder, rank, world_size), on_cuda),
        "basicsr no sampler": (lambda: basicsr.build_dataloader(Noisy(), TRAIN, dist=True, seed=3), loops),
        "basicsr validation": (lambda: basicsr.build_dataloader(Noisy(), validation, dist=True), loops),
        "basicsr own sampler": (lambda: basicsr.build_dataloader(Noisy(), TRAIN, sampler=[4, 1, 4, 0, 9]), loops),
        "openselfsup": (selfsup, epochs),
        "openselfsup in order": (lambda: selfsup(shuffle=False), epochs),
        "openselfsup replace": (lambda: selfsup(replace=True, drop_last=True), epochs),
        "openselfsup no dist": (lambda: selfsup(dist=False, replace=True), loops),
        "openselfsup uniform": (selfsup, uniform),
        "openselfsup prefetch": (lambda: selfsup(**normalised), epochs),
        "openselfsup given": (given_iterations, loops),
        "openselfsup given uniform": (given_iterations, uniform),
        "detic": (lambda: detection(None), iter),
        "detic in order": (lambda: detection(detic.TrainingSampler(30, False), aspect_ratio_grouping=False), iter),
        "detic factors": (lambda: detection(by_factor()), iter),
        "detic factors by source": (lambda: detection(by_factor(), **BY_SOURCE), iter),
        "detic ratios": (lambda: detection(by_ratio()), iter),
        "detic ratios by source": (lambda: detection(by_ratio(), weight_unit="batches", **BY_SOURCE), iter),
        "detic refusals": (lambda: detection(by_ratio(), choosy, **BY_SOURCE), iter),
        "detic ratios alone": (lambda: detection(iter(by_ratio()), choosy, **BY_SOURCE), iter),
        "detic factors alone": (lambda: detection(iter(by_factor())), iter),
        "dinov3 global": (lambda: combined(0, lists()), loops),
        "dinov3 local": (lambda: combined(1, lists()), loops),
        "dinov3 stateful children": (lambda: combined(0, stateful_children(world_size)), loops),
    }


def as_rank(patch, rank, world_size):
    patch.setenv("RANK", str(rank))
    patch.setenv("WORLD_SIZE", str(world_size))


def describe(batch):
    """The samples' numbers, and a digest of all that the batch holds but text."""
    if isinstance(batch, list):
        batch = {key: [row[key] for row in batch] for key in batch[0]}
    texts = ("lq_path", "gt_path", "source")
    values = {key: torch.as_tensor(value).tolist() for key, value in batch.items() if key not in texts}
    return f"{values.get('number', '')} {hashlib.sha256(json.dumps(values).encode()).hexdigest()[:8]}"


def run(loader, take, steps, stops=()):
    """The next batches, and the state after each number of them in ``stops``."""
    batches = take(loader)
    described, states = [], {}
    for step in range(steps):
        if step in stops and hasattr(loader, "state_dict"):
            states[str(step)] = loader.state_dict()
        described.append(describe(next(batches)))
    return described, states


def samples_in(described):
    """Without the digests, since augmentation may change from release to release."""
    return [batch.rpartition(" ")[0] for batch in described]


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize(("rank", "world_size"), RANKS)
@pytest.mark.parametrize("name", cases(None, 0, 1))
def test_samples_and_states_are_the_first_releases(name, rank, world_size, tmp_path, monkeypatch):
    as_rank(monkeypatch, rank, world_size)
    make, take = cases(tmp_path, rank, world_size)[name]
    recorded = json.loads(RECORD.read_text())[f"{name}, rank {rank} of {world_size}"]
    batches, states = run(make(), take, STEPS, STOPS)
    if name in ("detic refusals", "detic ratios alone"):  # only the records that replace refused ones may differ
        marked, _ = run(cases(tmp_path, rank, world_size, marking)[name][0](), take, STEPS)
        rows = [np.concatenate([*map(json.loads, samples_in(each))]) for each in (marked, batches, recorded["batches"])]
        is_kept = rows[0] != REFUSED
        assert 0.5 < is_kept.mean() < 1 and (rows[1] == rows[2])[is_kept].all()
    else:
        assert samples_in(batches) == samples_in(recorded["batches"])
    assert states.keys() == recorded["states"].keys()
    for stop, state in [*recorded["states"].items(), *through_a_file(states).items()]:
        loader = make()
        loader.load_state_dict(state)
        assert run(loader, take, STEPS - int(stop))[0] == batches[int(stop) :]


STATEFUL = ("basicsr enlarged", "openselfsup given", "detic", "dinov3 global")


@pytest.mark.parametrize("name", STATEFUL)
def test_states_have_the_loaders_version_and_a_newer_one_is_refused(name):
    loader = cases(None, 0, 1)[name][0]()
    state = loader.state_dict()
    assert state["version"] == mf.Loader(Noisy(), global_batch_size=1).state_dict()["version"]
    with pytest.raises(mf.StateError, match="newer mixfeed"):
        loader.load_state_dict({**state, "version": 3})


@pytest.mark.parametrize(("saver", "taker"), list(permutations(STATEFUL, 2)))
def test_another_loaders_state_is_refused_whichever_release_saved_it(saver, taker):
    made = cases(None, 0, 1)
    first_releases = json.loads(RECORD.read_text())[f"{saver}, rank 0 of 1"]["states"]["3"]
    for state in (first_releases, made[saver][0]().state_dict(), None):
        with pytest.raises(mf.StateError):
            made[taker][0]().load_state_dict(state)


if __name__ == "__main__":
    assert not RECORD.exists(), "The record is of the first release, and never changes."
    lines = []
    for rank, world_size in RANKS:
        with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
            as_rank(patch, rank, world_size)
            for name, (make, take) in cases(Path(folder), rank, world_size).items():
                batches, states = run(make(), take, STEPS, STOPS)
                entry = json.dumps({"batches": batches, "states": states}, separators=(",", ":"))
                lines.append(f'"{name}, rank {rank} of {world_size}":{entry}')
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
