"""Reading the builder's arguments from a detectron2-style config."""

from __future__ import annotations

import logging
import secrets
import sys
from collections.abc import Mapping
from typing import Any

from mixfeed._base.log import warn
from mixfeed._loader.ranks import Ranks, from_every_rank
from mixfeed.compat._errors import OptionError
from mixfeed.compat.detic._records import get_detection_dataset_dicts_with_source
from mixfeed.compat.detic._samplers import (
    MultiDatasetSampler,
    RepeatFactorTrainingSampler,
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
    """Its ``Instances`` are what detectron2's models take, and a program with such a config has imported it."""
    mapper = getattr(sys.modules.get("detectron2.data"), "DatasetMapper", None)
    if mapper is not None and _read(cfg, "INPUT") is not None:
        return mapper(cfg, True)
    warn(
        "No mapper was given, so batches hold plain records. Pass mapper=. The default, detectron2's DatasetMapper, "
        "needs detectron2.data to be imported, and a config with INPUT."
    )
    return None


def _fresh_seed() -> int:
    """Rank 0's draw. It comes from the system, since a trainer may have seeded the generators."""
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
