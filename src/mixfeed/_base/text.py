"""Text files as people and their editors save them.

charset_normalizer would do this worse. Even held to these encodings, it judges by how the text looks: it reads the
caption "café" in Windows-1252 as UTF-16, takes "ÅÄÖ.jpg" in the wrong byte order, and refuses lists rich in accents.
"""

from __future__ import annotations

import codecs
import functools
import logging

_BYTE_ORDER_MARKS = (  # UTF-32 first: its little-endian mark begins with UTF-16's
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_DOS_END_OF_FILE = "\x1a"
_log = logging.getLogger("mixfeed")


def encoding_of(data: bytes) -> str:
    """What a byte-order mark or the zero bytes of wide characters show, else UTF-8."""
    for mark, encoding in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return encoding
    if len(data) >= 4 and (data[0] == 0) != (data[1] == 0):
        return "utf-16-le" if data[0] else "utf-16-be"
    return "utf-8"


def decode(data: bytes, name: object = None) -> str:
    """Text with plain line ends. What is not Unicode is read as Windows-1252, with one warning for each ``name``."""
    try:
        text = data.decode(encoding_of(data))
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
        _warn_once("A text file" if name is None else str(name))
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text.lstrip("\ufeff").rstrip(_DOS_END_OF_FILE)


@functools.lru_cache(maxsize=1024)  # a caption is decoded again in every pass
def _warn_once(name: str) -> None:
    _log.warning("%s is not Unicode, so it was read as Windows-1252. If letters look wrong, save it as UTF-8.", name)
