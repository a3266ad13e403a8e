PYTHON ?= python3
BIN := .venv/bin
export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test lint bench

demo: .venv/edge
	$(BIN)/csac-gateway demo

test: .venv/dev
	$(BIN)/pytest --numprocesses 3 --dist worksteal

bench: .venv/dev
	$(BIN)/python -m benchmarks.forwarding
	$(BIN)/python -m benchmarks.timing
	$(BIN)/python -m benchmarks.calls

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/edge: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[train,dev]'
	touch $@ .venv/edge
