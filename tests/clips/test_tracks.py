"""Coco with clips=True, against a plain reading of the JSON and pycocotools' masks."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as coco_mask
from support import plain, take, write_json

import mixfeed as mf
from mixfeed import transforms as T
from mixfeed.sources import Coco

HEIGHT, WIDTH = 24, 32
CATEGORIES = [{"id": 3, "name": "ape"}, {"id": 8, "name": "boat"}]
# For each video, each track's id, category and left edge in each frame.
TRACKS = {
    7: [(40, 8, [None, 2, 4, None, 9]), (41, 3, [20, 18, None, None, None])],
    9: [(5, 3, [None, None, 6])],
    12: [],
}


def box_of(id, left):
    return [left, id % 2 * 12, 8, 10]


def bitmap_of(box):
    bitmap = np.zeros((HEIGHT, WIDTH), np.uint8, order="F")
    bitmap[box[1] : box[1] + box[3], box[0] : box[0] + box[2]] = 1
    return bitmap


def outline_of(box, form):
    """Run lengths as a list or as text, or a polygon."""
    x, y, width, height = box
    if form % 3 == 0:
        edges = np.flatnonzero(np.diff(bitmap_of(box).ravel("F"), prepend=0)).tolist()
        return {"size": [HEIGHT, WIDTH], "counts": np.diff([0, *edges, HEIGHT * WIDTH]).tolist()}
    if form % 3 == 1:
        return {"size": [HEIGHT, WIDTH], "counts": coco_mask.encode(bitmap_of(box))["counts"].decode()}
    return [[x, y, x + width, y, x + width, y + height, x, y + height]]


def youtube_vis(root, tracks=TRACKS):
    """Each track is painted into the channel of its number in its video."""
    videos, annotations = [], []
    for video, own in tracks.items():
        names = [f"v{video}/{5 * place:05}.png" for place in range(len(own[0][2]) if own else 2)]
        videos.append({"id": video, "height": HEIGHT, "width": WIDTH, "length": len(names), "file_names": names})
        frames = np.zeros((len(names), HEIGHT, WIDTH, 3), np.uint8)
        for channel, (id, category, lefts) in enumerate(own):
            boxes = [None if left is None else box_of(id, left) for left in lefts]
            outlines = [box and outline_of(box, place) for place, box in enumerate(boxes)]
            track = {"id": id, "video_id": video, "category_id": category, "iscrowd": 0, "length": 1}
            annotations.append(
                track | {"bboxes": boxes, "segmentations": outlines, "areas": [box and 80 for box in boxes]}
            )
            for frame, box in zip(frames, boxes):
                frame[..., channel] = 255 * bitmap_of(box) if box else 0
        (root / f"v{video}").mkdir(exist_ok=True)
        for name, frame in zip(names, frames):
            Image.fromarray(frame).save(root / name)
    return {"videos": videos, "annotations": annotations, "categories": CATEGORIES}


def coco_vid(file, track_key="instance_id", frame_key="frame_id"):
    """The same dataset, with images' ids that run against time."""
    images, annotations = [], []
    for video in file["videos"]:
        for place, name in enumerate(video["file_names"]):
            images.append(
                {"id": 100 * video["id"] - place, "file_name": name, "video_id": video["id"], frame_key: place}
            )
    for track in file["annotations"]:
        for place, (box, outline) in enumerate(zip(track["bboxes"], track["segmentations"])):
            own = {"image_id": 100 * track["video_id"] - place, "category_id": track["category_id"], "bbox": box}
            annotations += [own | {"segmentation": outline, "area": 80, track_key: track["id"]}] if box else []
    return {"images": images, "annotations": annotations[::-1], "categories": CATEGORIES}


def source_of(root, file, **options):
    return Coco(write_json(root / "tracks.json", **file), **{"clips": True, "masks": True} | options)


def check(sample, tracks):
    tracks = sorted(track for track in tracks if any(left is not None for left in track[2]))
    assert sample["tracks"].tolist() == [id for id, _, _ in tracks]
    assert sample["classes"].tolist() == [int(category == 8) for _, category, _ in tracks]
    for row, (id, _, lefts) in enumerate(tracks):
        assert sample["visible"][row].tolist() == [left is not None for left in lefts]
        for place, left in enumerate(lefts):
            x, y, width, height = box = [0] * 4 if left is None else box_of(id, left)
            assert sample["boxes"][row, place].tolist() == [x, y, x + width, y + height]
            assert np.array_equal(sample["instance_masks"][row, place], bitmap_of(box))


FORMS = {
    "youtube_vis": lambda file: file,
    "coco_vid": coco_vid,
    "tao": lambda file: coco_vid(file, "track_id", "frame_index"),
    "named_frames": lambda file: coco_vid(file, frame_key="unknown"),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_track_has_a_row_and_empty_frames_stay(tmp_path, form):
    source = source_of(tmp_path, FORMS[form](youtube_vis(tmp_path)), object_fields=["area"])
    assert source.column("lengths").tolist() == [5, 3] and source.sizes.tolist() == [[HEIGHT, WIDTH]] * 2
    assert [labels.tolist() for labels in source.labels] == [[1, 0], [0]] and source.class_counts.tolist() == [2, 1]
    for sample in source:
        check(sample, TRACKS[sample["id"]])
        assert sample["area"].equal(80 * sample["visible"])
        assert sample["image"][:, : len(sample["tracks"])].transpose(0, 1).bool().equal(sample["instance_masks"])


@settings(max_examples=12, derandomize=True, deadline=None)
@given(st.data(), st.sampled_from(list(FORMS)), st.integers(1, 4))
def test_any_tracks(tmp_path_factory, data, form, length):
    lefts = st.lists(st.none() | st.integers(0, 24), min_size=length, max_size=length)
    videos = data.draw(
        st.lists(st.lists(st.tuples(st.sampled_from([3, 8]), lefts), max_size=3), min_size=1, max_size=3)
    )
    tracks = {video: [(9 - id, *track) for id, track in enumerate(own)] for video, own in enumerate(videos, 1)}
    root = tmp_path_factory.mktemp("tracks")
    source = source_of(root, FORMS[form](youtube_vis(root, tracks)), keep_empty=True)
    assert len(source) == len(tracks)
    for row, sample in enumerate(source):
        check(sample, tracks[sample["id"]])
        assert source.labels is None or source.labels[row].tolist() == sample["classes"].tolist()


def test_painted_tracks_stay_on_their_masks_and_boxes(tmp_path):
    chain = [T.RandomFrames(3, within=2), T.RandomCrop((16, 20)), T.RandomHorizontalFlip()]
    source = source_of(tmp_path, youtube_vis(tmp_path)).select([0])
    hidden = 0
    for batch in take(mf.Loader(source, global_batch_size=1, transform=chain, num_workers=0), 12):
        painted = batch["image"][0].transpose(0, 1).bool()
        assert batch["tracks"][0].tolist() == [40 + channel for channel in range(2) if painted[channel].any()]
        for id, masks, boxes, visible in zip(
            *(batch[key][0] for key in ("tracks", "instance_masks", "boxes", "visible"))
        ):
            assert masks.equal(painted[id - 40]) and visible.equal(masks.flatten(1).any(1))
            for mask, box in zip(masks, boxes):
                assert box.tolist() == list(Image.fromarray(mask.numpy()).getbbox() or (0, 0, 0, 0))
            hidden += (~visible).sum()
    assert hidden


def test_an_evaluation_has_the_empty_video_too(tmp_path):
    source = source_of(tmp_path, youtube_vis(tmp_path))
    batch = mf.EvalLoader(source, global_batch_size=3, transform=[T.UniformFrames(2)], num_workers=0).batch(0)
    assert batch["id"] == [7, 9, 12] and batch["boxes"][2].shape == (0, 2, 4)
    assert batch["instance_masks"][2].shape == (0, 2, HEIGHT, WIDTH)


def test_a_dropped_class_takes_its_tracks(tmp_path):
    source = source_of(tmp_path, youtube_vis(tmp_path))
    (sample,) = source.map_classes({"ape": None}, classes=["other", "boat"])
    check(sample, TRACKS[7][:1])


def test_a_file_without_annotations_gives_its_videos(tmp_path):
    file = youtube_vis(tmp_path) | {"annotations": None}
    source = source_of(tmp_path, file, keep_empty=True, image_fields=["file_name"])
    assert [len(sample["image"]) for sample in source] == [5, 3, 2]
    assert source[2]["file_name"] == file["videos"][2]["file_names"]


def test_a_video_that_lacks_a_frame_is_absent(tmp_path):
    file = youtube_vis(tmp_path)
    (tmp_path / "v7/00010.png").unlink()
    with pytest.raises(mf.SourceError, match=r"v7/00010\.png"):
        source_of(tmp_path, file)
    (sample,) = source_of(tmp_path, file, missing="skip")
    check(sample, TRACKS[9])


def test_a_track_that_changes_its_class_has_a_row_for_each(tmp_path):
    file = coco_vid(youtube_vis(tmp_path))
    file["annotations"][-1]["category_id"] = 3
    sample = source_of(tmp_path, file)[0]
    assert sample["tracks"].tolist() == [40, 40, 41] and sample["classes"].tolist() == [0, 1, 0]
    assert sample["visible"].sum(dim=1).tolist() == [1, 2, 2]


def test_a_video_s_class_lists_and_names_for_tracks(tmp_path):
    file = coco_vid(youtube_vis(tmp_path)) | {"videos": [{"id": 9, "neg_category_ids": [8]}]}
    for annotation in file["annotations"]:
        annotation["instance_id"] = f"track-{annotation['instance_id']}"
    source = source_of(tmp_path, file)
    assert [plain(sample["negative_classes"]) for sample in source] == [[], [1]]
    assert len(set(source[0]["tracks"].tolist())) == 2


@pytest.mark.parametrize(
    ("form", "spoil", "message"),
    [
        ("youtube_vis", lambda file: file["annotations"][0]["bboxes"].pop(), "40 has 4 `bboxes`, but video 7 has 5"),
        ("youtube_vis", lambda file: file["annotations"][1].update(id=40), "two tracks of video 7 have the id 40"),
        ("youtube_vis", lambda file: file["videos"][1].update(file_names=3), "`file_names` of video 9"),
        ("coco_vid", lambda file: file["images"][0].pop("video_id"), "image 700 has no `video_id`"),
        ("coco_vid", lambda file: file["images"][0].update(frame_id=1), "at the same place"),
        ("coco_vid", lambda file: file["annotations"][0].pop("instance_id"), "is of no track"),
        ("coco_vid", lambda file: file["annotations"].append(file["annotations"][0]), "are both track 5"),
    ],
)
def test_mistakes_are_named(tmp_path, form, spoil, message):
    file = FORMS[form](youtube_vis(tmp_path))
    spoil(file)
    with pytest.raises(mf.SourceError, match=message):
        source_of(tmp_path, file)


def test_a_file_of_tracks_asks_for_clips(tmp_path):
    with pytest.raises(mf.SourceError, match=r"as YouTube-VIS does\. Pass clips=True"):
        source_of(tmp_path, youtube_vis(tmp_path), clips=False)


@pytest.mark.parametrize("name", ["cocovid", "tao", "vis"])
def test_real_files(data, tmp_path, name):
    file = json.loads((data / f"tasks/cocovid/demo_{name}_data/ann.json").read_text())
    if name == "tao":  # whose list of categories was cut short
        file["categories"] = [{"id": id, "name": str(id)} for id in range(1231)]
    frames = sorted(file["images"], key=lambda image: image["frame_id"])
    for image in frames:
        (tmp_path / image["file_name"]).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (image["width"], image["height"])).save(tmp_path / image["file_name"])
    (sample,) = source_of(tmp_path, file, masks=name != "cocovid", crowds="skip")
    objects = [one for one in file["annotations"] if not (one["iscrowd"] or one.get("ignore"))]
    assert sample["visible"].shape[1] == len(frames) and sample["visible"].sum() == len(objects)
    for one in objects:
        row = sample["tracks"].tolist().index(one["instance_id"])
        place = [image["id"] for image in frames].index(one["image_id"])
        x, y, width, height = one["bbox"]
        assert sample["boxes"][row, place].tolist() == pytest.approx([x, y, x + width, y + height])
        if name != "cocovid":
            runs = coco_mask.frPyObjects(one["segmentation"], *sample["size"].tolist())
            assert np.array_equal(sample["instance_masks"][row, place], coco_mask.decode(runs).squeeze())


def test_frames_as_stills_have_the_objects_that_are_in_them(tmp_path):
    stills = source_of(tmp_path, youtube_vis(tmp_path)).select([0]).as_frames()
    assert [sample["tracks"].tolist() for sample in stills] == [[41], [40, 41], [40], [], [40]]
    assert stills[2]["boxes"].tolist() == [[4, 0, 12, 10]] and stills[2]["instance_masks"].sum() == 80


def test_keypoints_follow_their_tracks(tmp_path):
    file = coco_vid(youtube_vis(tmp_path))
    for annotation in file["annotations"]:
        annotation["keypoints"] = [*annotation["bbox"][:2], 2]
    points = source_of(tmp_path, file, keypoints=True)[0]["keypoints"]
    assert points[0, :, 0].tolist() == [[0, 0, 0], [2.5, 0.5, 2], [4.5, 0.5, 2], [0, 0, 0], [9.5, 0.5, 2]]


def test_a_subclass_may_add_to_the_records(tmp_path):
    class Numbered(Coco):
        def record(self, index):
            return super().record(index) | {"id": index}

    source = Numbered(write_json(tmp_path / "tracks.json", **youtube_vis(tmp_path)), clips=True, masks=True)
    check(source[0], TRACKS[7])
