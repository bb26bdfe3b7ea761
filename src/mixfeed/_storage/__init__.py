"""Bytes from paths, URLs, archives and databases, and the disk cache. Knows nothing of images."""
