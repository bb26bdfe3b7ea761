"""A source's share of a mixture, and turning parts into the spec that a plan is made from."""

from __future__ import annotations

import contextlib
import decimal
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Annotated, Any, get_args

import numpy as np

from mixfeed._base.arguments import ByNumber, Role, check_choice, check_flag, check_int, check_number, check_positive
from mixfeed._base.errors import MixfeedError, SourceError, counted
from mixfeed._base.keys import named_key
from mixfeed._base.log import warn
from mixfeed._base.mistakes import answers_mistakes
from mixfeed._loader import answers
from mixfeed._loader.types import (
    AspectGroups,
    MapStyleDataset,
    Mixing,
    SourceArgument,
    TransformArgument,
    WeightUnit,
)
from mixfeed._plan import factors
from mixfeed._plan.class_runs import ClassRuns
from mixfeed._plan.order import Stream
from mixfeed._plan.plan import PartSpec, Reweighting, Spec, make_streams
from mixfeed.fields._arrays import is_tensor
from mixfeed.sources._adapting import identities_of, labels_of, length_of, sizes_of
from mixfeed.sources._source import Source
from mixfeed.transforms import ResizeToBucket


@answers_mistakes
@dataclass(frozen=True, eq=False)
class Part:
    """A source, with its share of the mixture and the way that it is sampled.

    Repeat factors, balance and sample weights multiply. They act inside the part, and never alter its share.

    Args:
        source: One of ``mixfeed.sources``, or any object with ``__len__`` and ``__getitem__``.
        weight: A number from 0 up, or ``{step: weight}`` for stages. Either all parts have a weight or none.
        global_batch_size: In place of the loader's.
        transform: In place of the loader's.
        shuffle: Whether each pass has a new order.
        replacement: Draw independently, not in passes.
        repeat_threshold: Repeat images whose rarest class is in less than this share of images, as LVIS does.
        balance_classes: Draw every class equally often.
        sample_weights: A relative weight for each sample.
        alone: Under ``mixing="per_sample"``, have whole steps to itself while the other parts mix.
        repeats: Give each draw this many neighbouring rows, augmented apart. An epoch keeps its length.
        shuffle_runs: Shuffle runs of this many neighbouring samples, in place of single ones. Remote shards then cost
            one request a run. It suits only data that was shuffled when it was written.
        per_class: P x K batches, with runs of this many samples of one class. Classes come equally often, but never
            twice in a step. No sample comes twice in a run unless its class is too small, and no run spans two ranks.

    Example:
        ``Part(lvis, weight={0: 1, 50_000: 4}, repeat_threshold=1e-3)``
    """

    source: SourceArgument
    _: KW_ONLY
    weight: float | ByNumber[float] | None = None
    global_batch_size: int | None = None
    transform: TransformArgument = None
    shuffle: bool = True
    replacement: bool = False
    repeat_threshold: float | None = None
    balance_classes: bool = False
    sample_weights: Any = field(default=None, repr=False)
    alone: bool = False
    repeats: int = 1
    shuffle_runs: int = 1
    per_class: int | None = None

    _answers = answers.OF_PART

    def __post_init__(self) -> None:
        for name in ("shuffle", "replacement", "balance_classes", "alone"):
            check_flag(name, getattr(self, name))
        check_int("repeats", self.repeats, least=1)
        if check_int("shuffle_runs", self.shuffle_runs, least=1) > 1 and (self.replacement or not self.shuffle):
            raise MixfeedError("shuffle_runs shuffles each pass, so it needs shuffle=True and replacement=False.")
        if self.weight is not None:
            weight_by_step(self.weight)
        if self.global_batch_size is not None:
            check_int("global_batch_size", self.global_batch_size, least=1)
        if self.repeat_threshold is not None:
            check_number("repeat_threshold", self.repeat_threshold, least=0, most=1)
        if self.replacement and not self.shuffle:
            raise MixfeedError("replacement=True draws at random, so it cannot go with shuffle=False.")
        if self.per_class is not None:
            check_int("per_class", self.per_class, least=1)
            has_other_order = self.replacement or not self.shuffle or self.repeats > 1 or self.shuffle_runs > 1
            if has_other_order or self.balance_classes or self.repeat_threshold or self.sample_weights is not None:
                raise MixfeedError("per_class decides a part's whole order. Leave its other sampling options out.")

    def _factors(self, name: str) -> np.ndarray | None:
        """How many times each sample comes in a pass; None for once."""
        weights = None
        if self.sample_weights is not None:
            given = check_sample_weights(name, self.source, self.sample_weights)
            weights = given / given.max()
        if self.balance_classes:
            balance = factors.balancing_weights(labels_of(name, self.source, "balance_classes"))
            weights = balance if weights is None else weights * balance
        if weights is not None:
            weights = factors.with_mean_one(weights)
        if not self.repeat_threshold:
            return weights
        repeats = factors.repeat_factors(labels_of(name, self.source, "repeat_threshold"), self.repeat_threshold)
        return repeats if weights is None else weights * repeats


# Without Any, mypy refuses a dict that holds both a Part and a bare source.
Parts = Annotated[Part | MapStyleDataset | Mapping[str, Part | MapStyleDataset | Any], Role.PARTS]
"""In a recipe, each part is the mapping of its arguments."""


def name_parts(parts: Any) -> dict[str, Part]:
    """The parts by name, in sorted order."""
    if isinstance(parts, (list, tuple)) and parts and isinstance(parts[0], (Part, Source)):
        raise MixfeedError("Several parts need names: pass a mapping such as {'coco': ..., 'imagenet': ...}.")
    named = parts if isinstance(parts, Mapping) else {"default": parts}
    if not named:
        raise MixfeedError("A loader needs at least one part.")
    for name in named:
        if not isinstance(name, str):
            raise MixfeedError(f"A part's name must be a string, not {name!r}.")
    return {str(name): named[name] if isinstance(named[name], Part) else Part(named[name]) for name in sorted(named)}


def make_spec(
    parts: dict[str, Part],
    *,
    global_batch_size: int | None,
    mixing: Mixing,
    weight_unit: WeightUnit,
    temperature: float | None,
    group_by_aspect: AspectGroups,
    seed: int,
) -> Spec:
    """All that the order depends on, checked. The keyword arguments are ``Loader``'s."""
    check_choice("mixing", mixing, get_args(Mixing))
    check_choice("weight_unit", weight_unit, get_args(WeightUnit))
    seed = check_int("seed", seed)
    edges = aspect_edges(group_by_aspect)
    if global_batch_size is not None:
        check_int("global_batch_size", global_batch_size, least=1)
    lengths = {name: length_of(name, part.source) for name, part in parts.items()}
    weights = _weights_of_parts(parts, lengths, temperature)

    specs = []
    for name, part in parts.items():
        alone = mixing != "per_sample" or bool(part.alone)
        batch_size = part.global_batch_size or global_batch_size
        if not alone and batch_size != global_batch_size:
            raise MixfeedError(
                f"Part {name!r} shares its batches under mixing='per_sample', so it cannot have a global_batch_size "
                "of its own. Set the loader's, or give the part alone=True."
            )
        if batch_size is None:
            raise MixfeedError(f"Part {name!r} has no batch size. Pass global_batch_size to the loader.")
        if part.per_class is None:
            streams, sampling = _streams_of(name, part, seed, edges)
        else:
            _check_has_whole_steps(name, parts, mixing, edges)
            streams, sampling = _class_runs_of(name, part, seed, int(batch_size))
        identity, *former = identities_of(name, part.source)
        if part.shuffle_runs > 1:
            _warn_if_sorted(name, part)
        specs.append(
            PartSpec(
                name=name,
                length=lengths[name],
                identity=identity,
                sampling=sampling,
                batch_size=int(batch_size),
                alone=alone,
                weights=weights[name],
                streams=streams,
                former_identities=tuple(former),
                earlier_reading=getattr(part.source, "_earlier_reading", ""),
                has_written_weight=part.weight is not None,
                per_class=int(part.per_class or 1),
            )
        )
    warn_of_rare_groups(specs, edges)
    return Spec(tuple(specs), seed, mixing, weight_unit, edges)


def reweighted(parts: dict[str, Part], spec: Spec, old: PartSpec, reweighting: Reweighting) -> PartSpec:
    """A part of ``spec``, with these sample weights in place of its own."""
    if parts[old.name].per_class:
        raise MixfeedError(f"Part {old.name!r} has per_class, which decides its whole order and takes no weights.")
    part = replace(parts[old.name], sample_weights=reweighting.weights)
    streams, _ = _streams_of(old.name, part, spec.seed, spec.aspect_edges, reweighting.origins)
    return replace(old, streams=streams, reweighting=reweighting)


def _streams_of(
    name: str, part: Part, seed: int, edges: tuple[float, ...], origins: Sequence[int] = ()
) -> tuple[tuple[Stream, ...], str]:
    return make_streams(
        name,
        length_of(name, part.source),
        seed=seed,
        factors=part._factors(name),
        groups=aspect_groups(sizes_of(name, part.source), edges) if edges else None,
        group_count=len(edges) + 1,
        shuffle=bool(part.shuffle),
        replacement=bool(part.replacement),
        repeats=int(part.repeats),
        runs=int(part.shuffle_runs),
        origins=origins,
    )


def _check_has_whole_steps(name: str, parts: dict[str, Part], mixing: Mixing, edges: tuple[float, ...]) -> None:
    """Otherwise a run could be cut, or a class come twice."""
    shares_steps = sum(not part.alone for part in parts.values()) > 1 and not parts[name].alone
    if edges:
        remedy = "Leave group_by_aspect out"
    elif mixing == "per_rank" and len(parts) > 1:
        remedy = "Use mixing='per_step'"
    elif mixing == "per_sample" and shares_steps:
        remedy = "Give it alone=True"
    else:
        return
    raise MixfeedError(f"Part {name!r} has per_class, so it must choose all the rows of its steps. {remedy}.")


def _class_runs_of(name: str, part: Part, seed: int, batch_size: int) -> tuple[tuple[Stream, ...], str]:
    run = int(part.per_class or 1)
    labels = labels_of(name, part.source, "per_class")
    odd = np.flatnonzero(np.diff(labels.offsets) != 1)
    if len(odd):
        raise SourceError(
            f"per_class needs one label for each sample, but {len(odd):,} of source {name!r} have none or several, "
            f"such as sample {odd[0]}. Leave them out with select(); -1 is no label. For boxes, use as_objects()."
        )
    class_count = len(np.unique(labels.values))
    if batch_size > run * class_count:
        raise MixfeedError(
            f"Part {name!r} has {counted(class_count, 'classes')}, so per_class={run} fills only "
            f"{counted(run * class_count, 'rows')} of its global_batch_size, {batch_size:,}. Raise per_class, or lower "
            "the batch size."
        )
    stream = ClassRuns(labels.values, named_key(seed, "class runs", name), run, batch_size)
    digest = hashlib.sha256(f"per_class {run} {batch_size}".encode() + labels.values.astype("<i8").tobytes())
    return (stream,), digest.hexdigest()[:16]


def _warn_if_sorted(name: str, part: Part) -> None:
    with contextlib.suppress(SourceError):
        labels = labels_of(name, part.source, "shuffle_runs")
        firsts = labels.values[labels.offsets[:-1][np.diff(labels.offsets) > 0]]
        by_chance = ((np.bincount(firsts) / len(firsts)) ** 2).sum()
        if len(firsts) > 1 and (firsts[1:] == firsts[:-1]).mean() > (1 + by_chance) / 2:
            warn(
                f"Source {name!r} is sorted by class, so under shuffle_runs a batch holds few classes. Shuffle it.",
                once=True,
            )


def check_sample_weights(name: str, source: Any, given: Any) -> np.ndarray:
    """A float64 copy."""
    length = length_of(name, source)
    rule = f"sample_weights of part {name!r} must be {length:,} finite numbers from 0 up, not all 0"
    try:
        weights = np.asarray(given.detach().cpu().double() if is_tensor(given) else given).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise MixfeedError(f"{rule}: {error}") from error
    if weights.shape != (length,):
        raise MixfeedError(f"{rule}, but their shape is {weights.shape}.")
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise MixfeedError(f"{rule}, but they run from {weights.min()} to {weights.max()}.")
    return weights


def weight_by_step(weight: Any) -> dict[int, float]:
    stages = weight if isinstance(weight, Mapping) else {0: weight}
    if not stages:
        raise MixfeedError("weight must be a number, or {step: weight} with at least one step.")
    return {
        check_int("A weight's step", step, least=0): check_number("weight", value, least=0)
        for step, value in stages.items()
    }


def _weights_of_parts(parts: dict[str, Part], lengths: dict[str, int], temperature: float | None) -> dict[str, dict]:
    unweighted = [name for name, part in parts.items() if part.weight is None]
    if not unweighted:
        if temperature is not None and temperature != 1:
            raise MixfeedError("temperature sets the weights of parts that have none. Remove it, or the weights.")
        return {name: weight_by_step(part.weight) for name, part in parts.items()}
    if len(unweighted) < len(parts):
        raise MixfeedError(f"Either all parts have a weight or none, but {unweighted} have none.")
    if temperature is None or temperature == 1:
        return {name: {0: float(length)} for name, length in lengths.items()}
    # Decimal arithmetic gives the same digits on every machine, which the C library's pow does not.
    context = decimal.Context(prec=20)
    largest = max(lengths.values())
    power = context.divide(1, decimal.Decimal(check_positive("temperature", temperature)))
    return {name: {0: float(context.power(context.divide(size, largest), power))} for name, size in lengths.items()}


def aspect_edges(group_by_aspect: Any) -> tuple[float, ...]:
    """The widths / heights at which groups meet."""
    if isinstance(group_by_aspect, ResizeToBucket):
        return group_by_aspect._edges
    if isinstance(group_by_aspect, (Sequence, np.ndarray)) and not isinstance(group_by_aspect, str):
        return tuple(sorted({check_positive("An edge in group_by_aspect", edge) for edge in group_by_aspect}))
    return (1.0,) if check_flag("group_by_aspect, if not a list of edges or a ResizeToBucket,", group_by_aspect) else ()


def aspect_groups(sizes: np.ndarray, edges: tuple[float, ...]) -> np.ndarray:
    """The number of edges that each image's width / height exceeds."""
    heights, widths = np.maximum(sizes, 1).T
    return np.searchsorted(edges, widths / heights)


def warn_of_rare_groups(parts: Sequence[PartSpec], edges: tuple[float, ...]) -> None:
    """A batch holds one group, so a group with too few images fills it with copies of them."""
    bounds = (0, *edges, np.inf)
    for group in range(len(edges) + 1 if edges else 0):
        sharing = [part for part in parts if not part.alone]
        for together in [[part] for part in parts if part.alone] + ([sharing] if sharing else []):
            streams = [part.streams[group] for part in together if part.streams[group].mass]
            images = sum(stream.length for stream in streams)
            rows = sum(stream.length * stream.repeats for stream in streams)
            batch_size = together[0].batch_size
            is_rare = images == 1 or sum(part.length for part in together) >= batch_size
            if 0 < rows < batch_size and is_rare:
                names = " with ".join(repr(part.name) for part in together)
                warn(
                    f"Source {names} has only {counted(images, 'images')} with a width / height from "
                    f"{bounds[group]:.3g} to {bounds[group + 1]:.3g}, so a batch of {batch_size} from that aspect "
                    f"group repeats each about {batch_size / images:.1f} times. Use fewer edges or buckets in "
                    "group_by_aspect, or leave those images out."
                )
