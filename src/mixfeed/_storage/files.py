"""This room's front door: all that can be done with a path or a URL. Other rooms import it as ``storage``."""

from mixfeed._storage.concurrency import concurrently
from mixfeed._storage.metadata import Listing, Stamp, kind_of, scan, stamp
from mixfeed._storage.paths import beside, join, name_of, parent
from mixfeed._storage.reading import Extent, Read, is_permanent, open_file, read

__all__ = [
    "Extent",
    "Listing",
    "Read",
    "Stamp",
    "beside",
    "concurrently",
    "is_permanent",
    "join",
    "kind_of",
    "name_of",
    "open_file",
    "parent",
    "read",
    "scan",
    "stamp",
]
