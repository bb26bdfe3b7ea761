"""Masks give the labels that their values plainly stand for, or the source is refused."""

import numpy as np
import pytest
from PIL import Image, ImageFilter
from support import picture, save

import mixfeed as mf

ROWS, COLUMNS = np.ogrid[:48, :64]
DISC = ((ROWS - 22) ** 2 + (COLUMNS - 21) ** 2 < 190).astype(np.uint8)
SOFT = np.asarray(Image.fromarray(DISC * 255).filter(ImageFilter.GaussianBlur(1)))


def masked(root, masks, ending="png", **options):
    for number, mask in enumerate(masks):
        save(root / f"images/{number:02}.jpg", picture(48, 64))
        save(root / f"masks/{number:02}.{ending}", mask)
    return mf.sources.MaskFolder(root / "images", root / "masks", **options)


def rgba(colour, alpha):
    return np.dstack([np.full_like(DISC, colour)] * 3 + [alpha])


@pytest.mark.parametrize(
    ("mask", "ending", "labels"),
    [
        (DISC * 255, "png", DISC),
        (DISC * 255, "jpg", DISC),
        (SOFT, "png", SOFT >= 128),
        (rgba(0, DISC * 255), "png", DISC),
        (rgba(255, SOFT), "png", SOFT >= 128),
    ],
)
def test_one_object_in_white_is_the_label_1(tmp_path, caplog, mask, ending, labels):
    assert np.array_equal(masked(tmp_path, [mask], ending)[0]["mask"], labels)
    assert not caplog.text


def test_a_mask_in_alpha_may_cover_everything_or_nothing(tmp_path):
    source = masked(tmp_path, [rgba(0, DISC * 255), rgba(0, DISC * 0 + 255), rgba(0, DISC * 0)])
    assert [int(sample["mask"].sum()) for sample in source] == [DISC.sum(), DISC.size, 0]


@pytest.mark.parametrize(("others", "rare", "labels"), [(0, 255, [0, 1]), (255, 3, [0, 3])])
def test_a_rare_value_decides_what_255_means(tmp_path, others, rare, labels):
    source = masked(tmp_path, [DISC * (rare if number == 7 else others) for number in range(24)])
    assert source[7]["mask"].unique().tolist() == labels
    assert source[0]["mask"].max() == others


def test_a_state_from_when_255_was_ignored_names_the_argument_that_resumes_it(tmp_path):
    state = mf.Loader(masked(tmp_path, [DISC * 255], label_map={}), global_batch_size=1).state_dict()
    assert masked(tmp_path, [], label_map={})[0]["mask"].max() == 255
    with pytest.raises(mf.StateError, match=r"label_map=\{\}"):
        mf.Loader(masked(tmp_path, []), global_batch_size=1).load_state_dict(state)


def test_an_object_that_is_1_here_and_255_there_is_refused(tmp_path):
    with pytest.raises(mf.SourceError, match=r"00\.png.*01\.png.*label_map=\{255: 1\}"):
        masked(tmp_path, [DISC, DISC * 255])


def test_a_white_that_is_a_little_off_is_the_object_too(tmp_path):
    assert all(np.array_equal(sample["mask"], DISC) for sample in masked(tmp_path, [DISC * 255, DISC * 254]))


def three_levels():
    levels = DISC * 255
    levels[8:32, 40:] = 128
    return levels


@pytest.mark.parametrize(
    ("mask", "ending", "options", "words"),
    [
        (three_levels(), "jpg", {}, "JPEGs.*threshold="),
        (DISC * 9, "jpg", {}, "JPEGs"),
        (DISC, "jpg", {}, "JPEGs"),
        (DISC * 255, "jpg", {"label_map": {255: 1}}, "JPEGs"),
        (DISC * 38, "png", {"classes": ["ground", "cat"]}, "label 38.*label_map="),
        (DISC[..., None] * np.uint8([200, 0, 9]), "png", {}, "colours= or channel="),
    ],
)
def test_masks_with_no_one_reading_are_refused(tmp_path, mask, ending, options, words):
    with pytest.raises(mf.SourceError, match=words):
        masked(tmp_path, [mask], ending, **options)


@pytest.mark.parametrize("options", [{"colours": [(0, 0, 0), "#010000"]}, {"channel": "red"}])
def test_painted_masks_are_read_as_told(tmp_path, options):
    assert np.array_equal(masked(tmp_path, [DISC[..., None] * np.uint8([1, 0, 0])], **options)[0]["mask"], DISC)
