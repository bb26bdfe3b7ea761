"""Errors that callers of the original can still catch by their built-in kind."""

from mixfeed._base.errors import MixfeedError, SourceError


class OptionError(MixfeedError, ValueError):
    """An option does not fit the others, or the records."""


class NotRegistered(SourceError, KeyError):
    """A name is not in the catalog."""

    __str__ = Exception.__str__  # KeyError's would put the message in quotes
