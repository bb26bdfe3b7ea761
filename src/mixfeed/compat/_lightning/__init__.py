"""The callback that every Lightning ``Trainer`` gets through the entry points in pyproject.toml.

Lightning comes as two packages, each with a ``Callback`` class of its own, and a program may have only one of them.
"""
