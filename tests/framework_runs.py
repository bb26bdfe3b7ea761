"""Training runs that ``test_frameworks`` starts on gloo ranks. Each rank writes down what it was given."""

import importlib
import json
import os
import sys
from pathlib import Path

import torch
from support import rows, take

import mixfeed as mf
from mixfeed import transforms as T

CHAIN = [T.RandomResizedCrop(8), T.ToFloat()]


def make_loader(photos, **options):
    source = mf.sources.ImageFolder(photos)
    parts = {"a": mf.Part(source, weight=1), "b": mf.Part(source, weight=2)}
    return mf.Loader(parts, global_batch_size=4, transform=CHAIN, steps_per_epoch=6, **options)


def lightning(photos, out):
    import lightning as L

    class Model(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer, self.trained, self.validated = torch.nn.Linear(192, 3), [], []

        def training_step(self, batch, _):
            self.trained.append(rows(batch))
            return torch.nn.functional.cross_entropy(self.layer(batch["image"].flatten(1)), batch["label"])

        def on_validation_epoch_start(self):
            self.validated = []

        def validation_step(self, batch, _):
            self.validated += batch["index"][batch["valid"]].tolist()
            self.log("rows", batch["valid"].sum().float(), on_step=True, sync_dist=True, batch_size=1)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def fit(epochs, checkpoint=None, callbacks=(), **options):
        torch.manual_seed(0)
        model, val = Model(), mf.EvalLoader(mf.sources.ImageFolder(photos), global_batch_size=10, transform=CHAIN)
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = L.Trainer(
            accelerator="cpu", devices=2, strategy="ddp", max_epochs=epochs, callbacks=[*callbacks], **quiet, **options
        )
        trainer.fit(model, make_loader(photos), val, ckpt_path=checkpoint)
        return {"trained": model.trained, "validated": model.validated, "weight": model.layer.weight.tolist()}

    every_step = L.pytorch.callbacks.ModelCheckpoint(out / "steps", "{step}", every_n_train_steps=1, save_top_k=-1)
    runs = {"0": fit(3, callbacks=[every_step])}
    for step in (3, 6, 8):
        runs[str(step)] = fit(3, out / f"steps/step={step}.ckpt", enable_checkpointing=False)
    fit(2, default_root_dir=out)
    runs["12"] = fit(3, out / "checkpoints/epoch=1-step=12.ckpt", enable_checkpointing=False)
    return runs


def accelerate(photos, out):
    from accelerate import Accelerator

    def start():
        accelerator, model = Accelerator(cpu=True), torch.nn.Linear(192, 3)
        _, loader = accelerator.prepare(model, make_loader(photos, device=accelerator.device))
        accelerator.register_for_checkpointing(loader)
        return accelerator, loader

    accelerator, loader = start()
    before = take(loader, 4)
    accelerator.save_state(out / "saved")
    accelerator.wait_for_everyone()
    take(loader, 3)
    accelerator, loader = start()
    accelerator.load_state(out / "saved")
    return [*map(rows, before + take(loader, 5))]


def fit_on_one_rank(loaders, folder, checkpoint=None, *, package="lightning.pytorch", after_step=None, **options):
    """The indices that Lightning trains on, for each step and loader. It saves after each epoch."""
    L = importlib.import_module(package)
    trained = []

    class Model(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1))

        def training_step(self, batches, _):
            trained.append([rows(batch) for batch in batches])
            if after_step is not None:
                after_step(self.global_step)
            return self.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    saver = L.callbacks.ModelCheckpoint(folder, "{epoch}", save_top_k=-1)
    L.Trainer(accelerator="cpu", callbacks=[saver], **quiet, **options).fit(Model(), loaders, ckpt_path=checkpoint)
    return trained


def accelerate_scheduler(photos, out):
    """For each setting: the learning rate after the first of two epochs, or mixfeed's error."""
    from accelerate import Accelerator

    def train(with_optimizer, counts_ranks):
        accelerator = Accelerator(cpu=True, step_scheduler_with_optimizer=with_optimizer)
        loader = make_loader(photos, num_workers=0, scheduler_counts_ranks=counts_ranks)
        optimizer = torch.optim.SGD(torch.nn.Linear(1, 1).parameters(), 1.0)
        steps = 2 * len(loader) * (accelerator.num_processes if counts_ranks else 1)
        optimizer, scheduler = accelerator.prepare(optimizer, torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps))
        try:
            for _ in loader:
                optimizer.step()
                scheduler.step()
        except mf.MixfeedError as error:
            return str(error)
        return round(scheduler.get_last_lr()[0], 6)

    return {"default": train(True, False), "sized": train(True, True), "apart": train(False, False)}


class Classifier(torch.nn.Module):
    """It takes Hugging Face's argument names, and notes the rows that it trains on."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Dropout(0.2), torch.nn.Linear(192, 3))
        self.trained = []

    def forward(self, pixel_values, labels, index):
        if self.training:
            self.trained.append(index.tolist())
        logits = self.layers(pixel_values)
        return {"loss": torch.nn.functional.cross_entropy(logits, labels), "logits": logits, "index": index}


HF_OUTPUT = {"image": "pixel_values", "label": "labels", "index": "index"}


def hf_val(photos, **options):
    return mf.EvalLoader(mf.sources.ImageFolder(photos), transform=CHAIN, output=HF_OUTPUT, num_workers=0, **options)


def hf_trainer(photos, folder, compute_metrics=None, loader_seed=None, **options):
    """Three epochs of six batches, in steps of four batches and then two. The weights change after step 1."""
    import transformers

    from mixfeed.compat.transformers import Trainer

    loader = make_loader(photos, output=HF_OUTPUT, num_workers=0, seed=loader_seed)

    class Reweigh(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            if state.global_step == 1:
                loader.set_weights({"a": 9})

    settings = {"use_cpu": True, "report_to": "none", "disable_tqdm": True, "num_train_epochs": 3, "save_steps": 1}
    args = transformers.TrainingArguments(folder, gradient_accumulation_steps=4, **settings | options)
    return Trainer(Classifier(), args, train_dataset=loader, compute_metrics=compute_metrics, callbacks=[Reweigh()])


def hugging_face(photos, out):
    runs = {}
    for step in (0, 1, 2, 3):
        trainer = hf_trainer(
            photos, out / str(step), ddp_backend="gloo", restore_callback_states_from_checkpoint=step > 2
        )
        trainer.train(resume_from_checkpoint=str(out / f"0/checkpoint-{step}") if step else None)
        trainer.accelerator.wait_for_everyone()
        runs[step] = {"trained": trainer.model.trained, "weight": trainer.model.layers[2].weight.tolist()}
    for size in (10, 20):  # the last step has 4 samples: all on rank 0, so that rank 1 has only filler
        output = trainer.predict(hf_val(photos, global_batch_size=size))
        runs[f"in batches of {size}"] = {"index": output.predictions[1].tolist(), "loss": output.metrics["test_loss"]}
    whole = hf_val(photos, global_batch_size=24, rank=0, world_size=1).batch(0)
    runs["loss"] = trainer.model.eval()(**whole)["loss"].item()
    return runs


def sharded_checkpoint(photos, out):
    import torch.distributed.checkpoint as dcp

    torch.distributed.init_process_group("gloo")
    loader = make_loader(photos)
    take(loader, 2)
    loader.set_weights({"a": 9})
    take(loader, 2)
    dcp.save({"loader": loader}, checkpoint_id=out / "sharded")
    return [*map(rows, take(loader, 5))]


if __name__ == "__main__":
    name, photos, out = sys.argv[1:]
    seen = globals()[name](photos, Path(out))
    Path(out, f"rank{os.environ['RANK']}.json").write_text(json.dumps(seen))
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()
