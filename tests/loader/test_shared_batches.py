"""What a loader finds out about its parts before the run."""

import numpy as np
import pytest
from support import picture

import mixfeed as mf
from mixfeed import transforms as T

SOURCE = mf.sources.Arrays(np.zeros((16, 4, 4, 3), np.uint8), np.arange(16) % 3)
CROP = T.RandomCrop(4)


def loader(parts, **options):
    return mf.Loader(parts, global_batch_size=4, mixing="per_sample", **options)


@pytest.mark.parametrize("last", [T.Normalize(), T.MixUp(num_classes=3), T.Views([[T.ToFloat()]])])
@pytest.mark.parametrize("is_scheduled", [False, True])
def test_parts_that_cannot_share_a_late_batch_are_refused_when_the_loader_is_made(last, is_scheduled):
    late = {"weight": 1, "transform": {0: [CROP], 9000: [CROP, last]}} if is_scheduled else {"weight": {9000: 1}}
    parts = {"early": mf.Part(SOURCE, weight=1, transform=[CROP]), "late": mf.Part(SOURCE, **late)}
    with pytest.raises(mf.MixfeedError, match="cannot share a batch, as they do from step 9,000"):
        loader(parts, transform=[CROP, last])


def test_parts_that_take_turns_need_not_agree():
    early = mf.Part(SOURCE, weight={0: 1, 9: 0}, transform=[T.Normalize(), T.MixUp(num_classes=3)])
    both = loader({"early": early, "late": mf.Part(SOURCE, weight={9: 1})})
    assert both.batch(8)["label"].shape == (4, 3) and both.batch(9)["label"].shape == (4,)


def test_a_dataset_is_first_read_by_the_first_batch_which_finds_a_late_part_s_mistake():
    class Lazy:
        is_open = False

        def __len__(self):
            return 4

        def __getitem__(self, index):
            self.is_open = True
            return {"image": picture(8, 8), "bboxes": [[1, 1, 4, 4]]}

    dataset = Lazy()
    parts = {"early": mf.Part(SOURCE, weight=1), "late": mf.Part(dataset, weight={9000: 1})}
    made = mf.Loader(parts, global_batch_size=4, transform=[CROP])
    assert not dataset.is_open
    with pytest.raises(mf.MixfeedError, match="Source 'late': 'bboxes' looks like an annotation"):
        made.batch(0)


def test_a_field_that_only_one_part_has_is_a_list_on_every_rank():
    scored = mf.Part(SOURCE, transform=[lambda sample: {**sample, "score": 0.5}])
    rows = [loader({"scored": scored, "plain": SOURCE}, rank=rank, world_size=4).batch(0) for rank in range(4)]
    assert {row["source"][0]: row["score"] for row in rows} == {"scored": [0.5], "plain": [None]}
