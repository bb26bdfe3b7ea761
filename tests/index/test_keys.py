"""Sources that read the same files differently do not share a cached index."""

from PIL import Image
from support import picture, save

import mixfeed as mf


def test_exif_decides_the_sizes_of_a_folder_that_was_opened_the_other_way(tmp_path):
    turned = Image.Exif()
    turned[0x0112] = 6
    save(tmp_path / "a.jpg", picture(20, 30), exif=turned)
    for exif, size in ((True, [30, 20]), (False, [20, 30]), (True, [30, 20])):
        source = mf.sources.ImageFolder(tmp_path, exif=exif)
        assert source.sizes.tolist() == [size] == [list(source[0]["image"].shape[1:])]
