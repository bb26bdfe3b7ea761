"""iBOT's block masks."""

from __future__ import annotations

import math
import random

import numpy as np

from mixfeed import MixfeedError
from mixfeed._base.arguments import check_int, check_number, check_positive

_ATTEMPTS = 10


class MaskingGenerator:
    """Masks an exact number of a grid's cells, in rectangles as far as they fit.

    It draws from ``random``, which a ``Loader`` seeds for each call of its ``collate_fn``.

    Args:
        input_size: The grid's side, or its height and width, in patches.
        num_masking_patches: The default of ``max_num_patches``.
        min_num_patches: A rectangle's least area.
        max_num_patches: The most cells that one rectangle may add. Without either limit, half of the grid.
        min_aspect: A rectangle's least height / width.
        max_aspect: Its greatest; by default 1 / ``min_aspect``.

    Example:
        ``MaskingGenerator(14)(40)`` is a bool ``(14, 14)`` array with 40 cells set.
    """

    def __init__(
        self,
        input_size: int | tuple[int, int],
        num_masking_patches: int | None = None,
        min_num_patches: int = 4,
        max_num_patches: float | None = None,
        min_aspect: float = 0.3,
        max_aspect: float | None = None,
    ) -> None:
        sides = input_size if isinstance(input_size, (tuple, list)) else (input_size, input_size)
        if len(sides) != 2:
            raise MixfeedError(f"input_size must be a side, or a height and a width, not {input_size!r}.")
        self.height, self.width = (check_int("input_size", side, least=1) for side in sides)
        self.num_patches = self.height * self.width
        self.min_num_patches = check_number("min_num_patches", min_num_patches, least=0)
        most = max_num_patches or num_masking_patches or self.num_patches / 2
        self.max_num_patches = check_positive("max_num_patches", most)
        self._least_log_aspect = math.log(check_positive("min_aspect", min_aspect))
        if max_aspect is None:
            self._most_log_aspect = -self._least_log_aspect
        else:
            self._most_log_aspect = math.log(check_positive("max_aspect", max_aspect))

    def get_shape(self) -> tuple[int, int]:
        """The grid's height and width, in patches."""
        return self.height, self.width

    def __call__(self, num_masking_patches: int = 0) -> np.ndarray:
        """A bool ``(height, width)`` array with that many cells set."""
        remaining = check_int("num_masking_patches", num_masking_patches, least=0, most=self.num_patches)
        mask = np.zeros(self.get_shape(), bool)
        while remaining:
            added = self._add_rectangle(mask, min(remaining, self.max_num_patches))
            if not added:
                break
            remaining -= added
        mask.flat[random.sample(np.flatnonzero(~mask).tolist(), remaining)] = True
        return mask

    def _add_rectangle(self, mask: np.ndarray, limit: float) -> int:
        """Mask a rectangle that adds from 1 to ``limit`` cells, and say how many; 0 if none is found."""
        for _ in range(_ATTEMPTS):
            area = random.uniform(self.min_num_patches, limit)
            aspect = math.exp(random.uniform(self._least_log_aspect, self._most_log_aspect))
            height = round(math.sqrt(area * aspect))
            width = round(math.sqrt(area / aspect))
            if height >= self.height or width >= self.width:
                continue
            top = random.randint(0, self.height - height)
            left = random.randint(0, self.width - width)
            block = mask[top : top + height, left : left + width]
            added = block.size - int(block.sum())
            if 0 < added <= limit:
                block[:] = True
                return added
        return 0
