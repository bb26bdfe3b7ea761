import json

import framework_runs
import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
import torchvision
from PIL import Image
from support import ROOT, picture, plain, python, rows, take, torchrun

import mixfeed as mf
from mixfeed import transforms as T


def on_two_ranks(name, photos, out):
    torchrun(2, framework_runs.__file__, name, photos, out)
    return [json.loads((out / f"rank{rank}.json").read_text()) for rank in range(2)]


def joined(first, second):
    return [a + b for a, b in zip(first, second, strict=True)]


def unbroken(photos, steps):
    return [*map(rows, take(framework_runs.make_loader(photos), steps))]


def test_lightning_resumes_exactly_and_validates_each_sample_once(photos, tmp_path):
    first, second = on_two_ranks("lightning", photos, tmp_path)
    wanted = unbroken(photos, 18)
    assert list(first) == ["0", "3", "6", "8", "12"]
    for step in first:
        assert joined(first[step]["trained"], second[step]["trained"]) == wanted[int(step) :], step
        assert sorted(first[step]["validated"] + second[step]["validated"]) == list(range(24))
        assert first[step]["weight"] == first["0"]["weight"]


def test_accelerate_resumes_exactly_and_shards_once(photos, tmp_path):
    assert joined(*on_two_ranks("accelerate", photos, tmp_path)) == unbroken(photos, 9)


@pytest.mark.parametrize("package", ["lightning.pytorch", "pytorch_lightning"])
def test_lightning_resumes_exactly_from_the_end_of_an_epoch(photos, tmp_path, package):
    def fit(folder, checkpoint=None, seed=0):
        long = framework_runs.make_loader(photos, num_workers=0, seed=seed)
        short = mf.Loader(long.dataset, global_batch_size=4, transform=framework_runs.CHAIN, steps_per_epoch=4)
        if checkpoint is None:
            take(short, 1)  # as lr_find would

        def reweigh(step):
            if step == 2:
                long.set_weights({"a": 50})

        options = {"package": package, "after_step": reweigh, "max_epochs": 2}
        return framework_runs.fit_on_one_rank([long, short], tmp_path / folder, checkpoint, **options)

    whole = fit("whole")
    assert len(whole) == 12 and fit("resumed", tmp_path / "whole/epoch=0.ckpt") == whole[6:]
    with pytest.raises(mf.StateError, match="seed was 0 and is now 1"):
        fit("reseeded", tmp_path / "whole/epoch=0.ckpt", seed=1)


def test_lightning_overfits_the_same_batches_in_each_epoch(photos, tmp_path):
    loader = framework_runs.make_loader(photos, num_workers=0)
    trained = framework_runs.fit_on_one_rank([loader], tmp_path, max_epochs=3, overfit_batches=2)
    assert trained == [[batch] for batch in unbroken(photos, 2)] * 3


def test_lightning_does_not_resume_a_mixture_that_has_no_length(photos, tmp_path):
    def fit(checkpoint=None):
        mixed = mf.combine([framework_runs.make_loader(photos, num_workers=0)])
        framework_runs.fit_on_one_rank([mixed], tmp_path, checkpoint, max_epochs=2, limit_train_batches=2)

    fit()
    with pytest.raises(mf.MixfeedError, match="steps_per_epoch="):
        fit(tmp_path / "epoch=0.ckpt")


def test_a_scheduler_that_accelerate_steps_for_each_rank_is_refused_unless_sized_for_it(photos, tmp_path):
    seen, _ = on_two_ranks("accelerate_scheduler", photos, tmp_path)
    assert "step_scheduler_with_optimizer=False" in seen["default"]
    assert seen["sized"] == seen["apart"] == 0.5


def test_hugging_faces_trainer_resumes_exactly_and_evaluates_each_sample_once(photos, tmp_path):
    first, second = on_two_ranks("hugging_face", photos, tmp_path)
    loader = framework_runs.make_loader(photos, seed=42)
    loader.seek(4)
    loader.set_weights({"a": 9})
    wanted = [loader.draws(step).index.tolist() for step in range(18)]
    for step, batches in (("0", 0), ("1", 4), ("2", 6), ("3", 10)):
        assert joined(first[step]["trained"], second[step]["trained"]) == wanted[batches:], step
        assert first[step]["weight"] == first["0"]["weight"]
    for size in (10, 20):
        assert first[f"in batches of {size}"]["index"] == list(range(24))
        assert first[f"in batches of {size}"]["loss"] == pytest.approx(first["loss"])


def test_hugging_faces_trainer_gives_metrics_batch_by_batch(photos, tmp_path):
    seen = []

    def count(prediction, compute_result):
        seen.extend(prediction.predictions[1].tolist())
        return {"rows": len(seen)} if compute_result else None

    trainer = framework_runs.hf_trainer(photos, tmp_path, count, batch_eval_metrics=True)
    assert trainer.evaluate({"val": framework_runs.hf_val(photos, global_batch_size=10)})["eval_val_rows"] == 24
    assert seen == list(range(24)) and trainer.compute_metrics is count
    with pytest.raises(mf.MixfeedError, match="EvalLoader"):
        trainer.evaluate(trainer.train_dataset)


def test_hugging_faces_trainer_gives_each_new_training_the_same_batches(photos, tmp_path):
    trainer = framework_runs.hf_trainer(photos, tmp_path, max_steps=3)
    trainer.train()
    first, trainer.model.trained = trainer.model.trained, []
    trainer.train()
    assert len(first) == 10 and trainer.model.trained == first


@pytest.mark.parametrize(
    ("options", "seed"),
    [({"seed": 1}, 1), ({"seed": 1, "data_seed": 2}, 2), ({"loader_seed": 3}, 3), ({"loader_seed": 3, "seed": 3}, 3)],
)
def test_hugging_faces_trainer_gives_its_seed_to_a_loader_that_has_none(photos, tmp_path, options, seed):
    trainer = framework_runs.hf_trainer(photos, tmp_path, max_steps=1, **options)
    trainer.train()
    wanted = framework_runs.make_loader(photos, output=framework_runs.HF_OUTPUT, seed=seed)
    assert trainer.model.trained == [wanted.draws(step).index.tolist() for step in range(4)]
    assert plain(trainer.train_dataset.batch(0)) == plain(wanted.batch(0))


def test_hugging_faces_trainer_resumes_with_the_seed_that_the_run_had(photos, tmp_path):
    whole = framework_runs.hf_trainer(photos, tmp_path, loader_seed=0, max_steps=2)
    whole.train()
    resumed = framework_runs.hf_trainer(photos, tmp_path, max_steps=2)
    resumed.train(resume_from_checkpoint=str(tmp_path / "checkpoint-1"))
    assert resumed.model.trained == whole.model.trained[4:]


def test_hugging_faces_trainer_refuses_options_that_would_not_reach_the_loader(photos, tmp_path, monkeypatch):
    trainer = framework_runs.hf_trainer(photos, tmp_path, loader_seed=0, data_seed=5)
    with pytest.raises(mf.MixfeedError, match="data_seed=0"):
        trainer.train()

    monkeypatch.setattr(type(trainer.args), "world_size", 4)
    trainer.get_tp_size = lambda: 2
    trainer.train_dataset = framework_runs.make_loader(photos, rank=0, world_size=2)
    trainer.get_train_dataloader()
    trainer.train_dataset = framework_runs.make_loader(photos, rank=0, world_size=4)
    with pytest.raises(mf.MixfeedError, match="world_size=2"):
        trainer.get_train_dataloader()

    trainer.data_collator = list
    with pytest.raises(mf.MixfeedError, match="collate_fn="):
        trainer.get_train_dataloader()


def test_hugging_faces_trainer_goes_on_from_a_checkpoint_without_the_loaders_state(photos, tmp_path, caplog):
    framework_runs.hf_trainer(photos, tmp_path, max_steps=3).train()
    file = tmp_path / "checkpoint-3/trainer_state.json"
    state = json.loads(file.read_text())
    del state["stateful_callbacks"]["MixfeedState"]
    file.write_text(json.dumps(state))
    trainer = framework_runs.hf_trainer(photos, tmp_path, max_steps=4)
    trainer.train(resume_from_checkpoint=True)
    wanted = framework_runs.make_loader(photos, seed=42)
    assert trainer.model.trained == [wanted.draws(step).index.tolist() for step in (10, 11)]
    assert "no state of the loader" in caplog.text


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_a_sharded_checkpoint_of_two_ranks_loads_on_one(photos, tmp_path):
    wanted = joined(*on_two_ranks("sharded_checkpoint", photos, tmp_path))
    loader = framework_runs.make_loader(photos)
    dcp.load({"loader": loader}, checkpoint_id=tmp_path / "sharded")
    assert [*map(rows, take(loader, 5))] == wanted != unbroken(photos, 9)[4:]


@pytest.mark.parametrize("transform", [None, [T.RandomHorizontalFlip(0)]])
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_hugging_face_dataset_is_a_source(transform, start):
    import datasets

    pixels = [picture(20, 24, seed) for seed in range(6)]
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=["a", "b"]))
    table = datasets.Dataset.from_dict({"image": [*map(Image.fromarray, pixels)], "label": [0, 1] * 3}, features)
    options = {"transform": transform, "num_workers": 1, "multiprocessing_context": start}
    with mf.Loader(table, global_batch_size=6, **options) as loader:
        [batch] = loader
    assert np.array_equal(batch["image"].permute(0, 2, 3, 1), np.array(pixels)[batch["index"]])
    assert torch.equal(batch["label"], batch["index"] % 2)


@pytest.mark.parametrize("transform", [None, [T.CenterCrop(32)]])
def test_a_torchvision_dataset_gives_what_the_built_in_source_gives(photos, transform):
    sources = torchvision.datasets.ImageFolder(photos), mf.sources.ImageFolder(photos)
    theirs, ours = (mf.Loader(source, global_batch_size=8, transform=transform).batch(1) for source in sources)
    assert torch.equal(theirs["label"], ours["label"]) and torch.equal(theirs["image"], ours["image"])


@pytest.mark.parametrize("options", [{}, {"batch_size": None}, {"shuffle": True, "num_workers": 1}])
def test_wrapping_a_loader_in_a_dataloader_is_explained(photos, options):
    with pytest.raises(mf.MixfeedError, match="no DataLoader around it"):
        next(iter(torch.utils.data.DataLoader(framework_runs.make_loader(photos), **options)))


def test_to_torchvision_gives_what_torchvision_s_own_coco_gives(scenes):
    theirs = torchvision.datasets.wrap_dataset_for_transforms_v2(
        torchvision.datasets.CocoDetection(scenes.parent, scenes), target_keys=["boxes", "labels", "masks"]
    )
    batch = mf.EvalLoader(mf.sources.Coco(scenes, masks=True, keypoints=True), global_batch_size=6).batch(0)
    for index, (image, target) in enumerate(zip(*mf.to_torchvision(batch))):
        their_image, their_target = theirs[index]
        assert torch.allclose(image, torchvision.transforms.functional.to_tensor(their_image))
        assert torch.equal(target["boxes"], their_target["boxes"].float())
        assert torch.equal(target["labels"] * 10, their_target["labels"])
        assert torch.equal(target["masks"], their_target["masks"])
        assert target["keypoints"].shape == (len(target["boxes"]), 3, 3)


def test_to_torchvision_refuses_a_batch_without_boxes(photos):
    with pytest.raises(mf.MixfeedError, match="'boxes'"):
        mf.to_torchvision(framework_runs.make_loader(photos).batch(0))


def test_the_example_trains_a_detector(scenes):
    script = ROOT / "examples/train_detector.py"
    lines = python(script, scenes, scenes.parent, "--steps", 5, "--size", 64, warm=True).stdout
    losses = [float(line.split()[-1]) for line in lines.splitlines()]
    assert len(losses) == 5 and losses[-1] < losses[0]
