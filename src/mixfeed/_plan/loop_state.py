"""Checkpoints of the loaders that work loop by loop, in the format of every other state.

The first release wrote these as bare dicts with no version. Reading one upgrades it first.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from mixfeed._base.arguments import check_int
from mixfeed._plan.epochs import Layout
from mixfeed._plan.state import changed, decode, differences, encode, not_a_state

_UNVERSIONED_EPOCH_KEYS = {"epoch", "loop", "step", "labels", "settings"}
_UNVERSIONED_MIXTURE_KEYS = {"loop", "loader_count", "combined"}


class EpochProgress(NamedTuple):
    """How far a run in epochs has come."""

    epoch: int = 0
    loop: int = 0
    """How many loops came before this one since the epoch was set."""
    step: int = 0
    """How many batches of this loop have been delivered."""
    labels_digest: str = ""
    """Of the labels that decided this loop's order, if any did."""


class MixtureProgress(NamedTuple):
    """How far a run of loops over a mixture of loaders has come."""

    loop: int
    counts: list[int]
    """The batches from each loader, in all loops."""
    combined: Mapping[str, Any]
    """The state of this loop's ``combine``."""


def save_epoch(progress: EpochProgress, settings: Mapping[str, Any]) -> dict[str, Any]:
    """``settings`` are all else that decides the order."""
    return encode(
        progress.step, epoch=progress.epoch, loop=progress.loop, labels=progress.labels_digest, settings=settings
    )


def saved_layout(state: Mapping[str, Any]) -> Layout:
    """The world size and the batch size for which a state's order was dealt out."""
    _, saved = decode(_upgraded(state), "settings")
    try:
        return Layout(saved["settings"]["world size"], saved["settings"]["batch size"])
    except KeyError as error:
        raise not_a_state(error) from error


def saved_seeds(state: Mapping[str, Any]) -> tuple[int, int]:
    """Those of the loader and of its sampler."""
    _, saved = decode(_upgraded(state), "settings")
    try:
        return saved["settings"]["seed"], saved["settings"]["sampler's seed"]
    except KeyError as error:
        raise not_a_state(error) from error


def restore_epoch(state: Mapping[str, Any], settings: Mapping[str, Any]) -> EpochProgress:
    """What ``save_epoch`` was given. Raises ``StateError`` if that was with other ``settings``."""
    step, saved = decode(_upgraded(state), "epoch", "loop", "labels", "settings")
    then = {name: saved["settings"].get(name) for name in settings}  # another kind of sampler has other settings
    changes = differences(then, settings)
    if changes:
        raise changed(changes, "leave the state out and start at an epoch with sampler.set_epoch")
    epoch = check_int("epoch", saved["epoch"], least=0)
    loop = check_int("loop", saved["loop"], least=0)
    return EpochProgress(epoch, loop, step, saved["labels"])


def save_mixture(progress: MixtureProgress) -> dict[str, Any]:
    """The loaders' own states may hold tensors, so they stay outside the JSON."""
    return {**encode(sum(progress.counts), loop=progress.loop, counts=progress.counts), "combined": progress.combined}


def restore_mixture(state: Mapping[str, Any]) -> MixtureProgress:
    """What ``save_mixture`` was given."""
    if _is_unversioned(state, _UNVERSIONED_MIXTURE_KEYS):
        state = save_mixture(MixtureProgress(state["loop"], state["loader_count"], state["combined"]))
    _, saved = decode(state, "loop", "counts")
    return MixtureProgress(saved["loop"], saved["counts"], state.get("combined", {}))


def _upgraded(state: Mapping[str, Any]) -> Mapping[str, Any]:
    if not _is_unversioned(state, _UNVERSIONED_EPOCH_KEYS):
        return state
    return save_epoch(EpochProgress(state["epoch"], state["loop"], state["step"], state["labels"]), state["settings"])


def _is_unversioned(state: Any, keys: set[str]) -> bool:
    return isinstance(state, Mapping) and "version" not in state and keys <= state.keys()
