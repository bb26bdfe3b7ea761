"""Images that are decoded already."""

from __future__ import annotations

import hashlib
import mmap
import os
from typing import Any

import numpy as np

from mixfeed._base.arguments import ArrayOrPath, Classes
from mixfeed._base.errors import MixfeedError, SourceError, counted
from mixfeed._index.classes import LabelSpace, check_classes, numbered_classes
from mixfeed._index.index import Index
from mixfeed._storage import files as storage
from mixfeed.fields import Image
from mixfeed.fields._arrays import as_array, is_tensor
from mixfeed.fields._labels import NO_LABEL
from mixfeed.sources._indexed import Indexed, schema_of
from mixfeed.sources._records import Record

_IMAGE = Image()
_DTYPES = ("uint8", "uint16", "float16", "bfloat16", "float32", "float64")
_IMAGES_LOOKED_AT = 16
_BRIGHTEST_USUAL_FLOAT = 10  # images that are normalised already stay below this


class Arrays(Indexed):
    """Images of one size in an array, in memory or memory-mapped, such as CIFAR's. It is never copied or changed.

    Samples have ``image``, ``id``, which is the row, and ``label`` if there are labels. Images keep their channels and
    their dtype.

    Forked workers and threads share the array. Spawned workers map the same file if there is one, and otherwise get a
    copy.

    Args:
        images: An ``(N, H, W, C)`` or ``(N, H, W)`` array, an ``(N, C, H, W)`` tensor, or the path of a ``.npy`` file,
            which is memory-mapped. uint8, uint16, or floats from 0 to 1.
        labels: A class for each image, counted from 0, or -100 for none; or the path of a ``.npy`` file of them.
        classes: The labels' names. The default is their numbers.

    Example:
        ``Arrays(cifar.data, cifar.targets)[0]["image"].shape`` is ``(3, 32, 32)``.
    """

    def __init__(
        self, images: ArrayOrPath, labels: ArrayOrPath | None = None, *, classes: Classes | None = None
    ) -> None:
        super().__init__()
        opened = _opened("images", images)
        self._images = _checked_images(opened)
        is_read_only_file = isinstance(opened, np.memmap) and opened.mode == "r" and opened.filename
        self._path = os.fspath(opened.filename) if is_read_only_file else None
        self._stamp = self._path and storage.stamp(self._path)
        self._title = f"Arrays({images if _is_path(images) else ' x '.join(map(str, self._images.shape))})"
        columns = {} if labels is None else {"labels": _checked_labels(_opened("labels", labels), len(self._images))}
        facts = {"identity": _identity_of(self._images, columns.get("labels"))}
        self._index = Index(columns, {"facts": facts, "notes": {}, "stamps": ""})
        self.schema = schema_of(*(["label"] if columns else []), image=_IMAGE)
        self.classes = _class_names(check_classes(classes), int(columns["labels"].max()) + 1 if columns else 0)
        rows = _some_rows(self._images) if "float" in str(self._images.dtype) else []
        brightest = max((_as_floats(self._images[row]).max() for row in rows), default=0)
        if brightest > _BRIGHTEST_USUAL_FLOAT:
            raise SourceError(
                f"{self._title} holds floats up to {brightest:g}, but must hold them from 0 to 1. Give it uint8, or "
                "divide by 255. For other measurements, use sources.Dataset(fields={'image': fields.Image()})."
            )

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_images": _Mapped.of(self._images) or self._images}

    def __setstate__(self, state: dict[str, Any]) -> None:
        images = state["_images"]
        vars(self).update(state, _images=images.open() if isinstance(images, _Mapped) else images)

    @property
    def _record_count(self) -> int:
        return len(self._images)

    def record(self, index: int) -> Record:
        # A mapping would show the new data, and reading past the end of a shorter file kills the process.
        if self._path and storage.stamp(self._path) not in (self._stamp, None):
            raise SourceError(f"{self._path} has changed since the source was opened. Restore it, or open it again.")
        record = {"image": self._images[index], "id": index}
        labels = self._index.columns.get("labels")
        if labels is not None:
            record["label"] = labels.item(index)
        return record

    def _survey_key(self, question: list[Any]) -> None:
        return None

    def _indexed_sizes(self) -> np.ndarray:
        picture = _IMAGE.picture("image", self._images[0])
        return np.broadcast_to([picture.height, picture.width], (self._record_count, 2))


class _Mapped:
    """A memory-mapped array on its way to a worker, which maps the same file in place of being sent a copy."""

    def __init__(self, array: np.memmap) -> None:
        order = "C" if array.flags.c_contiguous else "F"
        self._arguments: Any = array.filename, array.dtype, "r", array.offset, array.shape, order

    @classmethod
    def of(cls, images: Any) -> _Mapped | None:
        """None for a slice of a mapping, or for one whose changes stay in memory."""
        array = getattr(images, "base", None)
        is_whole_file = isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap) and array.mode != "c"
        return cls(array) if is_whole_file and array.__array_interface__ == images.__array_interface__ else None  # type: ignore[arg-type, union-attr]

    def open(self) -> np.ndarray:
        return np.asarray(np.memmap(*self._arguments))


def _is_path(value: Any) -> bool:
    return isinstance(value, (str, os.PathLike))


def _opened(name: str, value: Any) -> Any:
    if not _is_path(value):
        return value
    try:
        return np.lib.format.open_memmap(os.path.expanduser(value), "r")
    except OSError as error:
        raise SourceError(f"Arrays' {name}, {value}, cannot be read ({error.strerror}). Check the path.") from error
    except ValueError as error:
        raise SourceError(
            f"Arrays' {name}, {value}, is not a whole .npy file ({error}). Write it with numpy.save; or, from a .npz "
            "file or a pickle, pass the array itself."
        ) from error


def _checked_images(images: Any) -> Any:
    shape = tuple(getattr(images, "shape", ()))
    if not (isinstance(images, np.ndarray) or is_tensor(images)) or len(shape) not in (3, 4) or 0 in shape:
        raise SourceError(
            f"Arrays' images must be one (N, H, W, C) or (N, H, W) array, or an (N, C, H, W) tensor, not "
            f"{shape or type(images).__name__}. Stack or reshape them; images of several sizes can be a plain list."
        )
    if str(images.dtype).removeprefix("torch.") not in _DTYPES:
        raise SourceError(f"Arrays' images must be uint8, uint16 or float, not {images.dtype}. Convert them.")
    if is_tensor(images) and not images.is_cpu:
        raise SourceError(f"Arrays' images are on {images.device}. Keep them on the CPU, and give the loader device=.")
    try:
        _IMAGE.picture("image", images[0])
    except MixfeedError as error:
        raise SourceError(f"Arrays' images are {shape}. {error} Or transpose them.") from None
    if not is_tensor(images) and shape[2] <= 4 < shape[1]:
        raise SourceError(
            f"Arrays' images are {shape}, so each would be {shape[2]} pixels wide. They must be (N, H, W, C): put the "
            "axis that counts the images first."
        )
    return images.detach() if is_tensor(images) else np.asarray(images)  # a memmap's own indexing is slow


def _checked_labels(given: Any, count: int) -> np.ndarray:
    try:
        labels = as_array(given)
    except ValueError:  # rows of several lengths
        labels = np.empty(0, object)
    if labels.shape not in ((count,), (count, 1)):
        raise SourceError(
            f"Arrays needs one label for each of its {counted(count, 'images')}, but the labels are {labels.shape}. "
            "For other targets, use a dataset of your own."
        )
    if labels.dtype.kind not in "iub":
        raise SourceError(f"Arrays' labels must have an integer dtype, not {labels.dtype}. Convert them.")
    labels = labels.astype(np.int64).ravel()
    for row in np.flatnonzero((labels < 0) & (labels != NO_LABEL))[:1]:
        raise SourceError(f"Arrays' labels count from 0, but image {row} has {labels[row]}. For none, give {NO_LABEL}.")
    return labels


def _class_names(space: LabelSpace | None, count: int) -> list[str]:
    try:
        return numbered_classes(space, count)
    except SourceError as error:
        raise SourceError(f"Arrays: {error}") from None


def _some_rows(images: Any) -> list[int]:
    """A few images stand for all, since reading a large mapped file whole would take minutes."""
    return np.linspace(0, len(images) - 1, _IMAGES_LOOKED_AT).astype(int).tolist()


def _as_floats(image: Any) -> np.ndarray:
    return as_array(image.float() if is_tensor(image) else image, "<f4")


def _identity_of(images: Any, labels: np.ndarray | None) -> str:
    digest = hashlib.sha256(b"" if labels is None else labels.astype("<i8").tobytes())
    for row in _some_rows(images):
        digest.update(np.sort(_as_floats(images[row]), axis=None).tobytes())  # sorted, so that any layout will do
    return digest.hexdigest()[:16]
