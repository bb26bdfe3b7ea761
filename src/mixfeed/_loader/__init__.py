"""Batches in order; devices, ranks and statistics."""
