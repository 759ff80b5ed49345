PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
# A prefix for every command that starts Ray or MLflow, such as a network sandbox.
SANDBOX ?=

.PHONY: install lock demo test test-all test-faults test-long test-package test-oldest lint bench

install: .venv/.installed

.venv/.installed: pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '.[dev]'
	touch $@

# Writes the versions in .venv to the lock file: run it after an upgrade that passes the tests.
lock:
	$(BIN)/pip freeze --exclude-editable > requirements.lock

demo: install
	$(SANDBOX) $(BIN)/ace-ray run demo

test: install
	$(SANDBOX) $(BIN)/pytest --numprocesses 2 --dist loadfile

test-all: install
	$(SANDBOX) $(BIN)/pytest -m ''

test-faults: install
	$(SANDBOX) $(BIN)/pytest -m '' tests/faults

test-long: install
	$(SANDBOX) $(BIN)/pytest -m slow tests/sweeps tests/distributed tests/shipping/test_stages.py \
		tests/analysis/test_report.py tests/analysis/test_stats.py

test-package: install
	SANDBOX='$(SANDBOX)' PYTHON='$(PYTHON)' tests/package.sh

test-oldest:
	SANDBOX='$(SANDBOX)' PYTHON='$(PYTHON)' tests/oldest.sh

# DATA holds cifar10/ and ants-bees/ as class folders; see docs/benchmarks.md.
bench: install
	$(SANDBOX) $(BIN)/python -u -m benchmarks.speed $(DATA) $(ROWS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

-include tests/cluster/cluster.mk
