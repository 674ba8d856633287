# Every target sets up what it needs, in a virtual environment of its own.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)
CYTHON := $(shell find bindings fgraph vision -name '*.pyx' -o -name '*.pxi' -o -name '*.pxd')
INSTALLED := $(VENV)/installed
TOOLS := $(VENV)/tools
PUBLIC := fgraph fgraph.learn fgraph.interop.torch fgraph.io.archive fgraph.io.files vision \
    $(addprefix vision.,datasets descriptors models output patches structure)

.PHONY: demo test test-checked lint reference clean

demo: $(INSTALLED)
	$(BIN)/python examples/stereo.py -o stereo.png
	$(BIN)/python examples/scribble.py -o scribble.png

test: $(TOOLS)
	$(BIN)/python -m pytest -q -n auto

# Builds the sdist, a wheel from it with bounds checks, and tests that away from the sources.
# Needs gcc's sanitizers, so Linux.
test-checked: $(TOOLS)
	rm -rf build/checked
	FGRAPH_CHECKED=1 $(BIN)/python -m build -q -n -x -o build/checked/dist .
	$(BIN)/python -m pip install -q --no-deps --target build/checked/run build/checked/dist/*.whl
	cp -r tests examples pyproject.toml build/checked/run
	cd build/checked/run && ASAN_OPTIONS=detect_leaks=0 FGRAPH_EXAMPLES=15 PYTHONPATH=$$PWD \
	    LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so.6)" \
	    $(BIN)/python -m pytest -q -n auto -m 'not end_to_end'

lint: $(TOOLS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint $(CYTHON)
	$(BIN)/mypy
	$(BIN)/lint-imports

# The API reference, from the docstrings: open build/reference/index.html.
reference: $(TOOLS)
	$(BIN)/python -m pdoc --no-show-source -o build/reference $(PUBLIC)

clean:
	rm -rf $(VENV) build dist *.egg-info
	find fgraph vision -name '*.so' -delete

$(INSTALLED): pyproject.toml setup.py $(CYTHON) fgraph/core/simd.h
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q -e '.[examples,vision-headless]'
	touch $@

# By name, so that the build above is kept. This brings PyTorch, which the demo does without.
$(TOOLS): $(INSTALLED)
	$(BIN)/python -m pip install -q --no-compile 'fgraph-engine[dev]'
	touch $@
