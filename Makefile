PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OLDEST := build/oldest
CUDA := build/cuda
# The dev set-up compiles no bytecode, so the tests' many processes must be able to keep theirs.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-oldest test-pretrained test-export test-gpu-compile lint wheel clean

# Encodes a few sentences, decodes them in a new process, and compares the two files.
demo: $(VENV)/.installed
	@mkdir -p runs/demo
	$(BIN)/sentspace encode examples/sentences.txt --output runs/demo/vectors.npz --overwrite --strict
	$(BIN)/sentspace decode runs/demo/vectors.npz > runs/demo/decoded.txt
	@cat runs/demo/decoded.txt
	cmp examples/sentences.txt runs/demo/decoded.txt

# glibc otherwise maps and clears fresh pages for every large array: see docs/guides/scaling.md.
test test-slow test-oldest: export MALLOC_MMAP_MAX_ = 0
test test-slow test-oldest: export MALLOC_TRIM_THRESHOLD_ = 4000000000

# Most of these tests' time is compiling, and these flags make that four times as quick.
# The slow tests compile as a user's run does. A jaxlib that no longer has the second flag aborts.
define quick_tests
export XLA_FLAGS='--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false'; \
{ $(1) -c 'import jax; jax.devices()'; } 2> /dev/null || XLA_FLAGS=$${XLA_FLAGS% *}; \
$(1) -m pytest -n 2 --dist loadfile --no-loadscope-reorder
endef

test: $(VENV)/.installed-dev
	$(call quick_tests,$(BIN)/python)

# The same tests in a new environment, with each dependency at its declared minimum.
# Those versions need PYTHON to be 3.11. The tools that follow are the newest that fit.
test-oldest:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info[:2] == (3, 11) else "the oldest versions need Python 3.11: try make test-oldest PYTHON=python3.11")'
	$(PYTHON) -m venv --clear $(OLDEST)
	$(OLDEST)/bin/python -m pip install --quiet uv
	$(OLDEST)/bin/uv pip install --quiet --python $(OLDEST) --resolution lowest-direct \
		--requirements pyproject.toml --extra gguf --extra parquet --extra study --extra transformers --extra xlsx
	$(OLDEST)/bin/uv pip freeze --quiet --python $(OLDEST) | grep -v '^setuptools=' > $(OLDEST)/held.txt
	$(OLDEST)/bin/uv pip install --quiet --python $(OLDEST) --constraints $(OLDEST)/held.txt --editable '.[dev]'
	$(call quick_tests,$(OLDEST)/bin/python)

# Twenty kills of each job, the manual's long examples, and installing into clean environments.
test-slow: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -n 2 -m slow

# Downloads GPT-2, SmolLM2, Pythia, OLMo 2, SmolLM3 and Granite (16 GB), and installs PyTorch to compare
# against. SmolLM3 needs 20 GB of memory.
test-pretrained: $(VENV)/.installed-dev
	$(BIN)/python -m pip install --quiet --editable '.[reference]'
	$(BIN)/python -m pytest -m pretrained -rs

# Judges exports by other tools' own decoding. It installs PyTorch and PEFT, and looks for llama.cpp
# on PATH: `micromamba install llama.cpp` gets conda-forge's.
test-export: $(VENV)/.installed-dev
	$(BIN)/python -m pip install --quiet --editable '.[portability]'
	$(BIN)/python -m pytest -m portability -rs tests/export

# Compiles large jobs for an H100 and a T4, and checks the compiler's figures for their memory. It
# needs no GPU. JAX's CUDA packages (4.4 GB) go into an environment of their own.
test-gpu-compile: $(CUDA)/.installed
	JAX_PLATFORMS=cpu JAX_SKIP_CUDA_CONSTRAINTS_CHECK=1 \
		$(CUDA)/bin/python -m pytest -m gpu_compile -s tests/gpu_compile

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

wheel: $(VENV)/.installed-dev
	$(BIN)/python -m build --wheel

clean:
	rm -rf build dist runs/demo *.egg-info

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "sentspace_jax needs Python 3.11 or newer: try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(CUDA)/.installed: pyproject.toml
	$(PYTHON) -m venv $(CUDA)
	$(CUDA)/bin/python -m pip install --quiet --editable . 'jax[cuda13]' pytest hypothesis
	@touch $@

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[dev]'
	@touch $@ $(VENV)/.installed
