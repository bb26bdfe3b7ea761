"""Opening the sources that a reading suggests, with the arguments that their errors ask for."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any, NamedTuple

from mixfeed import sources
from mixfeed._base.errors import SourceError, remedy_of, some
from mixfeed._base.log import redirected
from mixfeed._cli.layouts.tree import Guess, Node


class Opened(NamedTuple):
    guess: Guess
    """With any argument that it turned out to need."""
    source: Any


def open_best(guesses: Iterable[Guess]) -> Opened:
    """The first that finds all its files, or else the one that finds most. Raises the first error if none opens."""
    errors = []
    partial = []
    for guess in guesses:
        try:
            opened = _open(guess)
        except SourceError as error:
            errors.append(error)
            continue
        if "missing" not in opened.guess:
            return opened
        partial.append(opened)
    if not partial:
        raise errors[0]
    return max(partial, key=lambda opened: len(opened.source))


def _open(guess: Guess) -> Opened:
    arguments = {key: _plain(value) for key, value in guess.items()}
    source_class = getattr(sources, arguments.pop("type"))
    try:
        with redirected(lambda warning: None):  # many guesses are opened, and init reports the chosen one's notes
            source = source_class(**arguments)
            source._prepare_to_load()
    except SourceError as error:
        mended = guess | {key: value for key, value in remedy_of(error).items() if value is not None}
        if mended == guess:
            raise
        return _open(mended)
    remedy = source._remedy()
    columns = source._index.facts.get("unread_columns")
    if columns:
        raise SourceError(
            f"{source._title} has the columns {some(columns)}, and it is not clear which hold its labels. Write the "
            "source yourself, with label=: {type: Table, path: ..., label: ...}."
        )
    return Opened(guess, source) if guess | remedy == guess else _open(guess | remedy)


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return os.fspath(value) if isinstance(value, Node) else value
