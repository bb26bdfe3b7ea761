"""The evaluation loader."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from mixfeed._base.arguments import CollateFunction, check_flag, check_int
from mixfeed._base.errors import MixfeedError, counted
from mixfeed._base.mistakes import answers_mistakes
from mixfeed._batch.feed import Feed
from mixfeed._loader import answers
from mixfeed._loader.base import BaseLoader, Draws
from mixfeed._loader.device import Transfer
from mixfeed._loader.label_spaces import check_one_label_space
from mixfeed._loader.part import Part, aspect_edges, aspect_groups
from mixfeed._loader.ranks import Ranks
from mixfeed._loader.types import (
    AspectGroups,
    Decode,
    Device,
    MemoryFormat,
    OnError,
    Output,
    ProcessContext,
    SourceArgument,
    TransformArgument,
)
from mixfeed._plan.job import Job
from mixfeed._plan.plan import check_divisible
from mixfeed._plan.schedule import Evaluation, EvaluationOrder
from mixfeed._workers.choice import ExecutorName, Workers
from mixfeed.sources._adapting import length_of, sizes_of
from mixfeed.sources._source import Source
from mixfeed.transforms._chain import Chain, Chains
from mixfeed.transforms._objects import SetMasksAside


@answers_mistakes
class EvalLoader(BaseLoader):
    """One pass through a source, in order, each time that it is iterated.

    On one rank, the last batch is short. On several, every rank takes the same number of steps, each of the full size.
    Filler rows, and substitutes for bad files, have the label -100, an ignored mask and no objects. They are False in
    ``batch["valid"]`` and ``loader.last.valid``: the valid rows of all ranks are each sample exactly once. Images with
    no object are kept, unless the source was given ``keep_empty=False``.
    The other arguments are those of ``Loader``.

    Args:
        group_by_aspect: Go through one aspect group after another, each in order and in steps of its own.
        original_masks: Leave masks, instance masks and dense fields as the source has them, untouched by transforms.
            The batch then has a list with a tensor of its own size for each image.

    Example:
        ::

            for batch in EvalLoader(val, global_batch_size=256, transform=[Resize(256), CenterCrop(224), Normalize()]):
                correct += (model(batch["image"]).argmax(1) == batch["label"])[batch["valid"]].sum()
    """

    _answers = answers.OF_EVAL_LOADER

    def __init__(
        self,
        source: SourceArgument,
        *,
        global_batch_size: int,
        transform: TransformArgument = None,
        group_by_aspect: AspectGroups = False,
        original_masks: bool = False,
        seed: int = 0,
        num_workers: int | None = None,
        executor: ExecutorName = "auto",
        prefetch: int | None = None,
        multiprocessing_context: ProcessContext | None = None,
        device: Device | None = None,
        pin_memory: bool | None = None,
        memory_format: MemoryFormat | None = None,
        pad_to_multiple: int | None = None,
        output: Output | None = None,
        decode: Decode = "full",
        collate_fn: CollateFunction | None = None,
        on_error: OnError = "raise",
        error_budget: float = 0.01,
        timeout: float | None = None,
        warn_after: float = 60,
        rank: int | None = None,
        world_size: int | None = None,
        process_group: Any = None,
    ) -> None:
        if isinstance(source, (Part, Mapping)):
            raise MixfeedError("An EvalLoader takes one source, not parts. Make a loader for each source.")
        source = source._for_evaluation() if isinstance(source, Source) else source
        if collate_fn is None:
            check_one_label_space({"default": source}, output, can_separate=False)
        self._length = length_of("default", source)
        self._seed = check_int("seed", seed)
        self._batch_size = check_int("global_batch_size", global_batch_size, least=1)
        self._order = EvaluationOrder(_groups(source, self._length, aspect_edges(group_by_aspect)), self._batch_size)
        steps = Chain(transform).steps
        if check_flag("original_masks", original_masks):
            steps = [SetMasksAside(), *steps]
        feeds = [Feed("default", source, Chains(steps), decode=decode)]
        workers = Workers(num_workers, executor, prefetch, multiprocessing_context, timeout, warn_after)
        transfer = Transfer(device, pin_memory, memory_format)
        super().__init__(
            feeds,
            collate_fn,
            workers,
            transfer,
            on_error,
            error_budget,
            Ranks(rank, world_size, process_group),
            seed=seed,
            pad_to_multiple=pad_to_multiple,
            output=output,
        )
        self._locate()

    def __len__(self) -> int:
        return self._order.first_steps[-1]

    def __repr__(self) -> str:
        return f"<EvalLoader of {counted(self._length, 'samples')} in {counted(len(self), 'steps')}>"

    @property
    def dataset(self) -> Any:
        """The source. Frameworks take its length for the number of samples."""
        return self._pipeline.task.feeds[0].given

    def draws(self, step: int) -> Draws:
        """This rank's ``index`` and ``valid`` at ``step``. No sample is read."""
        return self._draws(self._job(step))

    def batch(self, step: int) -> Any:
        """This rank's batch at ``step``, loaded now on this thread."""
        return self._peek(self._job(step))

    def _steps(self) -> Iterator[tuple[Evaluation, int]]:
        self._ranks.check_not_left_alone()
        schedule = self._locate()
        for step in range(len(self)):
            yield schedule, step

    def _locate(self) -> Evaluation:
        """This rank's schedule, after looking up the rank and the world size afresh."""
        rank, world_size = self._ranks.look_up()
        check_divisible(self._batch_size, world_size)
        return Evaluation(self._order, self._seed, rank, world_size, self._replace)

    def _job(self, step: int) -> Job:
        job = self._locate().job(check_int("step", step, least=0))
        if job is None:
            raise MixfeedError(f"There is no step {step}: this loader has {len(self)}.")
        return job


def _groups(source: Any, length: int, edges: tuple[float, ...]) -> list[np.ndarray | range]:
    if not edges:
        return [range(length)]
    groups = aspect_groups(sizes_of("default", source), edges)
    return [np.flatnonzero(groups == group) for group in np.unique(groups)]
