"""Folders of low- and high-quality images or frames."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator

from mixfeed._cli.layouts import pictures
from mixfeed._cli.layouts.tree import Guess, Node, Reading, named
from mixfeed._index.listing import split_in

_TARGETS = r"(?<![a-z])(hr|gt|hq)(mod\d+)?(?![a-z])"
_INPUTS = r"(?<![a-z])(lr|lq)(bic)?(x\d)?(?![a-z])"
_MAYBE_TARGETS = r"(?<![a-z])(targets?|sharp|clean|clear|high|norain|ground_?truth|sequences)(?![a-z])"
_MAYBE_INPUTS = r"(?<![a-z])(inputs?|blur\w*|bicubic|noisy|hazy|low|rainy?|degraded)(?![a-z])"


def pairs(top: Node) -> Iterator[Reading]:
    for folder in top.walk(3):
        inputs = named(f"{_INPUTS}|{_MAYBE_INPUTS}", folder.folders)
        targets = [gt for gt in named(f"{_TARGETS}|{_MAYBE_TARGETS}", folder.folders) if gt not in inputs]
        for gt, side in itertools.product(targets, inputs):
            if split_in(gt.name) != split_in(side.name) or (gt.ending == "lmdb") != (side.ending == "lmdb"):
                continue
            scales = named(r"^x\d$", side.folders) or [side]
            for lq in scales:
                for reading in _readings(lq, gt, is_plain=bool(named(_TARGETS, [gt]) and named(_INPUTS, [side]))):
                    reading.is_variant |= lq.name.lower() != "x4" and bool(named("^x4$", scales))
                    yield reading


def _readings(lq: Node, gt: Node, *, is_plain: bool) -> Iterator[Reading]:
    """Folders such as ``blur`` and ``sharp`` may be classes, so their pictures must bear their names out."""
    paired = pictures.pairing(lq.first_images(), gt.first_images())
    if not is_plain and (not paired or pictures.are_photos_with_masks(paired.pairs)):
        return
    is_named = is_plain or named("input|bicubic", [lq, lq.parent]) or named(_TARGETS, [gt])
    doubt = "" if is_named or (paired and pictures.show_the_same(paired.pairs)) else "the pairs do not look alike"
    source: Guess = {"type": "Paired", "lq": lq, "gt": gt}
    templates = zip(("template", "gt_template"), paired.templates if paired else ())
    source |= {key: template for key, template in templates if template != "{}"}
    scales = dict.fromkeys([*map(int, re.findall(r"x([1-9])", lq.name.lower())), 4, 2, 3, 1, 8])
    guesses = [source | {"scale": scale} for scale in scales]
    frames = pictures.frame_folders(lq)
    yield Reading("pairs", lq, guesses, is_variant=bool(frames and pictures.are_surely_frames(frames)), doubt=doubt)
    if frames:
        yield Reading("paired-frames", lq, [guess | {"clips": True} for guess in guesses], doubt=doubt)
