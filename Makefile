PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.13.0
BIN = $(VENV)/bin

.PHONY: demo test lint install

demo: install
	$(BIN)/mlipflow demo

test: install
	$(BIN)/pytest -n 2 --dist loadgroup

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p mlipflow

install: $(VENV)/installed

# A strict editable install links each file, so it is repeated when a folder gains or loses one.
$(VENV)/installed: pyproject.toml $(wildcard requirements/*) $(shell find src/mlipflow flows tasks deployments/sites -type d -not -name __pycache__)
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -c "import importlib.util as u; exit(not u.find_spec('torch'))" || $(BIN)/pip install "$(TORCH)"
	$(BIN)/pip install --quiet --editable ".[dev]" --config-settings editable_mode=strict
	touch $@
