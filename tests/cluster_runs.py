"""Runs that ``test_clusters`` starts in a network namespace with nothing but loopback."""

import json
import os
import signal
import sys
import tempfile
from pathlib import Path

import pytest
import torch
from support import plain, rows, take

import mixfeed as mf
from mixfeed import transforms as T


def make_loader(shards, scenes=None, **options):
    parts = {"shards": mf.Part(mf.sources.Tar(shards), weight=2)}
    if scenes:
        padded = [T.RandomScale((0.5, 1)), T.Normalize(dtype="bfloat16")]
        parts["scenes"] = mf.Part(mf.sources.Coco(scenes, masks=True), weight=1, transform=padded)
    return mf.Loader(parts, global_batch_size=8, transform=[T.RandomResizedCrop(16), T.Normalize()], **options)


class Whereabouts:
    """Tells which node and process loads it. Sample 5 is a bug, and sample 6 kills its worker."""

    def __len__(self):
        return 8

    def __getitem__(self, index):
        import ray

        if index == 6:
            os._exit(1)
        return {"node": ray.get_runtime_context().get_node_id(), "pid": os.getpid(), "share": 1 / (index - 5)}


def whereabouts(samples, **options):
    part = mf.Part(Whereabouts(), sample_weights=[index in samples for index in range(8)])
    return mf.Loader(part, global_batch_size=1, executor="ray", **options)


def two_ray_nodes(shards, scenes):
    import ray
    from ray.cluster_utils import Cluster

    with make_loader(shards, scenes, executor="threads") as loader:
        wanted = plain(take(loader, 60))
    small = {"object_store_memory": 100 << 20, "node_ip_address": "127.0.0.1"}
    alert = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500, "health_check_failure_threshold": 6}
    cluster = Cluster(
        True, head_node_args={"num_cpus": 1, "include_dashboard": False, "_system_config": alert, **small}
    )
    try:
        with tempfile.TemporaryDirectory() as own_cache:
            shared, os.environ["MIXFEED_CACHE_DIR"] = os.environ["MIXFEED_CACHE_DIR"], own_cache
            second = cluster.add_node(num_cpus=1, **small)
            os.environ.update(MIXFEED_CACHE_DIR=shared, RAY_ADDRESS=cluster.address)
            places = take(whereabouts(range(5), num_workers=4), 60)
            assert len({place["node"][0] for place in places}) == 2

            with make_loader(shards, scenes, executor="ray", num_workers=3) as loader:
                batches = take(loader, 15)
                os.kill(places[-1]["pid"].item(), signal.SIGKILL)
                batches += take(loader, 15)
                cluster.remove_node(second, allow_graceful=False)
                batches += take(loader, 30)
                assert plain(batches) == wanted and loader.stats()["executor"] == "ray"
                assert {place["node"][0] for place in take(whereabouts(range(5)), 10)} == {cluster.head_node.node_id}
                batches[0]["image"] += 1  # Ray's own memory is read-only
                loader.seek(7)
                assert plain(take(loader, 2)) == wanted[7:9]
            assert not os.listdir(own_cache)
    finally:
        ray.shutdown()
        cluster.shutdown()


def local_ray(shards, _):
    import ray

    from mixfeed._workers import ray as executor

    with make_loader(shards, executor="ray") as loader, make_loader(shards) as local:
        assert plain(take(loader, 4)) == plain(take(local, 4))
        job = loader._locate().job(0)
        _, buffers = ray.get(ray.remote(executor._load).remote([ray.put(loader._pipeline.task)], job, 60))
        assert max(map(len, buffers)) == 8 * 3 * 16 * 16, "images must cross the network as uint8"
    with pytest.raises(mf.SampleError, match=r"Sample 5 .*ZeroDivisionError"):
        take(whereabouts([5]), 1)
    executor._RETRIES = 0
    with pytest.raises(mf.MixfeedError, match="step 0 failed on Ray with WorkerCrashedError"):
        take(whereabouts([6], prefetch=0), 1)


def train(shards, out):
    """Ten steps of DDP, from the checkpoint if there is one."""
    torch.distributed.init_process_group("gloo")
    torch.manual_seed(0)
    model, loader = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(768, 3)), make_loader(shards)
    optimizer, checkpoint, seen = torch.optim.SGD(model.parameters(), 0.01), Path(out, "last.pt"), []
    if checkpoint.exists():
        saved = torch.load(checkpoint, weights_only=True)
        model.load_state_dict(saved["model"])
        loader.load_state_dict(saved["loader"])
    for batch in take(loader, 10):
        seen.append(rows(batch))
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(batch["image"].flatten(1)), batch["label"]).backward()
        optimizer.step()
    if (rank := torch.distributed.get_rank()) == 0:
        torch.save({"model": model.state_dict(), "loader": loader.state_dict()}, checkpoint)
    Path(out, f"{loader.step}-{rank}.json").write_text(json.dumps(seen))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
