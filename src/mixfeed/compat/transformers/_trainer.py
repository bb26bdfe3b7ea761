"""``Trainer``."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import transformers

from mixfeed import EvalLoader, Loader, MixfeedError
from mixfeed._base.log import warn
from mixfeed.compat.transformers._evaluation import ValidRows
from mixfeed.compat.transformers._training import MixfeedState, NextBatches, as_data_loader


class Trainer(transformers.Trainer):
    """Hugging Face's ``Trainer``, whose ``train_dataset`` may be a ``Loader`` and ``eval_dataset`` an ``EvalLoader``.

    Checkpoints hold the loader's state, so training resumes exactly from any step. Evaluation counts each sample once.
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
            self._warn_of_unused_options()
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
        self._warn_of_unused_options()
        return ValidRows(given, self.accelerator)

    def _warn_of_unused_options(self) -> None:
        is_default = self.data_collator is transformers.default_data_collator
        if not is_default and not isinstance(self.data_collator, transformers.DefaultDataCollator):
            warn(
                "data_collator is not called on a mixfeed loader's batches. Give it collate_fn= or output=.", once=True
            )
        if self.args.data_seed is not None:
            warn("data_seed has no effect on a mixfeed loader's batches. Give the loader seed=.", once=True)


def _told_of_last_batch(compute_metrics: Callable[..., Any], rows: ValidRows) -> Callable[..., Any]:
    """Accelerate tells this only of loaders that it has prepared."""
    return lambda prediction, compute_result: compute_metrics(prediction, compute_result=rows.is_last)
