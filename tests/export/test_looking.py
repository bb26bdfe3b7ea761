"""Previews of sources and samples, names in any script, and what a notebook shows."""

import numpy as np
import pytest
import torch
from PIL import Image
from support import save

import mixfeed as mf
from mixfeed._export import lettering
from mixfeed._export.overlay import drawn_name


def colours(picture):
    return {colour for _, colour in picture.getcolors(1 << 24)}


def test_a_source_is_shown_from_its_first_class_to_its_last(tmp_path):
    for number in range(9):
        save(tmp_path / f"c{number // 3}/{number}.png", np.full((20 + 9 * number, 30, 3), (number, 99, 0), np.uint8))
    source = mf.sources.ImageFolder(tmp_path)
    sheet = mf.preview(source, limit=3)
    assert {red for red, green, blue in colours(sheet) if (green, blue) == (99, 0)} == {0, 4, 8}
    assert sheet == mf.preview(source, limit=3, classes=source.classes) != mf.preview(source, limit=3, classes=[])
    assert sheet._repr_png_().startswith(b"\x89PNG")
    assert (5, 99, 0) in colours(mf.preview(source[5]))
    assert (7, 8, 9) in colours(mf.preview(torch.utils.data.Subset([(Image.new("RGB", (9, 9), (7, 8, 9)), 0)], [0])))


def test_a_sample_is_drawn_as_its_row_of_a_batch(scenes):
    source = mf.sources.Coco(scenes, masks=True, keypoints=True)
    batch = mf.EvalLoader(source, global_batch_size=1, num_workers=0).batch(0)
    assert mf.preview(source[0]) == mf.preview({key: value for key, value in batch.items() if key != "source"})


def test_clips(tmp_path):
    for number in range(3):
        save(tmp_path / f"run/a/{number}.png", np.full((20, 30, 3), (number, 99, 0), np.uint8))
    source = mf.sources.ImageFolder(tmp_path, clips=True)
    sheets = [mf.preview(source), mf.preview(source[0]), mf.preview(source.as_clips(3))]
    assert all({(0, 99, 0), (1, 99, 0), (2, 99, 0)} <= colours(sheet) for sheet in sheets)
    assert sheets[0].width == sheets[1].width


@pytest.mark.parametrize("has_fonts", [True, False])
@pytest.mark.parametrize("names", [("blé", "blå"), ("кот", "пёс"), ("猫", "犬"), ("他", "她"), ("قط", "كلب")])
def test_names_are_told_apart(monkeypatch, has_fonts, names):
    if not has_fonts:
        monkeypatch.setattr(lettering, "_WIDER_FONTS", ())
    image = torch.zeros(3, 20, 30, dtype=torch.uint8)
    first, second = (mf.preview({"image": image, "label": label}, classes=names) for label in (0, 1))
    assert first != second


def test_without_a_font_a_name_is_spelt_in_latin_letters(monkeypatch):
    monkeypatch.setattr(lettering, "_WIDER_FONTS", ())
    assert [drawn_name(["cat", "кошка", "猫"], label) for label in range(3)] == ["cat", "koshka [1]", "Mao [2]"]


def test_notebook_display(tmp_path):
    save(tmp_path / "<i>/a.png", np.zeros((8, 8, 3), np.uint8))
    source = mf.sources.ImageFolder(tmp_path)
    assert "1 sample<" in source._repr_html_() and "&lt;i&gt;" in source._repr_html_()
    for loader in (mf.Loader, mf.EvalLoader):
        shown = loader(source, global_batch_size=1)._repr_html_()
        assert "ImageFolder" in shown and "1 step" in shown and "output=" in shown
