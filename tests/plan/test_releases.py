"""What each release stored still opens, and goes on with the same samples and labels."""

import json
from pathlib import Path

import pytest
import released_runs

RELEASES = sorted((Path(__file__).parent.parent / "golden").glob("release-*.json"))


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_a_released_state_and_recipe_go_on_as_they_did(tmp_path, release):
    released_runs.write_datasets(tmp_path)
    recorded = json.loads(release.read_text())
    loaders = released_runs.loaders(tmp_path)
    for name, run in recorded.items():
        loaders[name].load_state_dict(run["state"])
        assert released_runs.next_batches(loaders[name]) == run["next"], name
