"""How large a recipe may be. Beyond these, reading one could exhaust the memory or the stack."""

MAX_BYTES = 2**20
MAX_DEPTH = 64
MAX_VALUES = 10**6
"""Counted with every YAML alias expanded."""
