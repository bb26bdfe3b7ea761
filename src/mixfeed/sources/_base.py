"""What a loader asks of any source."""

from __future__ import annotations

from typing import Any


class Source:
    """Samples by number. A loader wraps anything else in ``Dataset``, so it knows only this."""

    _title: str
    """Names the source in messages."""

    def __len__(self) -> int:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<{self._title}, {len(self):,} samples>"

    @property
    def _identity(self) -> str:
        """Changes when the samples or their order do. Saved states hold it."""
        raise NotImplementedError

    def _record(self, row: int) -> Any:
        raise NotImplementedError

    def _column(self, name: str) -> Any:
        """``"sizes"``, as (n, 2) heights and widths, or ``"labels"``, as ``Labels``. None if it is not known."""
        raise NotImplementedError

    def _id(self, row: int) -> Any:
        raise NotImplementedError

    def _file(self, row: int) -> str | None:
        """The file of a sample's image, for messages."""
        raise NotImplementedError
