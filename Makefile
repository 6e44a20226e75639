PYTHON ?= python$(shell cat .python-version)
CORES ?= all
BIN := .venv/bin

.PHONY: run test test-slow test-slurm bench lint install

run: install
	$(BIN)/snakemake --cores $(CORES) --quiet rules --max-jobs-per-timespan 300/3s

test: install
	$(BIN)/pytest --numprocesses auto --maxprocesses 4

test-slow: install
	$(BIN)/pytest -m slow

test-slurm: install
	.ci/slurm $(BIN)/pytest --numprocesses 2 tests/workflow/test_slurm.py

bench: install
	$(BIN)/pip install --quiet --editable '.[bench]'
	$(BIN)/python -m benchmarks.peers $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/snakefmt --check Snakefile workflow
	$(BIN)/snakemake --lint
	$(BIN)/lint-imports

install: .venv/installed

.venv/installed: pyproject.toml .python-version
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
