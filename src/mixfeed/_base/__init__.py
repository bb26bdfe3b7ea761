"""Errors, argument checks, keys, seeding, progress and memory: what every other room uses."""
