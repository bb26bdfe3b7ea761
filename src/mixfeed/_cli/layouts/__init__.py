"""Recognising how a dataset is laid out, for ``mixfeed init``. A guess counts only if its source opens."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from mixfeed import sources
from mixfeed._base.errors import SourceError, remedy_of
from mixfeed._base.log import redirected
from mixfeed._cli.layouts import classification, detection, foreign, restoration, segmentation, tables
from mixfeed._cli.layouts.tree import Guess, Layout, Node, named
from mixfeed._index.archives import ZipDirectory
from mixfeed._storage.locations import Locations

_RECOGNISERS: list[Callable[[Node], Layout | None]] = [
    segmentation.cityscapes,
    segmentation.voc_masks,
    segmentation.masks,
    detection.coco,
    detection.dota,
    detection.yolo,
    detection.voc,
    restoration.pairs,
    classification.shards,
    tables.tables,
]
_IMAGES_ARGUMENT = dict.fromkeys(("Coco", "CocoPanoptic", "Yolo", "Dota", "Voc", "MaskFolder"), "images")
_IMAGES_ARGUMENT |= {"Table": "root", "ImageList": "root"}


def locate(path: str) -> Node:
    node = Node(Locations(None, ZipDirectory).enter("The dataset", path))
    if node.kind is None:
        raise SourceError(f"{node} does not exist. Check the path.")
    return node


def recognise(node: Node, images: Node | None) -> Layout:
    """The layout that fits best. ``images`` is the folder of images, if the user has named one."""
    layout = _file(node) if node.kind == "file" and not node.files else _folder(node, images)
    if images is None:
        return layout
    argument = _IMAGES_ARGUMENT.get(layout.train[0]["type"])
    if argument is None:
        raise SourceError(f"{node} is {layout.description}, which holds its own images. Leave out --images.")

    def from_images(guesses: list[Guess]) -> list[Guess]:
        return [guess | {argument: folder} for guess in guesses[:1] for folder in (images, *images.image_folders())]

    return Layout(layout.description, layout.task, from_images(layout.train), from_images(layout.val))


def _file(file: Node) -> Layout:
    foreign.refuse(file)
    if file.ending in ("npy", "npz"):
        raise SourceError(f"{file} holds arrays. In a recipe, write: {{type: Arrays, images: x.npy, labels: y.npy}}.")
    layout = detection.from_file(file) or tables.from_file(file)
    return layout or classification.from_file(file)


def _folder(top: Node, images: Node | None) -> Layout:
    """Labels in a usual place come first. Failing those, any under the folder count, and only then its own names."""
    for folder in _unwrapped(top):
        for recogniser in _RECOGNISERS:
            layout = recogniser(folder)
            if layout:
                return layout
    layout = detection.anywhere(top) or segmentation.masks_beside(top)
    if layout:
        return layout
    if images is not None:
        return segmentation.masks_alone(top)
    return classification.folders(list(_unwrapped(top))[-1], top)


def _unwrapped(folder: Node) -> Iterator[Node]:
    """The folder, and then each lone folder inside it. Of several years of VOC, the last counts as alone."""
    for _ in range(3):
        yield folder
        inner = named(r"^voc20\d\d$", folder.folders)[-1:] or folder.folders
        if len(inner) != 1 or folder.images:
            return
        folder = inner[0]


def first_that_opens(guesses: Iterable[Guess]) -> tuple[Guess, Any]:
    """The guess, with any option that it turned out to need, and its source. Raises the first error if none opens."""
    errors = []
    for guess in guesses:
        try:
            return _open_with_remedies(guess)
        except SourceError as error:
            errors.append(error)
    raise errors[0]


def _open_with_remedies(guess: Guess) -> tuple[Guess, Any]:
    arguments = {key: _plain(value) for key, value in guess.items()}
    source_class = getattr(sources, arguments.pop("type"))
    try:
        with redirected(lambda warning: None):  # many guesses are opened, and init reports the chosen one's notes
            source = source_class(**arguments)
        source._prepare_to_load()
    except SourceError as error:
        mended = guess | remedy_of(error)
        if mended == guess:
            raise
        return _open_with_remedies(mended)
    mended = guess | source._remedy()
    return (guess, source) if mended == guess else _open_with_remedies(mended)


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return os.fspath(value) if isinstance(value, Node) else value
