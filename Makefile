PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

export ORT_DISABLE_TELEMETRY := 1
export HF_HUB_DISABLE_TELEMETRY := 1
# Without this variable Mesa prints errors that mean nothing on a machine with no display.
export XDG_RUNTIME_DIR ?= $(abspath $(VENV))

.PHONY: demo test test-all conformance platforms fuzz bench models stub drivers

demo: $(VENV)/with-demo  ## classify a photograph on each backend
	@$(BIN)/python examples/classify.py

test: $(VENV)/with-test drivers  ## lint, types and the quick tests
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n auto --maxprocesses 8 -m 'not exhaustive' $(ARGS)

test-all: test conformance  ## those, and the exhaustive tests
	$(BIN)/pytest -n auto --maxprocesses 8 -m exhaustive $(ARGS)

# Its kernels are many and small, so Mesa's driver is quicker without its optimiser.
conformance: export GALLIVM_PERF := nopt
conformance: $(VENV)/with-test drivers  ## ONNX's node tests and WebNN's cases, on every backend
	$(BIN)/pytest -o addopts= -q -n auto --maxprocesses 8 tests/conformance $(ARGS)

platforms: $(VENV)/with-test  ## Windows and Arm under emulation, and other compilers; ARGS=--sample is quicker
	$(BIN)/python -m tests.platforms $(ARGS)

fuzz: $(VENV)/with-test drivers  ## damaged model files, random graphs and kernels; ARGS=--help lists the options
	$(BIN)/python -m tests.fuzz $(ARGS)

bench: $(VENV)/with-bench  ## compare with ONNX Runtime; ARGS=--help lists the options
	@$(BIN)/python -m bench $(ARGS)

models: $(VENV)/with-models drivers  ## real models against ONNX Runtime; installs PyTorch
	$(BIN)/pytest -o addopts= tests/exported $(ARGS)

stub: $(VENV)/with-test drivers  ## rewrite the type stubs and docs/operators.md after a change to an operator
	$(BIN)/python -m crosskern.tools.stub
	$(BIN)/python -m crosskern.tools.support > docs/operators.md

drivers: $(VENV)/with-test
	@sh .ci/drivers $(BIN)/python

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "crosskern needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/with-%: pyproject.toml | $(BIN)/pip
	@echo "Installing crosskern and what '$*' needs into $(VENV); this takes a minute."
	@$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --editable ".[$*]"
	@touch $@
