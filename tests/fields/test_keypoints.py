"""Left and right, by the names that real keypoint sets use."""

import json

import numpy as np
import pytest
from support import picture, write_coco

import mixfeed as mf
from mixfeed import fields as F
from mixfeed import transforms as T


def order_after_a_flip(count, **arguments):
    """Each keypoint's y is its number."""
    points = np.array([[[5, number, 2] for number in range(count)]], float)
    source = mf.sources.Dataset([{"image": picture(40, 40), "pose": points}], {"pose": F.Keypoints(**arguments)})
    batch = mf.Loader(source, global_batch_size=1, transform=[T.RandomHorizontalFlip(1)]).batch(0)
    return batch["pose"][0][0, :, 1].int().tolist()


@pytest.mark.parametrize(
    "pair",
    [
        "left_eye right_eye",
        "leftEar rightEar",
        "LShoulder RShoulder",
        "L_F_Paw R_F_Paw",
        "L_R_Paw R_R_Paw",
        "front_left_paw front_right_paw",
        "eyeL eyeR",
        "forelegL1 forelegR1",
        "lank rank",
        "l_thumb4 r_thumb4",
        "FL_hoof FR_hoof",
        "Leftforeleg Rightforeleg",
    ],
)
def test_sided_names_are_paired(pair, caplog):
    left, right = pair.split()
    assert order_after_a_flip(4, names=["nose", left, "lower_lip", right]) == [0, 3, 2, 1]
    assert not caplog.records


def test_front_and_rear_are_not_taken_for_sides():
    assert order_after_a_flip(4, names=["L_F_Paw", "L_R_Paw", "R_F_Paw", "R_R_Paw"]) == [2, 3, 0, 1]


@pytest.mark.parametrize("names", [["Nearknee", "Offknee"], ["wrist", "r_thumb4"], ["kp0", "kp1"], None])
def test_names_that_cannot_be_paired_are_refused_until_swap_is_given(names, caplog):
    assert order_after_a_flip(2, names=names, swap=[]) == [0, 1]
    assert order_after_a_flip(2, names=names, swap=[(0, 1)]) == [1, 0]
    assert not caplog.records
    with pytest.raises(mf.SampleError, match="swap="):
        order_after_a_flip(2, names=names)


def test_one_hand_has_no_sides(caplog):
    assert order_after_a_flip(3, names=["wrist", "thumb1", "ring_finger4"]) == [0, 1, 2] and not caplog.records


def test_coco_takes_swap_and_names_for_each_class(tmp_path, caplog):
    file = write_coco(tmp_path, 3)
    content = json.loads(file.read_text())
    content["categories"][1]["keypoints"] = ["mouth", "near_eye", "off_eye"]
    file.write_text(json.dumps(content))

    def visibility(**swap):
        source = mf.sources.Coco(file, keypoints=True, **swap)
        batch = mf.EvalLoader(source, global_batch_size=1, transform=[T.RandomHorizontalFlip(1)]).batch(1)
        return batch["keypoints"][0][:, :, 2].tolist()

    assert visibility(swap=[("near_eye", "off_eye")]) == [[2, 2, 1], [2, 1, 2]] and not caplog.records
    with pytest.raises(mf.SampleError, match="near_eye, off_eye"):
        visibility()
    with pytest.raises(mf.MixfeedError, match="unknown keypoint, 'of_eye'"):
        visibility(swap=[("mouth", "of_eye")])


@pytest.mark.parametrize("swap", [[("a", "c")], [(0, 2)], ["ab"], [("a", "b"), ("a", "a")], (0, 1)])
def test_a_bad_swap_is_refused(swap):
    with pytest.raises(mf.MixfeedError, match="swap"):
        F.Keypoints(["a", "b"], swap)
