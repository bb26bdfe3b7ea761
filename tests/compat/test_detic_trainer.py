"""Detic's loader inside detectron2's trainer: seeds, resumes, the default mapper and GLEE's videos."""

import logging
import random
from itertools import islice

import numpy as np
import pytest
import torch
from stand_ins import install, on_ranks
from support import run_needy_block

import mixfeed as mf
from mixfeed.compat import detic
from mixfeed.compat.detic import build_custom_train_loader as build
from mixfeed.compat.detic import get_detection_dataset_dicts_with_source as gather

RECORDS = [
    {"image_id": i, "height": 40, "width": (60, 30)[i % 2], "annotations": [{"category_id": int(i == 0)}]}
    for i in range(40)
]


def config(seed=0, sampler="TrainingSampler", **sections):
    loading = {"SAMPLER_TRAIN": sampler, "REPEAT_THRESHOLD": 0.3}
    return {"SEED": seed, "SOLVER": {"IMS_PER_BATCH": 4}, "DATALOADER": loading, **sections}


def choosy(record):
    """Draws, and then refuses some records, so that substitutes depend on the seed too."""
    noise = random.random()
    return (record["image_id"], noise) if noise > 0.2 else None


def seeded(seed, sampler="TrainingSampler"):
    return build(config(seed, sampler), dataset=RECORDS, mapper=choosy)


def first(loader, count=5):
    return list(islice(loader, count))


def test_a_negative_seed_is_fresh_though_the_trainer_has_seeded_every_generator(caplog):
    runs = []
    with caplog.at_level(logging.INFO, "mixfeed"):
        for _ in range(2):
            random.seed(0)
            np.random.seed(0)
            torch.manual_seed(0)
            runs.append(first(seeded(-1)))
    assert runs[0] != runs[1]
    logged = [record.args[0] for record in caplog.records if "fresh seed" in record.msg]
    assert [first(seeded(seed)) for seed in logged] == runs


def test_ranks_without_a_process_group_need_a_fixed_seed(monkeypatch):
    with pytest.raises(ValueError, match="all 2 ranks share") as caught:
        on_ranks(monkeypatch, 2, lambda: seeded(-1))
    assert isinstance(caught.value, mf.MixfeedError)
    assert on_ranks(monkeypatch, 2, lambda: len(first(seeded(0))[0])) == [2, 2]


@pytest.mark.parametrize("sampler", ["TrainingSampler", "RepeatFactorTrainingSampler", "MultiDatasetSampler"])
@pytest.mark.parametrize("seed", [-1, 0, 7])
def test_a_fresh_seed_gives_way_to_that_of_a_state(seed, sampler):
    loader, resumed = seeded(seed, sampler), seeded(-1, sampler)
    first(loader)
    resumed.load_state_dict(loader.state_dict())
    assert first(resumed, 15) == first(loader, 15) and resumed.state_dict() == loader.state_dict()


def test_a_chosen_seed_does_not_give_way():
    with pytest.raises(mf.StateError, match="seed was 0 and is now 7"):
        seeded(7).load_state_dict(seeded(0).state_dict())


@pytest.fixture
def trainer(monkeypatch):
    """A module that has imported both builders, beside a checkpointer that keeps one checkpoint in memory."""

    class DetectionCheckpointer:
        saved = None

        def save(self, name, **others):
            type(self).saved = others

        def has_checkpoint(self):
            return self.saved is not None

        def resume_or_load(self, path, *, resume=True):
            return dict(self.saved or {})

    install(monkeypatch, "detectron2.checkpoint", DetectionCheckpointer=DetectionCheckpointer)
    names = {"build_custom_train_loader": None, "build_detection_train_loader": None}
    module = install(monkeypatch, "train_net", **names, checkpointer=DetectionCheckpointer())
    monkeypatch.setattr("mixfeed.compat.detic._build.modules_with", lambda name: [module])  # and no test's module
    run_needy_block("docs/migration/detic.md")
    detic.patch()
    return module


@pytest.mark.parametrize("builds_first", [False, True])
@pytest.mark.parametrize(("seed", "has_state"), [(-1, True), (3, True), (3, False)])
def test_a_patched_trainer_resumes_with_the_next_batch(trainer, seed, has_state, builds_first):
    def build_loader():
        return trainer.build_detection_train_loader(config(seed), dataset=RECORDS, mapper=choosy)

    first(loader := build_loader())
    trainer.checkpointer.save("model", iteration=4)
    if not has_state:
        del trainer.checkpointer.saved["loader"]
    wanted = first(loader)
    resumed = build_loader() if builds_first else None
    trainer.checkpointer.resume_or_load("weights", resume=True)
    assert first(resumed or build_loader()) == wanted


def test_a_patched_trainer_that_only_takes_weights_starts_at_the_top(trainer):
    first(trainer.build_custom_train_loader(config(3), dataset=RECORDS, mapper=choosy))
    trainer.checkpointer.save("model", iteration=4)
    trainer.checkpointer.resume_or_load("model", resume=False)
    assert trainer.build_custom_train_loader(config(3), dataset=RECORDS, mapper=choosy).step == 0


class DatasetMapper:
    def __init__(self, cfg, is_train=False):
        self.settings = cfg["INPUT"]["FORMAT"], is_train

    def __call__(self, record):
        return {"mapped": self.settings}


def test_the_default_mapper_is_detectron2s_and_gives_way_to_any_other(monkeypatch, caplog):
    install(monkeypatch, "detectron2.data", DatasetMapper=DatasetMapper)
    cfg = config(INPUT={"FORMAT": "BGR"})
    assert first(build(cfg, dataset=RECORDS), 1) == [[{"mapped": ("BGR", True)}] * 4]
    assert first(build(cfg, len, dataset=RECORDS), 1) == [[4] * 4]
    assert first(build(cfg, dataset=RECORDS, mapper=None))[0][0] in RECORDS
    assert "No mapper" not in caplog.text


@pytest.mark.parametrize(("imported", "sections"), [(False, {"INPUT": {"FORMAT": "BGR"}}), (True, {})])
def test_without_a_default_mapper_records_come_plain_with_a_warning(monkeypatch, caplog, imported, sections):
    if imported:
        install(monkeypatch, "detectron2.data", DatasetMapper=DatasetMapper)
    cfg = config(**sections)
    assert first(build(cfg, dataset=RECORDS))[0][0] in RECORDS and "No mapper was given" in caplog.text


CAT, DOG, CROWD = {"category_id": 0}, {"category_id": 1}, {"category_id": 1, "iscrowd": 1}
FRAMES = [[[], [CAT]], [[], []], [[CROWD], [CROWD]], [[CAT, DOG], [CAT, CROWD]], []]
VIDEOS = [{"video_id": i, "height": 40, "width": 60, "annotations": frames} for i, frames in enumerate(FRAMES)]


@pytest.fixture
def videos():
    detic.DatasetCatalog.register("videos", lambda: VIDEOS)
    detic.MetadataCatalog.get("videos").set(thing_classes=["cat", "dog"])
    yield "videos"
    detic.DatasetCatalog.remove("videos")
    detic.MetadataCatalog.remove("videos")


def test_a_video_stays_if_any_frame_has_an_object_and_keeps_its_frames(videos):
    assert gather(videos) == [{**VIDEOS[i], "dataset_source": 0} for i in (0, 3)]


def test_the_histogram_counts_the_objects_of_every_frame(videos, caplog):
    with caplog.at_level(logging.INFO, "mixfeed"):
        gather(videos)
    assert "by class: cat: 3, dog: 1\n" in caplog.text


def test_a_class_counts_once_in_a_video_for_repeat_factors():
    factors = detic.RepeatFactorTrainingSampler.repeat_factors_from_category_frequency(VIDEOS, 0.8)
    assert factors.tolist() == pytest.approx([2**0.5, 1, 2**0.5, 2**0.5, 1])
