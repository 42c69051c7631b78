PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-slow lint benchmark

run: .venv/has-core
	$(BIN)/gossiplab run quickstart

test: .venv/has-test
	$(BIN)/python -m pytest -q -n auto --dist loadfile

test-slow: .venv/has-test .venv/has-cluster .venv/has-torch
	$(BIN)/python -m pytest -q -n auto -m slow

lint: .venv/has-lint .venv/has-cluster .venv/has-torch
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright --pythonpath $(BIN)/python

benchmark: .venv/has-benchmark
	$(BIN)/python benchmarks/run.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[$*]'
	touch $@
