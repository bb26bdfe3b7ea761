"""Time one contender, in a process of its own, and print one line of JSON.

    python benchmarks/measure.py ours.classification DATA [--workers 2] [--seconds 4] [--busy SECONDS]

A contender is a function of the data folder and the worker count. It returns an endless iterable of image tensors.
"""

import argparse
import importlib
import json
import os
import signal
import time
from pathlib import Path

WARM_UP_SECONDS = 1.0
BUSY_WARM_UP_SECONDS = 4.0


def spin(seconds):
    """Hold the GIL, as a training loop's own Python does."""
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def rate(batches, seconds, group, busy=0.0):
    """Images per second. Workers deliver in turns, so batches are counted in whole groups."""
    start = time.perf_counter()
    images = 0
    while time.perf_counter() - start < seconds:
        for _ in range(group):
            images += len(next(batches))
            spin(busy)
    return images / (time.perf_counter() - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("contender")
    parser.add_argument("data", type=Path)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=4.0)
    parser.add_argument("--busy", type=float, default=0.0, help="seconds of pure Python after each batch")
    options = parser.parse_args()
    os.setpgid(0, 0)
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

    module, _, name = options.contender.partition(".")
    contender = getattr(importlib.import_module(module), name)
    start = time.perf_counter()
    batches = iter(contender(options.data, options.workers))
    first = next(batches)
    result = {"first_batch_seconds": time.perf_counter() - start, "output": f"{tuple(first.shape)} {first.dtype}"}
    del first
    # A backlog that built up during warm-up would be counted as speed, so warm-up ends on the same kind of boundary.
    group = max(1, options.workers)
    rate(batches, BUSY_WARM_UP_SECONDS if options.busy else WARM_UP_SECONDS, group, options.busy)
    result["rate"] = rate(batches, options.seconds, group, options.busy)
    print(json.dumps(result), flush=True)
    os.killpg(0, signal.SIGKILL)  # some loaders take long to wind down


if __name__ == "__main__":
    main()
