"""Test the declared floors on the oldest Python, and the latest releases on the newest. uv makes both environments."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
TESTS = [  # those that need only the extra `test`
    "tests/base",
    "tests/batch",
    "tests/cli/test_init_and_check.py",
    "tests/cli/test_cli.py",
    "tests/clips/test_video_files.py",
    "tests/clips/test_video_sources.py",
    "tests/core",
    "tests/index/test_index.py",
    "tests/iterables",
    "tests/loader/test_loader.py",
    "tests/decode/test_decoding.py",
    "tests/plan",
    "tests/recipe/test_recipes.py",
    "tests/sources/test_detection_formats.py",
    "tests/sources/test_paired.py",
    "tests/sources/test_unmeant_values.py",
    "tests/storage/test_zip.py",
]


def floors():
    return [
        f"{name}=={version}"
        for name, version in re.findall(r'"([\w-]+)>=([\d.]+)', (ROOT / "pyproject.toml").read_text())
    ]


def passes(name, python, constraints):
    uv = [sys.executable, "-m", "uv", "--quiet"]
    folder = ROOT / f".venv-{name}"
    subprocess.run([*uv, "venv", "--allow-existing", "--python", python, folder], check=True)
    pins = folder / "constraints.txt"
    pins.write_text("\n".join(constraints))
    pinned = ["--constraints", pins, "--build-constraints", pins]
    rebuilt = ["--reinstall-package", "mixfeed"]  # uv would not see that the sources have changed
    subprocess.run([*uv, "pip", "install", "--python", folder, *pinned, *rebuilt, ".[test]"], check=True, cwd=ROOT)
    return subprocess.run([folder / "bin/pytest", "--quiet", "--numprocesses", "2", *TESTS], cwd=ROOT).returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--oldest", required=True, help="a version of Python, or the path of one")
    parser.add_argument("--newest", required=True)
    parser.add_argument("--only", choices=["floors", "newest"])
    options = parser.parse_args()
    runs = {"floors": (options.oldest, floors()), "newest": (options.newest, [])}
    failed = [name for name, run in runs.items() if options.only in (None, name) and not passes(name, *run)]
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
