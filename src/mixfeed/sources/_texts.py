"""Small text files that are read with their images. Each parser is a ``TextFile``'s."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

from mixfeed._base.errors import BadFile
from mixfeed._base.text import decode


@dataclass(frozen=True)
class Captions:
    encoding: str | None

    def __call__(self, data: bytes, file: str) -> list[str]:
        return [decode(data, file, self.encoding).strip()]


@dataclass(frozen=True)
class Json:
    encoding: str | None

    def __call__(self, data: bytes, file: str) -> Any:
        try:
            return json.loads(decode(data, file, self.encoding))
        except (ValueError, RecursionError) as error:
            raise BadFile(file, f"is not valid JSON ({error})") from error
