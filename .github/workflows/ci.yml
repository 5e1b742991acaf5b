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
      - run: bash .ci/run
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
