"""Errors that ``except`` clauses written for the originals still catch, by their built-in kind."""

from mixfeed import MixfeedError, SourceError


class OptionError(MixfeedError, ValueError):
    """An option does not fit the others, or the data."""


class UnknownKey(MixfeedError, KeyError):
    """An option is missing, or names something that is not known."""

    __str__ = Exception.__str__  # KeyError's would put the message in quotes


class NotRegistered(UnknownKey, SourceError):
    """A dataset's name is not in the catalog."""
