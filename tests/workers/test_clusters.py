import json
from concurrent.futures import ThreadPoolExecutor

import cluster_runs
import pytest
import torch
from support import free_port, python, rows, take, torchrun, unshare, warm_python

import mixfeed as mf

RAY_ALONE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_memory_monitor_refresh_ms": "0",
}


@pytest.mark.parametrize("run", ["two_ray_nodes", "local_ray"])
def test_ray_gives_the_batches_that_threads_give(run, shards, scenes):
    only_loopback = unshare("--net", "ip link set lo up")
    python(cluster_runs.__file__, run, shards, scenes, inside=only_loopback, env=RAY_ALONE)


def test_ray_refuses_a_timeout(shards):
    with pytest.raises(mf.MixfeedError, match="timeout needs"):
        cluster_runs.make_loader(shards, executor="ray", timeout=5)


def test_two_torchrun_nodes_train_and_resume_as_one(shards, tmp_path):
    launch = ["-m", "torch.distributed.run", "--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", free_port()]

    rank = ["--no-python", *warm_python(), cluster_runs.__file__, "train", shards, tmp_path]

    def node(number):
        env = {
            "GLOO_SOCKET_IFNAME": "lo",
            "OMP_NUM_THREADS": "1",
            "MIXFEED_CACHE_DIR": str(tmp_path / f"cache{number}"),
        }
        python(*launch, "--node-rank", number, *rank, warm=True, env=env)

    with ThreadPoolExecutor() as pool:
        list(pool.map(node, range(2)))
    torchrun(1, cluster_runs.__file__, "train", shards, tmp_path)

    first, second, resumed = (json.loads((tmp_path / f"{name}.json").read_text()) for name in ("10-0", "10-1", "20-0"))
    unbroken = take(cluster_runs.make_loader(shards), 20)
    assert [a + b for a, b in zip(first, second)] + resumed == [*map(rows, unbroken)]

    torch.manual_seed(0)
    model = torch.nn.Linear(768, 3)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for batch in unbroken:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(batch["image"].flatten(1)), batch["label"]).backward()
        optimizer.step()
    assert torch.allclose(torch.load(tmp_path / "last.pt")["model"]["module.weight"], model.weight, atol=1e-5)
