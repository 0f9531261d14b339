# Each target sets up what it needs in $(VENV).
PYTHON ?= python3
VENV ?= .venv
export PATH := $(abspath $(VENV))/bin:$(PATH)
CORE := $(shell find dsurv -name '*.pyx' -o -name '*.px[di]' -o -name '*.h')

.PHONY: study test lint docs bench figures check-install check-oldest check-newest sanitize

study: $(VENV)/installed
	$(VENV)/bin/dsurv reproduce lasso-vs-boosting --out results/lasso-vs-boosting

test: $(VENV)/installed
	$(VENV)/bin/python -m pytest

lint: $(VENV)/installed
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/cython-lint $(filter-out %.h,$(CORE))
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-cache

docs: $(VENV)/installed
	$(VENV)/bin/mkdocs build --strict

bench: $(VENV)/installed
	$(VENV)/bin/python -m bench $(ARGS)

# The docs' examples draw the docs' figures.
figures: $(VENV)/installed
	FIGURES=$(abspath docs/figures) $(VENV)/bin/python -m pytest tests/test_docs.py -k examples

# These build the package afresh, in environments of their own; see docs/install.md.
check-install check-oldest check-newest sanitize:
	PYTHON=$(PYTHON) .ci/check $(@:check-%=%) $(ARGS)

$(VENV)/installed: pyproject.toml setup.py $(CORE)
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --editable ".[dev]"
	touch $@
