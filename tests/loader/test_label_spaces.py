"""Sources whose labels would clash are refused."""

import pytest
from support import picture, save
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
