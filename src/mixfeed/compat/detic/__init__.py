"""The multi-dataset detection loader of Detic and GLEE, and the detectron2 samplers and catalogs that it uses.

Example:
    ::

        from mixfeed.compat.detic import DatasetCatalog, build_custom_train_loader

        DatasetCatalog.register("lvis_v1_train", load_lvis_records)
        for batch in build_custom_train_loader(cfg, mapper=mapper):  # lists of dicts, for ever
            ...
"""

from mixfeed.compat.detic._build import build_custom_train_loader, build_multi_dataset_batch_data_loader, patch
from mixfeed.compat.detic._loader import DIFFMDAspectRatioGroupedDataset, MDAspectRatioGroupedDataset
from mixfeed.compat.detic._records import DatasetCatalog, MetadataCatalog, get_detection_dataset_dicts_with_source
from mixfeed.compat.detic._samplers import (
    InferenceSampler,
    MultiDatasetSampler,
    RepeatFactorTrainingSampler,
    TrainingSampler,
    repeat_factors_from_tag_frequency,
)

__all__ = [
    "DIFFMDAspectRatioGroupedDataset",
    "DatasetCatalog",
    "InferenceSampler",
    "MDAspectRatioGroupedDataset",
    "MetadataCatalog",
    "MultiDatasetSampler",
    "RepeatFactorTrainingSampler",
    "TrainingSampler",
    "build_custom_train_loader",
    "build_multi_dataset_batch_data_loader",
    "get_detection_dataset_dicts_with_source",
    "patch",
    "repeat_factors_from_tag_frequency",
]
