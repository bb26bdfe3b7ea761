"""What a few of a folder's pictures tell, where names do not: masks from photos, and frames from stills."""

from __future__ import annotations

import io
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from mixfeed._cli.layouts.tree import Node, shared_start

_LOOKED_AT = 4
_MOST_COLOURS_OF_A_MASK = 32
_LEAST_FLAT_SHARE_OF_A_MASK = 0.85  # of pixels that equal their neighbour, which holds for JPEG masks too
_LEAST_CORRELATION = 0.9


class _Look(NamedTuple):
    size: tuple[int, int]
    is_mask: bool
    thumbnail: np.ndarray


def _look(file: Node) -> _Look | None:
    """None for a file that does not decode, which is for `mixfeed check` to report."""
    try:
        image = Image.open(io.BytesIO(file.read()))
        middle = image.crop(_middle(*image.size))
        pixels = np.atleast_3d(np.asarray(middle))
        thumbnail = np.asarray(image.convert("F").resize((16, 16), Image.Resampling.BOX)).ravel()
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None
    flat = (pixels[:, 1:] == pixels[:, :-1]).all(axis=2)
    is_flat = flat.sum() > _LEAST_FLAT_SHARE_OF_A_MASK * flat.size
    return _Look(image.size, is_flat or len(np.unique(pixels)) <= _MOST_COLOURS_OF_A_MASK, thumbnail)


def _middle(width: int, height: int) -> tuple[int, int, int, int]:
    left, top = max(0, width // 2 - 256), max(0, height // 2 - 256)
    return left, top, width - left, height - top


def _looks(pairs: list[tuple[Node, Node]]) -> list[tuple[_Look, _Look]]:
    looks = [(_look(first), _look(second)) for first, second in pairs[:_LOOKED_AT]]
    return [(first, second) for first, second in looks if first and second]


def are_masks(files: list[Node]) -> bool:
    looks = [look for look in map(_look, files[:_LOOKED_AT]) if look]
    return bool(looks) and all(look.is_mask for look in looks)


def are_photos_with_masks(pairs: list[tuple[Node, Node]]) -> bool:
    looks = _looks(pairs)
    have_masks = all(mask.is_mask and mask.size == photo.size for photo, mask in looks)
    return have_masks and any(not photo.is_mask for photo, _ in looks)


def show_the_same(pairs: list[tuple[Node, Node]]) -> bool:
    """Whether the two pictures of each pair show one scene."""
    thumbnails = [(first.thumbnail, second.thumbnail) for first, second in _looks(pairs)]
    return bool(thumbnails) and all(
        first.std() and second.std() and np.corrcoef(first, second)[0, 1] > _LEAST_CORRELATION
        for first, second in thumbnails
    )


class Pairing(NamedTuple):
    pairs: list[tuple[Node, Node]]
    templates: tuple[str, str]
    """Each side's names, with ``{}`` for what they share."""


def pairing(first: list[Node], second: list[Node]) -> Pairing | None:
    """How the names of two lists of files pair up, if most of the shorter list's do."""
    if not (first and second):
        return None
    for templates in _templates(first, second):
        ours, theirs = _by_core(first, templates[0]), _by_core(second, templates[1])
        pairs = [(ours[core], file) for core, file in theirs.items() if core in ours]
        if len(pairs) > min(len(first), len(second)) / 2:
            return Pairing(pairs, templates)
    return None


def _templates(first: list[Node], second: list[Node]) -> Iterator[tuple[str, str]]:
    """The same names; or a suffix on one side or both; or a word before the numbers."""
    yield "{}", "{}"
    for name in (file.stem for file in second[:_LOOKED_AT]):
        stems = [file.stem for file in first]
        nearest = max(stems, key=lambda stem: (len(shared_start([stem, name])), -len(stem)))
        shared = len(shared_start([nearest, name]))
        if shared:
            yield "{}" + nearest[shared:], "{}" + name[shared:]
    ours, theirs = (re.split(r"\d", files[0].stem)[0] for files in (first, second))
    yield ours + "{}", theirs + "{}"


def _by_core(files: list[Node], template: str) -> dict[str, Node]:
    pattern = re.compile("(.+)".join(map(re.escape, template.split("{}", 1))))
    return {found[1]: file for file in files if (found := pattern.fullmatch(file.stem))}


def frame_folders(root: Node) -> list[Node]:
    """Some of the folders under ``root``, if each holds pictures of one size that are numbered from the start."""
    folders = [folder for folder in root.walk(3) if folder.images][: 2 * _LOOKED_AT]
    runs = [_numbered(folder) for folder in folders]
    if root.images or not runs or not all(runs):
        return []
    looks = _looks([(run[0], run[-1]) for run in runs])
    return folders if all(first.size == last.size for first, last in looks) else []


def move_slowly(folders: list[Node]) -> bool:
    """Whether the first two pictures of each of these ``frame_folders`` show one scene."""
    return show_the_same([(run[0], run[1]) for run in map(_numbered, folders)])


def are_surely_frames(folders: list[Node]) -> bool:
    """Numbered pictures may be a patient's or a camera's, unless they are named as frames are, or look like them."""
    return bool(re.search(r"frame|^im(g_?)?\d|^0\d{3}", _numbered(folders[0])[0].stem.lower())) or move_slowly(folders)


def _numbered(folder: Node) -> list[Node]:
    """The files of the folder's first sequence, if their numbers rise evenly from 0 or 1."""
    prefix = folder.images[0].stem.rstrip("0123456789")
    frames = {int(core): file for core, file in _by_core(folder.images, prefix + "{}").items() if core.isdecimal()}
    numbers = sorted(frames)
    is_run = len(numbers) > 1 and numbers[0] <= 1 and len(set(np.diff(numbers))) == 1
    return [frames[number] for number in numbers] if is_run else []


def show_versions(pairs: list[tuple[Node, Node]]) -> bool:
    """Whether each pair shows one scene, and the next pair another."""
    neighbours = [(first, following) for (first, _), (following, _) in itertools.pairwise(pairs)]
    return bool(neighbours) and show_the_same(pairs) and not show_the_same(neighbours)
