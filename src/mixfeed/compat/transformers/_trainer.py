"""``Trainer``: a ``Loader``'s batches and state in training, and an ``EvalLoader``'s valid rows in evaluation."""

from __future__ import annotations

import copy
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
import transformers
from accelerate.utils import recursively_apply
from torch.utils.data import DataLoader
from transformers import TrainerCallback, TrainingArguments
from transformers.trainer_callback import ExportableState

from mixfeed import EvalLoader, Loader, MixfeedError
from mixfeed._base.log import warn
from mixfeed._iterables.rows import cut_rows, join_rows
from mixfeed._plan.state import saved_seed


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
        """The ``EvalLoader``'s batches for ``predict``, without their filler rows."""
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
        if self._has_own_collator() and loader.collate_fn is None:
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
        world_size = loader.world_size
        if sharing > 1 and world_size > copies:
            raise MixfeedError(
                f"{sharing} processes share each copy of the model and need the same rows, but the loader divides its "
                f"batches among {world_size} ranks. Give it the data-parallel process_group=, or rank= and "
                f"world_size={copies}."
            )


def _told_of_last_batch(compute_metrics: Callable[..., Any], rows: ValidRows) -> Callable[..., Any]:
    """Accelerate tells this only of loaders that it has prepared."""
    return lambda prediction, compute_result: compute_metrics(prediction, compute_result=rows.is_last)


class NextBatches:
    """An epoch as a dataset, where any index gives the loader's next batch.

    A resumed ``Trainer`` leaves out the indices of the batches that it has had, which then costs nothing.
    """

    def __init__(self, loader: Loader) -> None:
        self.loader = loader
        self._batches = self._for_ever()

    def __len__(self) -> int:
        return len(self.loader)

    def __getitem__(self, index: int) -> Any:
        return next(self._batches)

    def _for_ever(self) -> Iterator[Any]:
        while True:
            yield from self.loader


def as_data_loader(loader: Loader) -> DataLoader:
    # Its own generator keeps it from drawing on the model's.
    batches: Any = NextBatches(loader)
    return DataLoader(batches, batch_size=1, collate_fn=operator.itemgetter(0), generator=torch.Generator())


class MixfeedState(TrainerCallback, ExportableState):
    """Keeps the loader's state in ``trainer_state.json``, under this class's name."""

    def __init__(self) -> None:
        self._loader: Loader | None = None
        self._at_start: dict[str, Any] = {}

    def state(self) -> dict[str, Any]:
        saved = None if self._loader is None else self._loader.state_dict()
        return {"args": {}, "attributes": {}, "loader": saved}

    def on_train_begin(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        loader = _loader_in(objects["train_dataloader"])
        has_trained = loader is self._loader
        self._loader = loader
        saved = state.stateful_callbacks.setdefault(type(self).__name__, {}).get("loader")
        if loader is None:
            return
        if not has_trained:
            self._at_start = loader.state_dict()
        takes_seed = not loader.has_seed
        if not takes_seed:
            _check_seed(loader.seed, args)
        if state.global_step and saved is not None:
            _load(loader, saved)
            return
        if has_trained:  # as each later trial of a hyperparameter search has
            _load(loader, self._at_start)
        if takes_seed:
            loader.seed = _seed_in(args)
        if state.global_step:
            _go_to_update(loader, state.global_step, args.gradient_accumulation_steps)


def _seed_in(args: Any) -> int:
    return args.seed if args.data_seed is None else args.data_seed


def _check_seed(seed: int, args: Any) -> None:
    is_written = args.data_seed is not None or args.seed != TrainingArguments.seed
    if is_written and seed != _seed_in(args):
        raise MixfeedError(
            f"The loader has seed={seed}, but the Trainer asks for its data to have the seed {_seed_in(args)}. Leave "
            f"the loader's out, or keep its order with TrainingArguments(data_seed={seed})."
        )


def _load(loader: Loader, state: dict[str, Any]) -> None:
    """A loader that was given no seed goes on with the one that it had."""
    has_seed = loader.has_seed
    if not has_seed:
        loader.seed = saved_seed(state)
    loader.load_state_dict(state)
    loader.has_seed = has_seed


def _go_to_update(loader: Loader, global_step: int, accumulation_steps: int) -> None:
    epochs, updates = divmod(global_step, math.ceil(len(loader) / accumulation_steps))
    loader.seek(epochs * len(loader) + updates * accumulation_steps)
    warn(f"The checkpoint has no state of the loader, which goes on from its step {loader.step}.")


def _loader_in(data_loader: Any) -> Loader | None:
    batches = getattr(data_loader, "dataset", None)
    return batches.loader if isinstance(batches, NextBatches) else None


class ValidRows:
    """The batches of an ``EvalLoader``, without their filler.

    A rank must take each step with the others, so one that has only filler gets one row of it, which is not gathered.

    Attributes:
        count: The valid rows of the batch just delivered.
        is_last: Whether that was the last batch.
    """

    def __init__(self, loader: EvalLoader, accelerator: Any) -> None:
        self.dataset = loader.dataset
        self.count = 0
        self.is_last = False
        self._loader = loader
        self._accelerator = accelerator

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        for step, batch in enumerate(self._loader, 1):
            assert self._loader.last is not None
            valid = self._loader.last.valid
            self.count = int(valid.sum())
            self.is_last = step == len(self)
            rows = np.flatnonzero(valid).tolist() or [0]
            yield batch if valid.all() else join_rows([cut_rows(batch, slice(row, row + 1)) for row in rows])

    def gather(self, results: Any) -> Any:
        """Every tensor in ``results``, joined with those of the other ranks."""
        return recursively_apply(self._gather_tensor, results)

    def _gather_tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        accelerator = self._accelerator
        if accelerator.num_processes == 1:
            return tensor if self.count or not tensor.ndim else tensor[:0]
        tensor = torch.atleast_1d(tensor)
        lengths = accelerator.gather(torch.tensor([len(tensor) if self.count else 0], device=tensor.device))
        padded = accelerator.gather(accelerator.pad_across_processes(tensor))
        return torch.cat([piece[:length] for piece, length in zip(padded.chunk(len(lengths)), lengths.tolist())])
