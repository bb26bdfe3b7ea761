"""Where in a recipe a value stands."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mixfeed._base.errors import RecipeError


@dataclass(frozen=True)
class Place:
    """A recipe's file and a way into it, such as ``train.parts.coco.transform[1]``."""

    file: Path
    keys: str = ""

    def key(self, name: str) -> Place:
        return Place(self.file, f"{self.keys}.{name}" if self.keys else name)

    def item(self, number: int) -> Place:
        return Place(self.file, f"{self.keys}[{number}]")

    def error(self, problem: str) -> RecipeError:
        """``problem`` reads on from the place's name."""
        return RecipeError(f"{self.file}: {self.keys or 'the top level'} {problem}")


def as_mapping(value: Any, place: Place, contents: str) -> dict[str, Any]:
    """A copy of ``value`` with strings for keys: YAML reads a part named 2017 as a number."""
    if not isinstance(value, dict):
        may_hold_secrets = isinstance(value, list) or "://" in str(value)
        shown = f"a {type(value).__name__}" if may_hold_secrets else repr(str(value)[:80])
        raise place.error(f"must be a mapping of {contents}, not {shown}.")
    return {str(key): item for key, item in value.items()}
