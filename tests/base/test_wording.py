import pytest

from mixfeed._base.errors import counted


@pytest.mark.parametrize(
    ("plural", "singular"),
    [
        ("steps an epoch", "step an epoch"),
        ("classes", "class"),
        ("class folders hold no image", "class folder holds no image"),
        ("repeated entries were merged", "repeated entry was merged"),
        ("boxes whose corners were reversed were put in order", "box whose corners were reversed was put in order"),
        ("files that are not images were left out", "file that is not an image was left out"),
        ("images do not have their size", "image does not have its size"),
        ("of its 7 videos lie outside", "of its 7 videos lies outside"),
        ("videos were left out: name their ending", "video was left out: name their ending"),
        ("file gives no names, so classes are numbered", "file gives no names, so classes are numbered"),
    ],
)
def test_one_takes_the_singular(plural, singular):
    assert [counted(count, plural) for count in (0, 1, 1200)] == [f"0 {plural}", f"1 {singular}", f"1,200 {plural}"]
