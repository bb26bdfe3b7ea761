"""What all steps of a chain have in common, and the checks on their arguments."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mixfeed._base.keys import Generator
    from mixfeed._sample.draft import Draft


class Transform:
    """Draws its parameters from the generator and a size, never from pixels, and adds its work to a draft."""

    _needs_levels = True
    """Whether the image must still be uint8."""
    _makes_float = False

    def _run(self, draft: Draft, generator: Generator) -> Draft:
        if draft.from_user:
            draft.take_over()
        self._apply(draft, generator)
        return draft

    def _apply(self, draft: Draft, generator: Generator) -> None:
        raise NotImplementedError

    def __repr__(self) -> str:
        names = inspect.signature(type(self)).parameters
        return f"{type(self).__name__}({', '.join(f'{n}={getattr(self, n)!r}' for n in names if hasattr(self, n))})"
