# Each target sets up what it needs: dsurv in $(VENV), and the linters in $(TOOLS).
PYTHON ?= python3
VENV ?= .venv
TOOLS ?= $(VENV)-tools
export PATH := $(abspath $(VENV))/bin:$(abspath $(TOOLS))/bin:$(PATH)
CORE := $(shell find dsurv -name '*.pyx' -o -name '*.px[di]' -o -name '*.h')
INSTALL = $(VENV)/bin/python -m pip install --quiet

.PHONY: study test quick calibrate lint docs bench figures check-install sanitize

study: $(VENV)/product
	$(VENV)/bin/dsurv reproduce lasso-vs-boosting --out results/lasso-vs-boosting

test: $(VENV)/checks
	$(VENV)/bin/python -m pytest --numprocesses auto --maxprocesses 4 $(ARGS)

quick:
	$(MAKE) test ARGS="-m 'not slow and not installs' $(ARGS)"

calibrate: $(VENV)/checks
	$(VENV)/bin/python -m calibration $(ARGS)

lint: $(TOOLS)/installed
	$(TOOLS)/bin/ruff check .
	$(TOOLS)/bin/ruff format --check .
	$(TOOLS)/bin/cython-lint $(filter-out %.h,$(CORE))
	$(TOOLS)/bin/mypy
	$(TOOLS)/bin/lint-imports --no-cache

docs: $(TOOLS)/installed
	$(TOOLS)/bin/python -m mkdocs build --strict

bench: $(VENV)/checks
	$(VENV)/bin/python -m bench $(ARGS)

# The docs' examples draw the docs' figures.
figures: $(VENV)/checks
	FIGURES=$(abspath docs/figures) $(VENV)/bin/python -m pytest tests/package/test_docs.py -k examples
	rm -f docs/figures/*.dsurv

# These build the package afresh, in environments of their own; see docs/install.md.
check-install sanitize:
	PYTHON=$(PYTHON) .ci/check $(@:check-%=%) $(ARGS)

$(VENV)/product: pyproject.toml setup.py $(CORE)
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable .
	touch $@

$(VENV)/checks: pyproject.toml setup.py $(CORE)
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable ".[test]"
	$(INSTALL) --no-deps --group peers
	touch $(VENV)/product $@

$(TOOLS)/installed: pyproject.toml
	$(PYTHON) -m venv $(TOOLS)
	$(TOOLS)/bin/python -m pip install --quiet --group tools
	touch $@
