"""What a transform is given beside its sample: random numbers, the step, and other samples."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mixfeed._base.arguments import check_int
from mixfeed._base.errors import MixfeedError
from mixfeed._base.keys import Generator, fold, named_key
from mixfeed._sample.sample import Sample


class Context:
    """The step that a draw belongs to. A loader's context has other samples too."""

    mate: Sample | None = None
    """The neighbouring row, as it stood before the step that mixes the two."""

    def __init__(self, seed: int, step: int) -> None:
        self.seed = seed
        self.step = step

    def count_classes(self) -> int | None:
        """The number of classes in the row's source, if that is known."""
        return None

    def partner(self, steps: Sequence[Any]) -> Sample:
        """Another sample of the same part, taken through these steps."""
        raise MixfeedError("This transform draws further samples, so it works only in a Loader.")


_NO_LOADER = Context(seed=0, step=0)


class Ahead(NamedTuple):
    """What awaits a sample. It decides how the fields that user code gives are read."""

    moves: bool
    """Whether geometry comes before any function does."""
    is_function: bool
    """Whether a function comes before any geometry does."""
    is_built_in: bool
    """Whether the very next step is one of mixfeed's."""


NOTHING_AHEAD = Ahead(moves=False, is_function=False, is_built_in=False)
JOINING_AHEAD = Ahead(moves=True, is_function=False, is_built_in=True)


class Draw(Generator):
    """The random numbers of one row's turn through a chain. They follow from the seed, the step and the row alone.

    ``uniform(low, high)``, ``below(count)`` and ``chance(p)`` give a float, an int from 0 and a bool.

    Example:
        ``if draw.chance(0.5): sample.flip_horizontally()``
    """

    __slots__ = ("ahead", "context", "done")

    def __init__(
        self, key: int, context: Context | None = None, done: list[Any] | None = None, ahead: Ahead = NOTHING_AHEAD
    ) -> None:
        super().__init__(key)
        self.context = context or _NO_LOADER
        self.done = done
        """The steps that the row has been through. They are noted only in a chain that draws partners."""
        self.ahead = ahead
        """What comes after the step that is running."""

    @property
    def step(self) -> int:
        """The step of the batch, from 0."""
        return self.context.step

    def branch(self) -> Draw:
        """A draw for a view, whose numbers do not depend on how many the other views take."""
        return Draw(self.bits(), self.context, None, self.ahead)

    def shared(self, purpose: str, every: int) -> Draw:
        """The draw that all rows on all ranks get for this purpose, and that changes only ``every`` so many steps."""
        key = named_key(self.context.seed, "step", purpose, self.context.step // every)
        return Draw(key, self.context, self.done, self.ahead)

    def partner(self) -> Sample:
        """Another sample of the same part, through the chain so far."""
        return self.context.partner(list(self.done or ()))

    def uniforms(self, count: int) -> np.ndarray:
        """So many numbers from 0 up to 1, for the price of one."""
        return (fold(self.bits(), np.arange(count, dtype=np.uint64)) >> 11) * 2.0**-53

    def below(self, count: int) -> int:
        """One of ``0 .. count - 1``."""
        if type(count) is not int or count < 1:
            count = check_int("The number of values to draw from", count, least=1)
        return (self._words or self._refill()).pop() % count

    def sign(self) -> int:
        return -1 if self.chance(0.5) else 1

    def between(self, low: int, high: int) -> int:
        """One of ``low .. high``, with both ends."""
        return low + self.below(high - low + 1)

    def weighted(self, weights: Sequence[float]) -> int:
        """The place of one weight, as likely as that weight makes it."""
        point = self.uniform(0, sum(weights))
        for place, weight in enumerate(weights):
            point -= weight
            if point < 0:
                return place
        return max(range(len(weights)), key=weights.__getitem__)  # only rounding error leads here

    def shuffled(self, count: int) -> list[int]:
        order = list(range(count))
        for place in range(count - 1):
            other = self.between(place, count - 1)
            order[place], order[other] = order[other], order[place]
        return order

    def normal(self) -> float:
        """By Box and Muller's method."""
        return math.sqrt(-2 * math.log(1 - self.uniform())) * math.cos(2 * math.pi * self.uniform())

    def beta(self, alpha: float) -> float:
        """From the symmetric beta distribution."""
        difference = self._log_gamma(alpha) - self._log_gamma(alpha)
        return 0.5 + 0.5 * math.tanh(difference / 2)

    def _log_gamma(self, shape: float) -> float:
        """By Marsaglia and Tsang's method. With a small shape, the variate itself would underflow."""
        d = shape + 1 - 1 / 3
        while True:
            x = self.normal()
            v = (1 + x / math.sqrt(9 * d)) ** 3
            if v > 0 and math.log(1 - self.uniform()) < x * x / 2 + d - d * v + d * math.log(v):
                return math.log(d * v) + math.log(1 - self.uniform()) / shape
