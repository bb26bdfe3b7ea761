"""``patch`` and the registry, inside a stand-in for BasicSR."""

import json
import random
import sys
from pathlib import Path

import pytest
from stand_ins import install, on_ranks
from support import Numbers, run_needy_block

from mixfeed import MixfeedError
from mixfeed.compat import basicsr as sr

TRAIN = {"type": "Frames", "phase": "train", "batch_size_per_gpu": 2, "num_worker_per_gpu": 0}
HOMES = {
    "build_dataset": "basicsr.data",
    "build_dataloader": "basicsr.data",
    "EnlargedSampler": "basicsr.data.data_sampler",
    "CPUPrefetcher": "basicsr.data.prefetch_dataloader",
    "CUDAPrefetcher": "basicsr.data.prefetch_dataloader",
}


class Frames(Numbers):
    def __init__(self, opt):
        super().__init__(8, opt=opt)

    def __getitem__(self, index):
        return index + random.random()


class TheirRegistry:
    """Like BasicSR's, it has ``keys`` and iterates over pairs, but cannot be indexed."""

    def __init__(self, **classes):
        self.keys = classes.keys
        self.classes = classes

    def __iter__(self):
        return iter(self.classes.items())


@pytest.fixture
def trainer(monkeypatch):
    """BasicSR's modules, and one that has imported its loaders by name."""

    class BaseModel:
        def __init__(self, **paths):
            self.opt, self.resumed = {"path": paths}, None

        def save_training_state(self, epoch, current_iter):
            if current_iter != -1:
                file = Path(self.opt["path"]["training_states"], f"{current_iter}.state")
                file.write_text(json.dumps({"epoch": epoch, "iter": current_iter}))

        def resume_training(self, resume_state):
            self.resumed = resume_state

    theirs = {name: type(name, (), {}) for name in HOMES}
    for home in set(HOMES.values()):
        install(monkeypatch, home, **{name: theirs[name] for name in HOMES if HOMES[name] == home})
    registry = TheirRegistry(Frames=Frames, Clips_basicsr=Frames, PairedImageDataset=Frames)
    install(monkeypatch, "basicsr")
    install(monkeypatch, "basicsr.utils.registry", DATASET_REGISTRY=registry)
    install(monkeypatch, "basicsr.models.base_model", BaseModel=BaseModel)
    return install(monkeypatch, "basicsr.train", **theirs, BaseModel=BaseModel)


def train_pipeline(trainer, folder, resume_from=None, prefetch="cpu", seed=3):
    """Three epochs of four steps, each of which is saved. Returns the batches."""
    dataset = trainer.build_dataset(TRAIN)
    sampler = trainer.EnlargedSampler(dataset, 1, 0)
    loader = trainer.build_dataloader(dataset, TRAIN, sampler=sampler, seed=seed)
    trainer.build_dataloader(dataset, {"phase": "val"})
    file = folder / f"{resume_from}.state"
    model = trainer.BaseModel(training_states=str(folder), resume_state=str(file))
    resume_state = json.loads(file.read_text()) if resume_from else None
    if resume_state:
        model.resume_training(resume_state)
        assert model.resumed == resume_state
    prefetcher = trainer.CPUPrefetcher(loader) if prefetch == "cpu" else trainer.CUDAPrefetcher(loader, {"num_gpu": 0})
    batches = []
    for epoch in range(resume_state["epoch"] if resume_state else 0, 3):
        sampler.set_epoch(epoch)
        prefetcher.reset()
        while (batch := prefetcher.next()) is not None:
            batches.append(batch.tolist())
            model.save_training_state(epoch, (resume_from or 0) + len(batches))
    model.save_training_state(-1, -1)
    return batches


def test_patch_reaches_every_module_that_has_imported_the_loaders_and_no_namesake(trainer, monkeypatch):
    stranger = install(monkeypatch, "stranger", build_dataset=len)
    theirs = trainer.build_dataloader
    run_needy_block("docs/migration/basicsr.md")
    for name in HOMES.keys() - {"build_dataloader"}:
        assert getattr(trainer, name) is getattr(sys.modules[HOMES[name]], name) is getattr(sr, name)
    assert trainer.build_dataloader is sys.modules["basicsr.data"].build_dataloader is not theirs
    assert stranger.build_dataset is len


def test_a_second_patch_changes_nothing(trainer):
    sr.patch()
    before = dict(vars(trainer)), dict(vars(trainer.BaseModel))
    sr.patch()
    assert (vars(trainer), dict(vars(trainer.BaseModel))) == before


def test_each_training_state_gets_the_loaders_beside_it(trainer, tmp_path):
    sr.patch()
    train_pipeline(trainer, tmp_path)
    names = {f"{step}.{ending}" for step in range(1, 13) for ending in ("state", "loader.json")}
    assert {file.name for file in tmp_path.iterdir()} == names


@pytest.mark.parametrize("prefetch", ["cpu", "cuda"])
@pytest.mark.parametrize("stop", [1, 4, 6])
def test_a_patched_trainer_resumes_exactly_and_unwarned(trainer, tmp_path, caplog, stop, prefetch):
    sr.patch()
    whole = train_pipeline(trainer, tmp_path, prefetch=prefetch)
    assert len(whole) == 12 and train_pipeline(trainer, tmp_path, stop, prefetch) == whole[stop:]
    assert not caplog.text


@pytest.mark.parametrize("prefetch", ["cpu", "cuda"])
def test_a_resume_without_the_loaders_state_goes_on_from_its_iteration(trainer, tmp_path, prefetch):
    sr.patch()
    whole = train_pipeline(trainer, tmp_path)
    (tmp_path / "6.loader.json").unlink()
    assert train_pipeline(trainer, tmp_path, 6, prefetch) == whole[6:]


def test_a_launch_that_draws_another_seed_goes_on_with_the_saved_one_and_says_so(trainer, tmp_path, caplog):
    sr.patch()
    whole = train_pipeline(trainer, tmp_path, seed=5123)
    assert train_pipeline(trainer, tmp_path, 6, seed=871) == whole[6:]
    assert "saved seed, 5123, in place of 871" in caplog.text


def test_only_rank_zero_writes_the_loaders_state(trainer, tmp_path, monkeypatch):
    def save():
        trainer.build_dataloader(Numbers(8), TRAIN, dist=True)
        trainer.BaseModel(training_states=tmp_path).save_training_state(0, next(iterations))

    iterations = iter([10, 11])
    sr.patch()
    on_ranks(monkeypatch, 2, save)
    assert [file.name for file in tmp_path.glob("*.json")] == ["10.loader.json"]


def test_a_loader_that_has_no_state_leaves_checkpoints_as_they_were(trainer, tmp_path):
    sr.patch()
    trainer.build_dataloader(Numbers(8), TRAIN, sampler=[3, 1])
    trainer.BaseModel(training_states=tmp_path).save_training_state(0, 1)
    assert [file.name for file in tmp_path.iterdir()] == ["1.state"]


def test_types_that_we_lack_come_from_basicsrs_registry(trainer):
    assert sr.build_dataset(TRAIN).opt == TRAIN and sr.DATASET_REGISTRY.get("Clips") is Frames
    assert sr.DATASET_REGISTRY.get("PairedImageDataset") is sr.PairedImageDataset
    with pytest.raises(MixfeedError, match=r"here or with BasicSR; there are Clips_basicsr, Frames, Paired"):
        sr.DATASET_REGISTRY.get("Frame")
