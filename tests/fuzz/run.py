"""Run the fuzzer of each build, side by side. `make fuzz` builds them first.

A finding is saved in the build's folder, and a fuzzer that is given that file as its argument reproduces it.
"""

import argparse
import re
import shutil
import subprocess
import sys
from pathlib import Path

from seeds import write_seeds

BUILDS = ["portable", "avx2"]
LIMITS = ["-timeout=20", "-rss_limit_mb=3000", "-max_len=65536"]


def start(fuzzer, corpus, flags):
    with fuzzer.with_suffix(".log").open("w") as log:
        return subprocess.Popen([fuzzer, *LIMITS, *flags, f"-artifact_prefix={fuzzer}-", corpus], stderr=log)


def passes(fuzzer, process):
    status = process.wait()
    log = fuzzer.with_suffix(".log").read_text(errors="replace")
    if status:
        print(f"{fuzzer} failed:", *log.splitlines()[-80:], sep="\n")
        return False
    inputs, seconds = re.search(r"Done (\d+) runs in (\d+)", log).groups()
    compared = re.search(r"Compared .*", log).group()
    print(f"{fuzzer.name}: no finding in {int(inputs):,} inputs and {seconds} s. {compared}.")
    return " 0 " not in compared


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the fuzzers were built")
    parser.add_argument("--seconds", type=int, required=True)
    parser.add_argument("--runs", type=int, help="stop after so many inputs, which start afresh from a fixed seed")
    parser.add_argument("--only", choices=BUILDS)
    options = parser.parse_args()

    corpus = options.folder / "corpus"  # it grows from run to run
    flags = [f"-max_total_time={options.seconds}"]
    if options.runs:
        corpus = options.folder / "short-corpus"
        flags += [f"-runs={options.runs}", "-seed=1", "-reload=0"]
        shutil.rmtree(corpus, ignore_errors=True)
    fuzzers = [options.folder / build for build in BUILDS if options.only in (None, build)]
    processes = {}
    for fuzzer in filter(Path.exists, fuzzers):
        (inputs := corpus / fuzzer.name).mkdir(parents=True, exist_ok=True)
        write_seeds(inputs)
        processes[fuzzer] = start(fuzzer, inputs, flags)
    results = [passes(fuzzer, process) for fuzzer, process in processes.items()]
    sys.exit(0 if results and all(results) else 1)


if __name__ == "__main__":
    main()
