PYTHON ?= python$(file < .python-version)
BIN := .venv/bin
export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test lint bench test-lowest test-systemd test-arm

demo: .venv/edge
	$(BIN)/csac-gateway demo

test: .venv/dev
	$(BIN)/pytest --numprocesses 3 --dist worksteal

# These three are too slow for CI. Each script in tests/machines says what it needs.
test-lowest: .machines/lowest/ready
	NUMBA_CACHE_DIR=$(CURDIR)/.machines/lowest/kernels .machines/lowest/bin/pytest $(TESTS)

test-systemd:
	PYTHON=$(PYTHON) tests/machines/systemd.sh

test-arm:
	PYTHON=$(PYTHON) tests/machines/arm.sh $(or $(TESTS),tests/store tests/core tests/policy)

bench: .venv/dev
	$(BIN)/python -m benchmarks.forwarding
	$(BIN)/python -m benchmarks.timing
	$(BIN)/python -m benchmarks.calls

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip: .python-version
	@command -v $(PYTHON) > /dev/null || { echo "Install $(PYTHON), or name it with PYTHON=." \
	    "onnxruntime has no wheels for a later one." >&2; exit 1; }
	$(PYTHON) -m venv --clear .venv

.venv/edge: pyproject.toml $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev: pyproject.toml $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[train,dev]'
	touch $@ .venv/edge

# Turns each "name>=version" into a pin.
.machines/lowest/ready: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	sed -n '/^dependencies/,/^dev/p' pyproject.toml | grep -oE '[a-z-]+>=[0-9.]+' \
	    | sed 's/>=/==/' > $(@D)/pins.txt
	$(@D)/bin/pip install --quiet --no-compile --constraint $(@D)/pins.txt --editable '.[train,dev]'
	touch $@
