PYTHON ?= python3
BIN := .venv/bin
# Python compiles what it imports, which is a fraction of what is installed.
INSTALL := $(BIN)/python -m pip install --no-compile --constraint constraints.txt
unexport PYTHONDONTWRITEBYTECODE
CORE_TESTS := tests/attention tests/common/test_config.py $(addprefix tests/regularizer/test_,same_update.py regularizer.py steering.py)

.PHONY: demo test test-fast lint lean test-lowest gpu-check

demo: .venv/installed
	$(BIN)/hier-peft demo

test: .venv/installed-for-tests
	$(MAKE) --jobs 2 --no-print-directory lint lean
	$(BIN)/pytest --numprocesses 2 --dist worksteal

test-fast: .venv/installed-for-tests
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m "not (lean or coq or ranks or downloads)"

lean: .venv/installed-for-tests
	$(BIN)/hier-peft install-lean

lint: .venv/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The core tests on the lowest versions that pyproject.toml allows. Not part of CI: this torch is gigabytes.
test-lowest:
	$(PYTHON) -m venv .venv-lowest
	.venv-lowest/bin/python -m pip install --constraint constraints-lowest.txt --editable . pytest
	.venv-lowest/bin/pytest $(CORE_TESTS)

# Installs nothing, since a GPU machine may have no network. It takes .venv if there is one, unless PYTHON is given.
gpu-check:
	$(or $(if $(filter file,$(origin PYTHON)),$(wildcard $(BIN)/python)),$(PYTHON)) -m benchmarks.gpu_check $(GPU_CHECK)

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed: make PYTHON=python3.11 …")'
	$(PYTHON) -m venv .venv
	$(INSTALL) torch
	$(INSTALL) --editable '.[plot]'
	touch $@

.venv/installed-for-tests: .venv/installed
	$(INSTALL) --editable '.[plot,qlora,deepspeed,lean,serve,mcp,dev]'
	touch $@
