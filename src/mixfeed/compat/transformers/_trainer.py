"""``Trainer``."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any

import transformers

from mixfeed import EvalLoader, Loader, MixfeedError
from mixfeed.compat.transformers._evaluation import ValidRows
from mixfeed.compat.transformers._training import MixfeedState, NextBatches, as_data_loader


class Trainer(transformers.Trainer):
    """Hugging Face's ``Trainer``, whose ``train_dataset`` may be a ``Loader`` and ``eval_dataset`` an ``EvalLoader``.

    Checkpoints hold the loader's state, so training resumes exactly from any step. Evaluation counts each sample once.
    A ``Loader`` that was given no seed takes ``data_seed``, or else ``seed``.
    The loaders decide batch sizes and workers. Their ``output=`` must give the model's own arguments.

    Example:
        ::

            output = {"image": "pixel_values", "label": "labels"}
            loader = Loader(photos, global_batch_size=256, transform=chain, output=output)
            Trainer(model, args, train_dataset=loader).train(resume_from_checkpoint=True)
    """

    _rows: ValidRows | None = None

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.add_callback(MixfeedState())

    def get_train_dataloader(self) -> Any:
        """The ``Loader``, behind a ``DataLoader`` that only hands its batches on."""
        if isinstance(self.train_dataset, Loader):
            self._check_options(self.train_dataset)
            return as_data_loader(self.train_dataset)
        return super().get_train_dataloader()

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        """The ``EvalLoader``'s batches, without their filler rows."""
        given: Any = self.eval_dataset
        if eval_dataset is not None:
            given = given[eval_dataset] if isinstance(eval_dataset, str) else eval_dataset
        return self._valid_rows(given) or super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        """The same, for ``predict``."""
        return self._valid_rows(test_dataset) or super().get_test_dataloader(test_dataset)

    def num_examples(self, dataloader: Any) -> int:
        """The samples of the loader's sources."""
        batches = getattr(dataloader, "dataset", None)
        return len(batches.loader.dataset) if isinstance(batches, NextBatches) else super().num_examples(dataloader)

    def evaluation_loop(self, dataloader: Any, *arguments: Any, **options: Any) -> Any:
        """Hugging Face's own loop, which gathers only valid rows."""
        loop: Callable[..., Any] = super().evaluation_loop
        if not isinstance(dataloader, ValidRows):
            return loop(dataloader, *arguments, **options)
        args = self.args
        compute_metrics = self.compute_metrics
        gather = self.gather_function
        self._rows = dataloader
        self.gather_function = dataloader.gather
        self.args = copy.copy(args)
        self.args.per_device_eval_batch_size = 1  # the loop repeats a loss so often, and ours has a value for each row
        if args.batch_eval_metrics and compute_metrics is not None:
            self.compute_metrics = _told_of_last_batch(compute_metrics, dataloader)
        try:
            return loop(dataloader, *arguments, **options)
        finally:
            self._rows = None
            self.args = args
            self.compute_metrics = compute_metrics
            self.gather_function = gather

    def prediction_step(self, *arguments: Any, **options: Any) -> Any:
        """Hugging Face's own step, with the loss once for each row, so that a short batch weighs less."""
        loss, logits, labels = super().prediction_step(*arguments, **options)
        if loss is not None and self._rows is not None:
            loss = loss.repeat(max(1, self._rows.count))
        return loss, logits, labels

    def _valid_rows(self, given: Any) -> ValidRows | None:
        if isinstance(given, Loader):
            raise MixfeedError("A Loader draws samples in shares, not each one once. Evaluate with an EvalLoader.")
        if not isinstance(given, EvalLoader):
            return None
        self._check_options(given)
        return ValidRows(given, self.accelerator)

    def _check_options(self, loader: Loader | EvalLoader) -> None:
        if self._has_own_collator() and loader._pipeline.task.assembly.collate_fn is None:
            raise MixfeedError(
                "A mixfeed loader makes its own batches, so data_collator would never be called. Give the function to "
                "the loader as collate_fn=, or leave it out and name the model's arguments with output=."
            )
        self._check_ranks(loader)

    def _has_own_collator(self) -> bool:
        collator = self.data_collator
        if isinstance(collator, transformers.DataCollatorWithPadding):  # the default beside a tokenizer
            return collator.tokenizer is not self.processing_class
        is_default = collator is transformers.default_data_collator
        return not is_default and not isinstance(collator, transformers.DefaultDataCollator)

    def _check_ranks(self, loader: Loader | EvalLoader) -> None:
        """Processes that share one copy of the model must get the same rows."""
        sizes = (getattr(self, f"get_{kind}_size", None) for kind in ("tp", "cp", "sp"))  # older releases lack some
        sharing = math.prod(size() for size in sizes if size is not None)
        copies = self.args.world_size // sharing
        _, world_size = loader._ranks.look_up()
        if sharing > 1 and world_size > copies:
            raise MixfeedError(
                f"{sharing} processes share each copy of the model and need the same rows, but the loader divides its "
                f"batches among {world_size} ranks. Give it the data-parallel process_group=, or rank= and "
                f"world_size={copies}."
            )


def _told_of_last_batch(compute_metrics: Callable[..., Any], rows: ValidRows) -> Callable[..., Any]:
    """Accelerate tells this only of loaders that it has prepared."""
    return lambda prediction, compute_result: compute_metrics(prediction, compute_result=rows.is_last)
