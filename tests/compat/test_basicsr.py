import gc
import random
import threading
from collections import Counter

import lmdb
import numpy as np
import pytest
import torch
import yaml
from PIL import Image
from support import Numbers, picture, plain, save

from mixfeed import MixfeedError, SampleError, StateError
from mixfeed.compat import basicsr as sr

TRAIN = {"phase": "train", "batch_size_per_gpu": 2, "num_worker_per_gpu": 0}


class Noisy(Numbers):
    def __getitem__(self, index):
        return {"number": index, "noise": random.random() + np.random.rand()}


class Failing(Numbers):
    def __getitem__(self, index):
        raise RuntimeError("no such frame")


def read(path):
    return torch.from_numpy(np.array(Image.open(path).convert("RGB"))).permute(2, 0, 1) / 255


def column(batches, key="number"):
    return [value for batch in batches for value in batch[key].tolist()]


def drain(prefetcher):
    return list(iter(prefetcher.next, None))


def write_pairs(root, names):
    """Each target is its input with every pixel doubled."""
    for seed, name in enumerate(names):
        save(root / "lq" / name, small := picture(12, 12, seed))
        save(root / "gt" / name, small.repeat(2, 0).repeat(2, 1))
    roots = {"dataroot_lq": str(root / "lq"), "dataroot_gt": str(root / "gt")}
    return {**TRAIN, **roots, "type": "PairedImageDataset", "scale": 2, "gt_size": 8, "use_hflip": 1, "use_rot": 1}


@pytest.fixture
def opt(tmp_path):
    return write_pairs(tmp_path, [f"{i}.png" for i in (3, 1, 5, 0, 2, 4)])


def blocks(data, name):
    options = yaml.safe_load((data / "sr" / "options" / name).read_text())
    return {key: {**block, "phase": key, "scale": options["scale"]} for key, block in options["datasets"].items()}


def write_lmdb(folder):
    """The folder's files as a database beside it, laid out as BasicSR's script does."""
    database = folder.with_suffix(".lmdb")
    files = sorted(folder.iterdir())
    with lmdb.open(str(database)) as environment, environment.begin(write=True) as transaction:
        for file in files:
            transaction.put(file.stem.encode(), file.read_bytes())
    (database / "meta_info.txt").write_text(meta_info(files, " 1"))


def meta_info(files, ending=""):
    return "".join(f"{file.name} ({Image.open(file).height},{Image.open(file).width},3){ending}\n" for file in files)


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    """Two pairs at scale 4, as folders, as databases and as a meta file."""
    root = tmp_path_factory.mktemp("pairs")
    for seed, stem in enumerate(["baboon", "comic"]):
        small = picture(50, 60, seed)
        save(root / "lq" / f"{stem}.png", small)
        save(root / "gt" / f"{stem}.png", small.repeat(4, 0).repeat(4, 1))
    write_lmdb(root / "lq")
    write_lmdb(root / "gt")
    (root / "meta_info_gt.txt").write_text(meta_info(sorted((root / "gt").iterdir())))
    return root


@pytest.mark.parametrize("storage", ["disk", "lmdb", "lmdb called disk"])
@pytest.mark.parametrize("extra", [{}, {"meta_info_file": "to be changed"}])
def test_option_blocks_work_on_each_kind_of_storage(generated, extra, storage):
    common = {"type": "PairedImageDataset", "scale": 4, "io_backend": {"type": "disk"}}
    augmentation = {"gt_size": 192, "use_hflip": True, "use_rot": True}
    train = {**common, **TRAIN, **augmentation, **extra, "num_worker_per_gpu": 2}
    check_blocks({"train": train, "val": {**common, "phase": "val"}}, generated, storage)


@pytest.mark.parametrize("storage", ["disk", "lmdb"])
@pytest.mark.parametrize("name", ["train_EDSR_Mx4.yml", "train_SwinIR_SRx4_scratch.yml"])
def test_real_option_files_work_with_only_their_paths_changed(data, name, storage):
    check_blocks(blocks(data, name), data / "sr" / "basicsr", storage)


def check_blocks(options, root, storage):
    ending = "" if storage == "disk" else ".lmdb"
    for block in options.values():
        block.update(dataroot_lq=f"{root}/lq{ending}", dataroot_gt=f"{root}/gt{ending}")
        if "meta_info_file" in block:
            block["meta_info_file"] = str(root / "meta_info_gt.txt")
        if storage == "lmdb":
            block["io_backend"] = {"type": "lmdb"}
    train, size = sr.build_dataset(options["train"]), options["train"]["batch_size_per_gpu"]
    with sr.build_dataloader(train, options["train"], sampler=sr.EnlargedSampler(train, 1, 0, 8), seed=0) as loader:
        batch = next(iter(loader))
        assert loader.stats()["seconds"]["decode"] > 0, "only the fast path times its decoding"
    assert list(batch) == list(train[0]) == ["lq", "gt", "lq_path", "gt_path"]
    assert (batch["lq"].shape, batch["gt"].shape) == ((size, 3, 48, 48), (size, 3, 192, 192))
    assert (torch.nn.functional.avg_pool2d(batch["gt"], 4) - batch["lq"]).abs().mean() < 0.02
    val = sr.build_dataloader(sr.build_dataset(options["val"]), options["val"])
    for batch, stem in zip(val, ["baboon", "comic"], strict=True):
        assert all(torch.equal(batch[key][0], read(root / key / f"{stem}.png")) for key in ("lq", "gt"))
        if storage in ("disk", "lmdb"):
            assert batch["gt_path"] == [f"{root}/gt/{stem}.png" if storage == "disk" else stem]


def test_real_esrgan_is_told_how_to_register():
    with pytest.raises(KeyError, match=r"DATASET_REGISTRY.register\(RealESRGANDataset\)") as caught:
        sr.build_dataset({**TRAIN, "type": "RealESRGANDataset"})
    assert isinstance(caught.value, MixfeedError)


def test_a_registered_subclass_keeps_its_own_items(opt, monkeypatch):
    monkeypatch.setattr(sr.DATASET_REGISTRY, "_classes", {})

    @sr.DATASET_REGISTRY.register()
    class Tagged(sr.PairedImageDataset):
        def __getitem__(self, index):
            return {**super().__getitem__(index), "number": index}

    batches = list(sr.build_dataloader(sr.build_dataset({**opt, "type": "Tagged"}), opt))
    assert sorted(column(batches)) == list(range(6))
    assert list(batches[0]) == ["lq", "gt", "lq_path", "gt_path", "number"]


@pytest.mark.parametrize(("hflip", "rot", "count"), [(0, 0, 1), (1, 0, 2), (0, 1, 4), (1, 1, 8)])
def test_a_pair_shares_one_of_the_symmetries(tmp_path, hflip, rot, count):
    opt = {**write_pairs(tmp_path, ["a.png"]), "gt_size": 24, "use_hflip": hflip, "use_rot": rot}
    dataset = sr.build_dataset(opt)
    batches = list(sr.build_dataloader(dataset, opt, sampler=sr.EnlargedSampler(dataset, 1, 0, 100)))
    assert all(torch.equal(batch["gt"][..., ::2, ::2], batch["lq"]) for batch in batches)
    assert len({plain(image) for batch in batches for image in batch["lq"]}) == count


@pytest.mark.parametrize("workers", [0, 1])
def test_epochs_and_seeds_never_replay_random_numbers_or_order(workers):
    noise, orders = [], set()
    for seed in (0, 1):
        sampler = sr.EnlargedSampler(dataset := Noisy(12), 1, 0)
        with sr.build_dataloader(
            dataset, {**TRAIN, "num_worker_per_gpu": workers}, sampler=sampler, seed=seed
        ) as loader:
            for epoch in (0, 1):
                sampler.set_epoch(epoch)
                noise += column(batches := list(loader), "noise")
                assert column(batches) == list(sampler)
                orders.add(tuple(sampler))
    assert (len(set(noise)), len(orders)) == (48, 4)


@pytest.mark.parametrize("enlarged", [False, True])
@pytest.mark.parametrize("stop", [1, 3, 4])
def test_resume_goes_on_inside_the_epoch_even_behind_a_prefetcher(opt, enlarged, stop):
    def run(state=None):
        dataset = sr.build_dataset(opt)
        sampler = sr.EnlargedSampler(dataset, 2, 1, 2) if enlarged else None
        loader = sr.build_dataloader(dataset, {**opt, "num_worker_per_gpu": 1}, sampler=sampler, seed=3)
        prefetcher = sr.CUDAPrefetcher(loader, {"num_gpu": 1})
        if state:
            loader.load_state_dict(state)
        for epoch in range((stop - 1) // 3 if state else 0, 3):
            if sampler:
                sampler.set_epoch(epoch)
            prefetcher.reset()
            while (batch := prefetcher.next()) is not None:
                yield plain(batch), loader.state_dict()

    whole = list(run())
    assert len(whole) == 9
    assert list(run(whole[stop - 1][1])) == whole[stop:]


def test_a_state_of_another_order_is_refused():
    state = sr.build_dataloader(Numbers(8), TRAIN, seed=1).state_dict()
    with pytest.raises(StateError, match="seed was 1 and is now 2"):
        sr.build_dataloader(Numbers(8), TRAIN, seed=2).load_state_dict(state)


def test_a_sampler_of_the_callers_own_is_followed(opt):
    loader = sr.build_dataloader(sr.build_dataset(opt), opt, sampler=[5, 0, 5, 2, 1])
    assert [path[-5] for batch in loader for path in batch["gt_path"]] == list("5052")
    assert not hasattr(loader, "state_dict")


def test_enlarged_ranks_share_whole_passes():
    shares = [list(sr.EnlargedSampler(Numbers(7), 2, rank, 4)) for rank in (0, 1)]
    assert Counter(shares[0] + shares[1]) == dict.fromkeys(range(7), 4)
    assert len(sr.EnlargedSampler(Numbers(7), 3, 0, 2)) == 5


def test_a_failure_behind_a_prefetcher_is_raised():
    with sr.build_dataloader(Failing(4), {**TRAIN, "prefetch_mode": "cpu"}) as loader:
        for prefetcher in (sr.CPUPrefetcher(loader), sr.CUDAPrefetcher(loader, {"num_gpu": 1})):
            with pytest.raises(SampleError, match="no such frame"):
                prefetcher.next()


def test_leaving_early_leaks_no_thread(opt):
    before = set(threading.enumerate())
    prefetcher = sr.CUDAPrefetcher(sr.build_dataloader(sr.build_dataset(opt), {**opt, "prefetch_mode": "cpu"}), {})
    prefetcher.next()
    prefetcher.reset()
    assert len(drain(prefetcher)) == 3
    prefetcher.reset()
    prefetcher.next()
    del prefetcher
    gc.collect()
    for thread in set(threading.enumerate()) - before:
        thread.join(5)
        assert not thread.is_alive()


def test_a_none_batch_does_not_end_the_epoch():
    prefetcher = sr.CUDAPrefetcher([1, None, 2], {})
    assert [prefetcher.next() for _ in range(3)] == [1, None, 2]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_nested_tensors_reach_the_gpu_and_are_not_reused_early():
    prefetcher = sr.CUDAPrefetcher(({"a": [torch.full((2**20,), i)]} for i in range(20)), {"num_gpu": 1})
    totals = []
    for batch in iter(prefetcher.next, None):
        torch.cuda._sleep(10**6)
        totals.append(batch["a"][0].max())
    assert totals[0].is_cuda and torch.stack(totals).tolist() == list(range(20))


@pytest.mark.parametrize("block", [TRAIN, {"phase": "val", "shard_validation": True}])
def test_ranks_without_a_sampler_read_different_samples(monkeypatch, block):
    seen = []
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        seen += column(sr.build_dataloader(Numbers(8), block, dist=True))
    assert sorted(seen) == list(range(8))
    assert column(sr.build_dataloader(Numbers(8), {"phase": "val"}, dist=True)) == list(range(8))


def test_persistent_workers_needs_no_workers_and_sizes_follow_the_gpus():
    loader = sr.build_dataloader(Numbers(9), {**TRAIN, "persistent_workers": True}, num_gpu=2)
    assert [len(batch["number"]) for batch in loader] == [4, 4]


def test_folders_are_sorted(opt):
    dataset = sr.build_dataset(opt)
    assert [item["lq_path"] for item in dataset] == [f"{opt['dataroot_lq']}/{i}.png" for i in range(6)]


def test_lmdb_keys_keep_their_dots(tmp_path):
    opt = {**write_pairs(tmp_path, ["a.1.png", "a.2.png"]), "phase": "val", "io_backend": {"type": "lmdb"}}
    for side in ("lq", "gt"):
        opt[f"dataroot_{side}"] = str(tmp_path / f"{side}.lmdb")
        with lmdb.open(opt[f"dataroot_{side}"]) as database, database.begin(write=True) as transaction:
            for file in (tmp_path / side).iterdir():
                transaction.put(file.stem.encode(), file.read_bytes())
    for kind in ("PairedImageDataset", "SingleImageDataset"):
        item = sr.build_dataset({**opt, "type": kind})[1]
        assert item["lq_path"] == "a.2" and torch.equal(item["lq"], read(tmp_path / "lq" / "a.2.png"))


def test_meta_files_keep_the_subfolder(tmp_path):
    opt = write_pairs(tmp_path, ["x/a.png", "y/a.png"])
    (meta := tmp_path / "meta.txt").write_text("y/a.png (24,24,3)\n")
    for kind in ("PairedImageDataset", "SingleImageDataset"):
        (item,) = sr.build_dataset({**opt, "type": kind, "phase": "val", "meta_info_file": str(meta)})
        assert torch.equal(item["lq"], read(tmp_path / "lq" / "y" / "a.png"))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"gt_size": 9}, "not a multiple of scale"),
        ({"gt_size": 26}, "smaller than the patch"),
        ({"scale": 4}, "mis-sized"),
        ({"phase": "eval"}, "Wrong dataset phase"),
    ],
)
def test_options_that_would_give_mismatched_patches_are_value_errors(opt, change, words):
    with pytest.raises(ValueError, match=words) as caught:
        sr.build_dataloader(sr.build_dataset(opt | change), opt | change)
    assert isinstance(caught.value, MixfeedError)


@pytest.mark.parametrize("kind", ["PairedImageDataset", "SingleImageDataset"])
def test_luma_weighs_red_as_red(opt, kind):
    opt = {**opt, "type": kind, "phase": "test", "color": "y", "mean": [0.5], "std": [0.25]}
    red, green, blue = read(f"{opt['dataroot_lq']}/0.png")
    expected = ((65.481 * red + 128.553 * green + 24.966 * blue + 16)[None] / 255 - 0.5) / 0.25
    torch.testing.assert_close((dataset := sr.build_dataset(opt))[0]["lq"], expected)
    torch.testing.assert_close(next(iter(sr.build_dataloader(dataset, opt)))["lq"][0], expected)
