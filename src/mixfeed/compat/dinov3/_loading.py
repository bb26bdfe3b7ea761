"""DINOv3's loader and its mixture of loaders, and ``patch``, which puts them in its trainer."""

from __future__ import annotations

import functools
import json
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from mixfeed import Loader, combine
from mixfeed._base.arguments import check_int, check_number
from mixfeed._base.keys import named_key
from mixfeed._iterables.combine import length_or_infinity
from mixfeed._iterables.prefetch import is_stateful
from mixfeed._loader.part import Part
from mixfeed._loader.ranks import Ranks, from_every_rank
from mixfeed._plan.state import decode, encode
from mixfeed.compat._common import OptionError, collate_contiguous, modules_with
from mixfeed.compat.dinov3._augmentation import DataAugmentationDINO
from mixfeed.compat.dinov3._collate import MaskingGenerator, collate_data_and_cast

_ENDLESS = ("INFINITE", "SHARDED_INFINITE", "SHARDED_INFINITE_NEW")
_DECODING_GETTER = "ExtendedVisionDataset.__getitem__"
_log = logging.getLogger("mixfeed")
_BUILDER = "build_multi_resolution_data_loader_from_cfg"


def make_data_loader(
    *,
    dataset: Any,
    batch_size: int,
    num_workers: int,
    shuffle: bool = True,
    seed: int = 0,
    sampler_type: Any = "INFINITE",
    sampler_size: int = -1,
    sampler_advance: int = 0,
    drop_last: bool = True,
    persistent_workers: bool = False,
    collate_fn: Callable[[list[Any]], Any] | None = None,
    worker_init_fn: None = None,
) -> Loader:
    """An endless ``Loader`` for DINOv3's training. It pins its batches where there is a GPU.

    One of DINOv3's own datasets whose transform is our ``DataAugmentationDINO`` hands its files over undecoded.

    Args:
        dataset: Any map-style dataset.
        batch_size: On one rank.
        num_workers: On one rank.
        shuffle: Whether each pass has a new order.
        seed: Decides order and augmentation. It must be the same on every rank.
        sampler_type: One of the three infinite members of DINOv3's ``SamplerType``, or its name.
        sampler_size: Must stay negative, as an endless order has no size.
        sampler_advance: How many samples this rank has had already. No file is read to skip them.
        drop_last: Has no effect: every batch is full.
        persistent_workers: Has no effect: workers always persist.
        collate_fn: Makes a batch from a list of the dataset's items.
        worker_init_fn: Must be None. Each sample is seeded by itself.
    """
    if getattr(sampler_type, "name", sampler_type) not in _ENDLESS or sampler_size > 0 or worker_init_fn is not None:
        raise OptionError(
            f"This make_data_loader is for training: it takes the sampler types {', '.join(_ENDLESS)}, and no "
            "sampler_size or worker_init_fn. For evaluation, keep DINOv3's own, or use mixfeed.EvalLoader."
        )
    steps, rest = divmod(
        check_int("sampler_advance", sampler_advance, least=0), check_int("batch_size", batch_size, least=1)
    )
    if rest:
        raise OptionError(f"sampler_advance is {sampler_advance}. Make it a multiple of batch_size, {batch_size}.")
    collate_fn = collate_fn or collate_contiguous
    part = Part(dataset, shuffle=shuffle)
    if _can_hand_over_files(dataset):
        part = Part(_Undecoded(dataset), shuffle=shuffle, transform=[dataset.transform])
        collate_fn = functools.partial(_collate_as_pairs, collate_fn)
    _, world_size = Ranks().look_up()
    loader = _Loader(
        part,
        global_batch_size=batch_size * world_size,
        seed=seed,
        endless=True,
        num_workers=num_workers,
        pin_memory=torch.cuda.is_available(),
        collate_fn=collate_fn,
    )
    loader.dataset = dataset
    loader.batch_size = batch_size
    loader.seek(steps)
    return loader


class _Loader(Loader):
    batch_size: int
    """On one rank. DINOv3's own ``CombinedDataLoader`` asks for it."""


def _can_hand_over_files(dataset: Any) -> bool:
    """Whether all that its ``__getitem__`` does is to decode a file as RGB, and to call our augmentation."""
    return (
        getattr(type(dataset).__getitem__, "__qualname__", "") == _DECODING_GETTER
        and getattr(dataset.image_decoder, "__name__", "") == "ImageDataDecoder"
        and type(dataset.transform) is DataAugmentationDINO
        and getattr(dataset.transforms, "transform", None) is dataset.transform
    )


class _Undecoded:
    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> dict[str, Any]:
        dataset = self._dataset
        target = dataset.target_decoder(dataset.get_target(index)).decode()
        if dataset.target_transform is not None:
            target = dataset.target_transform(target)
        return {"image": dataset.get_image_data(index), "kept": _Kept(target)}


class _Kept:
    """Takes a target through a chain as it is, whatever it looks like."""

    def __init__(self, target: Any) -> None:
        self.target = target


def _collate_as_pairs(collate_fn: Callable[[list[Any]], Any], rows: list[dict[str, Any]]) -> Any:
    targets = [row.pop("kept").target for row in rows]
    return collate_fn(list(zip(rows, targets)))


class CombinedDataLoader:
    """Gives whole batches from several loaders, in exact shares.

    On one rank, the first loader to run out ends the loop, and the next loop starts them all again. On several ranks,
    which must stop together, a loop has the steps after which the first loader with a length is due to run out; one
    that runs out sooner starts again, and if none has a length the loop has no end. Under torch.distributed the ranks
    compare those lengths as a loop begins, so all of them must begin it. A loop over any ``mixfeed.Loader`` is measured
    out in the same way, even on one rank.

    Args:
        loaders_with_ratios: Pairs of a loader and its relative share of steps.
        batch_size: On one rank. Every loader that declares one must have this.
        combining_mode: ``GLOBAL_HOMOGENEOUS``: all ranks pick alike. ``LOCAL_HOMOGENEOUS``: each has its own pick.
        seed: Decides the picks, in either mode. The same on all ranks.
        name: Shown in the log.
        logging_period: Steps between logs of the shares so far.

    Example:
        ``CombinedDataLoader([(small_crops, 0.9), (large_crops, 0.1)], batch_size=8, combining_mode=0)``
    """

    GLOBAL_HOMOGENEOUS = 0
    LOCAL_HOMOGENEOUS = 1

    def __init__(
        self,
        loaders_with_ratios: Iterable[tuple[Iterable[Any], float]],
        batch_size: int,
        combining_mode: int = 1,
        seed: int = 65537,
        name: str | None = None,
        logging_period: int = 100,
    ) -> None:
        pairs = list(loaders_with_ratios)
        if not pairs or not all(isinstance(pair, (tuple, list)) and len(pair) == 2 for pair in pairs):
            raise OptionError("loaders_with_ratios must hold at least one pair, as in [(loader, 1.0)].")
        if combining_mode not in (self.GLOBAL_HOMOGENEOUS, self.LOCAL_HOMOGENEOUS):
            raise OptionError(
                f"combining_mode must be GLOBAL_HOMOGENEOUS (0) or LOCAL_HOMOGENEOUS (1), not {combining_mode!r}."
            )
        loaders = [loader for loader, _ in pairs]
        ratios = [check_number("A ratio", ratio) for _, ratio in pairs]
        if min(ratios) < 0 or not any(ratios):
            raise OptionError(f"Ratios must be numbers from 0 up, not all 0, but they are {ratios}.")
        self.batch_size = check_int("batch_size", batch_size, least=1)
        for number, loader in enumerate(loaders):
            size = _batch_size_of(loader)
            if size not in (None, batch_size):
                raise OptionError(f"Loader {number} has batches of {size}. Give it batch_size {batch_size}, as here.")
        self.combining_mode = combining_mode
        self.name = name
        self.logging_period = check_int("logging_period", logging_period, least=1)
        self.loaders = tuple(loaders)
        self.ratios = tuple(ratios)
        self.seed = check_int("seed", seed)
        self.loader_count = np.zeros(len(loaders), np.int64)
        """The batches that this rank has had from each loader."""
        self._begin_loop(0)

    def __iter__(self) -> Iterator[Any]:
        if self._is_measured != self._must_measure():  # the process group was made after this loader
            self.load_state_dict(self.state_dict())
        steps = self._steps_in_loop() if self._is_measured else math.inf
        while self._combined.step < steps:
            combined = self._combined
            for batch in combined:
                self._count(int(combined.last[0]))
                yield batch
                if self._combined is not combined or combined.step >= steps:  # a state may be loaded in mid-loop
                    break
            else:
                break
        self._begin_loop(self._loop + 1)

    def state_dict(self) -> dict[str, Any]:
        """Resumes the picks exactly, and each loader as ``combine`` does."""
        counts = self.loader_count.tolist()
        # The loaders' own states may hold tensors, so they stay outside the JSON.
        return {**encode(sum(counts), loop=self._loop, counts=counts), "combined": self._combined.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from ``state``. A change of seed, ratios or mixing raises ``StateError``."""
        _, saved = decode(state, "loop", "counts")
        self._begin_loop(saved["loop"], state.get("combined", {}))
        self.loader_count = np.array(saved["counts"], np.int64)

    def _begin_loop(self, loop: int, state: Mapping[str, Any] | None = None) -> None:
        """Each loop is a ``combine`` with a seed of its own."""
        is_measured = self._must_measure()
        combined = combine(
            self.loaders,
            self.ratios,
            mixing="per_step" if self.combining_mode == self.GLOBAL_HOMOGENEOUS else "per_rank",
            on_end="restart" if is_measured else "stop",
            seed=named_key(self.seed, "loop", loop) if loop else self.seed,
        )
        if state is not None:
            combined.load_state_dict(state)
        self._combined = combined
        self._loop = loop
        self._is_measured = is_measured

    def _must_measure(self) -> bool:
        """Whether a loop's length is worked out beforehand."""
        _, world_size = Ranks().look_up()
        # A Loader goes on from mid-epoch, so waiting for it to run out would cut later loops short.
        return world_size > 1 or any(isinstance(loader, Loader) for loader in self.loaders)

    def _steps_in_loop(self) -> float:
        total = sum(self.ratios)
        lengths = map(length_or_infinity, self.loaders)
        steps = min(length * total / ratio for length, ratio in zip(lengths, self.ratios) if ratio)
        return steps if steps == math.inf else min(from_every_rank(round(steps)))

    def _count(self, loader_number: int) -> None:
        self.loader_count[loader_number] += 1
        steps = int(self.loader_count.sum())
        if steps % self.logging_period == 0:
            shares = ", ".join(f"{count / steps:.3f}" for count in self.loader_count.tolist())
            _log.info("%s: shares after %d steps are %s", self.name or "CombinedDataLoader", steps, shares)


def _batch_size_of(loader: Any) -> int | None:
    if isinstance(loader, Loader):
        return len(loader.draws(loader.step).index)
    return getattr(loader, "batch_size", None) or getattr(getattr(loader, "batch_sampler", None), "batch_size", None)


def patch() -> None:
    """Make DINOv3's trainer load through mixfeed, and resume exactly. Call it at the top of its ``main``.

    It changes ``train.py`` and the augmentation for the whole process; evaluation keeps DINOv3's own loaders. Each
    checkpoint gets the loader's state, and any ``mixfeed.Loader`` that the trainer builds is endless.

    Example:
        ::

            def main(argv=None):
                mixfeed.compat.dinov3.patch()
    """
    trainers = modules_with(_BUILDER)
    if not trainers:
        raise OptionError(f"No module has DINOv3's {_BUILDER}. Call patch() at the top of main, in train.py.")
    for module in modules_with("DataAugmentationDINO"):
        if module.__name__.startswith("dinov3.train."):
            vars(module)["DataAugmentationDINO"] = DataAugmentationDINO
    for trainer in trainers:
        if not isinstance(getattr(getattr(trainer, _BUILDER), "__self__", None), _Run):
            _patch_trainer(vars(trainer))


def _patch_trainer(names: dict[str, Any]) -> None:
    for ours in (CombinedDataLoader, MaskingGenerator, collate_data_and_cast, make_data_loader):
        names[ours.__name__] = ours
    run = _Run(names[_BUILDER])
    names[_BUILDER] = run.build_loader
    for name in names.keys() & {"save_checkpoint", "load_checkpoint"}:
        names[name] = functools.partial(names[name], mixfeed=run)


class _Run:
    """Stands for the loader in a checkpoint, since the trainer loads that before it builds the loader."""

    def __init__(self, build: Callable[..., Any]) -> None:
        self._build = build
        self._loader: Any = None
        self._built_at = 0
        self._saved: dict[str, Any] | None = None

    def build_loader(self, cfg: Any, model: Any, start_iter: int, **options: Any) -> Any:
        saved = self._saved if start_iter else None
        # The trainer's seed includes start_iter, so the loader is built as it was when its order began.
        self._built_at = start_iter if saved is None else saved["built_at"]
        loader = self._build(cfg=cfg, model=model, start_iter=self._built_at, **options)
        for inner in getattr(loader, "loaders", [loader]):
            if isinstance(inner, Loader):
                inner.endless = True  # the trainer runs a single loop
                inner.seek(max(inner.step, self._built_at))
        if saved is not None:
            loader.load_state_dict(saved["loader"])
        self._loader = loader
        return loader

    def state_dict(self) -> dict[str, str]:
        """One key, since a distributed checkpoint loads only the keys that a fresh state has."""
        if not is_stateful(self._loader):
            return {"run": "null"}
        return {"run": json.dumps({"built_at": self._built_at, "loader": self._loader.state_dict()})}

    def load_state_dict(self, state: Mapping[str, str]) -> None:
        self._saved = json.loads(state["run"])
