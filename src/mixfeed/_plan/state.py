"""Checkpoints: a plan and a step as plain values, and back.

The keys are fixed and all that varies lies in one JSON string, because ``torch.distributed.checkpoint`` loads into
the structure of a fresh state and silently drops whatever that lacks.
"""

from __future__ import annotations

import base64
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mixfeed._base.errors import StateError
from mixfeed._base.log import warn
from mixfeed._plan import migrations
from mixfeed._plan.plan import Cursor, History, PartSpec, Plan, Reweighting, Spec

VERSION = 2
"""Format 2 adds sample weights. A state without them is written as format 1, which every release reads."""

Reweigh = Callable[[PartSpec, Reweighting], PartSpec]

_PART_FIELDS = {
    "length": "length",
    "identity": "ids or labels",
    "sampling": "sampling (shuffle, runs, replacement, repeats, factors, weights, per_class or aspect groups)",
    "batch_size": "global_batch_size",
    "alone": "alone",
    "weight": "weight",
}
_OWN_ORDER = ("length", "identity", "sampling")


def encode(step: int, **content: Any) -> dict[str, Any]:
    """A state with the three fixed keys. ``content`` must be JSON."""
    version = VERSION if "sample_weights" in content else 1
    return {"version": version, "step": step, "plan": json.dumps(content, separators=(",", ":"))}


def decode(state: Mapping[str, Any], *keys: str) -> tuple[int, dict[str, Any]]:
    """The step and the content of a state, which must hold ``keys``."""
    try:
        state = migrations.upgrade(state)
        if state["version"] > VERSION:
            raise StateError(f"This state has format {state['version']}, from a newer mixfeed. Upgrade mixfeed.")
        step = state["step"]
        content = json.loads(state["plan"])
        if type(step) is not int or step < 0:
            raise ValueError(f"step is {step!r}")
        return step, content | {key: content[key] for key in keys}
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise not_a_state(error) from error


def save(plan: Plan, step: int) -> dict[str, Any]:
    """The state of a run that follows ``plan`` and is about to deliver ``step``."""
    names = [part.name for part in plan.spec.parts]
    history = plan.history
    reweighted = {part.name: _as_plain(part.reweighting) for part in plan.spec.parts if part.reweighting}
    return encode(
        step,
        settings=_settings(plan.spec),
        parts={part.name: _describe(part) for part in plan.spec.parts},
        # A run with other settings cannot work these out, and needs them in order to take over.
        cursors=dict(zip(names, plan.stage_at(step).cursors_at(step))),
        first_step=history.first_step,
        first_cursors=history.cursors,
        weights=list(history.weights.items()),
        world_sizes=list(history.world_sizes.items()),
        **({"sample_weights": reweighted} if reweighted else {}),
    )


def restore(spec: Spec, state: Mapping[str, Any], reweigh: Reweigh, *, allow_changes: bool) -> tuple[Plan, int]:
    """The plan that goes on from ``state``, and its step. ``spec`` has the parts as they were written."""
    keys = "settings", "parts", "cursors", "first_step", "first_cursors", "weights", "world_sizes"
    step, saved = decode(state, *keys)
    try:
        migrations.upgrade_identities(saved["parts"], spec.parts)
        changes = _changes(spec, saved)
        if changes and not allow_changes:
            remedies = migrations.earlier_readings(saved["parts"], spec.parts)
            remedies.append("pass allow_changes=True to let each unchanged source go on from where it was")
            raise changed(changes, ", or ".join(remedies))
        history = _taken_over(spec, saved, step) if changes else _history(saved)
        set_weights = saved.get("sample_weights", {})
        parts = [
            reweigh(part, _reweighting(**set_weights[part.name]))
            if part.name in set_weights and _has_same_order(part, saved)
            else part
            for part in spec.parts
        ]
        return Plan(replace(spec, parts=tuple(parts)), history), step
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise not_a_state(error) from error


def saved_seed(state: Mapping[str, Any]) -> int:
    """The seed of the run that ``save`` was given."""
    _, saved = decode(state, "settings", "parts")
    return saved["settings"]["seed"]


def changed(changes: list[str], alternative: str) -> StateError:
    """The error for a state that does not fit. ``alternative`` is a remedy besides undoing ``changes``."""
    return StateError(
        f"The state was saved with other settings: {'; '.join(changes)}. Restore them to resume exactly, or "
        f"{alternative}."
    )


def differences(then: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """A clause for each setting that differs."""
    return [f"{key} was {then[key]!r} and is now {value!r}" for key, value in now.items() if then[key] != value]


def not_a_state(error: Exception) -> StateError:
    return StateError(f"This is not a state of this kind of loader ({error!r}). Pass what its state_dict() returned.")


def _settings(spec: Spec) -> dict[str, Any]:
    edges = list(spec.aspect_edges)
    return {"seed": spec.seed, "mixing": spec.mixing, "weight_unit": spec.weight_unit, "group_by_aspect": edges}


def _describe(part: PartSpec) -> dict[str, Any]:
    described = {key: getattr(part, key) for key in _PART_FIELDS if key != "weight"}
    return {**described, "weight": {str(step): weight for step, weight in sorted(part.weights.items())}}


def _changes(spec: Spec, saved: dict[str, Any]) -> list[str]:
    now = {part.name: _describe(part) for part in spec.parts}
    changes = differences(saved["settings"], _settings(spec))
    changes += [f"part {name!r} is gone" for name in saved["parts"] if name not in now]
    for name, part in now.items():
        if name not in saved["parts"]:
            changes.append(f"part {name!r} is new")
            continue
        for key, words in _PART_FIELDS.items():
            then = saved["parts"][name][key]
            if then != part[key]:
                how = "changed" if key in ("identity", "sampling") else f"was {then} and is now {part[key]}"
                changes.append(f"the {words} of part {name!r} {how}")
    return changes


def _has_same_order(part: PartSpec, saved: dict[str, Any]) -> bool:
    then = saved["parts"].get(part.name)
    return then is not None and all(then[key] == getattr(part, key) for key in _OWN_ORDER)


def _as_plain(reweighting: Reweighting) -> dict[str, Any]:
    """Weights that were float32, as losses are, take half the room."""
    step, weights, origins = reweighting
    with np.errstate(over="ignore"):
        dtype = "<f4" if np.array_equal(weights.astype(np.float32), weights) else "<f8"
    data = base64.b64encode(weights.astype(dtype).data).decode()
    return {"step": step, "origins": origins, "dtype": dtype, "data": data}


def _reweighting(step: int, origins: list[int], dtype: str, data: str) -> Reweighting:
    return Reweighting(step, np.frombuffer(base64.b64decode(data), dtype).astype(np.float64), tuple(origins))


def _cursor(saved: list) -> Cursor:
    batches, positions = saved
    return Cursor(int(batches), tuple(map(int, positions)))


def _history(saved: dict[str, Any]) -> History:
    return History(
        first_step=saved["first_step"],
        cursors=saved["first_cursors"] and tuple(map(_cursor, saved["first_cursors"])),
        weights={step: tuple(weights) for step, weights in saved["weights"]},
        world_sizes=dict(saved["world_sizes"]),
    )


def _taken_over(spec: Spec, saved: dict[str, Any], step: int) -> History:
    """A history that begins at ``step``, where each part whose own order is unchanged stands where it stood."""
    cursors = tuple(
        _cursor(saved["cursors"][part.name])
        if _has_same_order(part, saved)
        else Cursor.restarted(part, step)
        if step
        else Cursor.at_start(part)
        for part in spec.parts
    )
    if saved["settings"]["seed"] != spec.seed:
        warn(
            "The seed has changed, so each source is shuffled anew in mid-pass. Until its pass ends, some samples come "
            "again and others not at all."
        )
    return History(step, cursors, _weights_taken_over(spec, saved, step))


def _weights_taken_over(spec: Spec, saved: dict[str, Any], step: int) -> dict[int, tuple[float, ...]]:
    """A weight that was set during the run stays, unless its part is new or has another written weight."""
    if not saved["weights"]:
        return {}
    then = saved["parts"]
    were_set = {max(first, step): dict(zip(sorted(then), values)) for first, values in saved["weights"]}
    rewritten = {
        part.name: part
        for part in spec.parts
        if part.name not in then or (part.has_written_weight and then[part.name]["weight"] != _describe(part)["weight"])
    }
    _check_weights_compare(rewritten.values(), were_set.values(), then)
    later_stages = {first for part in rewritten.values() for first in part.weights if first > min(were_set)}

    weights = {}
    in_force: dict[str, float] = {}
    for first in sorted({*were_set, *later_stages}):
        in_force = were_set.get(first, in_force) | {name: part.weight_at(first) for name, part in rewritten.items()}
        weights[first] = tuple(in_force[part.name] for part in spec.parts)
    return weights


def _check_weights_compare(
    new_parts: Iterable[PartSpec], were_set: Iterable[dict[str, float]], then: dict[str, Any]
) -> None:
    """A part with no written weight has its size for one, which says nothing beside weights such as 0.3 and 0.7."""
    unweighted = [part.name for part in new_parts if not part.has_written_weight]
    are_sizes = all(weight in (0, then[name]["weight"].get("0")) for each in were_set for name, weight in each.items())
    if unweighted and not are_sizes:
        raise StateError(
            f"The state holds weights from set_weights, but the new part {unweighted[0]!r} has no weight to compare "
            "with them. Give every part a weight=."
        )
