"""What the builders learn of each other's seeds through a real process group. One launch serves all the tests."""

import json
import sys
from itertools import islice
from pathlib import Path

import pytest
import torch.distributed as dist
from support import torchrun

from mixfeed.compat import basicsr, detic


def detection(seed):
    cfg = {"SEED": seed, "SOLVER": {"IMS_PER_BATCH": 4}, "DATALOADER": {"ASPECT_RATIO_GROUPING": False}}
    loader = detic.build_custom_train_loader(cfg, dataset=[{"image_id": i} for i in range(40)], mapper=None)
    drawn = [record["image_id"] for batch in islice(loader, 10) for record in batch]
    return {"drawn": drawn, "state": loader.state_dict()}


def epoch_of_basicsr(seed):
    options = {"phase": "train", "batch_size_per_gpu": 2, "num_worker_per_gpu": 0}
    return [int(row) for batch in basicsr.build_dataloader(range(40), options, dist=True, seed=seed) for row in batch]


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    torchrun(2, __file__, folder)
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]


def test_detics_ranks_share_one_fresh_seed_for_each_loader(ranks):
    for zero, one in zip(ranks[0]["fresh"], ranks[1]["fresh"], strict=True):
        assert sorted(zero["drawn"] + one["drawn"]) == list(range(40)) and zero["state"] == one["state"]
    assert ranks[0]["fresh"][0]["drawn"] != ranks[0]["fresh"][1]["drawn"]


def test_basicsrs_ranks_take_rank_zeros_seed(ranks):
    assert sorted(ranks[0]["own seeds"] + ranks[1]["own seeds"]) == list(range(40))
    assert all(rank["own seeds"] == rank["one seed"] for rank in ranks)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    found = {
        "fresh": [detection(-1), detection(-1)],
        "one seed": epoch_of_basicsr(5),
        "own seeds": epoch_of_basicsr(5 + dist.get_rank()),
    }
    Path(sys.argv[1], f"{dist.get_rank()}.json").write_text(json.dumps(found))
    dist.destroy_process_group()
