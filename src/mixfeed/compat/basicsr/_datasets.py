"""BasicSR's registry and its two image datasets: an options block becomes a source and built-in transforms."""

from __future__ import annotations

import functools
import importlib.util
import os
import random
import sys
from collections.abc import Iterator, KeysView, Mapping
from typing import Any

import numpy as np
from torch.utils.data import Dataset

from mixfeed import transforms as T
from mixfeed._base.arguments import check_int
from mixfeed._base.errors import MixfeedError, SourceError, some
from mixfeed._loader.device import values_of
from mixfeed._sample.sample import Sample
from mixfeed.compat._common import OptionError, UnknownKey
from mixfeed.compat.basicsr._singles import Singles
from mixfeed.sources import Paired
from mixfeed.sources._indexed import Indexed
from mixfeed.transforms._chain import Chain
from mixfeed.transforms._draw import Draw
from mixfeed.transforms._transform import Transform


class BadData(SourceError, ValueError):
    """The files do not fit the options, or each other."""


def need(opt: Mapping[str, Any], key: str) -> Any:
    """The value of an option that has no default."""
    if opt.get(key) is None:
        hint = " BasicSR's parse_options copies it into each block." if key in ("phase", "scale") else ""
        raise UnknownKey(f"The options of dataset {opt.get('name', '')!r} lack {key!r}. Add it.{hint}")
    return opt[key]


class Registry:
    """Dataset classes by name, with the methods of BasicSR's registry."""

    def __init__(self) -> None:
        self._classes: dict[str, Any] = {}

    def __contains__(self, name: object) -> bool:
        return name in self._classes

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return iter(self._classes.items())

    def keys(self) -> KeysView[str]:
        """The registered names."""
        return self._classes.keys()

    def register(self, obj: Any = None, suffix: str | None = None) -> Any:
        """Add a class under its name. Call it with the class, or use ``@DATASET_REGISTRY.register()``."""
        if obj is None:
            return lambda decorated: self.register(decorated, suffix)
        name = f"{obj.__name__}_{suffix}" if suffix else obj.__name__
        if self._classes.setdefault(name, obj) is not obj:
            raise MixfeedError(f"A dataset type named {name!r} is registered already. Give yours another name.")
        return obj

    def get(self, name: str, suffix: str = "basicsr") -> Any:
        """The class registered as ``name`` or ``name_suffix``: here, or else in BasicSR's own registry."""
        candidates = name, f"{name}_{suffix}"
        classes = self._classes
        if classes.keys().isdisjoint(candidates):
            classes = _classes_of_basicsr() | classes
        for candidate in candidates:
            if candidate in classes:
                return classes[candidate]
        raise UnknownKey(
            f"No dataset type {name!r} is registered, here or with BasicSR; there are {some(sorted(classes), 20)}. "
            "Import your class and register it before build_dataset: `from mixfeed.compat.basicsr import "
            f"DATASET_REGISTRY`, then `DATASET_REGISTRY.register({name})`."
        )


def _classes_of_basicsr() -> dict[str, Any]:
    if "basicsr" not in sys.modules and importlib.util.find_spec("basicsr") is None:
        return {}
    registry = importlib.import_module("basicsr.utils.registry").DATASET_REGISTRY
    return dict(iter(registry))  # it has keys(), but cannot be indexed


DATASET_REGISTRY = Registry()


class _RandomTranspose(Transform):
    def apply(self, sample: Sample, draw: Draw) -> None:
        if draw.chance(0.5):
            sample.transpose()


class BuiltIn(Dataset):
    _source: Indexed

    def __init__(self, opt: Mapping[str, Any], augmentation: list[Any]) -> None:
        self.opt = opt
        self.mean = opt.get("mean")
        self.std = opt.get("std")
        self._random = bool(augmentation)
        self._steps = [*augmentation, T.ToLuma() if opt.get("color") == "y" else T.ToFloat()]
        if self.mean is not None or self.std is not None:
            self._steps.append(T.Normalize(0 if self.mean is None else self.mean, 1 if self.std is None else self.std))
        self._chain = Chain(self._steps)
        self.lq_folder = need(opt, "dataroot_lq")
        self.io_backend_opt = {"type": "disk", **(opt.get("io_backend") or {})}
        backend = self.io_backend_opt["type"]
        if backend not in ("disk", "lmdb"):
            raise OptionError(f"io_backend type {backend!r} is not supported. Use 'disk' or 'lmdb'.")
        self._lmdb = backend == "lmdb"
        self._meta_info = None if self._lmdb else opt.get("meta_info_file")

    @functools.cached_property
    def paths(self) -> list[Any]:
        """An entry for each item. To leave items out, or to repeat or reorder them, set another list of these."""
        return list(self._entries)

    def __len__(self) -> int:
        return len(self.paths) if "paths" in vars(self) else len(self._source)

    def __getitem__(self, index: int) -> dict[str, Any]:
        row = self._row_of(self.paths[index]) if "paths" in vars(self) else range(len(self))[index]
        self._check_sizes(slice(row, row + 1))
        # Indexed directly, this is user code to whichever loader runs it, and that loader seeds `random`.
        key = random.getrandbits(64) if self._random else 0
        sample = self._source._load_sample(row, lambda sample: self._chain.run(sample, Draw(key)))
        return {**self._images(sample), **self._paths(row)}

    @property
    def _entries(self) -> Iterator[Any]:
        """What ``paths`` begins with."""
        return (self._entry(row) for row in range(len(self._source)))

    def _entry(self, row: int) -> Any:
        return self._paths(row)

    @functools.cached_property
    def _rows(self) -> dict[str, int]:
        return {_key_of(entry): row for row, entry in enumerate(self._entries)}

    def _row_of(self, entry: Any) -> int:
        if _key_of(entry) not in self._rows:
            raise BadData(f"paths holds {entry}, which the options do not list. Name it in a meta_info_file instead.")
        return self._rows[_key_of(entry)]

    def _present(self, batch: dict[str, Any]) -> dict[str, Any]:
        paths = [self._paths(row) for row in values_of(batch["index"])]
        return {**self._images(batch), **{key: [row[key] for row in paths] for key in paths[0]}}

    def _images(self, loaded: dict[str, Any]) -> dict[str, Any]:
        return {name: loaded[key] for name, key in (("lq", "image"), ("gt", "target")) if key in loaded}

    def _paths(self, row: int) -> dict[str, str]:
        return {"lq_path": self._path("dataroot_lq", self._source._names.string(row))}

    def _path(self, root: str, name: str) -> str:
        return name if self._lmdb else os.path.join(self.opt[root], name)

    def _check_sizes(self, rows: slice) -> None:
        pass


@DATASET_REGISTRY.register()
class SingleImageDataset(BuiltIn):
    """Items have ``lq``, float32 RGB from 0 to 1, and ``lq_path``."""

    def __init__(self, opt: Mapping[str, Any]) -> None:
        super().__init__(opt, [])
        self._source = Singles(self.lq_folder, self._meta_info)

    def _entry(self, row: int) -> str:
        return self._paths(row)["lq_path"]


@DATASET_REGISTRY.register()
class PairedImageDataset(BuiltIn):
    """Items have ``lq`` and ``gt``, float32 RGB from 0 to 1, and ``lq_path`` and ``gt_path``."""

    def __init__(self, opt: Mapping[str, Any]) -> None:
        scale = check_int("scale", need(opt, "scale"), least=1)
        self._patch = 0
        augmentation: list[Any] = []
        if opt.get("phase") == "train":
            gt_size = check_int("gt_size", need(opt, "gt_size"), least=1)
            self._patch, remainder = divmod(gt_size, scale)
            if remainder:
                raise OptionError(
                    f"gt_size {gt_size} is not a multiple of scale {scale}. Use {(self._patch + 1) * scale}."
                )
            augmentation.append(T.RandomCrop(gt_size))
            if opt.get("use_hflip", opt.get("use_flip")):
                augmentation.append(T.RandomHorizontalFlip())
            if opt.get("use_rot"):
                augmentation += [T.RandomVerticalFlip(), _RandomTranspose()]
        super().__init__(opt, augmentation)
        self.gt_folder = need(opt, "dataroot_gt")
        self.filename_tmpl = opt.get("filename_tmpl") or "{}"
        template = "{}" if self._lmdb else self.filename_tmpl
        try:
            self._source = Paired(
                self.lq_folder, self.gt_folder, scale=scale, template=template, meta_info=self._meta_info
            )
        except SourceError as error:
            raise BadData(f"{error} The options are dataroot_lq, dataroot_gt, scale and filename_tmpl.") from error

    def _paths(self, row: int) -> dict[str, str]:
        lq = self._source._rows["inputs"].string(row)
        gt = self._source._names.string(row)
        return {"lq_path": self._path("dataroot_lq", lq), "gt_path": self._path("dataroot_gt", gt)}

    def _check_sizes(self, rows: slice) -> None:
        """The core would pad a small image, and so train on black borders."""
        sides = np.asarray(self._source.sizes)[rows].min(axis=1)
        small = np.flatnonzero((sides > 0) & (sides < self._patch))
        if len(small):
            path = self._paths(range(len(self._source))[rows][small[0]])["lq_path"]
            raise BadData(
                f"{path} has a side of {sides[small[0]]} pixels, smaller than the patch of {self._patch}. "
                "Lower gt_size, or remove the pair."
            )


def _key_of(entry: Any) -> str:
    return f"{entry.get('lq_path')}\n{entry.get('gt_path')}" if isinstance(entry, Mapping) else str(entry)


def loader_options(dataset: Any) -> dict[str, Any] | None:
    """What lets a loader go straight to the source, unless a subclass or ``paths`` gives it other items."""
    kind = type(dataset)
    if not isinstance(dataset, BuiltIn) or (kind.__getitem__, kind.__len__) != (BuiltIn.__getitem__, BuiltIn.__len__):
        return None
    if "paths" in vars(dataset) and dataset.paths != list(dataset._entries):
        return None
    dataset._check_sizes(slice(None))
    return {"source": dataset._source, "transform": dataset._steps, "output": dataset._present}
