"""Files as pictures that are not yet decoded, or as the pixels that the decoded cache has of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from mixfeed._decode.cache import entry_key
from mixfeed._decode.encoded import Decoding, EncodedPicture
from mixfeed._decode.picture import Picture
from mixfeed._storage.files import Read
from mixfeed.fields import Raster
from mixfeed.sources._records import Entry, LocatedFile

_NO_BYTES = np.empty(0, np.uint8)

_Files = Sequence[tuple[Raster, LocatedFile]]


def open_pictures(entry: Entry, number: int, files: _Files, read: Read, decoding: Decoding) -> list[Picture]:
    """The pictures of one still or one frame, which the entry's cache knows by ``number``."""
    cache = entry.cache
    if cache is None:
        return _encoded(entry, files, read, decoding)
    key = entry_key(number, decoding.reduces)
    if not decoding.reduces:
        return cache.pictures(key, lambda: _encoded(entry, files, read, decoding))
    kept = cache.pictures(key, lambda: _with_files(_encoded(entry, files, read, decoding)))
    kept_bytes = kept[len(files) :]
    return [_reducible(picture, data, file, decoding) for picture, data, (_, file) in zip(kept, kept_bytes, files)]


def _encoded(entry: Entry, files: _Files, read: Read, decoding: Decoding) -> list[Picture]:
    pictures: list[Picture] = []
    mask_size = None
    for kind, file in reversed(files):  # a mask's size tells whether its image is to be turned upright
        is_mask = not kind.is_image
        labels = file.to_values or is_mask
        size = mask_size or file.annotated_size
        picture = EncodedPicture(read(file.blob), file.blob, labels, size, decoding, None, entry.interpretation)
        if is_mask:
            mask_size = picture.height, picture.width
        pictures.append(picture)
    return pictures[::-1]


def _with_files(pictures: list[Any]) -> list[Picture]:
    """The pictures, and then each one's bytes as a line of values. A reduced decode cannot be had from the pixels."""
    return pictures + [Picture((picture.data if picture.is_reducible else _NO_BYTES)[None]) for picture in pictures]


def _reducible(picture: Picture, data: Picture, file: LocatedFile, decoding: Decoding) -> Picture:
    if type(picture) is EncodedPicture or not data.width:
        return picture
    return EncodedPicture(data.whole()[0].copy(), file.blob, decoding=decoding, pixels=picture.whole())
