"""Answers to the mistakes that habits from PyTorch and torchvision lead to.

A class lists what to write instead in ``_answers``, by the name of the argument that it lacks. Recipes read the same
table.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Collection
from inspect import Parameter
from typing import Any, TypeVar

from mixfeed._base.errors import MixfeedError, counted, nearest

BY_POSITION = "*"
"""In ``_answers``, the key for too many positional arguments."""

_Class = TypeVar("_Class", bound=type)


class ArgumentError(MixfeedError, TypeError):
    """A call does not fit the signature, for which Python itself raises ``TypeError``."""


def answer_to(maker: object, name: str, known: Collection[str]) -> str:
    """What to write in place of an argument that ``maker`` does not take."""
    answers = getattr(maker, "_answers", {})
    return answers.get(name) or (nearest(name, known) if known else "It takes no arguments.")


def answers_mistakes(cls: _Class, passed_on: Collection[str] = ()) -> _Class:
    """Check each call of the class's own ``__init__``, whose signature stays. Its ``**`` takes ``passed_on``."""
    init = vars(cls)["__init__"]
    _, *parameters = inspect.signature(init).parameters.values()
    positional = [one.name for one in parameters if one.kind is Parameter.POSITIONAL_OR_KEYWORD]
    known = positional + [one.name for one in parameters if one.kind is Parameter.KEYWORD_ONLY]
    known += passed_on if any(one.kind is Parameter.VAR_KEYWORD for one in parameters) else ()

    @functools.wraps(init)
    def checked(self: Any, /, *arguments: Any, **keywords: Any) -> None:
        unknown = [name for name in keywords if name not in known]
        if unknown:
            name = next((name for name in unknown if name in self._answers), unknown[0])
            raise ArgumentError(f"{type(self).__name__} has no argument {name}=. {answer_to(self, name, known)}")
        if len(arguments) > len(positional):
            raise ArgumentError(
                f"{type(self).__name__} takes {counted(len(positional), 'arguments')} by position "
                f"({', '.join(positional)}), but got {len(arguments)}. {self._answers[BY_POSITION]}"
            )
        init(self, *arguments, **keywords)

    cls.__init__ = checked  # type: ignore[misc]
    return cls
