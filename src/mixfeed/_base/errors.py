"""The errors that mixfeed raises, and help in wording them."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Mapping
from types import MappingProxyType
from typing import Any, TypeVar

# One slash is enough, since a URL that went through ``Path`` has lost the other.
_USER_AND_PASSWORD = re.compile(r"(?<=\w:/)(/?)[^/\s]+@")
_QUERY = re.compile(r"""(https?:/[^\s?]+)\?\S*[^\s.,:;'")\]]""", re.IGNORECASE)


def without_credentials(text: str) -> str:
    """``text`` with each URL's ``user:password@`` and query taken out. Every error and warning goes through this."""
    return _QUERY.sub(r"\1", _USER_AND_PASSWORD.sub(r"\1", text))


class MixfeedError(Exception):
    """Base of every error that mixfeed raises. Raised itself for a bad argument."""

    __module__ = "mixfeed"

    _remedy: Mapping[str, Any] = MappingProxyType({})

    def __init__(self, *args: object) -> None:
        super().__init__(*(without_credentials(arg) if isinstance(arg, str) else arg for arg in args))


class RecipeError(MixfeedError):
    """A recipe cannot be read, or holds an unknown key, name or value."""

    __module__ = "mixfeed"


class SourceError(MixfeedError):
    """A dataset cannot be opened: a missing path, an empty folder, malformed annotations."""

    __module__ = "mixfeed"


class StateError(MixfeedError):
    """A saved state does not fit this loader."""

    __module__ = "mixfeed"


class SampleError(MixfeedError):
    """One sample could not be loaded. ``source``, ``index``, ``file`` and ``step`` say which, where known."""

    __module__ = "mixfeed"

    def __init__(
        self,
        message: str,
        source: str | None = None,
        index: int | None = None,
        file: str | None = None,
        step: int | None = None,
    ) -> None:
        super().__init__(message)
        self.source = source
        self.index = index
        self.file = file and without_credentials(file)
        self.step = step


class BadFile(MixfeedError):
    """A file that will fail in the same way at every attempt: absent, damaged or not an image.

    Args:
        reason: What is wrong. In the message, it follows the file's name.
        advises_option: Whether the reason names an argument that would read the file, which then needs no mending.
    """

    owner: int | None = None
    """The row of its job that read the file, if that was a partner of the row that failed."""

    def __init__(self, file: str, reason: str, *, advises_option: bool = False) -> None:
        super().__init__(file, reason)
        self.file: str = self.args[0]
        self.reason: str = self.args[1]
        self.advises_option = advises_option

    def __str__(self) -> str:
        return f"{some([self.file])} {self.reason}"


_Error = TypeVar("_Error", bound=MixfeedError)


def with_remedy(error: _Error, **arguments: Any) -> _Error:
    """Record the arguments that the message advises, so that a program can follow the advice without reading it.

    The value None stands for one that only the user knows.

    Example:
        ``raise with_remedy(SourceError("... or pass missing='skip'."), missing="skip")``
    """
    error._remedy = arguments
    return error


def remedy_of(error: MixfeedError) -> dict[str, Any]:
    """The arguments that would mend the call that failed. Empty if there are none."""
    return dict(error._remedy)


def nearest(word: object, known: Collection[str]) -> str:
    """A sentence that suggests the known name closest to ``word``."""
    by_lower_case = {name.lower(): name for name in known}
    close = difflib.get_close_matches(str(word).lower(), by_lower_case, n=1, cutoff=0.5)
    return f"Did you mean {by_lower_case[close[0]]!r}?" if close else f"Choose from {some(sorted(known), 40)}."


def some(items: Collection[object], most: int = 5) -> str:
    """The first few of ``items``, for a message."""
    shown = ", ".join(str(item) for item, _ in zip(items, range(most))).replace("\n", "\\n")
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


_VERBS = ("become", "change", "count", "hold", "lack", "lie", "need", "repeat", "stay", "give")
_SINGULARS = {verb: f"{verb}s" for verb in _VERBS} | {
    "are": "is",
    "were": "was",
    "have": "has",
    "do": "does",
    "do not have": "does not have",
    "match": "matches",
    "cross": "crosses",
    "they": "it",
    "them": "it",
    "their": "its",
    "their numbers": "its number",
    "their images were": "its images were",
    "so each": "so it",
    "are backgrounds": "is a background",
    "are links": "is a link",
    "not images": "not an image",
    "not videos": "not a video",
    "not plain files": "not a plain file",
}
# The first alternative passes over verbs that have a subject of their own.
_AGREEING = re.compile(rf"\b(?:(?:whose \w+|images that|all) (?:are|were)|{'|'.join(sorted(_SINGULARS)[::-1])})\b")
_NOUN = re.compile(r"(?!of )(?P<before>(?:\w+ )??)(?P<noun>[a-z]+[a-rt-z]s)\b")
_IS_SINGULAR = re.compile(r"\S+ (?:was|does|gives) ")


def counted(count: Any, plural: str) -> str:
    """A number with the words that follow it, which are put in the singular after 1, as far as any colon.

    It knows only the words of mixfeed's own messages, so keep names from a user's data out of ``plural``.

    Example:
        ``counted(1, "files are unpaired")`` is "1 file is unpaired".
    """
    if count != 1 or _IS_SINGULAR.match(plural):
        return f"{count:,} {plural}"
    clause, colon, rest = plural.partition(":")
    subject = ""
    if found := _NOUN.match(clause):
        noun = re.sub(r"ies$", "ys", found["noun"])
        subject = found["before"] + re.sub(r"(?:(?<=ss)|(?<=x)|(?<=ch))es$|s$", "", noun)
        clause = clause[found.end() :]
    return f"1 {subject}{_AGREEING.sub(lambda word: _SINGULARS.get(word[0], word[0]), clause)}{colon}{rest}"
