name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  quick:
    name: ${{ matrix.os }}, Python ${{ matrix.python }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - {os: ubuntu-latest, python: "3.11", extras: "dev,mpi"}
          - {os: ubuntu-24.04-arm, python: "3.13", extras: "dev,mpi"}
          - {os: macos-latest, python: "3.13", extras: "dev,mpi"}
          - {os: windows-latest, python: "3.12", extras: dev}  # MPICH has no wheel for Windows.
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: requirements.lock
      - run: python -m pip install -c requirements.lock -e ".[${{ matrix.extras }}]"
      - name: The tests of `make test`
        run: python -m pytest -q -n auto --dist worksteal -m "not slow and not gpu"
        env:
          PYTHONUTF8: "1"  # The tests write their own files without naming an encoding.
