"""PyTorch's DataLoader with torchvision."""

import random

import torch
from coco_boxes import read_coco
from PIL import Image, ImageFilter
from torchvision import datasets, io, transforms, tv_tensors
from torchvision.transforms import v2

MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)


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


class Loaded(torch.utils.data.Dataset):
    """``load(item)`` for each item."""

    def __init__(self, items, load):
        self.items = items
        self.load = load

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.load(self.items[index])


def dfine_steps(T, sanitise):
    """D-FINE's augmentation, from torchvision or from mixfeed."""
    return [
        T.RandomPhotometricDistort(p=0.5),
        T.RandomZoomOut(fill=0),
        T.RandomApply([T.RandomIoUCrop()], 0.8),
        sanitise,
        T.RandomHorizontalFlip(),
        T.Resize((640, 640)),
        sanitise,
    ]


def dfine(data, workers, as_tensor=True):
    """On uint8 tensors, as torchvision advises."""
    steps = dfine_steps(v2, v2.SanitizeBoundingBoxes(min_size=1))
    transform = v2.Compose([*steps, v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])

    def load(item):
        image = io.decode_image(str(item.path), "RGB") if as_tensor else Image.open(item.path).convert("RGB")
        boxes = tv_tensors.BoundingBoxes(item.corners, format="XYXY", canvas_size=(item.height, item.width))
        return transform(image, {"boxes": boxes, "labels": torch.tensor(item.classes)})

    return dataloader(Loaded(read_coco(data), load), 8, workers, collate_fn=stack_images)


def dfine_with_pillow(data, workers):
    """On Pillow images, as D-FINE's own code does it."""
    return dfine(data, workers, as_tensor=False)


def stack_images(samples):
    """Targets differ in length, so they stay a list."""
    images, targets = zip(*samples)
    return torch.utils.data.default_collate(images), targets


def dino_views(T, blur=None):
    """DINO's two global and eight local crops. torchvision and mixfeed take the same names and arguments."""
    blur = blur or T.GaussianBlur(9, (0.1, 2.0))

    def view(size, area, blur_chance, *last):
        return [
            T.RandomResizedCrop(size, area, interpolation=v2.InterpolationMode.BICUBIC),
            T.RandomHorizontalFlip(),
            T.RandomApply([T.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
            T.RandomGrayscale(0.2),
            T.RandomApply([blur], blur_chance),
            *last,
        ]

    large = [view(224, (0.32, 1), 1.0), view(224, (0.32, 1), 0.1, T.RandomSolarize(128, 0.2))]
    return large + [view(96, (0.05, 0.32), 0.5)] * 8


def multi_crop(data, workers):
    ending = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
    views = [v2.Compose(view + ending) for view in dino_views(v2)]

    def load(path):
        image = io.decode_image(str(path), "RGB")
        return [view(image) for view in views]

    return dataloader(Loaded(sorted((data / "imagenet").glob("*/*")), load), 16, workers)


def multi_crop_with_pillow(data, workers):
    """As DINO's own code does it: every step on Pillow images, with Pillow's blur."""

    def blur(image):
        return image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2.0)))

    ending = [transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
    views = [transforms.Compose(view + ending) for view in dino_views(transforms, blur)]

    def load(path):
        image = Image.open(path).convert("RGB")
        return [view(image) for view in views]

    return dataloader(Loaded(sorted((data / "imagenet").glob("*/*")), load), 16, workers)
