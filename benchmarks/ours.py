"""mixfeed on each workload, with its default settings."""

import subprocess
import sys
from pathlib import Path

import datasets
import stock

import mixfeed as mf
from mixfeed import transforms as T


def images(source, batch_size, transform, workers, **options):
    """Each batch's images, epoch after epoch."""
    loader = mf.Loader(source, global_batch_size=batch_size, transform=transform, num_workers=workers, **options)
    while True:
        for batch in loader:
            if isinstance(batch, list):
                yield batch[0]
            else:
                yield batch["views"][0] if "views" in batch else batch["image"]


def classification(data, workers, source=None, batch_size=64, **options):
    chain = [T.RandomResizedCrop(224), T.RandomHorizontalFlip(), T.Normalize()]
    return images(source or mf.sources.ImageFolder(data / "imagenet"), batch_size, chain, workers, **options)


def classification_on_threads(data, workers):
    return classification(data, workers, executor="threads")


def classification_cached(data, workers):
    return classification(data, workers, mf.sources.ImageFolder(data / "imagenet", cache=2**30))


def shards(data, workers):
    return classification(data, workers, mf.sources.Tar(data / "shards"))


def zipped(data, workers):
    return classification(data, workers, mf.sources.ImageFolder(data / "packed/images.zip"))


def parquet(data, workers):
    return classification(data, workers, mf.sources.Table(data / "packed/images.parquet"))


def view(data, workers):
    """All the images, through a selection and a class map."""
    folder = mf.sources.ImageFolder(data / "imagenet")
    return classification(data, workers, folder.select(slice(None)).map_classes({folder.classes[0]: "other"}))


def remote_shards(data, workers, failures=0.0):
    """The server takes its share of the same cores, and ends with this process's group."""
    command = [sys.executable, Path(__file__).with_name("serve.py"), data / "shards", "0.03", str(failures)]
    url = subprocess.Popen(command, stdout=subprocess.PIPE, text=True).stdout.readline().strip()
    urls = [f"{url}/{shard.name}" for shard in sorted((data / "shards").iterdir())]
    return classification(data, workers, mf.sources.Tar(urls))


def failing_shards(data, workers):
    """Its batches are compared with the local shards' before it is timed."""
    remote = remote_shards(data, workers, failures=0.02)
    if not all(here.equal(there) for _, here, there in zip(range(40), shards(data, 0), remote)):
        raise SystemExit("A batch from the failing server differs from the local one.")
    return remote


def coco(data):
    return mf.sources.Coco(data / "coco/annotations/instances_train2017.json", images=data / "coco/train2017")


def detection(data, workers):
    chain = [T.ScaleJitter(1024), T.RandomCrop(1024, fill=128), T.RandomHorizontalFlip()]
    return images(coco(data), 8, chain, workers)


def segmentation(data, workers, cache=0):
    chain = [T.RandomScale((0.5, 2)), T.RandomCrop(768), T.RandomHorizontalFlip(), T.PhotometricDistortion()]
    source = mf.sources.Cityscapes(data / "streets", cache=cache)
    return images(source, 4, [*chain, T.Normalize(dtype="bfloat16")], workers)


def segmentation_cached(data, workers):
    return segmentation(data, workers, cache=2**30)


def pairs(data, workers):
    source = mf.sources.Paired(data / "pairs/lq", data / "pairs/gt", scale=4)
    return images(source, 16, [T.RandomCrop(128), T.RandomDihedral(), T.ToFloat()], workers)


def deit(data, workers):
    labels = {"num_classes": 1000, "label_smoothing": 0.1}
    chain = [
        T.RandomResizedCrop(224, interpolation="bicubic"),
        T.RandomHorizontalFlip(),
        T.TimmRandAugment("rand-m9-mstd0.5-inc1", interpolation="bicubic"),
        T.Normalize(),
        T.RandomErasing(0.25, value="random"),
        T.PerStep(T.RandomChoice([T.MixUp(0.8, **labels), T.CutMix(1.0, **labels)])),
    ]
    return images(mf.sources.ImageFolder(data / "imagenet"), 64, chain, workers)


def mosaic(data, workers):
    chain = [
        T.Resize(None, max_size=640),
        T.Mosaic(640),
        T.RandomAffine(0, translate=(0.1, 0.1), scale=(0.5, 1.5), interpolation="bilinear", fill=114, size=640),
        T.SanitizeBoxes(min_size=2, min_visibility=0.1),
        T.RandomHSV(0.015, 0.7, 0.4),
        T.RandomHorizontalFlip(),
    ]
    return images(coco(data), 16, chain, workers)


def dfine(data, workers):
    return images(coco(data), 8, [*stock.dfine_steps(T, T.SanitizeBoxes(min_size=1)), T.ToFloat()], workers)


def multi_crop(data, workers):
    chain = [T.Views(stock.dino_views(T)), T.Normalize()]
    return images(mf.sources.ImageFolder(data / "imagenet"), 16, chain, workers)


def camera_photos(data, workers):
    return classification(data, workers, mf.sources.ImageFolder(data / "camera"), batch_size=8, decode="reduced")


def small_images(data, workers):
    chain = [T.RandomCrop(32, padding=4), T.RandomHorizontalFlip(), T.Normalize()]
    return images(mf.sources.Arrays(*datasets.cifar()), 256, chain, workers)


def videos(data, workers):
    chain = [T.RandomFrames(16, stride=4), T.RandomResizedCrop(224), T.RandomHorizontalFlip(), T.Normalize()]
    return images(mf.sources.VideoFolder(data / "videos"), 4, chain, workers)


def sequences(data, workers):
    source = mf.sources.Paired(data / "sequences/lq", data / "sequences/gt", scale=4, clips=True)
    return images(source, 2, [T.RandomFrames(15), T.RandomCrop(256), T.RandomDihedral(), T.ToFloat()], workers)


def people(data):
    """The objects of the commonest class, which in COCO are the people."""
    objects = coco(data).as_objects(aspect=0.75)
    return objects.select(objects.labels == objects.class_counts.argmax())


def person_crops(data, workers):
    return images(people(data), 64, [T.Resize((256, 192)), T.Normalize()], workers)


def crops_like_people(data, workers):
    """Of the same images, and with the same mean area."""
    source, regions = coco(data), people(data)
    row_of = {source.record(row)["id"]: row for row in range(len(source))}
    source = source.select([row_of[regions.record(row)["id"]] for row in range(len(regions))])
    share = (regions.sizes.prod(axis=1) / source.sizes.prod(axis=1)).clip(max=1).mean()
    crop = T.RandomResizedCrop((256, 192), scale=(share, share), ratio=(0.75, 0.75))
    return images(source, 64, [crop, T.Normalize()], workers)


def tiles(data, workers):
    return images(mf.sources.ImageFolder(data / "camera").as_tiles(512), 8, [T.Normalize()], workers)


def crops_like_tiles(data, workers):
    return images(mf.sources.ImageFolder(data / "camera"), 8, [T.RandomCrop(512), T.Normalize()], workers)


def unchanged(data, workers):
    return images(stock.torchvision_folder(data), 64, None, workers)
