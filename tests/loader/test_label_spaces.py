"""Sources whose labels would clash are refused."""

import pytest
from support import picture, save, write_json
from torch.utils.data import ConcatDataset

import mixfeed as mf


@pytest.fixture
def folder(tmp_path):
    def make(*classes, **options):
        root = tmp_path / "-".join(classes)
        for name in classes:
            save(root / name / "a.jpg", picture(8, 8))
        return mf.sources.ImageFolder(root, **options)

    return make


@pytest.mark.parametrize("other", [("dog", "fox"), ("bus", "van")])
def test_one_label_for_two_classes_is_refused(folder, other):
    parts = {"a": folder("cat", "dog"), "b": folder(*other)}
    with pytest.raises(mf.MixfeedError, match=rf"'cat' in source 'a', but '{other[0]}'.*classes=.*separate_labels"):
        mf.Loader(parts, global_batch_size=2)
    for kind in (mf.Loader, mf.EvalLoader):
        with pytest.raises(mf.MixfeedError, match=r"dataset 1 .*classes="):
            kind(ConcatDataset(parts.values()), global_batch_size=2)


@pytest.mark.parametrize("options", [{"separate_labels": True}, {"output": ("image",)}])
def test_labels_that_are_kept_apart_or_left_out_may_clash(folder, options):
    assert len(mf.Loader({"a": folder("cat", "dog"), "b": folder("bus", "van")}, global_batch_size=2, **options)) == 2


def test_one_list_of_classes_settles_it(folder):
    classes = ["bus", "cat", "dog", "van"]
    parts = {"a": folder("cat", "dog", classes=classes), "b": folder("bus", "van", classes=classes)}
    labels = [batch["label"].tolist() for batch in mf.Loader(parts, global_batch_size=2, num_workers=0)]
    assert sorted(map(sorted, labels)) == [[0, 3], [1, 2]]


def test_labels_under_different_keys_do_not_clash(folder, scenes):
    loader = mf.Loader({"a": folder("cat", "dog"), "b": mf.sources.Coco(scenes)}, global_batch_size=2)
    assert {loader.draws(step).source[0] for step in range(20)} == {"a", "b"}


@pytest.mark.parametrize("layout", ["{}/images", "seg_{0}/seg_{0}"])
def test_a_validation_folder_is_compared_with_training_at_any_level(tmp_path, layout):
    for split, classes in (("train", ("cat", "dog", "fox")), ("test", ("cat", "fox"))):
        for name in classes:
            save(tmp_path / layout.format(split) / name / "a.jpg", picture(8, 8))
    with pytest.raises(mf.SourceError, match="'fox' would have the label 1 here and 2 there"):
        mf.sources.ImageFolder(tmp_path / layout.format("test"))


def test_a_validation_file_that_lists_fewer_categories_is_refused(tmp_path):
    save(tmp_path / "a.jpg", picture(8, 8))
    for split, ids in (("train", (1, 2, 3)), ("val", (1, 3))):
        write_json(
            tmp_path / f"instances_{split}.json",
            images=[{"id": 1, "file_name": "a.jpg"}],
            annotations=[{"image_id": 1, "category_id": 3, "bbox": [1, 1, 4, 4]}],
            categories=[{"id": id, "name": f"class{id}"} for id in ids],
        )
    with pytest.raises(mf.SourceError, match="'class3' would have the label 1 here and 2 there"):
        mf.sources.Coco(tmp_path / "instances_val.json")
    train = mf.sources.Coco(tmp_path / "instances_train.json")
    assert mf.sources.Coco(tmp_path / "instances_val.json", classes=train)[0]["classes"].tolist() == [2]
