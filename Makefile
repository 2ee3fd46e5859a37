PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: serve test lint bench studies generated

serve: $(VENV)/has-fitd
	$(BIN)/fitd serve $(ARGS)

test: $(VENV)/has-test
	$(BIN)/pytest --numprocesses=2 --dist=loadfile $(ARGS)

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/has-bench
	$(BIN)/python -m benchmarks $(ARGS)

studies: $(VENV)/has-bench
	$(BIN)/python -m benchmarks.studies $(ARGS)

generated: $(VENV)/has-fitd
	$(BIN)/python -m fitd.http.openapi > openapi/openapi.json
	$(BIN)/python -m docs.make_tables

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# Importing the application compiles its kernels, so that the first start is quick.
$(VENV)/has-fitd: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	$(BIN)/python -m compileall -q service
	$(BIN)/python -c "import fitd.http.app"
	@touch $@

$(VENV)/has-%: $(VENV)/has-fitd
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[$*]"
	@touch $@
