"""Columnar indexes, listings, class lists and pairing."""
