PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: serve test lint bench studies generated checked-kernels

serve: $(VENV)/compiled
	$(BIN)/fitd serve $(ARGS)

test: $(VENV)/has-test $(VENV)/compiled
	$(BIN)/pytest --numprocesses=2 --dist=loadfile $(ARGS)

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/has-bench $(VENV)/compiled
	$(BIN)/python -m benchmarks $(ARGS)

studies: $(VENV)/has-bench $(VENV)/compiled
	$(BIN)/python -m benchmarks.studies $(ARGS)

generated: $(VENV)/has-fitd
	$(BIN)/python -m fitd.http.openapi > openapi/openapi.json
	$(BIN)/python -m docs.make_tables

# The fuzz of shapes runs on these, and would otherwise compile them while it holds up the tests.
checked-kernels: $(VENV)/has-fitd
	NUMBA_BOUNDSCHECK=1 $(BIN)/python -c "import fitd.http.app"

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-fitd: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	$(BIN)/python -m compileall -q service
	@touch $@

# Importing the application compiles its kernels, so that the first start is quick.
$(VENV)/compiled: $(VENV)/has-fitd
	$(BIN)/python -c "import fitd.http.app"
	@touch $@

$(VENV)/has-%: $(VENV)/has-fitd
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[$*]"
	@touch $@
