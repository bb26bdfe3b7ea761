"""Training runs that ``test_frameworks`` starts on gloo ranks. Each rank writes down what it was given."""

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
