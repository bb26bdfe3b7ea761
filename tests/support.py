"""Datasets and comparisons that many tests use."""

import atexit
import functools
import hashlib
import io
import itertools
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import mixfeed as mf

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("MIXFEED_TEST_DATA", ROOT.parent / "shared" / "data"))


class Numbers:
    """A dataset that takes no memory, whatever its length."""

    def __init__(self, length, **attributes):
        self.length = length
        vars(self).update(attributes)

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return {"number": index}


def picture(height, width, seed=0):
    """Smooth colours with a little grain, as (height, width, 3) uint8."""
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(0, 256, (4, 5, 3), np.uint8)).resize((width, height), Image.BICUBIC)
    return (np.asarray(coarse) + rng.integers(-12, 13, (height, width, 3))).clip(0, 255).astype(np.uint8)


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def write_folder(root, count, ending="jpg"):
    for i in range(count):
        save(root / f"class{i % 3}" / f"{i:03}.{ending}", picture(40 + 7 * (i % 5), 36 + 11 * (i % 4), i))
    return root


def write_coco(root, count):
    images, annotations = [], []
    for i in range(count):
        height, width = (48, 64) if i % 3 else (64, 48)
        save(root / f"{i}.jpg", picture(height, width, i))
        images.append({"id": i + 1, "file_name": f"{i}.jpg", "height": height, "width": width})
        for k in range(1 + i % 3):
            x, y = 4 + 9 * k, 6 + 7 * k
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": i + 1,
                    "category_id": 10 * (k + 1),
                    "bbox": [x, y, 20, 16],
                    "segmentation": [[x, y, x + 20, y, x + 20, y + 16, x, y + 16]],
                    "keypoints": [x + 2, y + 3, 2, x + 15, y + 3, 2, x + 9, y + 12, 1],
                }
            )
    points = ["left_eye", "right_eye", "mouth"]
    categories = [{"id": 10 * (k + 1), "name": name, "keypoints": points} for k, name in enumerate("abc")]
    return write_json(root / "coco.json", images=images, annotations=annotations, categories=categories)


def write_tar(path, members, **options):
    """``members`` maps names to bytes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w", **options) as archive:
        for name, data in members.items():
            header = tarfile.TarInfo(name)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    return path


def write_shards(folder, out, size=10):
    """An image folder's samples, in its order, as WebDataset shards."""
    files, classes = sorted(folder.glob("*/*")), sorted(path.name for path in folder.iterdir())
    for first in range(0, len(files), size):
        members = {}
        for file in files[first : first + size]:
            key = f"{file.parent.name}/{file.stem}"
            members |= {key + file.suffix: file.read_bytes(), f"{key}.cls": b"%d" % classes.index(file.parent.name)}
        write_tar(out / f"train-{first // size:03}.tar", members)
    return out


def pixels_and_labels(source, steps=3, **options):
    """Digests of a source's first batches, without the ids that depend on how it is stored."""
    with mf.Loader(source, global_batch_size=8, transform=[mf.transforms.RandomResizedCrop(24)], **options) as loader:
        return [plain({key: value for key, value in batch.items() if key != "id"}) for batch in take(loader, steps)]


def write_json(path, **content):
    path.write_text(json.dumps(content))
    return path


def take(loader, count):
    """The next batches, across epochs."""
    return list(itertools.islice(itertools.chain.from_iterable(itertools.repeat(loader)), count))


def plain(value):
    """A batch as values that ``==`` compares exactly."""
    if isinstance(value, torch.Tensor):
        content = value.cpu().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()
        return str(value.dtype), tuple(value.shape), hashlib.sha256(content).hexdigest()
    if isinstance(value, np.ndarray):
        return plain(torch.from_numpy(value.copy()))
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, (list, tuple)) else value


def rows(batch):
    """A digest of each row of a batch, so that ranks' batches can be joined."""
    columns = {key: value for key, value in sorted(batch.items()) if key not in ("views", "view_fields")}
    for number, fields in enumerate(batch.get("view_fields", ())):
        columns |= {f"{key}{number}": value for key, value in sorted(fields.items())}
    columns |= {f"view{number}": view for number, view in enumerate(batch.get("views", ()))}
    return [
        hashlib.sha256(repr(plain({key: value[row] for key, value in columns.items()})).encode()).hexdigest()[:16]
        for row in range(len(batch["index"]))
    ]


def drawn(loader, steps):
    """The (source, index) of each row of the given steps."""
    return [pair for step in steps for pair in zip(loader.draws(step).source, loader.draws(step).index.tolist())]


def _environment(changes):
    folders = filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")])
    return {**os.environ, "PYTHONPATH": os.pathsep.join(folders), **(changes or {})}


@functools.cache
def warm_python():
    """A command that stands in for ``python``, and saves the seconds of importing torch. Its server starts now."""
    script = str(ROOT / "tests/warm_python.py")
    folder = tempfile.mkdtemp()  # a socket's path must be short
    address = f"{folder}/socket"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    server = subprocess.Popen([sys.executable, script, "serve", address], env=_environment(None), **pipes)
    atexit.register(lambda: (server.kill(), server.wait(), shutil.rmtree(folder)))
    assert server.stdout.readline() == b"ready\n"
    return sys.executable, "-S", script, "run", address


def python(*arguments, warm=False, check=True, timeout=240, env=None, inside=(), **options):
    """Run Python in a process of its own, with this folder importable.

    Pass ``warm=True`` unless the test is about imports, start-up or memory, or needs Python's own flags or ``inside``.
    """
    assert not (warm and inside)
    env = _environment(env)
    command = [*inside, *(warm_python() if warm else [sys.executable]), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, env=env, **options)
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def unshare(namespace, set_up):
    """A command prefix that makes a new namespace and runs the shell line ``set_up`` there. Skips without one."""
    prefix = ["unshare", "--map-root-user", namespace]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip(f"`unshare {namespace}` is not allowed here")
    return [*prefix, "sh", "-c", f'{set_up}; exec "$@"', "sh"]


def torchrun(ranks, *arguments, warm=True, **options):
    """Run a script on gloo ranks that talk over loopback. Only ranks that are not ``warm`` hash strings differently."""
    launch = ["--nproc-per-node", ranks, "--master-addr", "127.0.0.1", "--master-port", free_port()]
    launch += ["--no-python", *warm_python()] if warm else []
    env = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0", "OMP_NUM_THREADS": "1"}
    return python("-m", "torch.distributed.run", *launch, *arguments, warm=True, env=env, **options)


def run_needy_block(page):
    """Run the block of the manual that needs what the calling test has set up. Gives its variables."""
    (block,) = re.findall(r"^```python\n(# Needs .*?)^```", (ROOT / page).read_text(), re.M | re.S)
    exec(block, names := {})
    return names


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def run(item, transform, count=1, seed=0):
    """A batch of ``count`` draws of one item."""
    return mf.Loader([item], global_batch_size=count, transform=transform, seed=seed).batch(0)


def write_pairs(lq, gt, count, size=(40, 48), scale=4, template="{}"):
    """Each target is its input with every pixel repeated, so that any misalignment shows."""
    for i in range(count):
        small = picture(*size, i)
        save(lq / f"{template.format(i)}.png", small)
        save(gt / f"{i}.png", small.repeat(scale, axis=0).repeat(scale, axis=1))


def write_streets(images, masks, count, size=(64, 128), kind="gtFine"):
    """Frames whose masks hold all of Cityscapes' ids, and 255."""
    for i in range(count):
        ids = np.random.default_rng(i).permutation([*range(34), 255, 255]).astype(np.uint8).reshape(6, 6)
        name = f"town{i % 2}/town{i % 2}_{i:06}_000019"
        save(images / f"{name}_leftImg8bit.png", picture(*size, i))
        save(masks / f"{name}_{kind}_labelIds.png", np.asarray(Image.fromarray(ids).resize(size[::-1], Image.NEAREST)))
        save(masks / f"{name}_{kind}_color.png", picture(4, 4))


def levels(batch, row=0):
    """A row's image as (height, width, channels) ints."""
    return batch["image"][row].permute(1, 2, 0).numpy().astype(int)


def assert_same_distribution(ours, theirs):
    """Each column of two samples, by Kolmogorov and Smirnov's test. All draws are seeded, so this cannot flake."""
    import scipy.stats  # which is slow to import, and every test process imports this file

    for column, (first, second) in enumerate(zip(np.transpose(ours), np.transpose(theirs), strict=True)):
        assert scipy.stats.ks_2samp(first, second, method="asymp").pvalue > 1e-3, f"column {column}"


def cut_out(patch, top, bottom, left, right):
    """A decoded patch's pixels of this crop, which is in the pixels of the whole image."""
    step = patch.reduction
    top, bottom, left, right = top // step, -(-bottom // step), left // step, -(-right // step)
    assert top >= patch.top and left >= patch.left
    return patch.pixels[top - patch.top : bottom - patch.top, left - patch.left : right - patch.left]
