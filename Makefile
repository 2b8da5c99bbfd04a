PYTHON ?= python3
VENV := .venv
PEERS := .venv-peers
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet
LOCK := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate

.PHONY: run test lint benchmark constraints

run: $(VENV)/.service
	$(BIN)/chainrule serve $(ARGS)

# make test MARKS= runs the slow tests too.
MARKS ?= not slow
test: $(VENV)/.tests
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile -m '$(MARKS)' $(ARGS)

lint: $(VENV)/.tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# make benchmark TOPIC=serving
TOPIC ?= training
benchmark: $(VENV)/.tests $(PEERS)/.peers
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks.$(TOPIC) $(ARGS)

constraints: | $(BIN)/python
	$(BIN)/python -m pip install --quiet uv
	$(LOCK) pyproject.toml --output-file constraints.txt
	$(LOCK) --all-extras pyproject.toml --output-file tests/constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.service: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --constraint constraints.txt --editable .
	touch $@

# TensorFlow holds some of the service's packages back, so the tests have pins of their own.
$(VENV)/.tests: pyproject.toml constraints.txt tests/constraints.txt | $(BIN)/python
	$(INSTALL) --constraint tests/constraints.txt --editable '.[test,lint]'
	touch $@ $(VENV)/.service

$(PEERS)/.peers: benchmarks/requirements-peers.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/python -m pip install --quiet --requirement $<
	touch $@
