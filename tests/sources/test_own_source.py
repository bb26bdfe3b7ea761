"""Subclasses of ``Source``, held to the built-in sources on the same files."""

import json
import pickle
import zipfile

import numpy as np
import pytest
import torch
from PIL import Image
from support import picture, plain, save, take
from torch.utils.data import Subset
from web_server import Server

import mixfeed as mf
from mixfeed import fields as F
from mixfeed import transforms as T
from mixfeed.sources import Coco, CocoPanoptic, File, ImageFolder, Source, Yolo

CROP = [T.RandomResizedCrop(16), T.RandomHorizontalFlip()]
IMAGE = picture(20, 30)


class Listed(Source):
    """It does not call ``Source.__init__`` unless it has options, and has private names that a user might choose."""

    def __init__(self, records, schema=None, classes=(), **options):
        if options:
            super().__init__(**options)
        self._records = records
        self._labels = self._file = self._index = self._sizes = self._schema = None
        self.schema = schema or {"image": F.Image(), "id": F.Plain(), "label": F.Plain()}
        self.classes = classes

    def __len__(self):
        return len(self._records)

    def record(self, index):
        if isinstance(self._records[index], Exception):
            raise self._records[index]
        return self._records[index]


def like_folder(photos, image_of, **options):
    names = sorted(str(file.relative_to(photos)) for file in photos.glob("*/*"))
    records = [{"label": int(name[5]), "id": name, "image": image_of(name)} for name in names]
    return Listed(records, classes=["class0", "class1", "class2"], **options)


def batches(source, chain=CROP, steps=2, **options):
    options = {"num_workers": 0, **options}
    with mf.Loader(source, global_batch_size=4, transform=chain, **options) as loader:
        return [{key: plain(batch[key]) for key in sorted(batch)} for batch in take(loader, steps)]


@pytest.fixture
def forms(photos, tmp_path):
    spans = {}
    with open(tmp_path / "pack.bin", "wb") as pack, zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for file in photos.glob("*/*"):
            name = str(file.relative_to(photos))
            spans[name] = pack.tell(), pack.tell() + pack.write(file.read_bytes())
            archive.write(file, name, zipfile.ZIP_DEFLATED)
    return {
        "file": lambda name: File(photos / name),
        "path": lambda name: str(photos / name),
        "span": lambda name: File(tmp_path / "pack.bin", *spans[name]),
        "zip": lambda name: File(f"{tmp_path}/all.zip/{name}"),
        "bytes": lambda name: (photos / name).read_bytes(),
        "array": lambda name: np.array(Image.open(photos / name).convert("RGB")),
        "span at": lambda url: lambda name: File(url, *spans[name]),
    }


@pytest.mark.parametrize("form", ["file", "path", "span", "zip", "bytes", "array"])
def test_each_form_of_picture_gives_a_folder_s_batches(photos, forms, form):
    own, folder = like_folder(photos, forms[form], cache=1e7), ImageFolder(photos)
    assert batches(own, group_by_aspect=True, steps=8) == batches(folder, group_by_aspect=True, steps=8)
    assert torch.equal(own[-1]["image"], folder[-1]["image"])


def test_it_runs_on_threads_or_in_processes_and_has_a_block_index(photos, forms):
    own = like_folder(photos, forms["span"])
    assert not mf.Loader(own, global_batch_size=4, transform=CROP)._pipeline.task.runs_user_code
    assert own.build_block_index()["files"] == 24
    expected = batches(ImageFolder(photos))
    assert batches(pickle.loads(pickle.dumps(own)), num_workers=2) == expected
    assert batches(own, num_workers=1, executor="processes") == expected


def test_remote_files_are_fetched_ahead_and_kept_on_disk(photos, forms, tmp_path, request):
    server = Server(tmp_path)
    request.addfinalizer(server.close)
    own = like_folder(photos, forms["span at"](f"{server.url}/pack.bin?token=secret"), disk_cache=1e8)
    assert mf.Loader(own, global_batch_size=4)._pipeline.task.feeds[0].is_remote
    assert batches(own, steps=6) == batches(ImageFolder(photos), steps=6)
    (tmp_path / "pack.bin").unlink()
    assert batches(own) == batches(ImageFolder(photos))
    assert "secret" not in repr(own.record(0))


def test_views_and_sampling_work_out_their_columns(photos, forms):
    def view(source):
        return Subset(source.map_classes({"class0": None}).split(0.75, stratify=True)[0].as_tags(), range(2, 11))

    own, folder = like_folder(photos, forms["file"]), ImageFolder(photos)
    assert own.labels.tolist() == folder.labels.tolist() and own.sizes.tolist() == folder.sizes.tolist()
    assert batches(mf.Part(view(own), repeat_threshold=0.9)) == batches(mf.Part(view(folder), repeat_threshold=0.9))


def test_columns_and_identity_may_be_given():
    class Known(Listed):
        identity = "first"

        def column(self, name):
            return self._given if name == "labels" else None

    source = Known([{"image": IMAGE}] * 3, {"image": F.Image()})
    source._given = [[0], [], [1, 1]]
    assert source.class_counts.tolist() == [1, 1] and source.sizes.tolist() == [[20, 30]] * 3
    state = mf.Loader(source, global_batch_size=1).state_dict()
    source.identity = "second"
    with pytest.raises(mf.StateError):
        mf.Loader(source, global_batch_size=1).load_state_dict(state)
    source._given = [0]
    with pytest.raises(mf.SourceError, match=r"Known's column\('labels'\) must have .* 3 samples"):
        source.split(0.5, stratify=True)


def test_the_default_identity_follows_the_order_and_not_the_place(photos, forms):
    here, there = like_folder(photos, forms["file"]), like_folder(photos, forms["zip"])
    assert here.identity == there.identity != Listed(here._records[::-1]).identity


@pytest.mark.parametrize("as_file", [False, True])
def test_targets_follow_the_image_and_a_class_map(tmp_path, as_file):
    mask = np.repeat(np.uint8([0, 1, 2]), 10)[None].repeat(20, axis=0)
    record = {"image": IMAGE, "mask": save(tmp_path / "m.png", mask) if as_file else mask, "note": None}
    record |= {"boxes": [[0, 0, 4, 4], [20, 2, 6, 8]], "classes": [0, 2], "track": ["p", "q"]}
    schema = {"mask": F.Mask(), "boxes": F.Boxes("xywh"), "classes": F.PerObject(), "track": F.PerObject()}
    source = Listed([record], schema | {"image": F.Image(), "note": F.Plain()}, ["a", "b", "c"])
    view = source.map_classes({"a": None}, classes=["c", "b"])
    batch = mf.Loader(view, global_batch_size=1, transform=[T.RandomHorizontalFlip(1)]).batch(0)
    assert batch["boxes"][0].tolist() == [[4, 2, 10, 10]] and batch["classes"][0].tolist() == [0]
    assert batch["track"] == [["q"]] and batch["mask"][0, 0, ::10].tolist() == [0, 1, 255]
    assert record["boxes"] == [[0, 0, 4, 4], [20, 2, 6, 8]] and record["image"] is IMAGE


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"boxs": [], "boxes": ...}, "'boxs', which the source's schema lacks. Did you mean 'boxes'"),
        ({"boxes": ...}, "lacks 'boxes'"),
        ({"boxes": [[1, 2, 3]]}, r"'boxes' must be \(n, 4\)"),
        ({"boxes": File("a.txt")}, "'boxes' is a File"),
        ({"image": None}, "'image' is None"),
        ({"image": 3}, "'image' must be"),
        ({"image": File("a.jpg", 5, 5)}, "'image' is File.*start below stop"),
        ({"mask": np.zeros((3, 3), np.uint8)}, "'mask' has size"),
    ],
)
def test_a_mistake_names_the_source_the_sample_and_the_field(change, words):
    good = {"image": IMAGE, "boxes": [[1, 1, 5, 5]], "mask": IMAGE[..., 0]}
    bad = {name: value for name, value in (good | change).items() if value is not ...}
    source = Listed([good, bad], {"image": F.Image(), "boxes": F.Boxes(), "mask": F.Mask()})
    with pytest.raises(mf.SampleError, match=f"Sample 1 of Listed.*{words}"):
        source[1]
    with pytest.raises(mf.SampleError, match=f"Sample 1 of source 'mine'.*{words}"):
        batches({"mine": source}, on_error="replace")


@pytest.mark.parametrize(
    ("schema", "words"), [({"label": F.Plain()}, "has no image"), ({"image": F.Image}, r"write Image\(\)")]
)
def test_a_wrong_schema_is_refused_when_the_loader_is_made(schema, words):
    with pytest.raises(mf.SourceError, match=f"Listed's schema.*{words}"):
        mf.Loader(Listed([{}], schema), global_batch_size=1)


@pytest.mark.parametrize("bad", [{"image": b"no picture"}, {"image": File("/absent.jpg")}, ValueError("a torn row")])
def test_a_bad_sample_is_named_or_replaced(bad):
    source = Listed([{"image": IMAGE}, bad], {"image": F.Image()})
    with pytest.raises(mf.SampleError, match="Sample 1 of source"):
        batches(source)
    assert batches(source, steps=1, on_error="replace", error_budget=1)[0]["index"] == plain(torch.zeros(4).long())


def test_dark_deep_files_are_refused_in_a_source_and_in_a_dataset(tmp_path):
    file = save(tmp_path / "a.png", np.full((8, 8), 4095, np.uint16))
    with pytest.raises(mf.SourceError, match=r"nearly black.*value_range=\(0, 4095\)"):
        batches(Listed([{"image": file}], {"image": F.Image()}))
    assert Listed([{"image": file}], {"image": F.Image()}, value_range=(0, 4095))[0]["image"].min() == 255
    with pytest.raises(mf.SampleError, match=r"nearly black.*Scale them"):
        batches([{"image": file}])


def with_weights(format):
    class Weighted(format):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            self.schema = {**self.schema, "weight": F.PerObject()}

        def record(self, index):
            record = super().record(index)
            return record | {"weight": record["classes"] + 0.5}

    return Weighted


def test_a_subclass_of_a_format_may_add_to_its_records(scenes, tmp_path):
    save(tmp_path / "yolo/images/a.jpg", IMAGE)
    (tmp_path / "yolo/labels").mkdir()
    (tmp_path / "yolo/labels/a.txt").write_text("1 0.1 0.1 0.9 0.1 0.5 0.9")
    save(tmp_path / "panoptic/a.png", np.uint8(IMAGE[..., 0] > 99))
    content = {"images": [{"id": 1, "file_name": "yolo/images/a.jpg"}], "categories": [{"id": 1, "isthing": 1}]}
    content["annotations"] = [{"image_id": 1, "file_name": "a.png", "segments_info": [{"id": 1, "category_id": 1}]}]
    (tmp_path / "panoptic.json").write_text(json.dumps(content))
    for format, path, options in [
        (Coco, scenes, {"masks": True, "keypoints": True}),
        (Yolo, tmp_path / "yolo", {"masks": True}),
        (CocoPanoptic, tmp_path / "panoptic.json", {}),
    ]:
        own = with_weights(format)(path, **options)
        (ours,), (theirs,) = batches(own, steps=1), batches(format(path, **options), steps=1)
        assert ours.pop("weight") and ours == theirs
        assert own[0]["weight"].tolist() == (own[0]["classes"] + 0.5).tolist()


def test_a_subclass_that_changes_the_labels_is_sampled_by_its_own(photos):
    class Halves(ImageFolder):
        def record(self, index):
            return super().record(index) | {"label": index // 12}

    assert Halves(photos).class_counts.tolist() == [12, 12, 0]


def test_getitem_is_never_skipped(photos):
    class Marked(Listed):
        def __getitem__(self, index):
            return super().__getitem__(index) | {"label": 7}

    source = Marked([{"image": IMAGE, "id": "a", "label": 0}] * 4)
    for given in (source, source.select([1, 2]), Subset(source, [0]), mf.sources.Dataset(source)):
        assert batches(given, steps=1)[0]["label"] == plain(torch.full((4,), 7))


def test_a_recipe_names_it_and_knows_the_shared_arguments(photos, forms, tmp_path):
    def loader(source):
        split = {"global_batch_size": 4, "source": source, "transform": [{"Resize": [8, 8]}]}
        (tmp_path / "r.json").write_text(json.dumps({"version": 1, "val": split}))
        return mf.from_recipe(tmp_path / "r.json", "val")

    mf.register("OwnPhotos")(lambda: like_folder(photos, forms["file"]))
    assert loader({"type": "OwnPhotos", "then": [{"select": {"start": 6}}]}).batch(0)["label"].tolist() == [0, 0, 1, 1]
    with pytest.raises(mf.RecipeError, match="Did you mean 'cache'"):
        loader({"type": "ImageFolder", "root": str(photos), "cach": 1})
