PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/.core
	$(BIN)/speechkit run -c tiny --work-dir demo

test: .venv/.test
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy src
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet -e .
	touch $@

.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet -e '.[$*]'
	touch $@
