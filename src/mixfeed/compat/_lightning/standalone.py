"""The callback for the package ``pytorch_lightning``."""

from __future__ import annotations

from pytorch_lightning import Callback
from pytorch_lightning.utilities import CombinedLoader

from mixfeed.compat._lightning.hooks import Hooks


class MixfeedCallback(Hooks, Callback):
    combined_loader = CombinedLoader
