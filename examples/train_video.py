"""Train a small video model to tell which way a square moves, which no single frame shows.

python examples/train_video.py moving-squares
"""

import argparse
from pathlib import Path

import av
import numpy as np
import torch
from torch import nn

import mixfeed as mf
from mixfeed import transforms as T

SIDE, LENGTH = 32, 20
DIRECTIONS = {"down": (1, 0), "left": (0, -1), "right": (0, 1), "up": (-1, 0)}


def write_videos(root, count):
    """A square drifts from a random place, and comes back in where it left. So every frame's picture is as likely."""
    generator = np.random.default_rng(0)
    for name, direction in DIRECTIONS.items():
        (root / name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            first = np.zeros((SIDE, SIDE, 3), np.uint8)
            first[:10, :10] = generator.integers(128, 256, 3)
            start = generator.integers(SIDE, size=2)
            with av.open(root / name / f"{number}.mp4", "w") as file:
                stream = file.add_stream("libx264", rate=10, width=SIDE, height=SIDE)
                for frame in range(LENGTH):
                    pixels = np.roll(first, start + frame * np.array(direction), axis=(0, 1))
                    file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
                file.mux(stream.encode())


def accuracy(model, loader, arrange=lambda clips: clips):
    with torch.no_grad():
        right = [model(arrange(batch["image"]).transpose(1, 2)).argmax(1) == batch["label"] for batch in loader]
    return torch.cat(right).float().mean().item()


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("folder", type=Path, help="where the videos are written")
parser.add_argument("--steps", type=int, default=80)
options = parser.parse_args()

write_videos(options.folder, count=20)
train, val = mf.sources.VideoFolder(options.folder).split(0.7, stratify=True)
chain = [T.RandomFrames(4, stride=2), T.RandomResizedCrop(16, scale=(0.8, 1)), T.Normalize(0.5, 0.5)]  # no flip!
loader = mf.Loader(train, global_batch_size=16, transform=chain, steps_per_epoch=options.steps)
val_loader = mf.EvalLoader(val.as_clips(4, stride=2), global_batch_size=32, transform=[T.Resize(16), chain[-1]])

torch.manual_seed(0)
model = nn.Sequential(
    nn.Conv3d(3, 16, (2, 3, 3)),
    nn.BatchNorm3d(16),
    nn.ReLU(),
    nn.Conv3d(16, 16, (2, 3, 3)),
    nn.ReLU(),
    nn.AdaptiveMaxPool3d(1),
    nn.Flatten(),
    nn.Linear(16, len(train.classes)),
)
optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
for batch in loader:
    clips = batch["image"].transpose(1, 2)  # Conv3d takes (B, C, T, H, W)
    loss = nn.functional.cross_entropy(model(clips), batch["label"])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

model.eval()
print(f"Accuracy: {accuracy(model, val_loader):.0%}")
print(f"With the frames reversed: {accuracy(model, val_loader, lambda clips: clips.flip(1)):.0%}")
