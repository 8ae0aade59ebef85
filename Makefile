# Each target does its own set-up.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# An editable install copies these, so it is made again when they change.
COPIED := pyproject.toml site/colloq_gpu.pth $(shell find jupyter_ext/etc jupyter_ext/labextension -type f)

.PHONY: demo test quick lint bench

demo: $(VENV)/.runs
	$(BIN)/colloq-gpu demo

test: $(VENV)/.tests
	$(BIN)/pytest -n 3

quick: $(VENV)/.tests
	$(BIN)/pytest -m "not slow"

lint: $(VENV)/.tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.tests
	$(BIN)/python -m benchmarks

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runs: $(COPIED) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.tests: $(COPIED) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[all,test]"
	touch $@ $(VENV)/.runs
