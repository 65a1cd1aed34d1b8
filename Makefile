PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The dev set-up compiles no bytecode, so the tests' many processes must be able to keep theirs.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-pretrained lint wheel clean

# Encodes a few sentences, decodes them in a new process, and compares the two files.
demo: $(VENV)/.installed
	@mkdir -p runs/demo
	$(BIN)/sentspace encode examples/sentences.txt --output runs/demo/vectors.npz --strict
	$(BIN)/sentspace decode runs/demo/vectors.npz > runs/demo/decoded.txt
	@cat runs/demo/decoded.txt
	cmp examples/sentences.txt runs/demo/decoded.txt

# glibc otherwise maps and clears fresh pages for every large array: see docs/performance.md.
test test-slow: export MALLOC_MMAP_MAX_ = 0
test test-slow: export MALLOC_TRIM_THRESHOLD_ = 4000000000

# Most of these tests' time is compiling. The slow ones compile as a user's run does.
test: export XLA_FLAGS = --xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true
test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder

# Twenty kills of each job, the manual's long examples, and installing into clean environments.
test-slow: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -n 2 -m slow

# Downloads GPT-2, SmolLM2 and Pythia (1.2 GB), and installs PyTorch to compare against.
test-pretrained: $(VENV)/.installed-dev
	$(BIN)/python -m pip install --quiet --editable '.[reference]'
	$(BIN)/python -m pytest -m pretrained -rs

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

wheel: $(VENV)/.installed-dev
	$(BIN)/python -m build --wheel

clean:
	rm -rf build dist runs/demo *.egg-info

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "sentspace_jax needs Python 3.11 or newer: try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[dev]'
	@touch $@ $(VENV)/.installed
