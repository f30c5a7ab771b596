PYTHON ?= python3
BIN := .venv/bin
PEERS ?= .venv-peers
GPU_PEERS ?= .venv-gpu-peers
EXTRAS := mpi,onnx
PYTEST := PYTHONWARNDEFAULTENCODING=1 $(BIN)/pytest -q -n auto --dist worksteal
# The tests start hundreds of processes, and without bytecode each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-slow test-all test-windows test-arm lint docs lock bench bench-tables bench-finetune gpu-check

run: .venv/.installed  ## Train the digits example
	$(BIN)/trainer run configs/digits.yaml

test: .venv/.installed-dev  ## The quick tests
	$(PYTEST) -m "not slow and not gpu"

test-slow: .venv/.installed-dev  ## The tests that take long or need other tools
	$(PYTEST) -m "slow or gpu" -rs

test-all: test test-slow

test-windows:  ## The reference cases and chosen tests, under Wine
	.ci/windows $(ARGS)

test-arm:  ## The reference cases and chosen tests, on AArch64 under qemu
	.ci/arm $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/lint-imports

docs: .venv/.installed  ## Write the config reference from the schema
	$(BIN)/trainer schema --markdown > docs/config.md

lock: .venv/.installed-dev  ## Pin the dependencies anew
	$(BIN)/pip install -q uv
	$(BIN)/uv pip compile -q pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate -o requirements.lock

bench: .venv/.installed $(PEERS)/.installed  ## Race PyTorch and JAX; needs an idle machine
	PATH="$(CURDIR)/$(BIN):$$PATH" $(PEERS)/bin/python benchmarks/race.py $(ARGS)

bench-tables: .venv/.installed $(PEERS)/.installed  ## Race CatBoost and LightGBM; needs an idle machine
	PATH="$(CURDIR)/$(BIN):$$PATH" $(PEERS)/bin/python benchmarks/tables.py $(ARGS)

bench-finetune: .venv/.installed-dev $(PEERS)/.installed  ## Race transformers; needs an idle machine
	PATH="$(CURDIR)/$(BIN):$$PATH" $(PEERS)/bin/python benchmarks/finetune.py $(ARGS)

gpu-check: .venv/.installed-dev .venv/.installed-cuda $(GPU_PEERS)/.installed  ## Test and race on a GPU
	$(BIN)/python -c 'from lockgrad.backends.cuda import require_gpu; require_gpu(0)'
	$(BIN)/pytest -q -n 4 -m gpu -rs
	PATH="$(CURDIR)/$(BIN):$$PATH" $(GPU_PEERS)/bin/python benchmarks/race_gpu.py $(ARGS)

$(BIN)/python:
	$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("lockgrad needs Python 3.11 or later")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml requirements.lock | $(BIN)/python
	$(BIN)/pip install -q --disable-pip-version-check -c requirements.lock -e ".[$(EXTRAS)]"
	touch $@

.venv/.installed-dev: pyproject.toml requirements.lock | $(BIN)/python
	$(BIN)/pip install -q --disable-pip-version-check -c requirements.lock -e ".[$(EXTRAS),dev]"
	touch $@ .venv/.installed

.venv/.installed-cuda: .venv/.installed-dev
	$(BIN)/pip install -q --disable-pip-version-check -c requirements.lock -e ".[cuda]"
	touch $@

$(GPU_PEERS)/.installed:
	$(PYTHON) -m venv $(GPU_PEERS)
	$(GPU_PEERS)/bin/pip install -q --disable-pip-version-check numpy pyyaml torch
	touch $@

$(PEERS)/.installed: benchmarks/requirements.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install -q --disable-pip-version-check -r $<
	touch $@
