"""Feed PyTorch vision training from several datasets at once: exact ratios, exact resume, fast on a CPU."""

import sys as _sys

import lazy_loader as _lazy_loader

if _sys.platform == "win32":
    raise ImportError("Windows is not supported by mixfeed. Run it under WSL, or on Linux.")

__version__ = "0.2.0"

# Importing torch takes seconds, which `mixfeed --help` should not have to wait for. The names are listed in
# __init__.pyi, where type checkers see them too.
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
__all__.remove("compat")  # it has no names of its own: each of its modules is imported by name
