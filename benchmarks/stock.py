"""PyTorch's DataLoader with torchvision."""

import torch
from torchvision import datasets, transforms

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def dataloader(dataset, batch_size, workers, **options):
    """The dataset is sampled as if it were very long, so that no epoch ends during a run."""
    sampler = torch.utils.data.RandomSampler(dataset, num_samples=10**7)
    loader = torch.utils.data.DataLoader(dataset, batch_size, sampler=sampler, num_workers=workers, **options)
    return (batch[0] for batch in loader)


def torchvision_folder(data):
    steps = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()]
    steps += [transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
    return datasets.ImageFolder(data / "imagenet", transforms.Compose(steps))


def classification(data, workers):
    return dataloader(torchvision_folder(data), 64, workers)
