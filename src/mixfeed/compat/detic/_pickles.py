"""Reading a pickle of arrays and plain values, without running any code that it names."""

from __future__ import annotations

import pickle
import sys
from typing import IO, Any

_NUMPY_CORE = {"multiarray._reconstruct", "multiarray.scalar", "numeric._frombuffer"}
_ALLOWED = {
    *(f"numpy.{core}.{name}" for core in ("core", "_core") for name in _NUMPY_CORE),
    "numpy.dtype",
    "numpy.ndarray",
    "collections.OrderedDict",
}


def load_plain(stream: IO[bytes]) -> Any:
    """Raises ``UnpicklingError`` for any other class or function."""
    return _Unpickler(stream, encoding="latin1").load()  # Detectron's first release wrote with Python 2


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        path = f"{module}.{name}"
        if path in _ALLOWED:
            return super().find_class(module, name)
        if path in ("_codecs.encode", "__builtin__.bytes"):  # how protocols up to 2 spell bytes
            return _as_bytes
        if path == "detectron2.structures.boxes.BoxMode":
            return getattr(sys.modules.get(module), name, int)
        raise pickle.UnpicklingError(f"it names {path}, but only NumPy's arrays and plain values are read")


def _as_bytes(text: str = "", encoding: str = "latin1") -> bytes:
    return text.encode("latin1")
