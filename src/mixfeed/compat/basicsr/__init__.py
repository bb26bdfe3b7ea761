"""BasicSR's dataset and loader builders. Import from here what you imported from ``basicsr.data``, or
call ``patch``."""

from mixfeed.compat.basicsr._datasets import DATASET_REGISTRY, PairedImageDataset, SingleImageDataset
from mixfeed.compat.basicsr._loading import (
    CPUPrefetcher,
    CUDAPrefetcher,
    EnlargedSampler,
    build_dataloader,
    build_dataset,
    patch,
    worker_init_fn,
)

__all__ = [
    "DATASET_REGISTRY",
    "CPUPrefetcher",
    "CUDAPrefetcher",
    "EnlargedSampler",
    "PairedImageDataset",
    "SingleImageDataset",
    "build_dataloader",
    "build_dataset",
    "patch",
    "worker_init_fn",
]
