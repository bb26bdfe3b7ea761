"""mixfeed on each workload, with its default settings."""

import mixfeed as mf
from mixfeed import transforms as T


def images(source, batch_size, transform, workers, **options):
    loader = mf.Loader(source, global_batch_size=batch_size, transform=transform, num_workers=workers, **options)
    while True:
        for batch in loader:
            yield batch["image"]


def classification(data, workers):
    chain = [T.RandomResizedCrop(224), T.RandomHorizontalFlip(), T.Normalize()]
    return images(mf.sources.ImageFolder(data / "imagenet"), 64, chain, workers)
