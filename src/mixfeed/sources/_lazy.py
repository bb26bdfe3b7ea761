"""What sources need to load samples, imported at first use: opening one needs neither torch nor Numba."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mixfeed._pixels.decode.picture import EncodedPicture
    from mixfeed._sample.adopt import fits
    from mixfeed._sample.draft import NO_LABEL, Draft
    from mixfeed._sample.mask import Mask
    from mixfeed._sample.objects import Objects, mirror_order
    from mixfeed._sample.render import realise

__all__ = ["NO_LABEL", "Draft", "EncodedPicture", "Mask", "Objects", "fits", "mirror_order", "realise"]

_HOMES = {
    "NO_LABEL": "_sample.draft",
    "Draft": "_sample.draft",
    "EncodedPicture": "_pixels.decode.picture",
    "Mask": "_sample.mask",
    "Objects": "_sample.objects",
    "fits": "_sample.adopt",
    "mirror_order": "_sample.objects",
    "realise": "_sample.render",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(name)
    globals()[name] = value = getattr(importlib.import_module(f"mixfeed.{_HOMES[name]}"), name)
    return value
