"""ImageFolder, Paired and MaskFolder with clips=True, against Pillow's reading of the same files."""

import json
import shutil
import zipfile

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support import plain, take
from typer.testing import CliRunner
from web_server import Server

import mixfeed as mf
from mixfeed import transforms as T
from mixfeed._cli import app
from mixfeed.sources import ImageFolder, MaskFolder, Paired


def write_frames(folder, names, size=(12, 16)):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        seed = list(f"{folder.parent.name}/{folder.name}/{name}".encode())
        Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8)).save(folder / name)


def read(*paths):
    """(T, 3, H, W), by Pillow."""
    return torch.from_numpy(np.stack([Image.open(path).convert("RGB") for path in paths])).permute(0, 3, 1, 2)


def whole(source, *chain, **options):
    return mf.EvalLoader(source, global_batch_size=len(source), transform=chain, num_workers=0, **options).batch(0)


# ImageFolder.

ACTIONS = {"jump/a": 12, "jump/b": 3, "run/c": 11, "run/d": 7}


@pytest.fixture
def actions(tmp_path):
    for video, length in ACTIONS.items():
        write_frames(tmp_path / "actions" / video, [f"img_{number}.png" for number in range(1, length + 1)])
    return tmp_path / "actions"


def test_a_folder_of_frames_is_a_sample_in_the_order_of_their_numbers(actions):
    source = ImageFolder(actions, clips=True)
    assert source.classes == ["jump", "run"] and source.labels.tolist() == [0, 0, 1, 1]
    assert source.column("lengths").tolist() == list(ACTIONS.values()) and source.sizes.tolist() == [[12, 16]] * 4
    for row, (video, length) in enumerate(ACTIONS.items()):
        sample = source[row]
        assert sample["id"] == video and sample["frames"].tolist() == list(range(length))
        assert sample["image"].equal(read(*(actions / video / f"img_{k + 1}.png" for k in range(length))))


def test_videos_need_no_class_but_need_a_folder(actions):
    source = ImageFolder(actions / "run", clips=True)
    assert source.labels is None and [sample["id"] for sample in source] == ["c", "d"]
    with pytest.raises(mf.SourceError, match=r"holds frames itself.*Give its parent"):
        ImageFolder(actions / "run/c", clips=True)


@pytest.mark.parametrize("other", ["flow_x_1.png", "img_1.jpg", "img_1_depth.png", "thumbnail.png"])
def test_other_images_among_the_frames_are_not_taken_for_frames(actions, other):
    write_frames(actions / "run/d", [other])
    with pytest.raises(mf.SourceError, match=f"more than one video's frames.*{other}.*template="):
        ImageFolder(actions, clips=True)
    if not other.startswith("img_1"):
        assert ImageFolder(actions, clips=True, template="img_{}").column("lengths").tolist() == [12, 3, 11, 7]


def test_views_keep_videos_whole(actions):
    source = ImageFolder(actions, clips=True)
    sides = [{sample["id"] for sample in side} for side in source.split(0.5, stratify=True)]
    assert [len(side) for side in sides] == [2, 2] and sides[0] | sides[1] == set(ACTIONS)
    batch = whole(source.map_classes({"jump": None}).select([1]), T.UniformFrames(1))
    assert batch["label"].tolist() == [0] and batch["image"][0].equal(read(actions / "run/d/img_4.png"))


def test_only_a_picked_frame_can_spoil_a_sample(actions):
    for number in (1, 3):  # the middle frame is the second
        (actions / f"jump/b/img_{number}.png").write_bytes(b"damaged")
    source = ImageFolder(actions, clips=True)
    assert whole(source, T.UniformFrames(1))["image"][1].equal(read(actions / "jump/b/img_2.png"))
    with pytest.raises(mf.SampleError, match=r"jump/b/img_1\.png"):
        whole(source, T.UniformFrames(3))
    options = {"global_batch_size": 4, "transform": [T.UniformFrames(3)], "num_workers": 0}
    assert "jump/b" not in mf.Loader(source, on_error="replace", **options).batch(0)["id"]


def test_frames_that_are_resized_in_place_are_measured_again(actions):
    ImageFolder(actions, clips=True)
    write_frames(actions / "jump/b", ["img_1.png", "img_2.png", "img_3.png"], (6, 8))
    assert ImageFolder(actions, clips=True)[1]["image"].shape == (3, 3, 6, 8)


def test_a_server_is_asked_for_the_picked_frames_together_and_only_once(actions):
    server = Server(actions)
    try:
        source = ImageFolder(server.url, clips=True, disk_cache=1e7).select([0])
        loader = mf.EvalLoader(source, global_batch_size=1, transform=[T.UniformFrames(4)], num_workers=0)
        asked = []
        server.admits = lambda request: not asked.append(request.path)
        server.delay, server.most_at_once = 0.05, 0
        for _ in range(2):
            assert loader.batch(0)["image"][0].equal(read(*(actions / f"jump/a/img_{k}.png" for k in (2, 5, 8, 11))))
        assert sorted(asked) == sorted(f"/jump/a/img_{k}.png" for k in (2, 5, 8, 11)) and server.most_at_once > 1
    finally:
        server.close()


@pytest.mark.parametrize("storage", ["zip", "cache"])
def test_batches_are_the_same_from_any_storage_on_more_ranks_and_after_a_resume(actions, storage):
    def loader(root, cache=0, **options):
        chain = [T.RandomFrames(3, stride=[1, 2]), T.RandomResizedCrop(8)]
        return mf.Loader(ImageFolder(root, clips=True, cache=cache), global_batch_size=2, transform=chain, **options)

    with loader(actions, num_workers=0) as unbroken:
        take(unbroken, 2)
        state = unbroken.state_dict()
        expected = take(unbroken, 6)
    place = [shutil.make_archive(str(actions), "zip", actions)] if storage == "zip" else [actions, 1e7]
    with loader(*place, rank=1, world_size=2, num_workers=1, executor="threads") as resumed:
        resumed.load_state_dict(state)
        for batch, both in zip(take(resumed, 6), expected):
            assert batch["image"].equal(both["image"][1:]) and batch["frames"].equal(both["frames"][1:])


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.sets(st.integers(0, 2000), min_size=2, max_size=6), st.sampled_from(["{}", "{:03}", "v2_im{}", "{}_left"]))
def test_frames_come_in_the_order_of_their_numbers(tmp_path_factory, numbers, pattern):
    folder = tmp_path_factory.mktemp("order") / "video"
    names = [f"{pattern.format(number)}.png" for number in sorted(numbers)]
    write_frames(folder, names, (2, 2))
    assert ImageFolder(folder.parent, clips=True)[0]["image"].equal(read(*(folder / name for name in names)))


# Paired.

SEPTUPLET = [f"im{number}.png" for number in range(1, 8)]


def write_pairs(root, videos, names):
    for video in videos:
        write_frames(root / "lq" / video, names, (6, 8))
        write_frames(root / "gt" / video, names, (12, 16))
    return root / "lq", root / "gt"


@pytest.fixture
def vimeo(tmp_path):
    return write_pairs(tmp_path, ["00001/0001", "00001/0002", "00002/0001"], SEPTUPLET)


def test_a_pair_of_clips_shares_its_frames_and_its_crop(vimeo):
    lq, gt = vimeo
    chain = [T.RandomFrames(3, stride=2, reverse=0.5), T.RandomCrop(8)]
    loader = mf.Loader(Paired(lq, gt, scale=2, clips=True), global_batch_size=3, transform=chain, num_workers=0)
    for batch in take(loader, 2):
        for row, video in enumerate(batch["id"]):
            x, y = (-batch["affine"][row, :, 2]).int().tolist()
            names = [SEPTUPLET[place] for place in batch["frames"][row]]
            assert batch["image"][row].equal(read(*(lq / video / name for name in names))[..., y : y + 4, x : x + 4])
            targets = read(*(gt / video / name for name in names))
            assert batch["target"][row].equal(targets[..., 2 * y : 2 * y + 8, 2 * x : 2 * x + 8])


@pytest.mark.parametrize("later", [[], [lambda sample: sample, T.RandomCrop((12, 16))]])
def test_only_the_middle_target_is_read(vimeo, later):
    lq, gt = vimeo
    source = Paired(lq, gt, scale=2, clips=True)
    for file in gt.glob("*/*/im[!4].png"):
        file.unlink()
    batch = whole(source, T.UniformFrames(3), T.MiddleTarget(), *later)
    assert batch["image"].shape == (3, 3, 3, 6, 8) and batch["frames"][:, 1].tolist() == [3] * 3
    assert batch["target"].equal(read(*(gt / video / "im4.png" for video in batch["id"])))


def test_frames_cannot_be_picked_anew_around_a_middle_target(vimeo):
    with pytest.raises(mf.MixfeedError, match="put that after the picking"):
        whole(Paired(*vimeo, scale=2, clips=True), T.MiddleTarget(), T.UniformFrames(2))


def test_a_set_that_holds_only_middle_targets_gives_those(vimeo):
    lq, gt = vimeo
    for file in gt.glob("*/*/im[!4].png"):
        file.unlink()
    source = Paired(lq, gt, scale=2, clips=True)
    batch = whole(source, T.RandomFrames(7, reverse=1))
    assert batch["image"][0].equal(read(*(lq / "00001/0001" / name for name in SEPTUPLET[::-1])))
    assert batch["target"].equal(read(*(gt / video / "im4.png" for video in batch["id"])))
    with pytest.raises(mf.MixfeedError, match="only for the middle one of 7"):
        whole(source, T.UniformFrames(2))
    with pytest.raises(mf.MixfeedError, match="only for the middle one of 7"):
        whole(source.as_frames())
    with pytest.raises(mf.MixfeedError, match="only for the middle one of 7"):
        whole(source.as_clips(3))


def test_each_window_has_its_own_middle_target(vimeo):
    batch = whole(Paired(*vimeo, scale=2, clips=True).select([0]).as_clips(3), T.MiddleTarget())
    middles = batch["frames"][:, 1].tolist()
    assert len(set(middles)) > 1 and batch["target"].equal(
        read(*(vimeo[1] / "00001/0001" / SEPTUPLET[k] for k in middles))
    )


def test_a_middle_target_shares_a_batch_with_stills_but_not_with_whole_targets(vimeo):
    def first_batch(*other_chain):
        parts = {
            "clips": mf.Part(Paired(*vimeo, scale=2, clips=True), transform=[T.UniformFrames(3), T.MiddleTarget()]),
            "stills": mf.Part(Paired(*vimeo, scale=2).select([0, 1, 2]), transform=other_chain),
        }
        return mf.Loader(parts, global_batch_size=6, mixing="per_sample", num_workers=0).batch(0)

    batch = first_batch(T.MiddleTarget())
    names = [id if id.endswith(".png") else f"{id}/im4.png" for id in batch["id"]]
    assert len(set(batch["source"])) == 2 and batch["target"].equal(read(*(vimeo[1] / name for name in names)))
    with pytest.raises(mf.MixfeedError, match="Give every part's chain MiddleTarget"):
        first_batch(T.UniformFrames(3))


@pytest.mark.parametrize("side", [0, 1])
def test_an_unpaired_frame_is_named_or_takes_its_video_with_it(vimeo, side):
    (vimeo[side] / "00001/0002/im3.png").unlink()
    with pytest.raises(mf.SourceError, match=r"1 file is unpaired: .*00001/0002/im3\.png has no match"):
        Paired(*vimeo, scale=2, clips=True)
    source = Paired(*vimeo, scale=2, clips=True, missing="skip")
    assert [sample["id"] for sample in source] == ["00001/0001", "00002/0001"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scale": 4}, "3 videos are mis-sized.*is 16 x 12, not 4 times the 8 x 6"),
        ({"exclude": ["00001/001"]}, "no video.*Did you mean '00001/0001'"),
        ({"exclude": [0, 9]}, "Write numbers in quotes"),
        ({"exclude": ["00001/0001"], "clips": False}, "needs clips=True"),
        ({"meta_info": "00001/0001 6 (12,16,3)"}, "should have 6 frames and not 7"),
        ({"meta_info": "00001/0001 n/a (12,16,3)\n00001/0002 7 (12,16,3)"}, "'00001/0001 n/a' .line 1"),
        ({"meta_info": "00001/0003 7 (12,16,3)"}, "'00001/0003' .line 1"),
        ({"meta_info": "00001/0001 7 (12,16,3)", "clips": False}, "pass clips=True"),
    ],
)
def test_mistakes_are_named_when_the_source_opens(vimeo, tmp_path, options, message):
    if "meta_info" in options:
        (tmp_path / "meta.txt").write_text(options["meta_info"])
        options = options | {"meta_info": tmp_path / "meta.txt"}
    with pytest.raises(mf.SourceError, match=message):
        Paired(*vimeo, **{"scale": 2, "clips": True} | options)


@pytest.mark.parametrize(
    "text",
    [
        "00002/0001 7 (12,16,3)\n00001/0001 7 (12,16,3)\n",
        "00002/0001\t7\t(12\t16\t3)\n00001/0001 7 (12,16,3) 00000001\n",
        "00002/0001\r\n\r\n00001\\0001\r\n",
        'video;frames;shape\n"00002/0001";7;(12,16,3)\n00001/0001/;7;(12,16,3)\n',
    ],
)
def test_a_meta_file_chooses_videos(vimeo, tmp_path, text):
    (tmp_path / "meta.txt").write_text(text)
    source = Paired(*vimeo, scale=2, clips=True, meta_info=tmp_path / "meta.txt")
    assert [sample["id"] for sample in source] == ["00002/0001", "00001/0001"]


def test_databases_give_what_folders_do(vimeo):
    lmdb = pytest.importorskip("lmdb")
    for folder in vimeo:
        with lmdb.open(f"{folder}.lmdb") as database, database.begin(write=True) as transaction:
            for file in folder.rglob("*.png"):
                transaction.put(str(file.relative_to(folder).with_suffix("")).encode(), file.read_bytes())
    stored = Paired(*(f"{folder}.lmdb" for folder in vimeo), scale=2, clips=True)
    assert plain(whole(stored, T.UniformFrames(3))) == plain(
        whole(Paired(*vimeo, scale=2, clips=True), T.UniformFrames(3))
    )


@pytest.mark.parametrize("name", ["REDS_GT", "Vimeo90K_test_fast_GT"])
def test_basicsr_s_own_meta_files(data, tmp_path, name):
    meta = data / f"tasks/vsr_meta/meta_info_{name}.txt"
    lines = [line.split() for line in meta.read_text().splitlines()]
    write_frames(tmp_path, ["frame.png"], (1, 1))
    frame = (tmp_path / "frame.png").read_bytes()
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        for video, count, _ in lines:
            for number in range(int(count)):
                archive.writestr(f"{video}/{number:08}.png", frame)
    held_out = ["000", "011", "015", "020"] if name == "REDS_GT" else []
    source = Paired(tmp_path / "set.zip", tmp_path / "set.zip", scale=1, clips=True, meta_info=meta, exclude=held_out)
    kept = [(video, int(count)) for video, count, _ in lines if video not in held_out]
    assert [(source.record(row)["id"], length) for row, length in enumerate(source.column("lengths"))] == kept


# MaskFolder.


def write_mask(path, value, size=(12, 16)):
    path.parent.mkdir(parents=True, exist_ok=True)
    values = np.zeros(size, np.uint8)
    values[2:8, 3:9] = value
    Image.fromarray(values).save(path)
    return torch.from_numpy(values).long()


@pytest.fixture
def vos(tmp_path):
    for video in ("bear", "dog"):
        write_frames(tmp_path / "images" / video, [f"{number:05}.jpg" for number in range(0, 20, 5)])
        write_mask(tmp_path / "masks" / video / "00005.png", 2)
    return tmp_path / "images", tmp_path / "masks"


def test_a_frame_without_a_mask_is_all_ignored(vos):
    late = write_mask(vos[1] / "dog/00015.png", 3)
    masks = whole(MaskFolder(*vos, clips=True, ignore_index=-1), T.UniformFrames(4), T.RandomHorizontalFlip(1))["mask"]
    assert masks[1, 3].equal(late.flip(1)) and masks[1, 1].equal(late.flip(1) // 3 * 2)
    assert masks[:, 0::2].eq(-1).all() and masks[0, 3].eq(-1).all()
    assert whole(MaskFolder(*vos, clips=True), T.UniformFrames(1))["mask"].eq(255).all()


def test_white_on_black_is_one_track(vos):
    expected = [write_mask(file, 255) // 255 for file in vos[1].glob("*/*")]
    mask = MaskFolder(*vos, clips=True)[0]["mask"]
    assert mask[1].equal(expected[0]) and mask[0].eq(255).all()


def test_white_is_ignored_if_any_later_mask_has_other_tracks(vos):
    for file in vos[1].glob("*/*"):
        write_mask(file, 255)
    write_mask(vos[1] / "dog/00015.png", 2)
    assert [mask.max() for mask in MaskFolder(*vos, clips=True)[1]["mask"][1::2]] == [255, 2]


def test_a_video_needs_a_mask_and_a_mask_its_frame(vos, tmp_path):
    write_frames(vos[0] / "cat", ["00000.jpg"])
    write_mask(vos[1] / "dog/00007.png", 1)
    with pytest.raises(mf.SourceError, match=r"images/cat has no match.*dog/00007\.png has no match"):
        MaskFolder(*vos, clips=True)
    assert [sample["id"] for sample in MaskFolder(*vos, clips=True, missing="skip")] == ["bear", "dog"]
    (tmp_path / "train.txt").write_text("bear\n")
    assert [sample["id"] for sample in MaskFolder(*vos, clips=True, names=tmp_path / "train.txt")] == ["bear"]


def test_real_videos_with_few_masks_of_which_some_are_too_narrow(data):
    root = data / "tasks/davis"
    source = MaskFolder(root / "images", root / "masks", clips=True)
    assert source.column("lengths").tolist() == [4, 16]

    class Pick(T.Transform):
        def apply(self, sample, draw):
            sample.pick_frames([place])

    seen = set()
    for row, video in enumerate(["bike", "judo"]):
        for place in (0, 1, 5, 8, 13)[: 5 if row else 2]:
            file = root / f"masks/{video}/{place:05}.png"
            expected = np.array(Image.open(file)) if file.exists() else np.full((480, 854), 255)
            seen.add(expected.shape[1])
            if expected.shape[1] == 853:
                with pytest.raises(mf.SampleError, match=f"{file.name}.* is 853 x 480, but its clip is 854 x 480"):
                    whole(source.select([row]), Pick())
                continue
            batch = whole(source.select([row]), Pick())
            assert np.array_equal(batch["mask"][0, 0], expected)
            assert batch["image"][0].equal(read(root / f"images/{video}/{place:05}.jpg"))
    assert seen == {853, 854}


# The command line.


def run(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments)])
    return result.exit_code, " ".join(result.output.split())


def write_recipe(folder, source, *chain):
    recipe = {"version": 2, "train": {"global_batch_size": 2, "source": source | {"clips": True}, "transform": chain}}
    (folder / "recipe.yaml").write_text(json.dumps(recipe))
    return folder / "recipe.yaml"


def test_a_deep_check_reaches_every_frame(vos, tmp_path):
    write_frames(vos[0] / "dog", [f"{number:05}.jpg" for number in range(20, 50)])
    write_mask(vos[1] / "dog/00049.png", 7)
    recipe = write_recipe(tmp_path, {"type": "MaskFolder", "images": "images", "masks": "masks"})
    _, output = run("check", recipe, "--deep", "--json")
    assert '"images_per_class": {"0": 2, "2": 2, "7": 1}' in output
    (vos[0] / "dog/00040.jpg").write_bytes(b"")
    code, output = run("check", recipe, "--deep", "--json")
    assert code and "dog/00040.jpg" in output


def test_a_preview_shows_a_middle_target_in_its_colours(tmp_path):
    colour = (200, 30, 90)
    for side, own in (("lq", (10, 140, 60)), ("gt", colour)):
        (tmp_path / side / "video").mkdir(parents=True)
        for name in SEPTUPLET:
            Image.new("RGB", (32, 32), own).save(tmp_path / side / "video" / name)
    chain = {"RandomFrames": {"count": 3}}, "MiddleTarget", "Normalize"
    recipe = write_recipe(tmp_path, {"type": "Paired", "lq": "lq", "gt": "gt", "scale": 1}, *chain)
    assert run("preview", recipe, "-o", tmp_path / "preview.png")[0] == 0
    counts = {colour: count for count, colour in Image.open(tmp_path / "preview.png").convert("RGB").getcolors(2**24)}
    assert counts[colour] > 1000 and counts[10, 140, 60] > 1000


def test_the_block_index_covers_every_frame(vos):
    assert ImageFolder(vos[0], clips=True).build_block_index()["files"] == 8
    assert ImageFolder(vos[0], clips=True).as_frames().build_block_index()["files"] == 8
