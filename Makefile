PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test check format bench

setup: .venv/installed

# The schemas are copied on install, so a change to them installs again.
.venv/installed: pyproject.toml requirements-dev.txt $(wildcard schemas/*.avsc)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -r requirements-dev.txt -e .
	touch $@

demo: setup
	$(BIN)/python examples/orders/demo.py

test: setup
	$(BIN)/pytest

check: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: setup
	$(BIN)/ruff check --fix
	$(BIN)/ruff format

bench: setup
	$(BIN)/python -m benchmarks
