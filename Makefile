PYTHON ?= python3
BIN := .venv/bin
RUN := $(PYTHON) run.py
WHEELS := manylinux_2_28_x86_64 manylinux_2_28_aarch64 win_amd64 macosx_12_0_arm64
KERNEL_TESTS ?= $(wildcard $(patsubst duckmine/kernels/%,tests/%,$(wildcard duckmine/kernels/[a-z]*))) tests/models

.PHONY: demo test test-slow test-kernels sweep lint bench reference wheels platforms

demo test:
	$(RUN) $@

test-slow:
	$(RUN) test -m slow

# With bounds checks, and with the branches for the other width of registers. That needs a cache of its own.
test-kernels:
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=.tmp/checked $(RUN) test -p other_vectors $(KERNEL_TESTS)

sweep:
	DUCKMINE_FULL_SWEEP=1 $(RUN) test tests/functions/test_sweep.py

lint:
	$(RUN) install test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench:
	$(RUN) install bench
	$(BIN)/pip install --quiet --no-deps pysubgroup  # it asks for numpy 1, and runs on 2
	$(BIN)/python -m benchmarks.page

reference:
	$(RUN) install
	$(BIN)/duckmine reference > docs/reference.md

wheels:
	$(RUN) install wheels
	rm -rf build dist
	for tag in $(WHEELS); do DUCKMINE_WHEEL=$$tag $(BIN)/python -m build --wheel --no-isolation || exit; done

platforms: wheels
	tests/platforms/emulate
