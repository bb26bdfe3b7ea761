"""These tests need only the core, NumPy, Pillow and Hypothesis, so that they can run under an emulator too."""

import importlib

import pytest
from hypothesis import HealthCheck, settings

from mixfeed._core import portable

settings.register_profile(
    "quick", derandomize=True, max_examples=40, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session", params=["portable", "avx2"] if portable.can_run_avx2() else ["portable"])
def core(request):
    """Each build that this processor can run."""
    return importlib.import_module(f"mixfeed._core.{request.param}")
