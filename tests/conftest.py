import os

# Before torch is imported. Its idle threads would spin, on a core that another test needs.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

import pytest
from hypothesis import HealthCheck, settings
from support import DATA, write_coco, write_folder, write_shards

from mixfeed._base.log import _log_once

settings.register_profile(
    "quick", derandomize=True, max_examples=40, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"


@pytest.fixture(autouse=True, scope="session")
def _own_cache_folder(tmp_path_factory):
    os.environ["MIXFEED_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def data():
    if not DATA.is_dir():
        pytest.skip(f"the real datasets are not at {DATA}")
    return DATA


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """An image folder of 24 JPEGs of mixed sizes in 3 classes. Tests must not change it."""
    return write_folder(tmp_path_factory.mktemp("photos"), 24)


@pytest.fixture(scope="session")
def shards(photos, tmp_path_factory):
    """``photos`` as 3 tar shards. Tests must not change them."""
    return write_shards(photos, tmp_path_factory.mktemp("shards"))


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A COCO file of 12 images with boxes, polygons and keypoints. Tests must not change it."""
    return write_coco(tmp_path_factory.mktemp("scenes"), 12)


@pytest.fixture(autouse=True)
def _warnings_are_new():
    _log_once.cache_clear()
