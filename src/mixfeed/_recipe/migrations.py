"""Recipes of earlier formats, rewritten in today's so that they give the same samples."""

from __future__ import annotations

from typing import Any


def from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Format 1 chose by itself in two places where several readings are right. This writes its choices down."""
    upgraded = _with_text_order(content, {})
    for split in upgraded.values():
        if isinstance(split, dict) and "parts" in split:
            split.setdefault("separate_labels", True)
    return upgraded


def _with_text_order(written: Any, done: dict[int, Any]) -> Any:
    """A copy in which numbered classes are sorted as text. ``done`` keeps YAML's aliases from multiplying."""
    if not isinstance(written, (dict, list)) or id(written) in done:
        return done.get(id(written), written)
    copy: Any
    if isinstance(written, list):
        copy = [_with_text_order(value, done) for value in written]
    else:
        copy = {key: _with_text_order(value, done) for key, value in written.items()}
        if copy.get("type") in ("ImageFolder", "Tar", "Voc") and copy.get("classes") is None:
            copy["classes"] = "text"
    done[id(written)] = copy
    return copy
