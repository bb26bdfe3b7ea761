"""The training loader."""

from __future__ import annotations

import functools
import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
import torch

from mixfeed._base.arguments import CollateFunction, check_flag, check_int, check_number
from mixfeed._base.errors import MixfeedError, counted, nearest
from mixfeed._base.log import warn
from mixfeed._base.mistakes import answers_mistakes
from mixfeed._batch.feed import Feed
from mixfeed._loader import answers
from mixfeed._loader.base import BaseLoader, Draws
from mixfeed._loader.device import Transfer
from mixfeed._loader.label_spaces import check_one_label_space
from mixfeed._loader.part import Parts, check_sample_weights, make_spec, name_parts, reweighted, weight_by_step
from mixfeed._loader.ranks import Ranks, check_schedulers
from mixfeed._loader.types import (
    AspectGroups,
    Decode,
    Device,
    MemoryFormat,
    Mixing,
    OnError,
    Output,
    ProcessContext,
    TransformArgument,
    WeightUnit,
)
from mixfeed._plan import state as _state
from mixfeed._plan.job import Job, Needs
from mixfeed._plan.plan import Plan, Reweighting
from mixfeed._plan.schedule import Training
from mixfeed._workers.choice import ExecutorName, Workers
from mixfeed.transforms._chain import Chains

_MOST_DRAWS = 2**62


@answers_mistakes
class Loader(BaseLoader):
    """An endless stream of batches from one or more sources. Batch ``n`` depends on the arguments and ``n`` alone.

    A batch is a dict. For ``for images, labels in loader``, pass ``output=("image", "label")``.

    Args:
        parts: A source, a ``Part``, or a mapping from names to either.
        global_batch_size: Samples in a step, summed over ranks. Needed unless every part has its own.
        transform: A list of transforms, for the parts that have none; or ``{step: list}``, to change it at those steps.
        mixing: ``"per_step"``: all ranks have the same source at a step. ``"per_rank"``: each rank's batch has one
            source. ``"per_sample"``: sources share batches.
        weight_unit: Whether weights count ``"samples"`` or ``"batches"``.
        temperature: Parts without weights get size ** (1 / temperature).
        group_by_aspect: Keep landscape and other images in separate batches; or the width / height edges of groups;
            or a ``ResizeToBucket``, whose buckets are the groups.
        separate_labels: The model keeps each part's labels apart, so parts may number their classes differently.
        seed: Decides order and augmentation. The default is 0, or under Hugging Face's ``Trainer`` that one's seed.
        steps_per_epoch: ``len(loader)``. The default is all parts' samples over the mean batch size.
        endless: A loop over the loader never ends, for trainers that run one ``for`` and count steps themselves.
        scheduler_counts_ranks: Your schedule is sized for Accelerate, which steps it once for each rank at each step.
        num_workers: The default is this rank's share of the usable cores. 0 loads on the caller's thread.
        executor: ``"auto"``, ``"threads"``, ``"processes"`` or ``"ray"``. ``"auto"`` takes processes where they
            are forked, or are needed, and otherwise threads.
        prefetch: Batches to load ahead. By default, as many as prove needed, up to two for each worker.
        multiprocessing_context: A start method or a context, as in ``DataLoader``.
        device: Where tensors arrive. A closing ``Normalize`` or ``ToFloat`` then runs there.
        pin_memory: The default is to pin on the way to a CUDA ``device``.
        memory_format: ``torch.channels_last`` lays every 4-D tensor out that way.
        pad_to_multiple: Pad a batch's height and width up to a multiple of this.
        output: What the loop gets: a tuple of these keys' values; a dict of these keys under their new names, given
            as ``{key: name}``; or this function's result for the batch.
        decode: ``"reduced"`` lets a JPEG be decoded at 1/2, 1/4 or 1/8 scale while its crop stays at least twice the
            output's size. That is quicker on large photos, and changes the pixels slightly.
        collate_fn: Makes a batch from a list of samples, in place of the default.
        on_error: ``"raise"``, or ``"replace"`` to put a substitute in a bad file's place.
        error_budget: Raise once a source's replacements show, beyond chance, that more than this share of it is bad.
        timeout: Seconds that one sample may take.
        warn_after: Seconds after which a sample that is still loading is named in a warning.
        rank: With ``world_size``, in place of torch.distributed's or the launcher's.
        world_size: The number of ranks that share each step.
        process_group: The data-parallel group, if it is not the whole world.

    Example:
        ::

            loader = Loader({"coco": Part(coco, weight=1), "photos": Part(photos, weight=4)}, global_batch_size=64)
            for batch in loader:
                batch["source"], batch["image"], batch.get("boxes")
    """

    _answers = answers.OF_LOADER
    _plans_partners = True

    has_seed: bool
    """Whether the seed was given, as an argument or by a loaded state. If not, a trainer may set ``seed``."""
    endless: bool
    """Whether the loops that begin from now on have no end."""

    def __init__(
        self,
        parts: Parts,
        *,
        global_batch_size: int | None = None,
        transform: TransformArgument = None,
        mixing: Mixing = "per_step",
        weight_unit: WeightUnit = "samples",
        temperature: float = 1,
        group_by_aspect: AspectGroups = False,
        separate_labels: bool = False,
        seed: int | None = None,
        steps_per_epoch: int | None = None,
        endless: bool = False,
        scheduler_counts_ranks: bool = False,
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
        self.has_seed = seed is not None
        seed = 0 if seed is None else seed
        self._parts = name_parts(parts)
        shared = Chains(transform)
        if transform and all(part.transform is not None for part in self._parts.values()):
            warn("The loader's transform is never used, since every part has its own, which replaces it.")
        feeds = []
        for name, part in self._parts.items():
            chain = shared if part.transform is None else Chains(part.transform)
            shares_batches = mixing == "per_sample" and not part.alone
            weights = None if part.weight is None else weight_by_step(part.weight)
            feeds.append(Feed(name, part.source, chain, shares_batches=shares_batches, decode=decode, weights=weights))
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
        self._make_spec = functools.partial(
            make_spec,
            self._parts,
            global_batch_size=global_batch_size,
            mixing=mixing,
            weight_unit=weight_unit,
            temperature=temperature,
            group_by_aspect=group_by_aspect,
        )
        self._written_spec = spec = self._make_spec(seed=seed)
        if not check_flag("separate_labels", separate_labels) and collate_fn is None:
            check_one_label_space({name: part.source for name, part in self._parts.items()}, output, can_separate=True)
        self._plan = Plan(spec)
        self._earlier_plan: Plan | None = None  # before the latest sample weights, to look back at its steps
        self._stats.run_lengths = [part.repeats * part.shuffle_runs for part in self._parts.values()]
        has_partners = any(chain.mixes or chain.partners for feed in feeds for chain in feed.chains.all)
        self._needs = functools.partial(_needs_at, feeds) if has_partners else None
        self.endless = check_flag("endless", endless)
        self._scheduler_counts_ranks = check_flag("scheduler_counts_ranks", scheduler_counts_ranks)
        self._step = 0
        self._jumps = 0  # a loop notices from this that it has been moved, perhaps into another epoch
        self._has_past = False  # whether any step has been delivered, here or before the state was saved
        self._has_looped = False
        self._locate()
        if steps_per_epoch is None:
            samples = sum(part.length for part in spec.parts)
            steps_per_epoch = max(1, samples // self._plan.stages[0].mean_batch_size)
        self._steps_per_epoch = check_int("steps_per_epoch", steps_per_epoch, least=1)

    def __len__(self) -> int:
        return self._steps_per_epoch

    def __repr__(self) -> str:
        return f"<Loader of {', '.join(self._names)} at step {self._step}, {counted(len(self), 'steps')} an epoch>"

    @property
    def step(self) -> int:
        """The next step to be delivered. Prefetched batches do not count."""
        return self._step

    @property
    def seed(self) -> int:
        """Decides order and augmentation. Setting it keeps the step and the weights."""
        return self._plan.spec.seed

    @seed.setter
    def seed(self, seed: int) -> None:
        if check_int("seed", seed) != self.seed:
            self._pipeline.reseed(seed)
            self._written_spec = spec = self._make_spec(seed=seed)
            parts = [
                reweighted(self._parts, spec, new, old.reweighting) if old.reweighting else new
                for new, old in zip(spec.parts, self._plan.spec.parts)
            ]
            self._plan = Plan(replace(spec, parts=tuple(parts)), self._plan.history)
            self._earlier_plan = None

    @property
    def sampler(self) -> EpochSetter:
        """For frameworks, which call ``sampler.set_epoch``. Your own loop need not."""
        return EpochSetter(self)

    @functools.cached_property
    def dataset(self) -> Any:
        """For frameworks, which ask for its length: the only part's source, or all parts' joined in name order."""
        sources: list[Any] = [part.source for part in self._parts.values()]
        return sources[0] if len(sources) == 1 else torch.utils.data.ConcatDataset(sources)

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of ``epoch``, unless the loader is there or further already. Your own loop need not."""
        self.sampler.set_epoch(epoch)

    def seek(self, step: int) -> None:
        """Go to ``step``, at the same cost however far it is."""
        step = self._check_step(step)
        self._locate()  # a new world size takes over where the run stood, not where it is sent
        self._jump(step)

    def draws(self, step: int) -> Draws:
        """This rank's ``source`` names and int64 ``index`` at ``step``. No sample is read."""
        return self._draws(self._job(step))

    def batch(self, step: int) -> Any:
        """This rank's batch at ``step``, loaded now on this thread. The loader stays where it is."""
        return self._peek(self._job(step))

    def set_weights(self, weights: Mapping[str, float]) -> None:
        """Use these weights from ``step`` on, in place of any later stages. Call it alike on every rank.

        Parts that are not named keep their present weight.
        """
        self._check_names("set_weights", weights)
        merged = dict(zip(self._names, self._plan.stage_at(self._step).weights))
        for name, weight in weights.items():
            merged[name] = check_number(f"The weight of {name!r}", weight, least=0)
        self._plan = self._plan.with_weights(self._step, list(merged.values()))

    def set_sample_weights(self, weights: Mapping[str, Any]) -> None:
        """Draw these parts' samples by new weights from ``step`` on, in a new pass. Call it alike on every rank.

        The weights replace a part's ``sample_weights``. The workers go on, and the state holds the weights in force.
        The loader can then no longer seek an earlier step.

        Args:
            weights: For each part that is to change, ``(len(source),)`` relative weights from 0 up.

        Example:
            ``loader.set_sample_weights({"photos": losses})``. A loader's only source is called ``"default"``.
        """
        step = self._step
        checked = self._agreed_sample_weights(weights)
        plan = self._locate().plan
        cursors = plan.stage_at(step).cursors_at(step)
        parts = [
            reweighted(self._parts, plan.spec, part, Reweighting(step, checked[part.name], cursor.positions))
            if part.name in checked
            else part
            for part, cursor in zip(plan.spec.parts, cursors)
        ]
        self._plan = plan.with_parts(step, parts)
        if step > plan.reweighted_at:
            self._earlier_plan = plan
        self._has_past |= step > 0  # the streams' origins hold only for the world sizes so far

    def state_dict(self) -> dict[str, Any]:
        """A few plain values that are the same on every rank, and load under ``weights_only=True``."""
        if not self._has_past:
            self._locate()
        return _state.save(self._plan, self._step)

    def load_state_dict(self, state: Mapping[str, Any], *, allow_changes: bool = False) -> None:
        """Go on from ``state``, with any number of ranks and workers.

        Any other change to the order raises ``StateError``. With ``allow_changes=True``, each source that is itself
        unchanged goes on from where it was.
        """
        reweigh = functools.partial(reweighted, self._parts, self._written_spec)
        self._plan, step = _state.restore(self._written_spec, state, reweigh, allow_changes=allow_changes)
        self._earlier_plan = None
        self._has_past = step > 0
        self.has_seed = True
        self._jump(step)

    def _check_names(self, method: str, weights: Any) -> None:
        if not isinstance(weights, Mapping):
            raise MixfeedError(
                f"{method} takes a mapping from part names to weights, such as {{{self._names[0]!r}: ...}}, not a "
                f"{type(weights).__name__}."
            )
        for name in weights:
            if name not in self._names:
                raise MixfeedError(f"There is no part named {name!r}. {nearest(name, self._names)}")

    def _agreed_sample_weights(self, weights: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """A rank whose weights are wrong still answers the others, or they would wait for it."""
        try:
            self._check_names("set_sample_weights", weights)
            checked = {name: check_sample_weights(name, self._parts[name].source, weights[name]) for name in weights}
        except MixfeedError:
            self._ranks.gather(None)
            raise
        own = self._step, {name: hashlib.sha256(values.data).digest() for name, values in checked.items()}
        for rank, theirs in enumerate(self._ranks.gather(own)):
            if theirs != own:
                raise MixfeedError(
                    f"Rank {rank} has called set_sample_weights with other weights, or at another step. Make them the "
                    "same on every rank first, as with torch.distributed.all_reduce."
                )
        return checked

    def _job(self, step: int) -> Job:
        """This rank's job at any step that can still be told."""
        schedule = self._locate()
        if self._earlier_plan is not None and check_int("step", step, least=0) < self._plan.reweighted_at:
            self._earlier_plan.check_step(step)
            return replace(schedule, plan=self._earlier_plan).job(step)
        return schedule.job(self._check_step(step))

    def _steps(self) -> Iterator[tuple[Training, int]]:
        """From ``step`` to the end of its epoch."""
        self._locate()
        if not self._has_looped:
            self._ranks.check_not_left_alone()
            if not self._scheduler_counts_ranks:
                check_schedulers(self._world_size)
            self._has_looped = True
        jumps = self._jumps
        end = self._end_of_epoch()
        while self._step < end:
            yield self._schedule(), self._step
            if jumps != self._jumps:
                jumps = self._jumps
                end = self._end_of_epoch()

    def _move_past(self, step: int) -> None:
        self._step = step + 1
        self._has_past = True

    def _jump(self, step: int) -> None:
        if step != self._step:
            self._step = step
            self._jumps += 1

    def _end_of_epoch(self) -> float:
        return math.inf if self.endless else (self._step // len(self) + 1) * len(self)

    def _locate(self) -> Training:
        """This rank's schedule, after looking up the rank and the world size afresh."""
        self._rank, self._world_size = self._ranks.look_up()
        return self._schedule()

    def _schedule(self) -> Training:
        # Loaders are often made before the process group. Until one has run, no other world size has left a trace.
        since = self._step if self._has_past else self._plan.history.first_step
        self._plan = self._plan.with_world_size(since, self._world_size)
        return Training(self._plan, self._rank, self._world_size, self._replace, self._needs)

    def _check_step(self, step: int) -> int:
        largest_batch = max(part.batch_size for part in self._plan.spec.parts)
        step = check_int("step", step, least=0, most=_MOST_DRAWS // largest_batch)
        self._plan.check_step(step)
        return step


def _needs_at(feeds: Sequence[Feed], step: int) -> list[Needs]:
    return [feed.needs(step) for feed in feeds]


class EpochSetter(torch.utils.data.SequentialSampler):
    """Stands in for a ``DistributedSampler``, as far as frameworks use one.

    Under ``overfit_batches``, Lightning tries to rebuild a loader whose sampler is not of this base class.
    """

    def __init__(self, loader: Loader) -> None:
        super().__init__(loader.dataset)
        self._loader = loader

    def __iter__(self) -> NoReturn:
        raise TypeError("A Loader's sampler only sets the epoch. For the indices of a step, call loader.draws(step).")

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of ``epoch``, unless the loader is there or further already."""
        loader = self._loader
        first_step = check_int("epoch", epoch, least=0) * len(loader)
        loader.seek(max(loader.step, first_step))
