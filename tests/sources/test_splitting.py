"""Splits that keep groups of samples together."""

import numpy as np
import pytest
import torch
from support import picture, save, write_json

import mixfeed as mf
from mixfeed.sources import Coco, ImageFolder, ImageList


def ids(source):
    return [source._id_of(row) for row in range(len(source))]


def test_a_group_lies_on_one_side_whatever_holds_its_key(photos):
    source = ImageFolder(photos)
    groups = np.arange(len(source)) % 8
    group_of = dict(zip(ids(source), groups.tolist()))
    first, second = source.split(0.75, groups=groups)
    assert len(first) == 18 and {group_of[id] for id in ids(first)}.isdisjoint(group_of[id] for id in ids(second))
    for same in (groups.tolist(), torch.from_numpy(groups)):
        assert ids(source.split(0.75, groups=same)[0]) == ids(first)


@pytest.mark.parametrize(("groups", "words"), [([1, 2], "2 keys"), ("abc", "not a str"), ([None] * 24, "sample 0")])
def test_bad_groups_are_refused(photos, groups, words):
    with pytest.raises(mf.SourceError, match=words):
        ImageFolder(photos).split(0.5, groups=groups)


def test_augmented_copies_are_one_group(tmp_path):
    names = [f"p{number // 3}_jpg.rf.{number:032x}.png" for number in range(30)]
    for name in names:
        save(tmp_path / name, picture(4, 4))
    images = [{"id": id, "file_name": name, "height": 4, "width": 4} for id, name in enumerate(names)]

    def photos_on_both_sides(source, **options):
        first, second = (
            {side._file_of(row).split(".rf.")[0] for row in range(len(side))} for side in source.split(0.5, **options)
        )
        return first & second

    for source in (ImageFolder(tmp_path), Coco(write_json(tmp_path / "c.json", images=images), keep_empty=True)):
        assert not photos_on_both_sides(source) and photos_on_both_sides(source, groups=False)
        assert source.split(0.5)[0].select([0])._earlier_reading == "split(groups=False)"
    one_of_each = ImageFolder(tmp_path).select(slice(0, None, 3))
    assert ids(one_of_each.split(0.5)[0]) == ids(one_of_each.split(0.5, groups=False)[0])


def test_huge_label_numbers_take_no_memory(photos, tmp_path):
    lines = [f"{id} {10**12 + row % 2}" for row, id in enumerate(ids(ImageFolder(photos)))]
    (tmp_path / "list.txt").write_text("\n".join(lines))
    source = ImageList(tmp_path / "list.txt", root=photos)
    first, _ = source.split(0.5, stratify=True)
    assert (first.labels % 2).sum() == 6 and source.class_counts is None
