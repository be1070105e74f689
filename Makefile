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
	$(BIN)/pytest -q -n 2 --dist loadfile

# `make bench ONLY=ols` runs the cases whose names contain a word.
bench: .venv/installed-bench $(if $(shell command -v python3.14),.venv-3.14/installed)
	$(BIN)/python -m benchmarks $(ONLY)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@

# For ikpls, which has no build for Python 3.15, and the peers that run beside it.
# Without it, the benchmarks say they are skipped.
.venv-3.14/installed: pyproject.toml
	python3.14 -m venv .venv-3.14
	.venv-3.14/bin/python -m pip install -q --group older-peers
	touch $@
