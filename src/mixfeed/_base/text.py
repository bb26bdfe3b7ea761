"""Text files, and text in messages."""

from __future__ import annotations

import html
import json
import re
from collections.abc import Iterator, Mapping

from mixfeed._base.errors import BadFile, MixfeedError, without_credentials

_DOS_END_OF_FILE = "\x1a"
_CHARACTERS_AT_ONCE = 1 << 16
# Control codes, line ends, marks that turn the direction of writing, and the bytes of a name that is not Unicode.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def decode(data: bytes, name: object, encoding: str | None = None) -> str:
    """A file's text, with plain line ends. Raises ``BadFile`` unless it is Unicode or in ``encoding``."""
    try:
        text = data.decode(encoding or json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
        advice = "Save it as UTF-8, or name its code page, as in encoding='cp1252'"
        reason = f"is not {encoding or 'Unicode'} text in line {line:,}. {advice}"
        raise BadFile(str(name), reason, advises_option=True) from error
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text.lstrip("\ufeff").rstrip(_DOS_END_OF_FILE)


def lines_of(text: str) -> Iterator[str]:
    """``text.split("\\n")``, without holding every line at once."""
    start = 0
    while (end := text.find("\n", start + _CHARACTERS_AT_ONCE)) >= 0:
        yield from text[start:end].split("\n")
        start = end + 1
    yield from text[start:].split("\n")


def printable(text: str) -> str:
    """``text`` as one line, with escapes for what a terminal would obey, or a font cannot draw."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def html_summary(heading: str, facts: Mapping[str, str]) -> str:
    """What a notebook shows of an object. Empty facts are left out."""

    def cell(text: str) -> str:
        return html.escape(printable(without_credentials(text)))

    row = '<tr><th>{}</th><td style="text-align: left">{}</td></tr>'
    rows = "".join(row.format(cell(name), cell(fact)) for name, fact in facts.items() if fact)
    return f"<b>{cell(heading.removeprefix('<').removesuffix('>'))}</b><table>{rows}</table>"


def check_encoding(encoding: str | None) -> str | None:
    """The argument ``encoding``, if Python knows it."""
    try:
        "a".encode(encoding or "utf-8")
    except (LookupError, TypeError) as error:
        raise MixfeedError(f"encoding must be one that Python knows, such as 'gbk', not {encoding!r}.") from error
    return encoding
