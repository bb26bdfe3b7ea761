"""Reading an options block, with errors that ``except`` clauses written for BasicSR still catch."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from mixfeed import SourceError
from mixfeed.compat._errors import UnknownKey


class BadData(SourceError, ValueError):
    """The files do not fit the options, or each other."""


def need(opt: Mapping[str, Any], key: str) -> Any:
    """The value of an option that has no default."""
    if opt.get(key) is None:
        hint = " BasicSR's parse_options copies it into each block." if key in ("phase", "scale") else ""
        raise UnknownKey(f"The options of dataset {opt.get('name', '')!r} lack {key!r}. Add it.{hint}")
    return opt[key]
