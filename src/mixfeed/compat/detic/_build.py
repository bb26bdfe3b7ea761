"""The builders, their arguments from a detectron2-style config, and ``patch``, which puts them in the trainer."""

from __future__ import annotations

import functools
import importlib
import logging
import secrets
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from mixfeed import Loader
from mixfeed._base.arguments import check_int
from mixfeed._base.log import warn
from mixfeed._loader.ranks import Ranks, from_every_rank
from mixfeed.compat._common import OptionError, modules_with
from mixfeed.compat._loader import SampledLoader
from mixfeed.compat.detic._loader import (
    Alternatives,
    BucketedIndices,
    EndlessLoader,
    MappedRecords,
    RecordBuckets,
    check_batch_sizes,
)
from mixfeed.compat.detic._records import get_detection_dataset_dicts_with_source
from mixfeed.compat.detic._samplers import (
    MultiDatasetSampler,
    RepeatFactorTrainingSampler,
    SubsetSampler,
    TrainingSampler,
    sources_of,
)

_log = logging.getLogger("mixfeed")
_SAMPLERS = ("TrainingSampler", "RepeatFactorTrainingSampler", "MultiDatasetSampler")
_USUAL_THRESHOLD = 0.001
_OPTIONS = {
    "total_batch_size": "SOLVER.IMS_PER_BATCH",
    "aspect_ratio_grouping": "DATALOADER.ASPECT_RATIO_GROUPING",
    "num_workers": "DATALOADER.NUM_WORKERS",
    "multi_dataset_grouping": "DATALOADER.MULTI_DATASET_GROUPING",
    "use_diff_bs_size": "DATALOADER.USE_DIFF_BS_SIZE",
    "dataset_bs": "DATALOADER.DATASET_BS",
}


def build_custom_train_loader(dataset_or_cfg: Any = None, /, *arguments: Any, **options: Any) -> Any:
    """A loader of uncollated lists of mapped records, from a ``dataset`` or from a config, ``cfg``.

    With this module's training samplers it is an endless ``mixfeed.Loader``, whose ``state_dict`` resumes exactly.
    With any other sampler it follows that sampler, and has no state. An option beside a config overrides the config.
    A config's default mapper is detectron2's ``DatasetMapper``, and a negative ``SEED`` is a fresh one for all ranks.

    Args:
        dataset_or_cfg: A list of records or a map-style dataset of them, or a config.
        arguments: After a config only: ``mapper``.
        options: ``mapper`` (a function of a record, or None), ``sampler`` (None is a ``TrainingSampler``),
            ``total_batch_size=16`` (summed over ranks), ``aspect_ratio_grouping=True``, ``num_workers=0``,
            ``num_datasets=1``, ``multi_dataset_grouping=False`` (one source and orientation in a batch),
            ``use_diff_bs_size=False`` with ``dataset_bs=()`` (each source's batch size on one rank), and
            ``weight_unit="samples"`` (``"batches"`` makes a ``MultiDatasetSampler``'s ratios count steps).
    """
    cfg = options.pop("cfg", None)
    if is_config(dataset_or_cfg):
        cfg = dataset_or_cfg
    elif dataset_or_cfg is not None:
        if "dataset" in options:
            raise OptionError("The first argument has no DATALOADER or DATASETS, so it cannot go with dataset=.")
        options["dataset"] = dataset_or_cfg
    if arguments:
        if cfg is None or len(arguments) > 1 or "mapper" in options:
            raise OptionError(
                "Pass options by name, as in build_custom_train_loader(dataset, mapper=..., sampler=...)."
            )
        options["mapper"] = arguments[0]
    if cfg is None and options.get("dataset") is None:
        raise OptionError("build_custom_train_loader needs a list of records, or a config.")
    return _build(**(options if cfg is None else arguments_from(cfg, options)))


def build_multi_dataset_batch_data_loader(
    use_diff_bs_size: bool,
    dataset_bs: Sequence[int],
    dataset: Any,
    sampler: Iterable[int],
    total_batch_size: int,
    num_datasets: int,
    num_workers: int = 0,
) -> Any:
    """``build_custom_train_loader`` with ``multi_dataset_grouping`` and no mapper.

    Every item of ``dataset`` is read once to learn its source and size. If that decodes images, pass the records and
    the mapper to ``build_custom_train_loader`` instead.
    """
    return _build(
        dataset,
        sampler=sampler,
        total_batch_size=total_batch_size,
        num_workers=num_workers,
        num_datasets=num_datasets,
        multi_dataset_grouping=True,
        use_diff_bs_size=use_diff_bs_size,
        dataset_bs=dataset_bs,
    )


def _build(
    dataset: Any,
    *,
    mapper: Callable[[Any], Any] | None = None,
    sampler: Iterable[int] | None = None,
    total_batch_size: int = 16,
    aspect_ratio_grouping: bool = True,
    num_workers: int = 0,
    num_datasets: int = 1,
    multi_dataset_grouping: bool = False,
    use_diff_bs_size: bool = False,
    dataset_bs: Sequence[int] = (),
    weight_unit: str = "samples",
    _has_fresh_seed: bool = False,
) -> Any:
    if mapper is not None and not callable(mapper):
        raise OptionError(f"mapper must be a function of a record, or None, not {mapper!r}.")
    by_source = bool(multi_dataset_grouping)
    buckets = RecordBuckets(dataset, by_source=by_source, by_aspect=by_source or bool(aspect_ratio_grouping))
    mapped = MappedRecords(dataset, mapper)

    source_count = max(check_int("num_datasets", num_datasets, least=1), int(buckets.sources.max()) + 1)
    _, world_size = Ranks().look_up()
    if use_diff_bs_size and by_source:
        sizes = check_batch_sizes("dataset_bs", dataset_bs, source_count)
    else:
        if use_diff_bs_size:
            warn("dataset_bs has no effect without multi_dataset_grouping; total_batch_size is used.")
        if check_int("total_batch_size", total_batch_size, least=1) % world_size:
            raise OptionError(
                f"total_batch_size (SOLVER.IMS_PER_BATCH) is {total_batch_size}, which is not divisible by the world "
                f"size. Use a multiple of {world_size}."
            )
        sizes = [total_batch_size // world_size] * source_count

    if sampler is None:
        sampler = TrainingSampler(len(mapped))
    # A subclass with an __iter__ of its own has an order that only it knows.
    if isinstance(sampler, SubsetSampler) and type(sampler).__iter__ is SubsetSampler.__iter__:
        global_sizes = [size * world_size for size in sizes]
        options = {"num_workers": num_workers, "weight_unit": weight_unit}
        return EndlessLoader(mapped, sampler, buckets, global_sizes, has_fresh_seed=_has_fresh_seed, **options)
    if not isinstance(sampler, Iterable):
        raise OptionError(f"sampler must be an iterable of indices, or None, not {sampler!r}.")
    if weight_unit != "samples":
        raise OptionError("weight_unit needs one of this module's samplers. Remove it, or use MultiDatasetSampler.")
    batches = BucketedIndices(sampler, buckets, sizes)
    alternatives = Alternatives([buckets.numbers()])
    return SampledLoader(mapped, batches, complete_job=alternatives.add_to, collate_fn=list, num_workers=num_workers)


def is_config(value: Any) -> bool:
    """Whether ``value`` is a config, of attributes or of keys, rather than a dataset."""
    return any(_read(value, section) is not None for section in ("DATALOADER", "DATASETS"))


def arguments_from(cfg: Any, given: dict[str, Any]) -> dict[str, Any]:
    """What the config says, except where an argument is ``given`` beside it."""
    values = {name: _read(cfg, path) for name, path in _OPTIONS.items()}
    found = {name: value for name, value in values.items() if value is not None}
    arguments = {**found, **given}
    if arguments.get("dataset") is None:
        arguments["dataset"] = _records(cfg)
    if "mapper" not in given:
        arguments["mapper"] = _default_mapper(cfg)
    if arguments.get("sampler") is None:
        seed = _read(cfg, "SEED", 0)
        arguments["_has_fresh_seed"] = seed < 0
        arguments["sampler"] = _sampler(cfg, arguments["dataset"], _fresh_seed() if seed < 0 else seed)
    return arguments


def _default_mapper(cfg: Any) -> Any:
    """detectron2's ``DatasetMapper``, which gives what its models take. A program with such a config has it."""
    mapper = getattr(sys.modules.get("detectron2.data"), "DatasetMapper", None)
    if mapper is not None and _read(cfg, "INPUT") is not None:
        return mapper(cfg, True)
    warn(
        "No mapper was given, so batches hold plain records. Pass mapper=. The default, detectron2's DatasetMapper, "
        "needs detectron2.data to be imported, and a config with INPUT."
    )
    return None


def _fresh_seed() -> int:
    """A seed that rank 0 draws. It comes from the system, since a trainer may have seeded the generators."""
    seeds = from_every_rank(secrets.randbits(31))
    _, world_size = Ranks().look_up()
    if len(seeds) < world_size:
        raise OptionError(
            f"A negative SEED is a fresh one that all {world_size} ranks share, which needs torch.distributed. Start "
            "the process group before you build the loader, or set SEED to a number from 0 up."
        )
    _log.info("SEED is negative, so the data order has the fresh seed %d.", seeds[0])
    return seeds[0]


def _read(node: Any, path: str, default: Any = None) -> Any:
    for key in path.split("."):
        node = node.get(key) if isinstance(node, Mapping) else getattr(node, key, None)
    return default if node is None else node


def _records(cfg: Any) -> list[dict[str, Any]]:
    names = _read(cfg, "DATASETS.TRAIN")
    if not names:
        raise OptionError("The config has no DATASETS.TRAIN. Name the datasets there, or pass dataset=.")
    min_keypoints = _read(cfg, "MODEL.ROI_KEYPOINT_HEAD.MIN_KEYPOINTS_PER_IMAGE", 1)
    return get_detection_dataset_dicts_with_source(
        names,
        filter_empty=_read(cfg, "DATALOADER.FILTER_EMPTY_ANNOTATIONS", True),
        min_keypoints=min_keypoints if _read(cfg, "MODEL.KEYPOINT_ON") else 0,
        proposal_files=_read(cfg, "DATASETS.PROPOSAL_FILES_TRAIN", ()) if _read(cfg, "MODEL.LOAD_PROPOSALS") else None,
    )


def _sampler(cfg: Any, records: Any, seed: int) -> Any:
    name = _read(cfg, "DATALOADER.SAMPLER_TRAIN", "TrainingSampler")
    if name not in _SAMPLERS:
        raise OptionError(f"DATALOADER.SAMPLER_TRAIN must be one of {', '.join(_SAMPLERS)}, not {name!r}.")
    if name == "TrainingSampler":
        return TrainingSampler(len(records), seed=seed)
    if name == "RepeatFactorTrainingSampler":
        factors = RepeatFactorTrainingSampler.repeat_factors_from_category_frequency(records, _threshold(cfg))
        return RepeatFactorTrainingSampler(factors, seed=seed)
    count = int(sources_of(records).max()) + 1
    use_rfs = _read(cfg, "DATALOADER.USE_RFS", [False] * count)
    return MultiDatasetSampler(
        records,
        _read(cfg, "DATALOADER.DATASET_RATIO", [1] * count),
        use_rfs,
        _read(cfg, "DATALOADER.DATASET_ANN", ["box"] * count),
        _threshold(cfg) if any(use_rfs[:count]) else _USUAL_THRESHOLD,
        seed,
    )


def _threshold(cfg: Any) -> float:
    threshold = _read(cfg, "DATALOADER.REPEAT_THRESHOLD")
    if threshold:
        return threshold
    warn(
        "Repeat factors are on, but DATALOADER.REPEAT_THRESHOLD is 0 or unset, which would repeat nothing. Using "
        f"{_USUAL_THRESHOLD}. Set the threshold, or turn repeat factors off."
    )
    return _USUAL_THRESHOLD


def patch() -> None:
    """Make Detic's or GLEE's trainer load through mixfeed, and resume exactly. Call it after the trainer's imports.

    It changes them for the whole process. Each module that has imported ``build_custom_train_loader`` gets ours, also
    in place of its ``build_detection_train_loader``. ``DetectionCheckpointer`` saves the loader's state as ``loader``.

    Example:
        ::

            from mixfeed.compat.detic import patch

            patch()
    """
    trainers = modules_with("build_custom_train_loader")
    if not trainers:
        raise OptionError("No module has imported build_custom_train_loader. Call patch() after the trainer's imports.")
    run = _run_of(importlib.import_module("detectron2.checkpoint").DetectionCheckpointer)
    for trainer in trainers:
        for name in vars(trainer).keys() & {"build_custom_train_loader", "build_detection_train_loader"}:
            setattr(trainer, name, run.build_loader)


@functools.cache
def _run_of(checkpointer_class: Any) -> _Run:
    run = _Run()
    run.follow(checkpointer_class)
    return run


class _Run:
    """Ties the loader to the checkpoints. Detic builds it after it resumes, and ``DefaultTrainer`` before."""

    def __init__(self) -> None:
        self._loader: Loader | None = None
        self._state: Mapping[str, Any] | None = None
        self._iterations = 0

    def build_loader(self, *arguments: Any, **options: Any) -> Any:
        loader = build_custom_train_loader(*arguments, **options)
        self._loader = loader if isinstance(loader, Loader) else None
        self._go_on()
        return loader

    def follow(self, checkpointer_class: Any) -> None:
        their_save = checkpointer_class.save
        their_resume = checkpointer_class.resume_or_load

        @functools.wraps(their_save)
        def save(checkpointer: Any, name: str, **others: Any) -> None:
            if self._loader is not None:
                others["loader"] = self._loader.state_dict()
            their_save(checkpointer, name, **others)

        @functools.wraps(their_resume)
        def resume_or_load(checkpointer: Any, path: str, *, resume: bool = True) -> Any:
            checkpoint = their_resume(checkpointer, path, resume=resume)
            resumed = checkpoint if resume and checkpointer.has_checkpoint() else {}  # or else it gave only weights
            self._state = resumed.get("loader")
            self._iterations = resumed.get("iteration", -1) + 1
            self._go_on()
            return checkpoint

        checkpointer_class.save = save
        checkpointer_class.resume_or_load = resume_or_load

    def _go_on(self) -> None:
        loader = self._loader
        if loader is None or loader.step:  # one that has moved belongs to an earlier run, or has been given a state
            return
        if self._state is not None:
            loader.load_state_dict(self._state)
        else:
            loader.seek(self._iterations)
