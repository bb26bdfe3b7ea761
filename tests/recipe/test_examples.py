"""Each example recipe, unedited, on small datasets laid out where it expects them."""

import shutil

import pytest
import torch
from support import ROOT, plain, take, write_coco, write_folder, write_pairs, write_streets
from torch import nn
from torch.nn import functional as F

import mixfeed as mf


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    folder = shutil.copytree(ROOT / "examples", tmp_path_factory.mktemp("run") / "examples")
    root = folder / "datasets"
    (root / "lvis").mkdir(parents=True)
    write_coco(root / "coco", 9).rename(root / "lvis/lvis_v1_train.json")
    photos = write_folder(root / "imagenet/train", 12)
    (root / "imagenet/meta").mkdir()
    (root / "imagenet/meta/train.txt").write_text("\n".join(str(p.relative_to(photos)) for p in photos.glob("*/*")))
    write_pairs(root / "DIV2K/DIV2K_train_LR_bicubic/X4_sub", root / "DIV2K/DIV2K_train_HR_sub", 5)
    write_pairs(root / "Set5/LRbicx4", root / "Set5/GTmod12", 2)
    for split in ("train", "val"):
        write_streets(root / "cityscapes/leftImg8bit" / split, root / "cityscapes/gtFine" / split, 3, (256, 512))
    return folder


def detection_loss(model, batch):
    scores = model(batch["image"]).mean(dim=(2, 3))
    return F.cross_entropy(
        scores, batch["label"] if "label" in batch else torch.stack([c.sum() for c in batch["classes"]])
    )


def view_loss(model, batch):
    first, *others = (model(view.float()).mean(dim=(2, 3)) for view in batch["views"])
    return -sum(F.cosine_similarity(first, other).mean() for other in others)


def restoration_loss(model, batch):
    return F.l1_loss(F.pixel_shuffle(model(batch["image"]), 4), batch["target"])


def segmentation_loss(model, batch):
    return F.cross_entropy(model(batch["image"].float())[:, :19], batch["mask"], ignore_index=19)


@pytest.mark.parametrize(
    ("name", "ranks", "stride", "loss"),
    [
        ("detic", 32, 16, detection_loss),
        ("dinov3", 64, 16, view_loss),
        ("basicsr", 2, 1, restoration_loss),
        ("openselfsup", 64, 16, view_loss),
        ("megatron", 8, 1, segmentation_loss),
    ],
)
def test_a_recipe_trains_and_resumes_exactly(examples, name, ranks, stride, loss):
    def train(steps, checkpoint=None, **options):
        torch.manual_seed(0)
        model = nn.Conv2d(3, 48, stride, stride)
        with mf.from_recipe(examples / f"{name}.yaml", rank=1, world_size=ranks, **options) as loader:
            if checkpoint:
                model.load_state_dict(checkpoint["model"])
                loader.load_state_dict(checkpoint["loader"])
            optimizer = torch.optim.SGD(model.parameters(), 0.01)
            for batch in take(loader, steps):
                optimizer.zero_grad()
                loss(model, batch).backward()
                optimizer.step()
            return {"model": model.state_dict(), "loader": loader.state_dict()}

    halfway, unbroken = train(3), train(6)
    assert unbroken["model"]["weight"].isfinite().all() and plain(halfway["model"]) != plain(unbroken["model"])
    assert plain(train(3, halfway, num_workers=1, executor="processes")) == plain(unbroken)


@pytest.mark.parametrize(
    ("name", "key", "shape"), [("basicsr", "target", (1, 3, 160, 192)), ("megatron", "mask", (8, 256, 512))]
)
def test_a_validation_split_gives_whole_images(examples, name, key, shape):
    assert mf.from_recipe(examples / f"{name}.yaml", "val").batch(0)[key].shape == shape
