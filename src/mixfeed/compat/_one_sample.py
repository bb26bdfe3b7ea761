"""One sample of a built-in source through built-in transforms, for datasets that are indexed directly."""

from __future__ import annotations

from typing import Any

from mixfeed._errors import BadFile, SampleError
from mixfeed._keys import Dice
from mixfeed._sample.render import realise
from mixfeed.sources import _storage
from mixfeed.sources._base import Source
from mixfeed.transforms._chain import Chain


def load_one(source: Source, row: int, chain: Chain, key: int) -> dict[str, Any]:
    try:
        return realise(chain.run(source._draft(row, _storage.read), Dice(key)))
    except BadFile as error:
        message = f"Sample {row} of {source._title}: {error}. Mend or remove the file."
        raise SampleError(message, source._title, row, error.file) from error
