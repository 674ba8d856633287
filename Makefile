# Every target sets up what it needs, in a virtual environment of its own.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)
CYTHON := $(shell find bindings fgraph vision -name '*.pyx' -o -name '*.pxi' -o -name '*.pxd')
INSTALLED := $(VENV)/installed
TOOLS := $(VENV)/tools
PIP := $(BIN)/python -m pip install -q --no-compile
# Idle BLAS and OpenMP threads would otherwise spin on the cores of the other workers.
PYTEST := OMP_WAIT_POLICY=passive OPENBLAS_THREAD_TIMEOUT=4 \
    $(BIN)/python -m pytest -q -n auto --dist worksteal

.PHONY: install demo test checked-wheel test-checked gpu lint docs clean

demo: $(INSTALLED)
	$(BIN)/python examples/stereo.py -o stereo.png
	$(BIN)/python examples/scribble.py -o scribble.png

install: $(INSTALLED)

test: $(TOOLS)
	$(PYTEST)

# Builds the sdist, and from it a wheel with bounds checks. Needs gcc's sanitizers, so Linux.
# It has build tools of its own, so that it can run while the others install.
checked-wheel: $(INSTALLED)
	rm -rf build/checked
	$(PIP) --target build/checked/tools build cython numpy setuptools
	FGRAPH_CHECKED=1 PYTHONPATH=$(abspath build/checked/tools) \
	    $(BIN)/python -m build -q -n -o build/checked/dist .
	$(PIP) --no-deps --target build/checked/run build/checked/dist/*.whl

# Tests that wheel, away from the sources.
test-checked: checked-wheel $(TOOLS)
	cp -r tests examples docs pyproject.toml build/checked/run
	cd build/checked/run && ASAN_OPTIONS=detect_leaks=0 FGRAPH_EXAMPLES=8 PYTHONPATH=$$PWD \
	    LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so.6)" \
	    $(PYTEST) -m 'not end_to_end'

# Every check and benchmark that needs a GPU.
gpu: $(TOOLS)
	$(BIN)/python -c 'import torch; assert torch.cuda.is_available(), "PyTorch finds no GPU"'
	$(BIN)/python -m pytest -q tests/solvers/tensors
	FGRAPH_TRITON=1 $(BIN)/python -m pytest -q tests/solvers/tensors/test_device.py
	$(BIN)/python -m benchmarks gpu

lint: $(TOOLS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint $(CYTHON)
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual and the API reference as one site: open build/site/index.html.
docs: $(TOOLS)
	$(BIN)/sphinx-build -q -E -W -c docs/site -d build/doctrees . build/site

clean:
	rm -rf $(VENV) build dist *.egg-info
	find fgraph vision -name '*.so' -delete

$(INSTALLED): pyproject.toml setup.py $(CYTHON) fgraph/core/base/simd.h
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(PIP) -e '.[examples,vision-headless]'
	touch $@

# By name, so that the build above is kept. This brings PyTorch, which the demo does without.
$(TOOLS): $(INSTALLED)
	$(PIP) 'fgraph-engine[dev]'
	touch $@
