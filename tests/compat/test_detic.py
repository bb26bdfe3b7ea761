import copy
import functools
import io
import logging
import math
import pickle
import random
from collections import Counter
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
import stand_ins
import torch

import mixfeed as mf
from mixfeed.compat import detic
from mixfeed.compat.detic import build_custom_train_loader as build
from mixfeed.compat.detic import get_detection_dataset_dicts_with_source as gather


def record(image_id, **fields):
    return {"image_id": image_id, "height": 40, "width": (60, 40, 30)[image_id % 3], **fields}


BOXES = [record(i, annotations=[{"category_id": int(i == 0)}]) for i in range(30)]
TAGS = [record(100 + i, annotations=[], pos_category_ids=[i % 2]) for i in range(60)]
BOTH = [{**r, "dataset_source": source} for source, records in enumerate((BOXES, TAGS)) for r in records]
GROUPED = {"multi_dataset_grouping": True, "num_datasets": 2, "use_diff_bs_size": True, "dataset_bs": [2, 8]}


@pytest.fixture(autouse=True)
def _registered():
    detic.DatasetCatalog.register("boxes", lambda: BOXES)
    detic.DatasetCatalog.register("tags", lambda: TAGS)
    yield
    detic.DatasetCatalog.clear()
    detic.MetadataCatalog.clear()


@pytest.fixture
def on_ranks(monkeypatch):
    return functools.partial(stand_ins.on_ranks, monkeypatch)


def noisy(record):
    record["annotations"].clear()
    return {**record, "noise": random.random()}


def mixed(ratios=(1, 4), mapper=None, **options):
    sampler = detic.MultiDatasetSampler(BOTH, ratios, [True, False], ["box", "image"], 0.3)
    return build(BOTH, mapper=mapper, sampler=sampler, **options)


def config(names=("boxes", "tags"), **options):
    return SimpleNamespace(
        DATASETS=SimpleNamespace(TRAIN=names),
        SOLVER=SimpleNamespace(IMS_PER_BATCH=6),
        DATALOADER=SimpleNamespace(**options),
    )


def first(iterable, count):
    return list(islice(iterable, count))


def ids(batches):
    return [item["image_id"] for batch in batches for item in batch]


def buckets(batch):
    return {(item["dataset_source"], item["width"] > item["height"]) for item in batch}


def test_ranks_stride_one_chain_of_permutations(on_ranks):
    whole = first(detic.TrainingSampler(10, seed=3), 30)
    assert [sorted(whole[i : i + 10]) for i in (0, 10, 20)] == [list(range(10))] * 3 and whole[:10] != whole[10:20]
    assert on_ranks(2, lambda: first(detic.TrainingSampler(10, seed=3), 15)) == [whole[::2], whole[1::2]]
    assert first(detic.TrainingSampler(3, shuffle=False), 5) == [0, 1, 2, 0, 1]


def test_inference_shards_are_contiguous_and_unpadded(on_ranks):
    assert on_ranks(3, lambda: list(detic.InferenceSampler(7))) == [[0, 1, 2], [3, 4], [5, 6]]


def test_each_pass_holds_floor_or_ceiling_of_each_repeat_factor():
    factors = [1, 1, 2.5, 1.5, 4, 1, 1]
    sampler = detic.RepeatFactorTrainingSampler(torch.tensor(factors))
    order = ids(first(build(BOXES[:7], mapper=None, sampler=sampler, aspect_ratio_grouping=False), 15))
    assert order == first(sampler, 240)
    for start in range(0, 240, 12):
        counts = Counter(order[start : start + 12])
        assert all(math.floor(factor) <= counts[i] <= math.ceil(factor) for i, factor in enumerate(factors))


def test_shares_are_exact_beyond_two_to_the_24_records():
    records = [{"dataset_source": 0}] * 100_000 + [{"dataset_source": 1}] * 2**24
    drawn = np.array(first(detic.MultiDatasetSampler(records, [1, 16], [False, False], ["box", "box"]), 170_000))
    assert abs((drawn < 100_000).sum() - 10_000) <= 4 and drawn.max() > 2**24


@pytest.mark.parametrize(("unit", "steps"), [("samples", 50), ("batches", 20)])
def test_ratios_count_samples_or_steps_as_asked(unit, steps):
    batches = first(mixed(weight_unit=unit, **GROUPED), 100)
    assert all(len(buckets(batch)) == 1 and len(batch) == (2, 8)[batch[0]["dataset_source"]] for batch in batches)
    assert abs(sum(len(batch) == 2 for batch in batches) - steps) <= 4


def test_without_source_grouping_sources_share_batches_of_one_orientation():
    batches = first(mixed(total_batch_size=10), 100)
    assert all(len({wide for _, wide in buckets(batch)}) == 1 for batch in batches)
    assert any(len(buckets(batch)) == 2 for batch in batches)
    assert abs(sum(i < 100 for i in ids(batches)) - 200) <= 20


def test_all_ranks_have_the_same_source_and_batch_size_at_a_step(on_ranks):
    ranks = on_ranks(3, lambda: first(mixed(total_batch_size=16, **GROUPED), 30))
    for step in zip(*ranks):
        assert len(buckets([item for batch in step for item in batch])) == 1
        assert {len(batch) for batch in step} == {(2, 8)[step[0][0]["dataset_source"]]}
    with pytest.raises(ValueError, match="multiple of 3"):
        on_ranks(3, lambda: mixed(total_batch_size=16))


def test_a_grouper_goes_on_after_its_iterator_is_abandoned():
    grouper = detic.MDAspectRatioGroupedDataset(BOTH[:30:3], 2, 2)
    next(iter(grouper))
    assert [len(batch) for batch in grouper] == [2] * 5
    sized = list(detic.DIFFMDAspectRatioGroupedDataset(BOTH, [2, 5], 2))
    assert Counter(map(len, sized)) == {2: 15, 5: 12} and all(len(buckets(batch)) == 1 for batch in sized)


@pytest.mark.parametrize("name", ["TrainingSampler", "RepeatFactorTrainingSampler", "MultiDatasetSampler"])
def test_every_sampler_works_from_a_config_with_source_grouping(name):
    batches = first(build(config(SAMPLER_TRAIN=name, MULTI_DATASET_GROUPING=True), mapper=noisy), 60)
    assert all(len(batch) == 6 and len(buckets(batch)) == 1 for batch in batches)
    assert set(ids(batches)) == set(ids([BOTH]))


def test_a_dataset_beside_the_config_is_used():
    loader = build(config(MULTI_DATASET_GROUPING=True), dataset=BOXES[:4], mapper=None, total_batch_size=2)
    assert set(ids(first(loader, 20))) == {0, 1, 2, 3} and len(next(iter(loader))) == 2


def test_unknown_names_are_refused():
    with pytest.raises(ValueError, match="SAMPLER_TRAIN") as caught:
        build(config(SAMPLER_TRAIN="Other"), mapper=None)
    assert isinstance(caught.value, mf.MixfeedError)
    with pytest.raises(KeyError, match="Did you mean 'boxes'"):
        gather(["boxs"])
    with pytest.raises(mf.MixfeedError, match="already registered"):
        detic.DatasetCatalog.register("boxes", list)


def test_the_empty_filter_keeps_tagged_images_whatever_comes_first():
    crowd = record(201, annotations=[{"category_id": 0, "iscrowd": 1}])
    detic.DatasetCatalog.register("some", lambda: [record(200), crowd, record(202, annotations=[]), BOXES[1]])
    assert ids([gather(["some", "tags"])]) == [1, *ids([TAGS])]
    assert ids([gather(["tags", "some"])]) == [*ids([TAGS]), 1]
    assert len(gather("some", filter_empty=False)) == 4


def test_the_keypoint_filter_counts_visible_points():
    people = [record(n, annotations=[{"keypoints": [5, 5, 2] * n + [5, 5, 0]}]) for n in range(4)]
    detic.DatasetCatalog.register("people", lambda: people)
    assert ids([gather(["people"], min_keypoints=2)]) == [2, 3]
    with pytest.raises(mf.SourceError, match="'boxes'"):
        gather(["boxes"], min_keypoints=1)


def test_proposals_are_attached_best_first(tmp_path):
    boxes = [np.arange(8).reshape(2, 4) + i for i in range(29, -1, -1)]
    found = {"ids": list(range(29, -1, -1)), "boxes": boxes, "objectness_logits": [np.array([0.1, 0.9])] * 30}
    (file := tmp_path / "proposals.pkl").write_bytes(pickle.dumps(found))
    assert gather(["boxes"], proposal_files=[file])[10]["proposal_boxes"][:, 0].tolist() == [14, 10]
    with pytest.raises(mf.SourceError, match="no proposals for image_id 100"):
        gather(["tags"], proposal_files=[file])


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_proposals_may_hold_arrays_but_no_code(tmp_path, protocol):
    class WritesFile:
        def __reduce__(self):
            return open, (str(tmp_path / "written"), "w")

    boxes = [np.ones((0, 4))] + [np.full((1, 4), 200.5, np.float32)] * 29
    found = {"ids": list(np.arange(30)), "boxes": boxes, "scores": [np.ones(len(rows)) for rows in boxes]}
    (file := tmp_path / "proposals.pkl").write_bytes(pickle.dumps(found, protocol))
    assert gather(["boxes"], proposal_files=[file])[10]["proposal_boxes"].tolist() == [[200.5] * 4]
    file.write_bytes(pickle.dumps(found | {"more": WritesFile()}, protocol))
    with pytest.raises(mf.SourceError, match="only NumPy's arrays"):
        gather(["boxes"], proposal_files=[file])
    assert not (tmp_path / "written").exists()


@pytest.mark.parametrize("ratios", [[1], [1, 2, 3]])
def test_ratios_must_match_the_datasets(ratios):
    with pytest.raises(ValueError, match="one ratio for each"):
        mixed(ratios)


def test_the_class_histogram_is_logged(caplog):
    detic.MetadataCatalog.get("boxes").set(thing_classes=["cat", "dog"])
    with caplog.at_level(logging.INFO, "mixfeed"):
        gather(["boxes", "tags"])
    assert "cat: 29, dog: 1" in caplog.text


def test_a_config_that_asks_for_repeat_factors_gets_them_with_the_default_threshold(caplog):
    records = [record(i, annotations=[{"category_id": int(i == 0)}]) for i in range(4000)]
    cfg = config(SAMPLER_TRAIN="MultiDatasetSampler", USE_RFS=[True], REPEAT_THRESHOLD=0.0, ASPECT_RATIO_GROUPING=False)
    drawn = Counter(build(cfg, dataset=records, mapper=None, total_batch_size=4001).draws(0).index.tolist())
    assert drawn[0] == 2 and len(drawn) == 4000 and "REPEAT_THRESHOLD" in caplog.text


def test_a_tag_counts_once_in_an_image():
    records = [{"pos_category_ids": tags} for tags in ([7, 7], [3], [3], [])]
    assert detic.repeat_factors_from_tag_frequency(records, 1.0).tolist() == pytest.approx([2, 2**0.5, 2**0.5, 1])


def test_resume_is_exact_with_other_workers():
    loader, saved = mixed(mapper=noisy, **GROUPED), io.BytesIO()
    first(loader, 25)
    torch.save(loader.state_dict(), saved)
    with mixed(mapper=noisy, num_workers=1, **GROUPED) as resumed:
        resumed.load_state_dict(torch.load(io.BytesIO(saved.getvalue()), weights_only=True))
        assert isinstance(resumed, mf.Loader) and first(resumed, 40) == first(loader, 40)


def test_records_are_never_changed():
    before = copy.deepcopy([BOXES, TAGS, BOTH])
    first(build(config(), mapper=noisy), 30)
    first(build(torch.utils.data.Subset(BOTH, range(90)), mapper=noisy, sampler=None), 10)
    assert before == [BOXES, TAGS, BOTH]


def test_a_callers_sampler_is_followed_and_only_delivered_records_are_mapped():
    seen = []
    sampler = [0, 30, 1, 3, 2, 31]
    loader = build(BOTH, mapper=lambda r: seen.append(r["image_id"]) or r, sampler=sampler, **GROUPED)
    assert [ids([batch]) for batch in loader] == [[0, 3], [1, 2]] and seen == [0, 3, 1, 2]
    assert ids(detic.build_multi_dataset_batch_data_loader(False, [], BOTH, sampler, 2, 2)) == [0, 3, 1, 2, 100, 101]


def test_a_refused_record_is_replaced_alike_each_time_from_its_own_bucket():
    runs = [first(mixed(mapper=lambda r: r if r["image_id"] % 2 else None, **GROUPED), 20) for _ in range(2)]
    assert runs[0] == runs[1] and all(i % 2 for i in ids(runs[0]))
    assert all(len(buckets(batch)) == 1 for batch in runs[0])
    with pytest.raises(mf.SampleError, match="returned None"):
        first(mixed(mapper=lambda r: r if r["dataset_source"] else None), 20)


@pytest.mark.parametrize("sampler", [None, [0] * 40], ids=["ours", "a caller's"])
def test_a_refusal_is_no_fault_and_the_next_try_draws_anew_but_a_mappers_error_is_raised(sampler, caplog):
    options = {"sampler": sampler, "total_batch_size": 1}
    loader = build(BOXES[:1], mapper=lambda record: record if random.random() < 0.3 else None, **options)
    assert ids(first(loader, 40)) == [0] * 40
    assert not caplog.text and not any(loader.stats()["replacements"].values())
    with pytest.raises(mf.SampleError, match="KeyError: 'absent'"):
        first(build(BOXES, mapper=lambda record: record["absent"], **options), 1)


def with_instances(record):
    boxes = SimpleNamespace(gt_boxes=torch.rand(2, 4))
    return {**record, "image": torch.full((3, 64, 64), record["image_id"], dtype=torch.uint8), "instances": boxes}


def test_tensors_and_objects_of_the_mappers_own_arrive_from_workers():
    with mixed(mapper=with_instances, num_workers=1) as loader:
        for step, batch in enumerate(first(loader, 8)):
            for item, inline in zip(batch, loader.batch(step), strict=True):
                assert (item["image"] == item["image_id"]).all()
                assert torch.equal(item["instances"].gt_boxes, inline["instances"].gt_boxes)
