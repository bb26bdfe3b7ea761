"""This room's front door: all that can be done with a path or a URL. Other rooms import it as ``storage``."""

from mixfeed._storage.concurrency import concurrently
from mixfeed._storage.metadata import Listing, Stamp, files_in, is_versioned_in_listing, kind_of, scan, stamp
from mixfeed._storage.paths import beside, is_remote, join, name_of, parent
from mixfeed._storage.reading import Extent, file_at, file_in, is_permanent, open_file, read_start

__all__ = [
    "Extent",
    "Listing",
    "Stamp",
    "beside",
    "concurrently",
    "file_at",
    "file_in",
    "files_in",
    "is_permanent",
    "is_remote",
    "is_versioned_in_listing",
    "join",
    "kind_of",
    "name_of",
    "open_file",
    "parent",
    "read_start",
    "scan",
    "stamp",
]
