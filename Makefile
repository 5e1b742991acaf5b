# Each target makes the virtual environment that it needs. Choose with: make test PYTHON=python3.12 VENV=.venv-3.12
PYTHON ?= python3
VENV ?= .venv
JOBS ?= 2
CUDA ?= cuda12
SOURCES = pyproject.toml setup.py $(shell find jaxexec -name '*.cc' -o -name '*.h')

.PHONY: notebooks demo test gpu

demo: $(VENV)/.has-jaxexec
	$(VENV)/bin/python -m jaxexec demo

test: $(VENV)/.has-test
	$(VENV)/bin/python -m pytest -n $(JOBS) $(ARGS)

# For a machine with an NVIDIA GPU: the tests of values run on it, and then the race, which writes docs/performance.md.
# Some tests call a rule outside an executor, where JAX would round float32 products to TF32.
gpu: export XLA_FLAGS =
gpu: export XLA_PYTHON_CLIENT_PREALLOCATE = false
gpu: $(VENV)/.has-test
	$(VENV)/bin/python -m pip install --quiet --editable '.[$(CUDA)]'
	$(VENV)/bin/python -c 'import jaxexec; print(jaxexec.CUDAPlace().device.device_kind)'
	JAX_DEFAULT_MATMUL_PRECISION=highest $(VENV)/bin/python -m pytest -n $(JOBS) -m 'not paddle and not published' tests/ops tests/backends/cuda
	$(VENV)/bin/python benchmarks/race.py --device gpu --write $(ARGS)

# Executes them in place. They show timings, so use an idle machine.
notebooks: $(VENV)/.has-notebooks
	$(VENV)/bin/python tests/run_notebooks.py

$(VENV)/bin/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "jaxexec needs Python 3.11 or later. Set PYTHON.")'
	$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

$(VENV)/.has-jaxexec: $(SOURCES) | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.has-test: $(SOURCES) | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --editable '.[test]'
	touch $@ $(VENV)/.has-jaxexec

$(VENV)/.has-notebooks: $(SOURCES) | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --editable '.[notebooks]'
	touch $@ $(VENV)/.has-jaxexec
