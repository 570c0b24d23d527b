PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# The tests start hundreds of processes, each of which would compile our source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test integration lint

demo: $(VENV)/.installed
	$(BIN)/fusewatch run --zoo quick --variants unfused,fused,fused-plus --fail-on never
	$(BIN)/fusewatch serve

test: $(VENV)/.installed
	$(BIN)/pytest -q -n 2 --dist worksteal -m "not integration"

integration: $(VENV)/.installed
	$(BIN)/pytest -q -m integration

lint: $(VENV)/.installed build/types/fusewatch
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=build/types $(BIN)/lint-imports --no-cache

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

# Static tools cannot follow the editable install's mapping of three folders onto one name.
build/types/fusewatch:
	mkdir -p $@
	ln -s ../../../app ../../../runner ../../../db $@/
