"""The benchmarks' data: generated, or laid out from real photographs.

Real data is a folder with ``imagenet/<class>/*.JPEG`` and ``coco/{annotations,train2017}``. Cityscapes and DIV2K may
not be passed on, so street frames, pairs and sequences are always cut from the photographs at hand. So are videos,
unless there is a ``video/kinetics/<class>/*.mp4`` too.
"""

import hashlib
import io
import json
import os
import shutil
import tarfile
import tempfile
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

WORK = Path(tempfile.gettempdir()) / "mixfeed-benchmarks"


COLD_FILES = 12_000
"""More than any contender reads in a run."""


def prepare(real):
    """A folder with ``imagenet``, ``shards``, ``packed``, ``coco``, and the others that are made below."""
    root = WORK / (hashlib.sha256(str(real.resolve()).encode()).hexdigest()[:8] if real else "generated")
    root.mkdir(parents=True, exist_ok=True)
    for name, generate in (("imagenet", _write_photos), ("coco", _write_coco)):
        if real is None:
            _once(root / name, generate)
        elif not (real / name).is_dir():
            raise SystemExit(f"{real} has no folder {name}/.")
        elif not (root / name).exists():
            (root / name).symlink_to((real / name).resolve())
    photos = sorted((root / "imagenet").glob("*/*"))
    _once(root / "streets", _write_streets, photos)
    _once(root / "pairs", _write_pairs, photos)
    _once(root / "shards", _write_shards, photos)
    _once(root / "packed", _write_packed, photos)
    _once(root / "camera", _write_camera_photos, photos)
    _once(root / "sequences", _write_sequences, photos)
    _once(root / "videos", _link_videos, sorted(real.glob("video/kinetics/*/*.mp4")) if real else [], photos)
    _once(root / "archive", _write_archive, photos * max(1, 1024 // len(photos)))
    return root


def prepare_cold(root):
    """A folder with a far larger ``imagenet``, and its ``archive``. The files are copies, with pages of their own."""
    photos = sorted((root / "imagenet").glob("*/*"))
    photos = (photos * (COLD_FILES // len(photos) + 1))[:COLD_FILES]
    _once(root / "cold/imagenet", _write_copies, photos)
    _once(root / "cold/archive", _write_archive, photos)
    return root / "cold"


def evict(folder):
    """Take a folder's files out of the page cache. A virtual machine's host may still hold them."""
    os.sync()
    for path in filter(Path.is_file, folder.rglob("*")):
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cifar():
    """Images and labels of CIFAR-10's shape."""
    rng = np.random.default_rng(0)
    return rng.integers(0, 256, (50_000, 32, 32, 3), np.uint8), rng.integers(0, 10, 50_000)


def _once(folder, write, *arguments):
    ready = folder.with_suffix(".ready")
    if not ready.exists():
        folder.mkdir(parents=True, exist_ok=True)
        write(folder, *arguments)
        ready.touch()


def _photo(height, width, rng):
    """Noise with detail at every scale, which compresses about as a photograph does."""
    total = np.full((height, width, 3), 128.0)
    for cells, strength in ((4, 45), (16, 28), (64, 18), (200, 14), (max(height, width), 5)):
        layer = rng.normal(0, 30, (cells, cells, 1)) + rng.normal(0, 9, (cells, cells, 3))
        layer = Image.fromarray((layer + 128).clip(0, 255).astype(np.uint8)).resize((width, height), Image.BICUBIC)
        total += (np.asarray(layer) - 128.0) * strength / 30
    return Image.fromarray(total.clip(0, 255).astype(np.uint8))


def _save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)


def _write_photos(root):
    rng = np.random.default_rng(0)
    for number in range(250):
        size = [(375, 500), (333, 500), (500, 375)][number % 3]
        _save(_photo(*size, rng), root / f"n{number % 50:03}" / f"{number}.JPEG", quality=94, subsampling=0)


def _write_coco(root):
    rng = np.random.default_rng(1)
    images = []
    annotations = []
    for number in range(50):
        height, width = (640, 427) if number % 4 == 0 else (480, 640)
        _save(_photo(height, width, rng), root / "train2017" / f"{number}.jpg", quality=94, subsampling=0)
        images.append({"id": number, "file_name": f"{number}.jpg", "height": height, "width": width})
        for box in rng.uniform(10, 200, (9, 4)).round(2).tolist():
            annotations.append({"id": len(annotations), "image_id": number, "category_id": 1, "bbox": box})
    content = {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "thing"}]}
    (root / "annotations").mkdir(exist_ok=True)
    (root / "annotations/instances_train2017.json").write_text(json.dumps(content))


def _write_streets(root, photos):
    """Eight 2048 x 1024 frames, each of two enlarged photographs, which makes files of Cityscapes' size."""
    rng = np.random.default_rng(2)
    for number in range(8):
        halves = [
            Image.open(path).convert("RGB").resize((1024, 1024), Image.BICUBIC) for path in photos[2 * number :][:2]
        ]
        labels = rng.integers(0, 34, (8, 16), np.uint8).repeat(128, axis=0).repeat(128, axis=1)
        name = f"train/town/town_{number:06}_000019"
        _save(Image.fromarray(np.hstack(halves)), root / f"leftImg8bit/{name}_leftImg8bit.png")
        _save(Image.fromarray(labels), root / f"gtFine/{name}_gtFine_labelIds.png")


def _write_pairs(root, photos):
    """Tiles as BasicSR cuts DIV2K into: 480 and 120 pixels, at PNG level 3."""
    large = (photo for photo in map(Image.open, photos) if min(photo.size) >= 375)
    for number, photo in zip(range(200), large):
        side = min(480, *photo.size)
        target = photo.convert("RGB").resize((480, 480), Image.BICUBIC, (0, 0, side, side))
        _save(target, root / f"gt/{number:04}.png", compress_level=3)
        _save(target.reduce(4), root / f"lq/{number:04}.png", compress_level=3)


def _write_shards(root, photos):
    root.mkdir(exist_ok=True)
    classes = sorted({photo.parent.name for photo in photos})
    for first in range(0, len(photos), 50):
        with tarfile.open(root / f"train-{first // 50:04}.tar", "w") as shard:
            for photo in photos[first : first + 50]:
                for ending, data in (("jpg", photo.read_bytes()), ("cls", b"%d" % classes.index(photo.parent.name))):
                    header = tarfile.TarInfo(f"{photo.stem}.{ending}")
                    header.size = len(data)
                    shard.addfile(header, io.BytesIO(data))


def _write_packed(root, photos):
    """A deflated zip, and Parquet as Hugging Face's `datasets` writes it."""
    import pyarrow.parquet

    with zipfile.ZipFile(root / "images.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for photo in photos:
            archive.write(photo, f"{photo.parent.name}/{photo.name}")
    images = [{"bytes": photo.read_bytes(), "path": photo.name} for photo in photos]
    table = pyarrow.table({"image": images, "label": [photo.parent.name for photo in photos]})
    pyarrow.parquet.write_table(table, root / "images.parquet", 100, compression="none", use_dictionary=["label"])


def _write_archive(root, photos):
    """TurboLoader reads only one tar of images."""
    with tarfile.open(root / "images.tar", "w", dereference=True) as archive:
        for number, photo in enumerate(photos):
            archive.add(photo, f"{number:07}.jpg")


def _write_copies(root, photos):
    for number, photo in enumerate(photos):
        (root / photo.parent.name).mkdir(exist_ok=True)
        shutil.copyfile(photo, root / photo.parent.name / f"{number}.JPEG")


def _write_camera_photos(root, photos):
    """Twelve collages of 4,000 x 3,000 pixels, with the subsampling and about the file size of a camera's."""
    for number in range(12):
        canvas = Image.new("RGB", (4000, 3000))
        for tile in range(16):
            photo = Image.open(photos[(16 * number + tile) % len(photos)]).convert("RGB")
            canvas.paste(photo.resize((1000, 750), Image.BICUBIC), (tile % 4 * 1000, tile // 4 * 750))
        _save(canvas, root / f"all/{number:02}.jpg", quality=92)


def _collage(photos):
    """Six photographs, 1,440 x 800 in all."""
    tiles = [Image.open(path).convert("RGB").resize((480, 400), Image.BICUBIC) for path in photos[:6]]
    return Image.fromarray(np.vstack([np.hstack(tiles[:3]), np.hstack(tiles[3:])]))


def _write_sequences(root, photos):
    """Four of 20 frames, of REDS's sizes and at PNG level 3: a window that pans over a collage."""
    for number in range(4):
        collage = _collage(photos[6 * number :])
        for frame in range(20):
            target = collage.crop((5 * frame, 2 * frame, 5 * frame + 1280, 2 * frame + 720))
            _save(target, root / f"gt/{number:03}/{frame:08}.png", compress_level=3)
            _save(target.reduce(4), root / f"lq/{number:03}/{frame:08}.png", compress_level=3)


def _link_videos(root, videos, photos):
    """Each as often as makes about 100, so that an epoch has many batches."""
    if not videos:
        _once(root.with_name("made-videos"), _write_videos, photos)
        videos = sorted(root.with_name("made-videos").iterdir())
    for number, video in enumerate(videos * max(1, 100 // len(videos))):
        link = root / f"class-{number % 2}/{number}.mp4"
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(video.resolve())


def _write_videos(root, photos):
    """Three of ten seconds and 340 x 256, as Kinetics is often kept, with x264's defaults: a slow zoom and pan."""
    import av

    for number in range(3):
        collage = _collage(photos[6 * number :])
        with av.open(root / f"{number}.mp4", "w") as file:
            stream = file.add_stream("libx264", rate=30, width=340, height=256)
            for frame in range(300):
                box = (2 * frame, frame / 2, 2.5 * frame + 510, 0.875 * frame + 384)
                file.mux(stream.encode(av.VideoFrame.from_image(collage.resize((340, 256), Image.BILINEAR, box))))
            file.mux(stream.encode())


def large_coco(times=1):
    """A file of COCO train2017's counts and size (120,000 images, 400 MB), or ``times`` that. Images are empty."""
    root = WORK / f"coco-x{times}"
    if not (root / "ready").exists():
        rng = np.random.default_rng(3)
        count = 120_000 * times
        (root / "images").mkdir(parents=True, exist_ok=True)
        outlines = [json.dumps(rng.uniform(0, 480, 2 * n).round(2).tolist()) for n in rng.integers(4, 37, 5000)]
        boxes = [json.dumps(box) for box in rng.uniform(5, 230, (5000, 4)).round(2).tolist()]
        with open(root / "instances.json", "w") as file:
            file.write(f'{{"categories": {json.dumps([{"id": c, "name": f"c{c}"} for c in range(80)])}, "images": [')
            for number in range(count):
                (root / f"images/{number:012}.jpg").touch()
                image = {"id": number, "file_name": f"{number:012}.jpg", "height": 480, "width": 640, "license": 1}
                file.write(", " * bool(number) + json.dumps(image))
            file.write('], "annotations": [')
            for number, image in enumerate(rng.integers(0, count, int(7.2 * count)).tolist()):
                file.write(
                    f'{", " * bool(number)}{{"segmentation": [{outlines[number % 5000]}], "area": 702.1057499999998, '
                    f'"iscrowd": 0, "image_id": {image}, "bbox": {boxes[number % 4999]}, '
                    f'"category_id": {number % 80}, "id": {number}}}'
                )
            file.write("]}")
        (root / "ready").touch()
    return root


def many_labels():
    """A YOLO dataset of 100,000 small images, with seven boxes each."""
    _once(WORK / "yolo-100k", _write_many_labels)
    return WORK / "yolo-100k"


def _write_many_labels(root):
    rng = np.random.default_rng(4)
    _save(_photo(48, 64, rng), root / "one.jpg")
    photo = (root / "one.jpg").read_bytes()
    for folder in ("images/train", "labels/train"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    for number, boxes in enumerate(rng.uniform(0.2, 0.4, (100_000, 7, 4)).tolist()):
        (root / f"images/train/{number:012}.jpg").write_bytes(photo)
        lines = (f"{number % 80} {x:.6f} {y:.6f} {width:.6f} {height:.6f}\n" for x, y, width, height in boxes)
        (root / f"labels/train/{number:012}.txt").write_text("".join(lines))


def long_tables():
    """``list.txt`` and ``table.csv``, of 10 million rows. The 1,000 folders that they name are links to one."""
    _once(WORK / "rows-10m", _write_long_tables)
    return WORK / "rows-10m"


def _write_long_tables(root):
    (root / "files").mkdir(exist_ok=True)
    names = [f"{number:05}.jpg" for number in range(10_000)]
    for name in names:
        (root / "files" / name).touch()
    with open(root / "list.txt", "w") as lines, open(root / "table.csv", "w") as table:
        table.write("path,label\n")
        for label in range(1000):
            (root / f"n{label:08}").symlink_to("files")
            lines.writelines(f"n{label:08}/{name} {label}\n" for name in names)
            table.writelines(f"n{label:08}/{name},{label}\n" for name in names)
