import json
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import picture, pixels_and_labels, python, save, take
from torch.utils.data import ConcatDataset, Subset
from torchvision import datasets, tv_tensors

import mixfeed as mf
from mixfeed._plan.factors import Labels
from mixfeed.sources import Coco, Dataset, ImageFolder, ImageList, MaskFolder
from mixfeed.sources._splitting import first_share


def ids(source):
    return [source[row]["id"] for row in range(len(source))]


def test_a_selection_keeps_its_columns(photos):
    whole = ImageFolder(photos, cache=1e7)
    view = pickle.loads(pickle.dumps(whole.select([20, 3, -1, 9]).select(slice(1, None))))
    assert ids(view) == [ids(whole)[row] for row in (3, 23, 9)]
    assert view.labels.tolist() == [0, 2, 1] and view.class_counts.tolist() == [1, 1, 1]
    assert view.sizes.tolist() == [list(view[row]["image"].shape[1:]) for row in range(3)]
    assert len(whole.select(whole.labels == 1)) == 8
    with pytest.raises(mf.SourceError, match="holds 24"):
        whole.select([24])


def test_a_split_depends_on_ids_alone(photos, tmp_path):
    folder = ImageFolder(photos)
    (tmp_path / "list.txt").write_text("".join(f"{id} {id[5]}\n" for id in reversed(ids(folder))))
    first, rest = folder.split(0.75, stratify=True)
    assert sorted(ids(first) + ids(rest)) == ids(folder) and rest.class_counts.tolist() == [2, 2, 2]
    assert sorted(ids(ImageList(tmp_path / "list.txt", root=photos).split(0.75, stratify=True)[1])) == ids(rest)
    assert ids(folder.split(0.75, seed=1, stratify=True)[1]) != ids(rest)


def test_splits_stay_the_same_in_every_release():
    assert np.flatnonzero(first_share(range(12), 0.25, 0, None)).tolist() == [0, 1, 9]


@given(st.lists(st.integers(0, 4), min_size=1, max_size=60), st.floats(0, 1))
def test_each_class_gets_its_share(labels, share):
    labels = np.array(labels)
    is_first = first_share(range(len(labels)), share, 0, Labels.one_each(labels))
    assert is_first.sum() == round(share * len(labels))
    assert all(abs(is_first[labels == label].sum() - share * (labels == label).sum()) < 1 for label in range(5))


def test_rows_of_one_image_stay_together():
    is_first = first_share(["é", "e\u0301", *"abcd" * 3], 0.5, 0, None)
    assert is_first[0] == is_first[1] and (is_first[2:].reshape(3, 4) == is_first[2:6]).all()


def test_a_class_map_reaches_every_field_of_an_object(scenes):
    whole = Coco(scenes, masks=True, keypoints=True, object_fields={"id": "number"})
    view = whole.map_classes({"a": None, "c": "b"}, classes=["z", "b"])
    assert view.classes == ["z", "b"] and view.category_ids == [None, 20] and view.class_counts.tolist() == [0, 8]
    before, after = whole[2], view[1]
    assert after["id"] == before["id"] and after["classes"].tolist() == [1, 1]
    assert all(torch.equal(after[key], before[key][1:]) for key in ("boxes", "instance_masks", "keypoints", "number"))
    assert len(Coco(scenes, keep_empty=True).map_classes({"a": None})) == 12
    with pytest.raises(mf.SourceError, match="unknown class, 'd'"):
        whole.map_classes({"d": None})


def test_a_merged_class_is_absent_only_if_all_of_it_is(scenes, tmp_path):
    content = json.loads(scenes.read_text())
    content["images"][0]["neg_category_ids"] = [20]
    content["images"][3]["neg_category_ids"] = [20, 30]
    (tmp_path / "lvis.json").write_text(json.dumps(content))
    view = Coco(tmp_path / "lvis.json", images=scenes.parent).map_classes({"c": "b"})
    assert (view[0]["negative_classes"], view[3]["negative_classes"]) == ([], [1])


def test_a_class_map_reaches_masks(tmp_path):
    save(tmp_path / "images/a.jpg", picture(1, 5))
    save(tmp_path / "masks/a.png", np.array([[0, 1, 2, 9, 255]], np.uint8))
    source = MaskFolder(tmp_path / "images", tmp_path / "masks", label_map={9: 1}, classes=["x", "y", "z"])
    assert source.map_classes({"x": None, "z": "y"})[0]["mask"].tolist() == [[255, 0, 0, 0, 255]]


def test_a_folder_serves_as_tags_in_a_recipe(photos, scenes, tmp_path):
    coco = {"type": "Coco", "annotations": str(scenes)}
    mapping = {"class0": "c", "class1": None, "class2": "a"}
    then = [{"split": {"share": 0.5, "stratify": True, "take": "rest"}}]
    then += [{"map_classes": {"mapping": mapping, "classes": coco}}, "as_tags", {"select": {"start": 2}}]
    parts = {"p": {"source": {"type": "ImageFolder", "root": str(photos), "then": then}, "repeat_threshold": 0.1}}
    recipe = {"version": "1", "train": {"global_batch_size": 6, "transform": {"Resize": [8, 8]}, "parts": parts}}
    (tmp_path / "r.json").write_text(json.dumps(recipe))
    batch = mf.from_recipe(tmp_path / "r.json").batch(0)
    assert sorted(zip((id[:6] for id in batch["id"]), batch["tags"])) == [("class0", [2])] * 2 + [("class2", [0])] * 4
    assert "label" not in batch


def test_classes_may_be_a_mapping(photos):
    source = ImageFolder(photos, classes={"class2": 0, "class0": 3, "class1": 3})
    assert source.labels[::8].tolist() == [3, 3, 0] and source.classes == ["class2", "1", "2", "class0"]
    assert ImageFolder(photos, classes={2: "class0", 0: "class1", 1: "class2"}).labels[::8].tolist() == [2, 0, 1]


def test_torchs_wrappers_become_views_and_their_old_states_load(photos):
    folder = ImageFolder(photos)
    joined = ConcatDataset([Subset(folder, range(10)), Subset(folder, torch.arange(10, 24))])
    assert pixels_and_labels(joined, group_by_aspect=True) == pixels_and_labels(folder, group_by_aspect=True)

    class OwnSubset(Subset):
        """A user's dataset, as any ``Subset`` was to the first release."""

    options = {"global_batch_size": 4, "transform": [mf.transforms.RandomResizedCrop(8)], "num_workers": 1}
    with (
        mf.Loader(OwnSubset(folder, range(9)), **options) as old,
        mf.Loader(Subset(folder, range(9)), **options) as new,
    ):
        take(old, 3)
        new.load_state_dict(old.state_dict())
        assert torch.equal(take(new, 1)[0]["image"], take(old, 1)[0]["image"])
        assert old._pipeline.task.runs_user_code and not new._pipeline.task.runs_user_code
        with pytest.raises(mf.StateError, match="ids or labels"):
            mf.Loader(Subset(folder, range(1, 10)), **options).load_state_dict(new.state_dict())


def test_a_stratified_split_that_leaves_a_class_out_of_training_is_warned_of(photos, caplog):
    folder = ImageFolder(photos)
    folder.split(0.9, stratify=True)
    assert not caplog.text

    train, val = folder.select([0, 8, 16]).split(0.67, stratify=True)
    assert len(train) == 2 and f"too few to share: {val.classes[val.labels[0]]}." in caplog.text


def test_a_users_dataset_has_views(photos):
    view = Dataset(datasets.ImageFolder(photos)).map_classes({"class0": None}).split(0.5, stratify=True)[0]
    assert view.classes == ["class1", "class2"] and view.labels.tolist() == [0] * 4 + [1] * 4
    batch = mf.Loader(view, global_batch_size=8, transform=[mf.transforms.Resize((8, 8))], num_workers=0).batch(0)
    assert batch["label"].tolist() == view.labels[batch["index"]].tolist()


def test_a_subclass_keeps_its_own_code_and_attributes(photos):
    class Marked(ImageFolder):
        def __getitem__(self, index):
            return super().__getitem__(index) | {"mark": index}

    source = Marked(photos)
    source.labels = [1] * 24
    assert source.select([5])[0]["mark"] == 5 and source.select([5]).labels.tolist() == [1]


def without_first_class(item, **options):
    class Scenes(list):
        classes = ("a", "b")

    source = Dataset(Scenes([item]), **options).map_classes({"a": None})
    return mf.Loader(source, global_batch_size=1, transform=[mf.transforms.RandomHorizontalFlip(0)]).batch(0)


def test_a_dropped_class_leaves_a_users_other_objects_as_they_were(caplog):
    image = torch.zeros(3, 64, 64, dtype=torch.uint8)
    rows = [[1, 1, 9, 9], [4, 4, 20, 30], [5, 5, 40, 40]]
    corners = [[4, 4, 24, 34], [5, 5, 45, 45]]
    boxes = tv_tensors.BoundingBoxes(rows, format="XYWH", canvas_size=(64, 64))
    others = {"labels": torch.tensor([0, 1, 1]), "track": torch.tensor([7, 8, 9])}

    batch = without_first_class((image, {"boxes": boxes, **others}))
    assert batch["boxes"][0].tolist() == corners and batch["label"][0]["track"].tolist() == [8, 9]
    assert not caplog.text

    for bbox, fields in ((boxes, None), (np.array(rows), {"bbox": mf.fields.Boxes("xywh")})):
        with pytest.raises(mf.SampleError, match="'track' has a row for each box"):
            without_first_class({"image": image, "bbox": bbox, **others}, fields=fields)
        batch = without_first_class({"image": image, "bbox": bbox, "labels": others["labels"]}, fields=fields)
        assert batch["bbox"][0].tolist() == corners and batch["labels"][0].tolist() == [0, 0]


def test_opening_a_source_does_not_wait_for_torch(photos):
    script = "import sys, mixfeed; mixfeed.sources.ImageFolder(sys.argv[1]).split(0.5); print('torch' in sys.modules)"
    assert python("-c", script, photos).stdout == "False\n"
