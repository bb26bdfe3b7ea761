"""JPEGs that the core leaves to libjpeg-turbo, and the Python side of those that it takes."""

import io

import numpy as np
import pytest
from PIL import Image
from support import cut_out, picture

from mixfeed._decode.encoded import NO_MARKS, Jpeg
from mixfeed._decode.picture import Patch, Undecodable


def encoded(**options):
    Image.fromarray(picture(243, 325)).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


def opened(data):
    return Jpeg.open(np.frombuffer(data, np.uint8))


@pytest.mark.parametrize("reduction", [1, 2, 4, 8])
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"keep_rgb": True}])
def test_either_decoder_gives_pillow_s_pixels(options, reduction):
    image = Image.open(io.BytesIO(data := encoded(**options)))
    image.draft(None, (image.width // reduction, image.height // reduction))
    jpeg = opened(data)
    assert np.array_equal(jpeg.decode_with_library(reduction).pixels, image)
    crop = 51, 203, 77, 301
    for marks in (NO_MARKS, jpeg.find_marks(100) or NO_MARKS):
        patch = jpeg.decode(*crop, reduction, marks)
        if options:
            assert patch is None
        else:
            assert np.array_equal(cut_out(patch, *crop), cut_out(Patch(np.asarray(image), 0, 0, reduction), *crop))


@pytest.mark.parametrize("options", [{}, {"restart_marker_rows": 1}, {"progressive": True}])
def test_data_that_stops_before_the_end_marker_is_an_error(options):
    data = encoded(**options)
    with pytest.raises(Undecodable, match="truncated"):
        opened(data[: len(data) // 2] + b"\xff\xd9").decode_with_library(1)
