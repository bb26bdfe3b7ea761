"""Each example recipe, unedited, on small datasets laid out where it expects them."""

import json
import shutil
from typing import NamedTuple

import pytest
import torch
import yaml
from clips.video_files import moving_frames, write_video
from PIL import Image
from support import ROOT, picture, plain, save, take, write_coco, write_folder, write_json, write_pairs, write_streets
from torch import nn
from torch.nn import functional as F
from typer.testing import CliRunner

import mixfeed as mf
from mixfeed._cli import app
from mixfeed._iterables.rows import join_rows


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    folder = shutil.copytree(ROOT / "examples", tmp_path_factory.mktemp("run") / "examples")
    root = folder / "datasets"
    (root / "lvis").mkdir(parents=True)
    (root / "coco/annotations").mkdir(parents=True)
    for split in ("train", "val"):
        write_coco(root / "coco", 9).rename(root / f"lvis/lvis_v1_{split}.json")
        instances = write_coco(root / f"coco/{split}2017", 9)
        images = json.loads(instances.read_text())["images"]
        shutil.copy(instances, root / f"coco/annotations/person_keypoints_{split}2017.json")
        instances.rename(root / f"coco/annotations/instances_{split}2017.json")
        write_folder(root / "imagenet" / split, 12)
        for number in range(3):
            write_video(root / f"kinetics/{split}/class{number}/0.mp4", moving_frames(60, seed=number), "mpeg4")
        write_streets(root / "cityscapes/leftImg8bit" / split, root / "cityscapes/gtFine" / split, 3, (256, 512))
    captions = [{"id": image["id"], "image_id": image["id"], "caption": "A picture."} for image in images]
    write_json(root / "coco/annotations/captions_train2017.json", images=images, annotations=captions)
    photos = root / "imagenet/train"
    (root / "imagenet/meta").mkdir()
    (root / "imagenet/meta/train.txt").write_text("\n".join(str(p.relative_to(photos)) for p in photos.glob("*/*")))
    write_pairs(root / "DIV2K/DIV2K_train_LR_bicubic/X4_sub", root / "DIV2K/DIV2K_train_HR_sub", 5)
    write_pairs(root / "Set5/LRbicx4", root / "Set5/GTmod12", 2)
    write_folder(root / "cifar10/train", 39)
    write_folder(root / "cifar10/test", 3)
    write_reds(root / "REDS")
    write_folder(root / "market1501/query", 32)
    crops = sorted(path.relative_to(root / "market1501") for path in root.glob("market1501/query/*/*"))
    (root / "market1501/train.txt").write_text("".join(f"{path} {row // 2}\n" for row, path in enumerate(crops)))
    write_youtube_vis(root / "ytvis_2019")
    return folder


def write_reds(root):
    held_out = ["000", "011", "015", "020"]
    lq, gt = root / "train_sharp_bicubic/X4", root / "train_sharp"
    write_pairs(lq / "001", gt / "001", 16, (64, 66))
    for video in held_out:
        write_pairs(lq / video, gt / video, 2)
    (root / "meta_info_REDS4_test_GT.txt").write_text("".join(f"{video} 2 (160,192,3)\n" for video in held_out))


def write_youtube_vis(root):
    names = [f"0043f083b5/{5 * place:05}.jpg" for place in range(4)]
    video = {"id": 1, "height": 48, "width": 64, "length": 4, "file_names": names}
    boxes = [None, *([x, 6, 20, 16] for x in (4, 9, 14))]
    outlines = [None, *([[x, 6, x + 20, 6, x, 22]] for x in (4, 9, 14))]
    track = {"id": 1, "video_id": 1, "category_id": 1, "bboxes": boxes, "segmentations": outlines}
    for split, annotations in (("train", [track]), ("valid", None)):
        for place, name in enumerate(names):
            save(root / split / "JPEGImages" / name, picture(48, 64, place))
        write_json(root / f"{split}.json", videos=[video], annotations=annotations, categories=[{"id": 1, "name": "a"}])


def pooled(model, images):
    return model(images.float()).mean(dim=(2, 3))


def soft_label_loss(model, batch):
    assert batch["label"].shape[1] == 1000 and torch.allclose(batch["label"].sum(dim=1), torch.tensor(1.0))
    return F.cross_entropy(pooled(model, batch["image"]), batch["label"][:, :48])


def detection_loss(model, batch):
    scores = pooled(model, batch["image"])
    if "label" in batch:
        return F.cross_entropy(scores, batch["label"])
    labels = mf.to_detr(batch)["labels"]
    errors = [(row[:4] - target["boxes"]).square().sum() for row, target in zip(scores, labels)]
    areas = [(row[4] - target["area"] / 1e6).square().sum() for row, target in zip(scores, labels)]
    return sum(errors + areas) / 100


def view_loss(model, batch):
    first, *others = (pooled(model, view) for view in batch["views"])
    return -sum(F.cosine_similarity(first, other).mean() for other in others)


def fixmatch_loss(model, batch):
    weak, strong = (pooled(model, view) for view in batch["views"])
    is_unlabelled = batch["label"] == -100
    assert is_unlabelled.tolist() == [name == "unlabelled" for name in batch["source"]]
    return F.cross_entropy(
        torch.where(is_unlabelled[:, None], strong, weak), weak.argmax(1).where(is_unlabelled, batch["label"])
    )


def mean_teacher_loss(model, batch):
    student, teacher = batch["view_fields"]
    found = [torch.tensor([[9.0, 9, 200, 300]])[: int(size.any())] for size in teacher["size"]]
    assert [len(boxes) for boxes in found] == [name == "unlabelled" for name in batch["source"]]
    rows = zip(pooled(model, batch["views"][0]), student["boxes"], mf.to_view(batch, found, view=1, to=0))
    return sum((row[:4] - torch.cat(boxes) / 800).square().sum() for row, *boxes in rows) / 100


def reconstruction_loss(model, batch):
    assert (batch["size"] == torch.tensor(batch["image"].shape[2:])).all()  # a bucket needs no padding
    return F.mse_loss(model(batch["image"])[:, :3], F.avg_pool2d(batch["image"], 16))


def restoration_loss(model, batch):
    return F.l1_loss(F.pixel_shuffle(model(batch["image"]), 4), batch["target"])


def video_restoration_loss(model, batch):
    assert batch["target"].shape[1:] == (15, 3, 256, 256) and set(batch["id"]) == {"001"}
    return restoration_loss(model, {key: batch[key][:, 7] for key in ("image", "target")})


def action_loss(model, batch):
    assert batch["image"].shape[1:] == (8, 3, 224, 224) and batch["frames"].diff().eq(8).all()
    return F.cross_entropy(pooled(model, batch["image"].mean(dim=1)), batch["label"])


def tracking_loss(model, batch):
    scores = pooled(model, batch["image"].flatten(0, 1)).unflatten(0, (-1, 2))
    rows = zip(scores, batch["boxes"], batch["visible"])
    return sum(((row[:, :4] - boxes / 768).square().sum(dim=2) * visible).sum() for row, boxes, visible in rows)


def metric_loss(model, batch):
    assert (batch["label"].view(-1, 4).diff() == 0).all()
    return pooled(model, batch["image"]).unflatten(0, (-1, 4)).var(dim=1).mean()


def pose_loss(model, batch):
    assert batch["image"].shape[2:] == (256, 192)
    return F.mse_loss(pooled(model, batch["image"])[:, :9], torch.cat(batch["keypoints"]).flatten(1) / 256)


def segmentation_loss(model, batch):
    return F.cross_entropy(model(batch["image"].float())[:, :19], batch["mask"], ignore_index=19)


class Run(NamedTuple):
    ranks: int
    """So many that a rank has only a few rows."""
    stride: int
    loss: object


RUNS = {
    "basicsr": Run(2, 1, restoration_loss),
    "buckets": Run(8, 16, reconstruction_loss),
    "deim": Run(16, 16, detection_loss),
    "deit": Run(512, 16, soft_label_loss),
    "detic": Run(32, 16, detection_loss),
    "detr": Run(8, 16, detection_loss),
    "dfine": Run(16, 16, detection_loss),
    "dinov3": Run(32, 16, view_loss),
    "fixmatch": Run(32, 16, fixmatch_loss),
    "kinetics": Run(32, 16, action_loss),
    "mask2former": Run(8, 16, detection_loss),
    "mean_teacher": Run(32, 16, mean_teacher_loss),
    "megatron": Run(8, 1, segmentation_loss),
    "openselfsup": Run(64, 16, view_loss),
    "pose": Run(128, 16, pose_loss),
    "reid": Run(8, 16, metric_loss),
    "reds": Run(4, 1, video_restoration_loss),
    "torchvision": Run(512, 16, soft_label_loss),
    "yolo": Run(8, 16, detection_loss),
    "youtube_vis": Run(8, 16, tracking_loss),
}
NAMES = sorted(path.stem for path in (ROOT / "examples").glob("*.yaml"))


def recipe_of(name):
    return yaml.safe_load((ROOT / f"examples/{name}.yaml").read_text())


def first_steps(name):
    """Where a run of four steps crosses each change of the chain."""
    chain = recipe_of(name)["train"].get("transform")
    return [step - 3 for step in chain if step] if isinstance(chain, dict) else [0]


def joined(batches):
    """The ranks' batches as one, with images and masks padded alike."""

    def padded(value):
        if not isinstance(value, torch.Tensor) or value.ndim < 3 or value.shape[1:] == (2, 3):
            return value
        return F.pad(value, (0, width - value.shape[-1], 0, height - value.shape[-2]))

    if len(batches) == 1:
        return batches[0]
    if "views" in batches[0]:
        views = [
            joined([{**batch["view_fields"][number], "image": batch["views"][number]} for batch in batches])
            for number in range(len(batches[0]["views"]))
        ]
        shared = join_rows([{key: batch[key] for key in batch if "view" not in key} for batch in batches])
        return {**shared, "views": [view.pop("image") for view in views], "view_fields": views}
    height, width = (max(batch["image"].shape[axis] for batch in batches) for axis in (-2, -1))
    whole = {}
    for key, first in batches[0].items():
        columns = [batch[key] for batch in batches]
        if isinstance(first, list):
            whole[key] = [row if key in ("boxes", "keypoints") else padded(row) for column in columns for row in column]
        else:
            whole[key] = torch.cat(columns if key == "target" else [padded(column) for column in columns])
    return whole


@pytest.mark.parametrize(("name", "first_step"), [(name, step) for name in NAMES for step in first_steps(name)])
def test_a_recipe_trains_and_resumes_exactly_on_twice_the_ranks(examples, name, first_step):
    ranks, stride, loss = RUNS[name]

    def train(steps, checkpoint=None, split=1, **options):
        """On the rows of rank 1, which ``split`` ranks share."""
        torch.manual_seed(0)
        model = nn.Conv2d(3, 48, stride, stride)
        batches = []
        for rank in range(split, 2 * split):
            with mf.from_recipe(examples / f"{name}.yaml", rank=rank, world_size=ranks * split, **options) as loader:
                loader.seek(first_step)
                if checkpoint:
                    model.load_state_dict(checkpoint["model"])
                    loader.load_state_dict(checkpoint["loader"])
                batches.append(take(loader, steps))
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for shares in zip(*batches):
            optimizer.zero_grad()
            loss(model, joined(shares)).backward()
            optimizer.step()
        return {"model": model.state_dict(), "loader": loader.state_dict()}

    halfway, unbroken = train(2, num_workers=0), train(4, num_workers=0)
    assert unbroken["model"]["weight"].isfinite().all() and plain(halfway["model"]) != plain(unbroken["model"])
    resumed = train(2, halfway, split=2, num_workers=1, executor="processes")
    assert plain(resumed["model"]) == plain(unbroken["model"]) and resumed["loader"]["step"] == first_step + 4


@pytest.mark.parametrize("name", NAMES)
def test_a_recipe_s_splits_are_drawn(examples, name, tmp_path):
    for split, keys in recipe_of(name).items():
        if split != "version":
            ranks = RUNS[name].ranks if split == "train" else keys["global_batch_size"]
            drawn = tmp_path / f"{split}.png"
            command = "preview", examples / f"{name}.yaml", "--split", split, "--world-size", ranks, "-o", drawn
            result = CliRunner().invoke(app, [*map(str, command)], catch_exceptions=False)
            assert result.exit_code == 0, result.output
            assert len(Image.open(drawn).getcolors(2**24)) > 1000


@pytest.mark.parametrize(
    ("name", "key", "shape"), [("basicsr", "target", (1, 3, 160, 192)), ("megatron", "mask", (3, 256, 512))]
)
def test_a_validation_split_gives_whole_images(examples, name, key, shape):
    assert mf.from_recipe(examples / f"{name}.yaml", "val").batch(0)[key].shape == shape
