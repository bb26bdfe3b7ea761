"""Left and right change places in a mirror, and a transposition is one."""

import numpy as np
import torch

import mixfeed as mf
from mixfeed import transforms as T


def test_a_face_is_never_mirrored_by_any_of_the_eight_flips_and_turns():
    image = np.zeros((20, 30, 3), np.uint8)
    face = [[12.5, 5.5, 2], [4.5, 5.5, 2], [8.5, 14.5, 2]]
    item = {"image": image, "boxes": [[2, 2, 16, 18]], "keypoints": np.array([face], np.float32)}
    kind = mf.fields.Keypoints(names=["left_eye", "right_eye", "mouth"])
    source = mf.sources.Dataset([item], fields={"keypoints": kind})
    batch = mf.Loader(source, global_batch_size=64, transform=[T.RandomDihedral()]).batch(0)

    left, right, mouth = torch.cat(batch["keypoints"])[:, :, :2].unbind(1)
    assert len(mouth.unique(dim=0)) == 8
    # The signed area of the eyes and the mouth tells a face from its mirror image.
    areas = torch.stack([left - mouth, right - mouth], dim=1).det()
    assert areas.round().tolist() == [-72] * 64
