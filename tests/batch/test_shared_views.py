"""Parts with different numbers of views in one batch, and predictions carried between views."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import plain, rows, take, write_coco, write_folder

import mixfeed as mf
from mixfeed import transforms as T
from mixfeed._iterables.rows import cut_rows, join_rows

BOX = [20, 14, 44, 34]
WEAK = [T.RandomResizedCrop(24, (0.7, 1)), T.RandomHorizontalFlip()]
STRONG = [T.RandomResizedCrop(16, (0.7, 1)), T.RandAugment()]


def scene(number=0):
    image, mask = np.full((48, 64, 3), 20 + number, np.uint8), np.zeros((48, 64), np.uint8)
    image[14:34, 20:44], mask[14:34, 20:44] = 255, 1
    return {"image": image, "mask": mask, "boxes": [BOX], "classes": [2], "instance_masks": mask[None] > 0, "label": 1}


SCENES = [scene(number) for number in range(8)]
IMAGES = [{"image": one["image"]} for one in SCENES]
TENSORS = [{"image": torch.from_numpy(one["image"]).permute(2, 0, 1)} for one in SCENES]
CLIPS = [{"image": torch.full((5, 3, 48, 64), 9 + number, dtype=torch.uint8)} for number in range(8)]


def mixed(labelled=WEAK, unlabelled=(WEAK, STRONG), sources=(SCENES, IMAGES), weight=1, **options):
    chain = unlabelled if callable(unlabelled) else [T.Views(unlabelled), T.Normalize()]
    parts = {
        "labelled": mf.Part(
            sources[0], weight=1, transform=labelled if callable(labelled) else [*labelled, T.Normalize()]
        ),
        "unlabelled": mf.Part(sources[1], weight=weight, transform=chain),
    }
    return mf.Loader(parts, **{"global_batch_size": 4, "mixing": "per_sample", "num_workers": 0, **options})


def rows_named(batch, name):
    return [row for row, source in enumerate(batch["source"]) if source == name]


@pytest.mark.parametrize("unlabelled", [SCENES, [{**one, "label": 1} for one in IMAGES]])
def test_a_part_with_fewer_views_has_padding(unlabelled):
    batch = mixed(sources=(SCENES, unlabelled), pad_to_multiple=32).batch(0)
    first, second = batch["view_fields"]
    assert (
        not batch.keys() & {"image", "boxes", "classes", "mask", "instance_masks"}
        and batch["label"].tolist() == [1] * 4
    )
    assert [view.shape for view in batch["views"]] == [(4, 3, 32, 32)] * 2 and len(rows_named(batch, "labelled")) == 2
    for row in rows_named(batch, "labelled"):
        assert first["size"][row].tolist() == [24, 24] and first["objects"][row].tolist() == [0]
        assert not (batch["views"][1][row].any() or second["size"][row].any() or second["content"][row].any())
        assert second["affine"][row].isnan().all() and (second["mask"][row] == 255).all()
        assert [len(second[key][row]) for key in ("boxes", "classes", "instance_masks", "objects")] == [0] * 4
    back = mf.to_original(batch, second["boxes"], view=1)
    assert [len(boxes) for boxes in back] == [name == "unlabelled" and unlabelled is SCENES for name in batch["source"]]
    with pytest.raises(mf.MixfeedError, match="is padding in this view"):
        mf.to_original(batch, first["boxes"], view=1)
    assert len(mf.preview(batch).getcolors(2**24)) > 10


def test_view_0_of_a_part_without_views_is_the_image_that_it_would_have_had():
    batch = mixed().batch(0)
    parts = {name: mf.Part(SCENES, weight=1) for name in ("labelled", "unlabelled")}
    without = mf.Loader(parts, global_batch_size=4, mixing="per_sample", transform=[*WEAK, T.Normalize()]).batch(0)
    for row in rows_named(batch, "labelled"):
        assert torch.equal(batch["views"][0][row], without["image"][row])
        for key in ("boxes", "mask", "instance_masks", "affine", "content"):
            assert torch.equal(batch["view_fields"][0][key][row], without[key][row])


def as_tensor(item):
    return {"image": item["image"], "label": 1}


def as_two_views(item):
    return {"views": [as_tensor(item)["image"], as_tensor(item)["image"].flip(2)]}


CASES = {
    "geometry": {},
    "targets in both": {"sources": (SCENES, SCENES), "pad_to_multiple": 10},
    "no targets": {"sources": (SCENES, [{**one, "boxes": None, "mask": None} for one in IMAGES])},
    "colour": {"labelled": [], "unlabelled": ([], [T.ColorJitter(0.4)])},
    "colour beside geometry": {
        "labelled": [T.Resize(24), T.CenterCrop(24), T.Views([[], [], []])],
        "unlabelled": (WEAK, WEAK),
    },
    "late conversion": {"device": "cpu"},
    "functions": {"labelled": [*WEAK, lambda sample: sample], "unlabelled": (WEAK, [*STRONG, lambda sample: sample])},
    "only functions": {"labelled": as_tensor, "unlabelled": as_two_views, "sources": (TENSORS, TENSORS)},
    "burn-in": {"weight": {2: 1}},
    "clips": {"unlabelled": ([T.UniformFrames(2), *WEAK], [T.RandomFrames(3), *STRONG]), "sources": (SCENES, CLIPS)},
}


@pytest.mark.parametrize("case", CASES)
def test_ranks_joined_are_the_one_rank_batch_also_after_a_resume(case):
    with mixed(**CASES[case]) as loader:
        first = take(loader, 1)
        state = loader.state_dict()
        whole = take(loader, 2)
    assert first[0].keys() == whole[1].keys() and len(first[0]["views"]) == len(whole[1]["views"])
    assert ("boxes" in first[0]) == (case == "colour")
    for world_size in (2, 4):
        shares = []
        for rank in range(world_size):
            with mixed(**CASES[case], rank=rank, world_size=world_size) as loader:
                loader.load_state_dict(state)
                shares.append(take(loader, 2))
        assert [plain(join_rows(batches)) for batches in zip(*shares)] == plain(whole)
    assert rows(cut_rows(whole[1], slice(1, 3))) == rows(whole[1])[1:3]


def test_combine_mixes_the_rows_of_each_view():
    batch = next(iter(mf.combine([mixed(), mixed(seed=1)], mixing="per_sample", batch_size=6)))
    assert batch["view_fields"][1]["size"].any(dim=1).tolist() == batch["views"][1].flatten(1).any(dim=1).tolist()
    assert len(batch["view_fields"][0]["boxes"]) == 6


def test_a_late_conversion_leaves_padding_zero():
    with mixed(device="cpu") as loader:
        late = take(loader, 1)[0]
    torch.testing.assert_close(late["views"], mixed().batch(0)["views"])


def test_substitutes_and_dropped_labels(tmp_path):
    folder = mf.sources.ImageFolder(write_folder(tmp_path / "photos", 4, "png"))
    damaged = tmp_path / "photos/class1/001.png"
    damaged.write_bytes(damaged.read_bytes()[:900])
    coco = mf.sources.Coco(write_coco(tmp_path / "coco", 4), images=tmp_path / "coco", masks=True)
    options = {"sources": (folder, folder.without_labels()), "global_batch_size": 8, "on_error": "replace"}
    whole = mixed(**options).batch(0)
    halves = [mixed(**options, rank=rank, world_size=2).batch(0) for rank in (0, 1)]
    assert plain(join_rows(halves)) == plain(whole) and 2 not in whole["index"]
    assert (whole["label"] == -100).tolist() == [name == "unlabelled" for name in whole["source"]]
    for source in (folder, coco, mf.sources.Dataset(SCENES), mf.sources.Dataset([(SCENES[0]["image"], 1)])):
        bare = source.without_labels()
        batch = mf.EvalLoader(bare.select([0]), global_batch_size=1, transform=[T.Resize(8)], num_workers=0).batch(0)
        assert batch.keys() <= {"image", "id", "source", "index", "valid", "size", "original_size", "content", "affine"}
        assert bare.labels is None and not bare.classes and bare[0].keys() <= batch.keys()


@pytest.mark.parametrize(
    ("labelled", "words"),
    [([T.RandomApply([T.Views([[], []])], p=0.001)], "same number of views"), (as_tensor, "channels or dtype")],
)
def test_what_cannot_share_a_batch_is_refused(labelled, words):
    with pytest.raises(mf.MixfeedError, match=f"cannot share a batch.*{words}"):
        loader = mixed(labelled)
        assert callable(labelled)  # a function first runs with the first batch
        loader.batch(0)


@pytest.mark.parametrize("between", [[], [lambda sample: sample]])
def test_shared_targets_follow_certain_geometry_after_views_and_leave_under_chance(between):
    def batch_after(*steps):
        chain = [T.Views([[], [T.ColorJitter(0.1)]]), *between, *steps]
        return mf.Loader(SCENES, global_batch_size=2, transform=chain, num_workers=0).batch(0)

    batch = batch_after(T.Pad((6, 0, 0, 2)), T.RandomHorizontalFlip(1), T.Resize((100, 140)), T.CenterCrop(90))
    assert batch["boxes"][0].tolist() == [[15, 23, 63, 63]]
    for key in ("boxes", "mask", "instance_masks", "size", "affine"):
        assert plain(batch[key]) == plain(batch["view_fields"][1][key])
    assert not batch_after(T.Resize(32), T.RandomHorizontalFlip()).keys() & {"boxes", "mask"}


def test_a_detector_takes_one_view_without_its_padding():
    parts = {"a": mf.Part(SCENES, transform=WEAK), "b": mf.Part(SCENES, transform=[T.Views([WEAK, [T.Resize(24)]])])}
    batch = mf.Loader(parts, global_batch_size=4, mixing="per_sample").batch(0)
    images, targets = mf.to_torchvision(batch, view=1)
    assert [image.shape for image in images] == [(3, 24, 32)] * 2
    assert [boxes.tolist() for boxes in mf.to_original(batch, [one["boxes"] for one in targets], view=1)] == [[BOX]] * 2
    assert [len(mf.to_detr(mixed().batch(0), view)["pixel_mask"]) for view in (0, 1)] == [4, 2]
    for convert in (mf.to_detr, mf.to_torchvision):
        with pytest.raises(mf.MixfeedError, match="view=0"):
            convert(batch)
    carried = mf.to_view(batch, batch["view_fields"][0]["boxes"], view=0, to=1)
    assert [bool(boxes.any()) for boxes in carried] == [name == "b" for name in batch["source"]]
    moved = mf.mask_to_view(batch, batch["view_fields"][0]["mask"], view=0, to=1)
    assert [bool((mask == 255).all()) for mask in moved] == [name == "a" for name in batch["source"]]


def test_points_go_back_to_the_original():
    chain = [T.Resize(24), T.RandomHorizontalFlip(1)]
    batch = mf.Loader(SCENES, global_batch_size=1, transform=chain).batch(0)
    assert mf.to_original(batch, [[[[2, 3, 0.5], [40, 5, 1]]]])[0].tolist() == [[[60, 6, 0.5], [-16, 10, 1]]]
    assert mf.to_original(batch, torch.tensor([[[2, 3]]]))[0].tolist() == [[60, 6]]


def test_keypoints_go_back_to_the_source_s_own(tmp_path):
    coco = mf.sources.Coco(write_coco(tmp_path, 3), images=tmp_path, keypoints=True)
    chain = [T.Pad(20), T.RandomRotation(20), T.Resize((50, 170))]
    batch = mf.Loader(coco, global_batch_size=3, transform=chain).batch(0)
    for index, points in zip(batch["index"], mf.to_original(batch, batch["keypoints"])):
        torch.testing.assert_close(points, coco[index]["keypoints"], atol=1e-3, rtol=0)


def painted_box(view):
    ys, xs = torch.nonzero(view[0] > 137, as_tuple=True)
    return torch.tensor([[xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]]) if len(xs) else None


WHOLE = [T.RandomHorizontalFlip(), T.RandomDihedral(), T.Pad((3, 9)), T.Resize((70, 90)), T.RandomZoomOut(0, (1, 1.3))]
CUTTING = [T.RandomResizedCrop(64, (0.4, 1)), T.RandomCrop(44), T.RandomAffine(0, translate=(0.2, 0.2))]


def chains(steps):
    return st.lists(st.sampled_from(steps), max_size=3)


def views_of_a_scene(shared, weak, strong, seed):
    chain = [*shared, T.Views([weak, strong])]
    return mf.Loader(SCENES, global_batch_size=1, transform=chain, seed=seed, num_workers=0).batch(0)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(chains(WHOLE), chains(WHOLE), chains(WHOLE + CUTTING), st.integers(0, 99))
def test_a_box_found_in_one_view_lands_on_the_painted_object_in_another(shared, weak, strong, seed):
    batch = views_of_a_scene(shared, weak, strong, seed)
    found, painted = (painted_box(view[0]) for view in batch["views"])
    (carried,) = mf.to_view(batch, [found], view=0, to=1)
    scales = [fields["affine"][0, :, :2].abs().sum(dim=1) for fields in batch["view_fields"]]
    slack = 0.75 * (1 + scales[1].max() / scales[0].min())  # an edge is found to within a pixel of each view
    if painted is None:
        assert (carried[0, 2:] - carried[0, :2]).min() <= slack
    else:
        assert (carried - painted).abs().max() <= slack


@settings(max_examples=40, derandomize=True, deadline=None)
@given(*[chains([*WHOLE, *CUTTING, T.RandomRotation(40)])] * 2, st.integers(0, 99))
def test_a_label_map_found_in_one_view_lands_on_the_painted_object_in_another(weak, strong, seed):
    batch = views_of_a_scene([], weak, strong, seed)
    found, painted = ((view[:, 0] > 137).long() for view in batch["views"])
    carried = mf.mask_to_view(batch, found, view=0, to=1)
    is_known = (carried != 255) & (batch["view_fields"][1]["mask"] != 255)
    assert ((carried != painted) & is_known).float().mean() < 0.05
    assert (
        mf.mask_to_view(batch, found, view=0, to=0)[batch["view_fields"][0]["mask"] != 255].ne(255).float().mean() > 0.9
    )


@pytest.mark.parametrize("view", [[], [T.RandomHorizontalFlip()]])
def test_a_function_that_mirrors_views_must_not_leave_their_targets_behind(view):
    item = {"image": np.arange(8 * 8 * 3, dtype=np.uint8).reshape(8, 8, 3), "boxes": [[0, 0, 2, 2]]}

    def load(change):
        chain = [T.Views([view, view]), lambda sample: {**sample, "views": [change(one) for one in sample["views"]]}]
        return mf.Loader([item], global_batch_size=1, transform=chain).batch(0)

    assert len(load(lambda image: 255 - image)["view_fields"][1]["boxes"][0]) == 1
    with pytest.raises(mf.MixfeedError, match="returns 'boxes' as it was given"):
        load(lambda image: image.flip(-1))


def test_pixels_that_a_view_did_not_see_are_neither_sure_nor_likely():
    views = T.Views([[T.CenterCrop(4)], []])
    batch = mf.Loader([{"image": np.zeros((8, 8, 3), np.uint8)}], global_batch_size=1, transform=[views]).batch(0)
    for dtype, total in ((torch.bool, 16), (torch.float32, 16), (torch.int64, 16 + 48 * 255)):
        assert mf.mask_to_view(batch, torch.ones(1, 4, 4, dtype=dtype), view=0, to=1).sum() == total
