PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --no-compile
ON_CARD := $(patsubst %,tests/test_%.py,on_card against_naive whole_methods own_tasks user_models random_models)

# Modules are compiled at their first import. Without that cache, each process would compile PyTorch anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test types pytest bench gpu-check findings

demo: .venv/installed
	$(BIN)/dflsim run quickstart

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(MAKE) --no-print-directory --jobs 2 types pytest

types: .venv/installed
	$(BIN)/mypy

pytest: .venv/installed
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

bench: .venv/installed
	$(BIN)/python -m benchmarks.bench
	$(BIN)/python -m benchmarks.radio
	$(BIN)/python -m benchmarks.ages

gpu-check: .venv/installed
	DFLSIM_TEST_DEVICE=cuda $(BIN)/pytest -n auto --maxprocesses 8 $(ON_CARD)
	$(BIN)/python -m benchmarks.gpu_check

findings: .venv/installed
	$(BIN)/python -m benchmarks.findings

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(INSTALL) --quiet --editable ".[dev]"
	touch $@
