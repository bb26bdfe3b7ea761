"""Which keypoints change places in a mirror."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mixfeed._base.arguments import check_int, is_sequence
from mixfeed._base.errors import MixfeedError, nearest, some

Pair = tuple[str | int, str | int]

_WORD_START = re.compile(r"(?<=[A-Za-z])(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])")
_SIDE = re.compile(r"left|right|(?<![a-z])[lr](?![a-z])")
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}
_SOUNDS_SIDED = re.compile(r"left|(?<!up)right|(?<![a-z])(near|off)|(?<![a-z])([lr]|[lr][fhbt]|[fhb][lr]|far)(?![a-z])")


class Mirror(NamedTuple):
    order: np.ndarray
    """Each keypoint's counterpart."""
    doubt: str = ""
    """Why the order may be wrong, to read on from the field's name."""


def check_swap(swap: Any) -> list[Pair] | None:
    if swap is None:
        return None
    if not is_sequence(swap) or not all(is_sequence(pair) and len(pair) == 2 for pair in swap):
        raise MixfeedError(f"swap must be a list of pairs, such as [('left_eye', 'right_eye'), (3, 4)], not {swap!r}.")
    return [(_check_member(first), _check_member(second)) for first, second in swap]


def mirror_of(count: int, names: Sequence[str] | None, swap: Sequence[Pair] | None) -> Mirror:
    """Pair ``count`` keypoints by ``swap``, and those that it leaves by their names."""
    order = np.arange(count)
    for pair in swap or ():
        first, second = (_place(member, count, names) for member in pair)
        if {order[first], order[second]} != {first, second}:
            raise MixfeedError(f"swap pairs one of {pair} with two different keypoints. Name each once.")
        order[first], order[second] = second, first
    words = [_WORD_START.sub("_", name).lower() for name in names or ()]
    for first, word in enumerate(words):
        other = _counterpart(word, words)
        if other is not None and order[first] == first and order[other] == other:
            order[first], order[other] = other, first

    if swap is not None:
        return Mirror(order)
    if count > 1 and len({re.sub(r"\d", "", word) for word in words}) <= 1:
        return Mirror(order, "have no names that tell left from right")
    unpaired = [name for i, name in enumerate(names or ()) if order[i] == i and _SOUNDS_SIDED.search(words[i])]
    return Mirror(order, f"have sided names with no counterpart ({some(unpaired)})" if unpaired else "")


def _counterpart(word: str, words: list[str]) -> int | None:
    """The other side of names such as left_eye, L_F_Paw, forelegR1, lank and FL_hoof."""
    all_sides_turned = _SIDE.sub(lambda side: _OTHER_SIDE[side[0]], word)
    one_side_turned = (
        word[: side.start()] + _OTHER_SIDE[side[0]] + word[side.end() :]
        for side in re.finditer(r"left|right|[lr]", word)
    )
    return next((words.index(other) for other in (all_sides_turned, *one_side_turned) if word != other in words), None)


def _check_member(member: Any) -> str | int:
    return member if isinstance(member, str) else check_int("A keypoint's number in swap", member, least=0)


def _place(member: str | int, count: int, names: Sequence[str] | None) -> int:
    if isinstance(member, int):
        if member >= count:
            raise MixfeedError(f"swap has the number {member}, but there are only {count} keypoints, counted from 0.")
        return member
    if member not in (names or ()):
        advice = nearest(member, names) if names else "The keypoints have no names, so give their numbers, from 0."
        raise MixfeedError(f"swap names an unknown keypoint, {member!r}. {advice}")
    return list(names or ()).index(member)
