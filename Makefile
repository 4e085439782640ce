PYTHON ?= python3
BIN := .venv/bin
SOURCE := eventlog projections sources executors migrations mandated
# Many tests wait for a server or a process, so one worker for each core would leave the cores idle.
WORKERS ?= $(shell echo $$((2 * $$(getconf _NPROCESSORS_ONLN))))

.PHONY: run test lint bench soak

run: .venv/installed
	@$(BIN)/python docs/sample/play.py

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses $(WORKERS) --dist worksteal $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-dev
	@$(BIN)/python -m compileall -q $(SOURCE)
	$(BIN)/python -m tests.benchmarks $(ARGS)

soak: .venv/installed-dev
	MANDATED_SEEDS=$(or $(SEEDS),10000) $(BIN)/pytest --numprocesses auto --timeout 0 tests/simulation

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("mandated needs Python 3.11 or newer; try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ .venv/installed
