#!/usr/bin/env bash
# Cross-builds the core for aarch64, and runs its tests under qemu-user. Arguments go to pytest.
# `make test-arm` puts the tools on the path. Nothing is installed outside build/arm.
set -euo pipefail
cd "$(dirname "$0")/.."
arm=$PWD/build/arm
root=$arm/root

if ! command -v aarch64-linux-gnu-g++ >/dev/null || ! command -v qemu-aarch64 >/dev/null; then
  echo "First run: apt-get install g++-aarch64-linux-gnu qemu-user" >&2
  exit 1
fi

unpack_debian_s_python() {
  mkdir -p "$arm"/apt/{lists,archives}/partial "$root"
  local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "APT::Sandbox::User=$(id -un)"
    -o "Dir::State=$arm/apt" -o Dir::State::status=/dev/null -o "Dir::Cache=$arm/apt")
  "${apt[@]}" update
  "${apt[@]}" install --download-only --no-install-recommends python3 libpython3-dev libstdc++6
  for package in "$arm"/apt/archives/*.deb; do dpkg --extract "$package" "$root"; done
  [[ -e $root/lib ]] || ln -s usr/lib "$root/lib"
}

emulated_python() {
  cat <<END
#!/bin/sh
export PYTHONPATH="$arm/source:$arm/wheels"
exec qemu-aarch64 -L "$root" "$root/usr/bin/python3" "\$@"
END
}

if [[ ! -e $arm/ready ]]; then
  unpack_debian_s_python
  emulated_python >"$arm/python"
  chmod +x "$arm/python"
  pip install --quiet --upgrade --target "$arm/wheels" --only-binary :all: \
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
    --python-version "$("$arm/python" -c 'import platform; print(platform.python_version())')" \
    hypothesis lazy-loader nanobind numpy pillow pytest pytest-timeout
  touch "$arm/ready"
fi

mkdir -p "$arm/source/mixfeed/_core"
cp src/mixfeed/__init__.py{,i} "$arm/source/mixfeed"
cp src/mixfeed/_core/__init__.py "$arm/source/mixfeed/_core"
cmake -S . -B "$arm/core" -G Ninja -DCMAKE_BUILD_TYPE=Release -DCMAKE_COMPILE_WARNING_AS_ERROR=ON \
  -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
  -DCMAKE_CXX_FLAGS="-Wno-psabi -idirafter '$root/usr/include'" \
  -DCMAKE_LIBRARY_OUTPUT_DIRECTORY="$arm/source/mixfeed/_core" \
  -DPython_EXECUTABLE="$arm/python" -DPython_INCLUDE_DIR="$(echo "$root"/usr/include/python3.*)" >/dev/null
cmake --build "$arm/core"
"$arm/python" -m pytest --confcutdir tests/core tests/core "$@"
