"""The callback for the package ``lightning.pytorch``."""

from __future__ import annotations

from lightning.pytorch import Callback
from lightning.pytorch.utilities import CombinedLoader

from mixfeed.compat._lightning.hooks import Hooks


class MixfeedCallback(Hooks, Callback):
    combined_loader = CombinedLoader
