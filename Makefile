PYTHON ?= python3
LOWEST_PYTHON ?= python3.10
BIN := .venv/bin
NUMPY1_BIN := .venv-numpy1/bin
LOWEST_BIN := .venv-lowest/bin
# The versions in pins.txt need Python 3.11.
DEMO_PINS = requirements/$(if $(findstring Python 3.10.,$(shell $(PYTHON) --version)),pins-lowest,pins).txt
PYTEST := -m pytest -n 2 --dist loadfile -q
export MSPROBE_PYTHON := $(CURDIR)/.venv-msprobe/bin/python

.PHONY: demo test test-slow test-numpy1 test-lowest lint

demo: .venv/installed
	$(BIN)/probe demo

test: .venv/installed-dev
	$(BIN)/python $(PYTEST) -m "not slow and not mindspore"

test-slow: .venv/installed-dev .venv-msprobe/installed
	$(BIN)/python $(PYTEST) -m "slow and not mindspore"

# MindSpore needs numpy 1, so it has an environment of its own, where the store and the numerics are tested again.
test-numpy1: .venv-numpy1/installed
	$(NUMPY1_BIN)/python $(PYTEST) -m "mindspore or numpy1"

# The tests listed in tests/lowest.txt, on the lowest declared versions of Python and of each dependency.
test-lowest: .venv-lowest/installed
	$(LOWEST_BIN)/python $(PYTEST) @tests/lowest.txt

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed: pyproject.toml requirements/pins.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c $(DEMO_PINS) -e .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install -q -c requirements/pins.txt -e ".[dev,paddle,ray]"
	touch $@

.venv-numpy1/installed: pyproject.toml requirements/pins-numpy1.txt
	$(PYTHON) -m venv .venv-numpy1
	$(NUMPY1_BIN)/pip install -q -c requirements/pins-numpy1.txt -e ".[mindspore,test]"
	touch $@

# PYENV_VERSION makes the shim of pyenv select an installed 3.10.
.venv-lowest/installed: pyproject.toml requirements/pins-lowest.txt
	PYENV_VERSION=3.10 $(LOWEST_PYTHON) -m venv .venv-lowest
	$(LOWEST_BIN)/pip install -q --no-deps -r requirements/pins-lowest.txt -e .
	touch $@

.venv-msprobe/installed: requirements/msprobe.txt
	$(PYTHON) -m venv .venv-msprobe
	.venv-msprobe/bin/pip install -q -r requirements/msprobe.txt
	touch $@
