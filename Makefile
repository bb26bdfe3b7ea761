PYTHON ?= python3
VENV := .venv
PEERS ?= .venv-peers
BIN := $(VENV)/bin

OLDEST ?= 3.10
NEWEST ?= 3.14
WERROR ?= OFF
FUZZ_SECONDS ?= 60

CMAKE := MAKEFLAGS= PATH="$(abspath $(BIN)):$$PATH" cmake
CXX_FILES = $(shell find src tests -name '*.[ch]pp')
# pip only points at src/. The target `core` builds into it, and compiles again just what has changed.
INSTALL := $(BIN)/pip install --config-settings editable.mode=inplace --config-settings wheel.cmake=false --editable

.PHONY: demo test core fuzz test-arm lint format docs pictures bench gpu-check versions

demo: core
	$(BIN)/mixfeed demo

# Under PYTHONDONTWRITEBYTECODE, each process that a test starts would otherwise compile mixfeed again.
test: $(VENV)/.dev core
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest --numprocesses 2 --dist worksteal $(ARGS)

core: $(VENV)/.library
	@$(CMAKE) -S . -B build/core -G Ninja -DCMAKE_BUILD_TYPE=Release -DCMAKE_COMPILE_WARNING_AS_ERROR=$(WERROR) \
		-DPython_EXECUTABLE="$(abspath $(BIN))/python" -DCMAKE_LIBRARY_OUTPUT_DIRECTORY="$(CURDIR)/src/mixfeed/_core" >/dev/null
	@$(CMAKE) --build build/core

# Needs clang, its sanitizers and libjpeg-turbo's headers. ARGS='--runs 1000' stops early, and starts from a fixed seed.
fuzz: $(VENV)/.library
	@$(CMAKE) -S tests/fuzz -B build/fuzz -G Ninja -DCMAKE_COMPILE_WARNING_AS_ERROR=$(WERROR) >/dev/null
	@$(CMAKE) --build build/fuzz
	$(BIN)/python tests/fuzz/run.py build/fuzz --seconds $(FUZZ_SECONDS) $(ARGS)

# The core's tests on aarch64, under an emulator. Needs Debian, with g++-aarch64-linux-gnu and qemu-user.
test-arm: $(VENV)/.library
	PATH="$(abspath $(BIN)):$$PATH" scripts/test_arm.sh $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	$(BIN)/clang-format -i $(CXX_FILES)

docs: $(VENV)/.docs core
	$(BIN)/python scripts/build_docs.py

# Runs the gallery and the tutorials, and writes their pictures and outputs into docs/.
pictures: $(VENV)/.dev core
	$(BIN)/python scripts/gallery.py
	$(BIN)/python scripts/tutorials.py

# make bench DATA=folder measures on real photographs; the default is generated ones.
# ARGS='--only classification video' runs just those workloads.
bench: $(VENV)/.bench $(PEERS)/.installed core
	$(BIN)/python benchmarks/run.py --peers $(PEERS)/bin/python $(if $(DATA),--data $(DATA)) $(ARGS)

# Without a GPU, this runs a short form against a stand-in for CUDA's streams.
gpu-check: $(VENV)/.bench core
	$(BIN)/python scripts/gpu_check.py

# The tests that need no framework: on the oldest Python with every dependency at its floor, and on the newest.
versions: $(VENV)/.dev
	$(BIN)/python scripts/versions.py --oldest $(OLDEST) --newest $(NEWEST) $(ARGS)

# The pip that comes with Python can search for hours for versions of boto3 and s3fs that agree.
$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --upgrade pip

$(VENV)/.library: pyproject.toml | $(BIN)/python
	$(INSTALL) '.[toolchain]'
	touch $@

$(VENV)/.dev $(VENV)/.bench $(VENV)/.docs: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(INSTALL) '.[toolchain,$*]'
	touch $@ $(VENV)/.library $(if $(filter dev,$*),$(VENV)/.docs)

$(PEERS)/.installed: benchmarks/peers.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --requirement $<
	touch $@
