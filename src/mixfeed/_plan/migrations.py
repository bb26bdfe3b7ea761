"""Bringing the states of earlier releases up to date. No other file of the loader knows an earlier format.

Each function writes the format that came next, in full, so that later changes to ``state.py`` cannot alter it.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

from mixfeed._plan.plan import PartSpec


def upgrade(state: Any) -> Any:
    """A state of any release, in today's format. Anything else comes back as it is, for its reader to refuse."""
    if not isinstance(state, Mapping) or "version" in state:
        return state
    # The first release gave the states of two compat loaders no version.
    if {"epoch", "loop", "step", "labels", "settings"} <= state.keys():  # BasicSR's and OpenSelfSup's
        return _version_1(state["step"], {key: state[key] for key in ("epoch", "loop", "labels", "settings")})
    if {"loop", "loader_count", "combined"} <= state.keys():  # DINOv3's CombinedDataLoader
        counts = state["loader_count"]
        return {**_version_1(sum(counts), {"loop": state["loop"], "counts": counts}), "combined": state["combined"]}
    return state


def _version_1(step: int, content: Mapping[str, Any]) -> dict[str, Any]:
    return {"version": 1, "step": step, "plan": json.dumps(content)}


def upgrade_identities(saved_parts: dict[str, dict[str, Any]], parts: Sequence[PartSpec]) -> None:
    """Where a saved part has the digest that an earlier release gave the same source, give it today's."""
    for part in parts:
        saved = saved_parts.get(part.name)
        if saved is not None and saved["identity"] in part.former_identities:
            saved["identity"] = part.identity


def earlier_readings(saved_parts: Mapping[str, Mapping[str, Any]], parts: Sequence[PartSpec]) -> list[str]:
    """Remedies for sources that seem changed because an earlier release read the same files otherwise."""
    return [
        f"give the source of {part.name!r} {part.earlier_reading} if the state is from an earlier release"
        for part in parts
        if part.earlier_reading and part.name in saved_parts and saved_parts[part.name]["identity"] != part.identity
    ]
