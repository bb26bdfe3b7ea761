"""The builders."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from mixfeed._base.arguments import check_int
from mixfeed._base.log import warn
from mixfeed._loader.mapped import MappedRecords
from mixfeed._loader.pooled import PooledSampler
from mixfeed._loader.ranks import Ranks
from mixfeed._loader.sampled import SampledLoader
from mixfeed.compat._errors import OptionError
from mixfeed.compat.detic._config import arguments_from, is_config
from mixfeed.compat.detic._groupers import BucketedIndices, RecordBuckets, check_batch_sizes
from mixfeed.compat.detic._loader import EndlessLoader
from mixfeed.compat.detic._samplers import TrainingSampler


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
    mapped = MappedRecords(dataset, mapper, groups=buckets.numbers())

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
    if isinstance(sampler, PooledSampler) and type(sampler).__iter__ is PooledSampler.__iter__:
        global_sizes = [size * world_size for size in sizes]
        options = {"num_workers": num_workers, "weight_unit": weight_unit}
        return EndlessLoader(mapped, sampler, buckets, global_sizes, has_fresh_seed=_has_fresh_seed, **options)
    if not isinstance(sampler, Iterable):
        raise OptionError(f"sampler must be an iterable of indices, or None, not {sampler!r}.")
    if weight_unit != "samples":
        raise OptionError("weight_unit needs one of this module's samplers. Remove it, or use MultiDatasetSampler.")
    batches = BucketedIndices(sampler, buckets, sizes)
    return SampledLoader(mapped, batches, collate_fn=list, num_workers=num_workers)
