"""What becomes of a file that does not decode."""

import numpy as np
import pytest
from support import picture, save

import mixfeed as mf
from mixfeed._decode.encoded import Jpeg


def test_a_jpeg_that_the_core_doubts_is_not_given_to_it_again(tmp_path, monkeypatch):
    file = save(tmp_path / "a.jpg", picture(96, 96))
    file.write_bytes(file.read_bytes()[:-600] + b"\xff\xd9")
    monkeypatch.setattr(Jpeg, "decode", lambda *_: pytest.fail("The core was asked again."))
    with pytest.raises(mf.SampleError, match="its data ends before its last pixel"):
        mf.Loader(mf.sources.ImageFolder(tmp_path), global_batch_size=1).batch(0)


@pytest.mark.parametrize("needs_mending", [False, True])
def test_only_a_file_that_no_option_would_read_is_to_be_mended(tmp_path, needs_mending):
    save(tmp_path / "a.jpg", picture(8, 8))
    mask = save(tmp_path / "a.png", np.ones((8, 8), np.uint8))
    source = mf.sources.MaskFolder(tmp_path, tmp_path)
    save(mask, picture(8, 8))
    if needs_mending:
        mask.write_bytes(mask.read_bytes()[:-20])
    with pytest.raises(mf.SampleError, match="truncated" if needs_mending else "colours=") as caught:
        mf.Loader(source, global_batch_size=1).batch(0)
    assert ("Mend or remove" in str(caught.value)) == needs_mending
