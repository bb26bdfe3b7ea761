"""Reading an options block, with errors that ``except`` clauses written for BasicSR still catch."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from mixfeed._base.errors import MixfeedError, SourceError


class BadValue(MixfeedError, ValueError):
    pass


class BadData(SourceError, ValueError):
    pass


class UnknownKey(MixfeedError, KeyError):
    __str__ = Exception.__str__  # KeyError's would put the message in quotes


def need(opt: Mapping[str, Any], key: str) -> Any:
    if opt.get(key) is None:
        hint = " BasicSR's parse_options copies it into each block." if key in ("phase", "scale") else ""
        raise UnknownKey(f"The options of dataset {opt.get('name', '')!r} lack {key!r}. Add it.{hint}")
    return opt[key]
