"""``as_objects`` and ``as_tiles``, against Pillow's crops and affine warps."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from support import levels, picture, plain, rows, save, take, write_pairs

import mixfeed as mf
from mixfeed import fields as F
from mixfeed import transforms as T
from mixfeed._decode.encoded import EncodedPicture


def evaluated(source, *chain, size=64, **options):
    return list(mf.EvalLoader(source, global_batch_size=size, transform=list(chain), num_workers=0, **options))


def warped(file, matrix, height, width):
    """Pillow's direct warp, drawn three times as large and then averaged, so that it is antialiased too."""
    inverse = np.linalg.inv(np.diag([3, 3, 1]) @ np.vstack([matrix, [0, 0, 1]]))[:2].ravel()
    large = Image.open(file).convert("RGB").transform((3 * width, 3 * height), Image.AFFINE, inverse, Image.BILINEAR)
    return np.asarray(large.reduce(3)).astype(int)


def test_each_person_agrees_with_a_direct_warp(data):
    folder = data / "tasks/pose"
    file = json.loads((folder / "test_coco.json").read_text())
    names = {image["id"]: image["file_name"] for image in file["images"]}
    people = sorted(file["annotations"], key=lambda person: person["image_id"])
    source = mf.sources.Coco(folder / "test_coco.json", images=folder, keypoints=True).as_objects(aspect=0.75)
    (batch,) = evaluated(source, T.Resize((256, 192)))
    assert batch["id"] == [person["image_id"] for person in people]
    for row, person in enumerate(people):
        x, y, width, height = person["bbox"]
        scale = 192 / (1.25 * max(width, 0.75 * height))
        matrix = np.array([[scale, 0, 96 - scale * (x + width / 2)], [0, scale, 128 - scale * (y + height / 2)]])
        np.testing.assert_allclose(batch["affine"][row], matrix, rtol=1e-4, atol=0.01)
        photo = ImageOps.expand(Image.open(folder / names[person["image_id"]]).convert("RGB"), 500)
        region = (np.array([[0, 0], [192, 256]]) - matrix[:, 2]) / scale + 500
        expected = np.asarray(photo.resize((192, 256), Image.BILINEAR, tuple(region.ravel())))
        left, top, right, bottom = batch["content"][row].int().tolist()
        assert abs(levels(batch, row) - expected)[top + 4 : bottom - 4, left + 4 : right - 4].max() <= 2
        assert not levels(batch, row)[:top].any() and not levels(batch, row)[:, :left].any()
        points = np.reshape(person["keypoints"], (-1, 3))
        moved = (points[:, :2] + 0.5) * scale + matrix[:, 2]  # COCO's have pixel centres at whole numbers
        shown = (points[:, 2] > 0) & (moved >= 0).all(axis=1) & (moved <= (192, 256)).all(axis=1)
        (ours,) = batch["keypoints"][row].numpy()
        assert ((ours[:, 2] > 0) == shown).all()
        np.testing.assert_allclose(ours[shown, :2], moved[shown], atol=0.01)


class Scene(mf.sources.Source):
    """One smooth picture with two objects. The first has a keypoint outside its box, and the second is in a corner."""

    classes = ("cat", "dog")

    def __init__(self, file):
        self.file = file
        self.schema = {
            "image": F.Image(),
            "boxes": F.Boxes(),
            "classes": F.PerObject(),
            "keypoints": F.Keypoints(swap=[]),
        }

    def __len__(self):
        return 1

    def record(self, index):
        boxes, points = [[50.5, 40, 70, 61.25], [0, 0, 20, 10]], [[[44, 50, 2]], [[5, 5, 2]]]
        return {"image": self.file, "boxes": boxes, "classes": [1, 0], "keypoints": points}


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    pixels = Image.fromarray(picture(5, 6) // 2 + 60).resize((128, 96), Image.BICUBIC)
    return Scene(save(tmp_path_factory.mktemp("scene") / "a.png", np.asarray(pixels)))


GEOMETRY = [
    T.Resize((24, 20)),
    T.RandomHorizontalFlip(),
    T.RandomDihedral(),
    T.RandomResizedCrop(20, scale=(0.5, 1)),
    T.RandomAffine(80, translate=(0.2, 0.2), scale=(0.5, 1.5), interpolation="bilinear"),
    T.RandomRotation(40, "bilinear"),
]


@given(st.lists(st.sampled_from(GEOMETRY), max_size=3), st.integers(0, 99))
def test_an_object_under_any_chain_is_one_warp_of_its_whole_file(scene, chain, seed):
    source = scene.as_objects().select([0])
    batch = mf.Loader(source, global_batch_size=1, transform=chain or [T.RandomHorizontalFlip(0)], seed=seed).batch(0)
    expected = warped(scene.file, batch["affine"][0].numpy(), *batch["size"][0].tolist())
    is_picture = expected.min(axis=2) >= 60
    assert abs(levels(batch) - expected)[is_picture].mean() < 2.5


def test_a_later_warp_sees_the_pixels_and_keypoints_around_the_region(scene):
    source = scene.as_objects(margin=1)
    assert source[0]["keypoints"][0, 0, 2] == 0
    for first in (T.Resize((20, 20)), T.ColorJitter(brightness=(0.9, 0.9))):
        (batch,) = evaluated(source, first, T.RandomAffine(0, scale=(0.5, 0.5)))
        assert levels(batch).min(axis=2)[: batch["size"][0, 0], : batch["size"][0, 1]].min() > 30
        assert batch["keypoints"][0][0, 0, 2] == 2


def test_a_region_is_padded_where_it_leaves_the_image(scene):
    source = scene.as_objects(margin=2, aspect=1)
    (batch,) = evaluated(source.select([1]))
    assert (levels(batch) == np.asarray(Image.open(scene.file).crop((-10, -15, 30, 25)))).all()
    assert batch["boxes"][0].tolist() == [[10, 15, 30, 25]] and batch["content"].tolist() == [[10, 15, 40, 40]]
    assert mf.to_original(batch, batch["boxes"])[0].tolist() == [[0, 0, 20, 10]]
    assert source.sizes.tolist() == [source[row]["size"].tolist() for row in range(2)]


def test_objects_have_labels_that_views_and_sampling_follow(scenes):
    coco = mf.sources.Coco(scenes, images=scenes.parent, masks=True)
    objects = coco.as_objects(margin=1)
    assert objects.labels.tolist() == np.concatenate(coco.labels).tolist() == [one["label"] for one in objects]
    assert objects[2]["instance_masks"].shape == (1, 16, 20) and objects[2]["instance_masks"].all()
    without_first = objects.map_classes({"a": None})
    assert len(without_first) == 12 and plain(without_first[0]["image"]) == plain(objects[2]["image"])
    batch = mf.Loader(mf.Part(objects, per_class=2), global_batch_size=6).batch(0)
    assert batch["label"].sort().values.tolist() == [0, 0, 1, 1, 2, 2]
    first, rest = ({one["id"] for one in side} for side in objects.split(0.5))
    assert not first & rest


def test_what_cannot_be_cut_is_refused(photos, scene):
    for source in (mf.sources.ImageFolder(photos), scene.as_tiles(32)):
        with pytest.raises(mf.SourceError, match="whole images with boxes"):
            source.as_objects()
    with pytest.raises(mf.MixfeedError, match="overlap"):
        scene.as_tiles(32, overlap=32)


@given(st.integers(20, 140), st.integers(0, 19), st.integers(1, 9))
def test_tiles_are_pillow_s_crops_and_the_last_ends_at_the_edge(scene, side, overlap, batch_size):
    def starts(length):
        last = max(0, length - side)
        return [*range(0, last, side - overlap), last]

    overlap = min(overlap, side // 2)
    whole = np.asarray(Image.open(scene.file))
    tiles = scene.as_tiles(side, overlap)
    batches = evaluated(tiles, size=batch_size)
    ours = [levels(batch, row).tolist() for batch in batches for row in range(len(batch["index"]))]
    assert ours == [whole[y : y + side, x : x + side].tolist() for y in starts(96) for x in starts(128)]
    assert [own.tolist() for own in tiles.labels] == [own.tolist() for batch in batches for own in batch["classes"]]
    found = [
        (box, label)
        for b in batches
        for boxes, labels in zip(mf.to_original(b, b["boxes"]), b["classes"])
        for box, label in zip(boxes, labels)
    ]
    parts = torch.stack([box for box, label in found if label == 1])
    assert [*parts.amin(0)[:2].tolist(), *parts.amax(0)[2:].tolist()] == [50.5, 40, 70, 61.25]


@pytest.mark.parametrize("ending", ["tif", "png", "jpg"])
def test_neighbouring_tiles_share_one_decode(tmp_path, monkeypatch, ending):
    for number in range(2):
        save(
            tmp_path / f"{number}.{ending}", picture(64, 96, number), **{"progressive": True} if ending == "jpg" else {}
        )
    tiles = mf.sources.ImageFolder(tmp_path).as_tiles(32)
    apart = [plain(mf.sources.ImageFolder(tmp_path).as_tiles(32)[row]["image"]) for row in range(12)]
    decodes, quick_patch = [], EncodedPicture._quick_patch
    monkeypatch.setattr(EncodedPicture, "_quick_patch", lambda *given: decodes.append(given[1:]) or quick_patch(*given))
    assert [plain(image) for batch in evaluated(tiles, size=2) for image in batch["image"]] == apart
    assert len(decodes) == 2


def test_tiles_of_pairs_are_measured_on_the_target(tmp_path):
    write_pairs(tmp_path / "lq", tmp_path / "gt", 1)
    (batch,) = evaluated(mf.sources.Paired(tmp_path / "lq", tmp_path / "gt", scale=4).as_tiles(64, overlap=8))
    assert batch["target"].shape == (12, 3, 64, 64) and torch.equal(batch["target"][..., ::4, ::4], batch["image"])


@pytest.mark.parametrize("view", [{"as_objects": {"aspect": 1}}, {"as_tiles": 24}])
def test_pieces_come_from_recipes_and_are_the_same_on_any_ranks_and_workers(scenes, tmp_path, view):
    source = {"type": "Coco", "annotations": str(scenes), "images": str(scenes.parent), "then": [view]}
    train = {
        "global_batch_size": 4,
        "parts": {"all": {"source": source}},
        "transform": [{"RandomAffine": {"degrees": 30, "size": 16}}],
    }
    (tmp_path / "r.json").write_text(json.dumps({"version": 2, "train": train}))
    with mf.from_recipe(tmp_path / "r.json", num_workers=2) as loader:
        whole = [rows(batch) for batch in take(loader, 5)]
    ranks = [mf.from_recipe(tmp_path / "r.json", rank=rank, world_size=2) for rank in range(2)]
    assert [rows(ranks[0].batch(step)) + rows(ranks[1].batch(step)) for step in range(5)] == whole


def test_original_masks_are_those_of_the_piece(scenes):
    coco = mf.sources.Coco(scenes, images=scenes.parent, masks=True)
    for pieces in (coco.as_tiles(24), coco.as_objects()):
        (batch,) = evaluated(pieces.select(range(12)), T.Resize((50, 50)), original_masks=True)
        assert plain(batch["instance_masks"]) == plain([pieces[row]["instance_masks"] for row in range(12)])


def test_no_tile_is_lost_to_pillow_s_limit_or_to_a_changed_file(tmp_path, monkeypatch):
    for name in ("a.png", "b.jpg"):
        save(tmp_path / name, picture(64, 96))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    tiles = mf.sources.ImageFolder(tmp_path).as_tiles(32)
    assert len(tiles) == 12
    save(tmp_path / "a.png", picture(96, 96))
    with pytest.raises(mf.SampleError, match="some would be lost"):
        tiles[0]
