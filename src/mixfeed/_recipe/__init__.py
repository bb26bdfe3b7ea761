"""Loaders from recipe files."""
