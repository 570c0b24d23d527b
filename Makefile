PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# The tests start hundreds of processes, each of which would compile our source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test integration lint

# It has a database of its own, so that synthetic nights never mix with a user's results.
DEMO := build/demo.db

demo: $(VENV)/.installed
	@mkdir -p build && rm -f $(DEMO)*
	@$(BIN)/python benchmarks/synthetic_history.py $(DEMO) --cases 8 --nights 90 --until-yesterday >/dev/null
	@$(BIN)/fusewatch run --zoo quick --fail-on never --db $(DEMO)
	@echo
	@echo "That run was measured, and is the first under Runs. The nights and alerts beside it are synthetic."
	@$(BIN)/fusewatch serve --db $(DEMO)

test: $(VENV)/.installed
	$(BIN)/pytest -q -n 2 --dist worksteal -m "not integration"

integration: $(VENV)/.installed
	$(BIN)/pytest -q -n 2 --dist worksteal -m integration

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
