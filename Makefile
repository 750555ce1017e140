# Each target sets up .venv first. To use an environment that you have: make test PYTHON=python
VENV := .venv
PYTHON ?= $(VENV)/bin/python
READY := $(if $(filter $(VENV)/bin/python,$(PYTHON)),$(VENV)/installed)
ARGS ?= --method late_stopping

.PHONY: install run test lint check slow speed gpu

install: $(READY)

$(VENV)/installed: pyproject.toml constraints.txt
	python3 -m venv $(VENV)
	$(PYTHON) -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

run: $(READY)
	$(PYTHON) -m oodbench run $(ARGS)

test: $(READY)
	$(PYTHON) -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: $(READY)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	$(PYTHON) -c "from importlinter.cli import lint_imports_command; lint_imports_command()"

check: $(READY)
	$(PYTHON) -m pytest benchmarks $(RETRAIN)

slow: $(READY)
	$(PYTHON) -m pytest -m slow

speed: $(READY)
	$(PYTHON) -m pytest benchmarks -m "speed and not gpu"

gpu: $(READY)
	$(PYTHON) -m pytest tests benchmarks -m gpu -rs
