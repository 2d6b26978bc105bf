# Each target sets up the environment that it needs. Choose the interpreter by PYTHON=python3.12.
PYTHON ?= python3
PIP = -m pip --disable-pip-version-check install --quiet
# Test processes run side by side, and start processes of their own.
ONE_THREAD = OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1 VECLIB_MAXIMUM_THREADS=1 \
	NUMBA_NUM_THREADS=1

.PHONY: demo test lint

# Solve beside the rivals that pip can install, prove the error, and prove a threshold.
demo: .venv-demo/installed
	.venv-demo/bin/python examples/demo.py

# Pass options to pytest as in: make test ARGS="tests/io -x"
test: .venv/installed
	$(ONE_THREAD) .venv/bin/python -m pytest -n 2 --dist worksteal $(ARGS)

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

# pip reads dependency groups from version 25.1.
.venv-demo/installed: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/python $(PIP) "pip>=25.1"
	.venv-demo/bin/python $(PIP) --no-compile --editable . --group demo
	touch $@

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/python $(PIP) "pip>=25.1"
	.venv/bin/python $(PIP) --editable ".[plot,dask]" --group test --group lint
	touch $@
