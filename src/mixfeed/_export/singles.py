"""Samples as batches of one row, so that a preview shows each at its own size."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from mixfeed._export.shots import MOST_FRAMES
from mixfeed._loader.base import BaseLoader
from mixfeed._loader.evaluation import EvalLoader
from mixfeed.sources._dataset import Dataset, is_map_style
from mixfeed.sources._source import Source
from mixfeed.transforms import UniformFrames


def is_dataset(value: Any) -> bool:
    """Batches of any form have a length and items too."""
    return is_map_style(value) and not isinstance(value, (Mapping, list, tuple, torch.Tensor, np.ndarray, BaseLoader))


def spread_batches(dataset: Any, count: int) -> Iterator[dict[str, Any]]:
    """From the first sample to the last, since most sources are sorted by class."""
    source = dataset if isinstance(dataset, Source) and not dataset._runs_user_code else Dataset(dataset)
    lengths = source._length_column()
    for row in np.linspace(0, len(source) - 1, count).round().astype(int).tolist():
        chain = [] if lengths is None else [UniformFrames(min(int(lengths[row]), MOST_FRAMES))]
        one = source.select([row])
        with EvalLoader(one, global_batch_size=1, transform=chain, num_workers=0, rank=0, world_size=1) as loader:
            yield {**loader.batch(0), "source": ["sample"], "index": [row]}


def is_sample(fields: Mapping[str, Any]) -> bool:
    """A clip has as many axes as a batch of images, but only one row of ``frames``."""
    image = fields.get("image")
    return isinstance(image, torch.Tensor) and (image.ndim == 3 or (image.ndim == 4 and _is_one_clip(fields)))


def as_batch(sample: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value[None] if isinstance(value, torch.Tensor) else [value] for key, value in sample.items()}


def _is_one_clip(fields: Mapping[str, Any]) -> bool:
    return "source" not in fields and np.ndim(fields.get("frames", 0)) == 1
