name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # .ci/run has pip clone this checkout
      - uses: actions/setup-python@v5
        with:
          # The last one becomes `python3`. .ci/run also tries the newest JAX, under 3.12.
          python-version: |
            3.12
            3.11
      - uses: mamba-org/setup-micromamba@v2 # .ci/windows takes a Python for Windows from conda-forge
        with:
          init-shell: none
      - run: bash .ci/run
  wheels: # pyproject.toml says how they are built and tested
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-latest, windows-latest]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install "cibuildwheel==4.*"
      - run: python -m cibuildwheel --output-dir wheelhouse
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.os }}
          path: wheelhouse/*.whl
          if-no-files-found: error
  absent-card: # a job of its own, because NVIDIA's libraries are a download of several gigabytes
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12"] # they get the oldest JAX that jaxexec takes, and the newest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: pip install --editable '.[test,cuda12]' && pytest -m cuda_plugin
