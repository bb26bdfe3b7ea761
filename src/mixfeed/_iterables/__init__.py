"""Mixing and prefetching ready-made iterables of batches."""
