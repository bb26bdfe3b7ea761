"""Where indexes and downloads are kept."""

from __future__ import annotations

import contextlib
import os

import platformdirs


def cache_folder() -> str:
    """``MIXFEED_CACHE_DIR``, or else the user's cache folder, as an absolute path.

    If it is absent, it is made for its owner alone, since indexes hold captions and downloads hold pictures.
    """
    folder = os.path.abspath(os.environ.get("MIXFEED_CACHE_DIR") or platformdirs.user_cache_dir("mixfeed"))
    with contextlib.suppress(OSError):  # whoever writes there tells of it
        os.makedirs(folder, mode=0o700, exist_ok=True)
    return folder
