"""``make_data_loader`` and what else DINOv3's trainer relies on."""

import enum
import io
from functools import partial
from itertools import islice

import pytest
import torch
from PIL import Image
from stand_ins import install, on_ranks
from support import Numbers, plain, run_needy_block

import mixfeed as mf
from mixfeed.compat import dinov3
from mixfeed.compat.dinov3 import CombinedDataLoader, DataAugmentationDINO, collate_data_and_cast, make_data_loader

SamplerType = enum.Enum("SamplerType", "DISTRIBUTED EPOCH INFINITE SHARDED_INFINITE SHARDED_INFINITE_NEW")
AUGMENT = DataAugmentationDINO((0.32, 1), (0.05, 0.32), 2, 32, 16)

collate = partial(collate_data_and_cast, mask_ratio_tuple=(0.1, 0.5), mask_probability=0.5, dtype=torch.float32)


def make(dataset=None, **options):
    return make_data_loader(dataset=dataset or Numbers(10), **{"batch_size": 4, "num_workers": 0, **options})


def combined(**options):
    children = [make(Numbers(size), seed=size, **options) for size in (10, 14)]
    return CombinedDataLoader(zip(children, (0.25, 0.75)), 4, CombinedDataLoader.GLOBAL_HOMOGENEOUS)


def numbers(loader, steps):
    return [number for batch in islice(loader, steps) for number in batch["number"].tolist()]


@pytest.mark.parametrize("kind", ["INFINITE", SamplerType.SHARDED_INFINITE, SamplerType.SHARDED_INFINITE_NEW])
def test_one_loop_gives_pass_after_pass_in_full_batches(kind):
    drawn = numbers(make(sampler_type=kind, drop_last=False), 10)
    passes = [drawn[start : start + 10] for start in range(0, 40, 10)]
    assert [sorted(one) for one in passes] == [list(range(10))] * 4 and passes[0] != passes[1]


def test_the_order_follows_seed_and_shuffle():
    assert numbers(make(seed=1), 3) == numbers(make(seed=1), 3) != numbers(make(seed=2), 3)
    assert numbers(make(shuffle=False), 3) == [*range(10), 0, 1]


def test_batch_size_and_sampler_advance_count_one_ranks_samples(monkeypatch):
    ranks = on_ranks(monkeypatch, 2, lambda: numbers(make(Numbers(40)), 5))
    assert sorted(ranks[0] + ranks[1]) == list(range(40))
    advanced = on_ranks(monkeypatch, 2, lambda: numbers(make(Numbers(40), sampler_advance=8), 3))
    assert advanced == [drawn[8:] for drawn in ranks]
    assert on_ranks(monkeypatch, 2, lambda: make().batch_size) == [4, 4]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"sampler_type": SamplerType.EPOCH}, "is for training"),
        ({"sampler_type": SamplerType.DISTRIBUTED}, "is for training"),
        ({"sampler_type": None}, "is for training"),
        ({"sampler_size": 5}, "no sampler_size"),
        ({"worker_init_fn": print}, "worker_init_fn"),
        ({"sampler_advance": 6}, "multiple of batch_size"),
    ],
)
def test_what_an_endless_loader_cannot_do_is_refused(options, words):
    with pytest.raises(ValueError, match=words) as caught:
        make(**options)
    assert isinstance(caught.value, mf.MixfeedError)


class ImageDataDecoder:
    def __init__(self, data):
        self.data = data

    def decode(self):
        return Image.open(io.BytesIO(self.data)).convert("RGB")


class OtherDecoder(ImageDataDecoder):
    pass


class TargetDecoder(ImageDataDecoder):
    def decode(self):
        return self.data + 100


class Both:
    def __init__(self, transform):
        self.transform = transform


class ExtendedVisionDataset:
    """Has the names by which DINOv3's datasets are known, and counts the images that it decodes itself."""

    target_decoder = TargetDecoder

    def __init__(self, files, transform=AUGMENT, image_decoder=ImageDataDecoder, target_transform=None):
        self.files, self.image_decoder, self.decoded = files, image_decoder, 0
        self.transform, self.transforms, self.target_transform = transform, Both(transform), target_transform

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        self.decoded += 1
        image = self.image_decoder(self.get_image_data(index)).decode()
        return self.transforms.transform(image), self.target_decoder(self.get_target(index)).decode()

    def get_image_data(self, index):
        return self.files[index].read_bytes()

    def get_target(self, index):
        return index


class OwnItems(ExtendedVisionDataset):
    def __getitem__(self, index):
        return super().__getitem__(index)


@pytest.fixture
def files(photos, tmp_path):
    """JPEGs, and the other kinds of file that ImageNet holds."""
    found = sorted(photos.glob("*/*"))[:4]
    for mode, name in (("L", "grey.jpg"), ("CMYK", "cmyk.jpg"), ("RGBA", "clear.png"), ("P", "palette.png")):
        Image.open(found[0]).convert(mode).save(tmp_path / name)
        found.append(tmp_path / name)
    return found


def test_undecoded_files_give_the_crops_of_decoded_images(files):
    dataset = ExtendedVisionDataset(files)
    loader = make(dataset, batch_size=8, seed=3, collate_fn=list)
    images = [{"image": Image.open(file).convert("RGB"), "label": i} for i, file in enumerate(files)]
    decoded = mf.Loader(images, global_batch_size=8, seed=3, transform=[AUGMENT], collate_fn=list, num_workers=0)
    for (crops, target), expected in zip(next(iter(loader)), decoded.batch(0), strict=True):
        assert target == 100 + expected["label"]
        for key in ("global_crops", "global_crops_teacher", "local_crops"):
            assert plain(crops[key]) == plain(expected[key])
    assert dataset.decoded == 0 and loader.dataset is dataset


@pytest.mark.parametrize("target", [(), "a/path.jpg", {"boxes": [[0, 0, 5, 5]]}])
def test_a_target_comes_through_untouched_beside_an_undecoded_file(files, target):
    loader = make(ExtendedVisionDataset(files, target_transform=lambda _: target), collate_fn=list)
    assert [pair[1] for pair in next(iter(loader))] == [target] * 4


@pytest.mark.parametrize(
    "build",
    [
        OwnItems,
        partial(ExtendedVisionDataset, image_decoder=OtherDecoder),
        partial(ExtendedVisionDataset, transform=lambda image: AUGMENT(image)),
    ],
)
def test_a_dataset_with_code_of_its_own_decodes_for_itself_and_gives_the_same_kind_of_batch(files, build):
    def layout(dataset):
        batch = next(iter(make(dataset, collate_fn=collate)))
        return {key: getattr(value, "shape", value) for key, value in batch.items()}

    assert layout(dataset := build(files)) == layout(ExtendedVisionDataset(files)) and dataset.decoded >= 4


@pytest.mark.parametrize("kind", [ExtendedVisionDataset, OwnItems])
def test_sampler_advance_gives_the_crops_and_masks_of_an_unbroken_run(files, kind):
    whole = plain(list(islice(make(kind(files), collate_fn=collate), 5)))
    assert plain(list(islice(make(kind(files), collate_fn=collate, sampler_advance=12), 2))) == whole[3:]


@pytest.mark.parametrize(("local_batch_size", "rows"), [(None, 8), (2, 4), (6, 12)])
def test_local_batch_size_sets_the_number_of_masks_but_not_of_crops(local_batch_size, rows):
    samples = [({"global_crops": [torch.zeros(3, 64, 64)] * 2, "local_crops": []}, ())] * 4
    batch = collate(samples, local_batch_size=local_batch_size)
    assert batch["collated_masks"].shape == (rows, 16) and batch["collated_masks"].any(1).sum() == rows // 2
    assert len(batch["collated_global_crops"]) == 8


def test_a_mixture_of_endless_loaders_has_no_end(monkeypatch):
    def counts():
        loader = combined()
        numbers(loader, 40)
        return loader.loader_count.tolist()

    assert [counts(), *on_ranks(monkeypatch, 2, counts)] == [[10, 30]] * 3


@pytest.mark.filterwarnings("ignore:torch.distributed is (disabled|unavailable)")
@pytest.mark.parametrize("build", [make, combined])
def test_a_distributed_checkpoint_resumes_exactly(tmp_path, build):
    import torch.distributed.checkpoint as checkpoint

    loader, resumed = build(), build()
    numbers(loader, 13)
    checkpoint.save({"loader": loader}, checkpoint_id=tmp_path)
    checkpoint.load({"loader": resumed}, checkpoint_id=tmp_path)
    assert numbers(resumed, 20) == numbers(loader, 20) != numbers(build(), 20)


@pytest.fixture
def launch(monkeypatch):
    """Starts a stand-in for train.py, which loads its checkpoint before it builds a loader with ``build``."""
    import torch.distributed.checkpoint as checkpoint

    def save_checkpoint(folder, *, iteration, **others):
        checkpoint.save({"iteration": iteration, **others}, checkpoint_id=folder)

    def load_checkpoint(folder, **others):
        loaded = {"iteration": None, **others}
        checkpoint.load(loaded, checkpoint_id=folder, planner=checkpoint.DefaultLoadPlanner(allow_partial_load=True))
        return loaded["iteration"]

    def run(build, steps, *, resume=None, save=None, saves_loader=True):
        names = {"save_checkpoint": save_checkpoint, "load_checkpoint": load_checkpoint}
        train = install(monkeypatch, "train", **names, build_multi_resolution_data_loader_from_cfg=build)
        run_needy_block("docs/migration/dinov3.md")
        dinov3.patch()
        start = train.load_checkpoint(resume) + 1 if resume else 0
        drawn = numbers(
            train.build_multi_resolution_data_loader_from_cfg(cfg=train, model=None, start_iter=start), steps
        )
        if save:
            (train.save_checkpoint if saves_loader else save_checkpoint)(save, iteration=start + steps - 1)
        return drawn

    return run


def one_resolution(cfg, model, start_iter):
    options = {"batch_size": 4, "num_workers": 0, "seed": start_iter + 1, "sampler_advance": 4 * start_iter}
    return cfg.make_data_loader(dataset=Numbers(50), **options)


def two_resolutions(cfg, model, start_iter):
    own = mf.Loader(Numbers(8), global_batch_size=4, num_workers=0)  # its epoch has two steps
    return cfg.CombinedDataLoader([(one_resolution(cfg, model, start_iter), 1), (own, 1)], 4, 0)


@pytest.mark.filterwarnings("ignore:torch.distributed is (disabled|unavailable)")
@pytest.mark.parametrize("build", [one_resolution, two_resolutions])
@pytest.mark.parametrize("began_patched", [True, False])
def test_a_patched_trainer_never_runs_out_and_resumes_exactly(launch, tmp_path, build, began_patched):
    opening = launch(build, 3, save=tmp_path / "2", saves_loader=began_patched)
    rest = launch(build, 12, resume=tmp_path / "2")
    assert len(rest) == 48 and rest[:12] != opening
    assert (opening + rest == launch(build, 15)) == began_patched
    launch(build, 5, resume=tmp_path / "2", save=tmp_path / "7")
    assert launch(build, 7, resume=tmp_path / "7") == rest[20:]


def test_patch_gives_our_augmentation_to_training_alone(launch, monkeypatch):
    training = install(monkeypatch, "dinov3.train.ssl_meta_arch", DataAugmentationDINO=None)
    data = install(monkeypatch, "dinov3.data", DataAugmentationDINO=None, make_data_loader=None)
    launch(one_resolution, 1)
    assert training.DataAugmentationDINO is DataAugmentationDINO
    assert data.DataAugmentationDINO is data.make_data_loader is None
