"""Real ranks, really killed."""

import json
import shutil

from support import ROOT, torchrun

SCRIPT = ROOT / "tests/scripts/train_design_example.py"


def steps(folder):
    return {int(file.stem): json.loads(file.read_text()) for file in folder.glob("*.json")}


def test_a_killed_run_resumes_bit_for_bit_on_other_ranks_and_workers(scenes, photos, tmp_path):
    for name in ("unbroken", "killed", "1", "4"):
        (tmp_path / name).mkdir()
    torchrun(2, SCRIPT, scenes, photos, tmp_path / "unbroken", 1, warm=False)
    unbroken = steps(tmp_path / "unbroken")
    assert len(unbroken) == 10
    assert {(step["source"], len(step["rows"])) for step in unbroken.values()} == {("coco", 16), ("imagenet", 64)}

    assert "SIGKILL" in torchrun(2, SCRIPT, scenes, photos, tmp_path / "killed", 2, 6, check=False).stderr
    for ranks, workers in ((1, 3), (4, 0)):
        shutil.copy(tmp_path / "killed/checkpoint.pt", tmp_path / str(ranks))
        torchrun(ranks, SCRIPT, scenes, photos, tmp_path / str(ranks), workers)
        assert steps(tmp_path / str(ranks)) == {step: unbroken[step] for step in range(4, 10)}
