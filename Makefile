PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -q -n auto --dist worksteal
BUILD := pyproject.toml setup.py duckmine/hosts/loader.c

.PHONY: demo test test-slow sweep lint bench reference

demo: .venv/installed
	$(BIN)/duckmine demo

test: .venv/installed-test
	$(PYTEST) -m 'not slow'

test-slow: .venv/installed-test
	$(PYTEST) -m slow

sweep: .venv/installed-test
	DUCKMINE_FULL_SWEEP=1 $(PYTEST) tests/functions/test_sweep.py

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/installed-bench
	$(BIN)/pip install --quiet --no-deps pysubgroup  # it asks for numpy 1, and runs on 2
	$(BIN)/python -m benchmarks

reference: .venv/installed
	$(BIN)/duckmine reference > docs/reference.md

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: $(BUILD) | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/installed-%: $(BUILD) | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[$*]'
	touch $@
