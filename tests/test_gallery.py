"""The gallery shows every public transform, and is what its script writes."""

import runpy
from types import SimpleNamespace

import pytest
from PIL import Image
from support import ROOT

from mixfeed import transforms as T


@pytest.fixture(scope="module")
def gallery():
    return SimpleNamespace(**runpy.run_path(str(ROOT / "scripts/gallery.py")))


def test_every_public_transform_has_an_example(gallery):
    examples = [example for section in gallery.SECTIONS.values() for example in section]
    assert sorted(example.name for example in examples) == sorted(
        {*T.__all__} - {"Draw", "Sample", "Transform", "MiddleTarget", "RandomFrames", "UniformFrames"}
    ), "Add it to scripts/gallery.py."
    assert all(f"T.{example.name}(" in example.call for example in examples)


def test_the_page_is_up_to_date(gallery):
    assert (ROOT / "docs/gallery.md").read_text() == gallery.page(), "Run scripts/gallery.py."


def test_the_pictures_can_be_drawn_again(gallery, tmp_path):
    def sizes(folder):  # pixels are the same only on one installation
        found = {}
        for file in folder.iterdir():
            with Image.open(file) as picture:
                found[file.name] = picture.size
        return found

    gallery.write_pictures(tmp_path / "gallery")
    assert sizes(tmp_path / "gallery") == sizes(ROOT / "docs/gallery"), "Run scripts/gallery.py."
