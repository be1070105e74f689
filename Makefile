PYTHON ?= python3.15
BIN := .venv/bin

.PHONY: demo test bench

demo: .venv/installed
	$(BIN)/leastwise ols "employed ~ gnp + unemployed + armed_forces + year" examples/longley.csv

test: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q

# `make bench ONLY=ols` runs the cases whose names contain a word.
bench: .venv/installed-bench
	$(BIN)/python -m benchmarks $(ONLY)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@
