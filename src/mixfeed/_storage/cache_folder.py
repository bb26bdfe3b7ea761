"""Where indexes and downloads are kept."""

from __future__ import annotations

import os

import platformdirs


def cache_folder() -> str:
    """``MIXFEED_CACHE_DIR``, or else the user's cache folder, as an absolute path."""
    return os.path.abspath(os.environ.get("MIXFEED_CACHE_DIR") or platformdirs.user_cache_dir("mixfeed"))
