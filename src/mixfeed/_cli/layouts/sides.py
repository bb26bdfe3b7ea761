"""Whether a mirror would make a dataset's labels wrong."""

from __future__ import annotations

import re
from typing import Any

from mixfeed._base.errors import some
from mixfeed.fields import Keypoints

_SIDE = re.compile(
    r"\b(left|right|(anti|counter)?clockwise|c?cw|east|west|links|rechts|gauche|droite?|izquierd[ao]|derech[ao]"
    r"|esquerd[ao]|direit[ao]|sinistr[ao]|destr[ao]|(на|в)?(лев|прав)(о|ый|ая))\b|[左右]"  # noqa: RUF001
)
_WRITING = re.compile(
    r"\b(\w?mnist|svhn|gtsrb|ocr|text|words?|digits?|letters?|characters?|handwrit\w+|documents?"
    r"|(licen[cs]e|number) ?plates?|(traffic|road) ?signs|speed ?limit"
    r"|zero|one|two|three|four|five|six|seven|eight|nine)\b"
)
_LEAST_UNNAMED_DIGITS = 10


def side_of(source: Any, name: str, *, has_names: bool) -> str:
    """Why the source's pictures must not be mirrored, or "". ``name`` is the dataset's.

    Without ``has_names``, classes that are numbers may be no more than the labels' numbers.
    """
    classes = list(map(str, source.classes))
    words = {label: _words(label) for label in classes}
    known = set(words.values())
    sided = [label for label, own in words.items() if _SIDE.search(own) or _other_side(own) in known - {own}]
    if sided:
        return f"these classes have a side: {some(sided, 3)}"
    for kind in source.schema.values():
        if isinstance(kind, Keypoints) and not kind._can_mirror:
            return "it is not known which keypoints change places. Name them with swap"
    if "captions" in source.schema:
        return "captions may speak of left and right, or of writing"

    has_digits = has_names or len(classes) >= _LEAST_UNNAMED_DIGITS
    glyphs = [label for label in classes if len(label) == 1 and (has_digits or not label.isdecimal())]
    writing = glyphs + [label for label, own in words.items() if _WRITING.search(own)]
    if writing and len(writing) >= len(classes) / 4:
        return f"these classes look like writing: {some(writing, 3)}"
    is_writing = _WRITING.search(_words(name)) and "fashion" not in name
    return "the dataset's name suggests writing" if is_writing else ""


def _words(name: str) -> str:
    """``TurnLeft`` and ``turn_left`` give ``turn left``."""
    return re.sub(r"[\W\d_]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)).lower().strip()


def _other_side(words: str) -> str:
    """For ``kidney l`` and ``lefteye``, which have a side only if there is a class for the other."""
    return re.sub(r"(?<=\w )l\b|\bl(?= \w)", "r", words).replace("left", "right")
