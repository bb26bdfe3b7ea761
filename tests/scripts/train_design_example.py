"""Training under torchrun: COCO_FILE IMAGE_FOLDER OUT WORKERS [DIE_AT]. Resumes from OUT/checkpoint.pt if it exists."""

import json
import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from support import rows

import mixfeed as mf
from mixfeed import transforms as T

annotations, folder, out = map(Path, sys.argv[1:4])
workers, die_at = int(sys.argv[4]), sys.argv[5:]
loader = mf.Loader(
    {
        "coco": mf.Part(
            mf.sources.Coco(annotations),
            weight=1,
            global_batch_size=16,
            repeat_threshold=0.9,
            transform=[
                T.ScaleJitter((96, 96), (0.1, 2.0)),
                T.RandomCrop(96),
                T.RandomHorizontalFlip(),
                T.Normalize(),
            ],
        ),
        "imagenet": mf.Part(mf.sources.ImageFolder(folder), weight=4),
    },
    global_batch_size=64,
    transform=[T.RandomResizedCrop(48), T.RandomHorizontalFlip(), T.Normalize()],
    seed=0,
    steps_per_epoch=10,
    device="cpu",
    num_workers=workers,
)
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Conv2d(3, 2, 16, stride=16))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
if (out / "checkpoint.pt").exists():
    checkpoint = torch.load(out / "checkpoint.pt", weights_only=True)
    model.load_state_dict(checkpoint["model"])
    loader.load_state_dict(checkpoint["loader"])

for batch in loader:
    optimizer.zero_grad()
    model(batch["image"]).square().mean().backward()
    optimizer.step()
    gathered = [None] * dist.get_world_size()
    dist.all_gather_object(gathered, rows(batch))
    if dist.get_rank() == 0:
        record = {"source": batch["source"][0], "rows": [row for share in gathered for row in share]}
        (out / f"{loader.last.step}.json").write_text(json.dumps(record))
        if die_at and loader.step == 4:
            torch.save({"model": model.state_dict(), "loader": loader.state_dict()}, out / "checkpoint.pt")
    if die_at == [str(loader.step)]:
        os.kill(os.getpid(), signal.SIGKILL)
dist.destroy_process_group()
