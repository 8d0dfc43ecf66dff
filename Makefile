PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
# Every worker imports torch and jax, which takes several times as long without their bytecode.
unexport PYTHONDONTWRITEBYTECODE
# PyPI's torch for Linux is the CUDA build, of 5.5 GB. `make TORCH=cpu` takes the small one.
TORCH ?= $(if $(GITHUB_ACTIONS),cpu)
ifeq ($(TORCH),cpu)
export PIP_EXTRA_INDEX_URL ?= https://download.pytorch.org/whl/cpu
endif
# The explorer's suite needs Node.js, which a machine with only Python lacks.
SKIP := $(if $(shell command -v node),,--skip explorer)

.PHONY: check test lint reference selftest wheel

check: $(READY)
	$(BIN)/fidelity check $(SKIP) $(ARGS)

test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: $(READY)
	$(BIN)/python ci/reference.py > docs/reference.md

selftest: $(READY)
	$(BIN)/fidelity selftest $(ARGS)

wheel: $(READY)
	ci/wheel.sh

$(READY): pyproject.toml ci/constraints.txt
	$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint ci/constraints.txt --editable '.[dev]'
	@# Its neurons need only torch and loguru, not the torchvision and torchaudio that it declares.
	$(BIN)/pip install --quiet --no-compile --constraint ci/constraints.txt --no-deps spikingjelly
	touch $@
