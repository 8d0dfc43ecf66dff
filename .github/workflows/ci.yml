name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

env:
  # PyPI's torch for Linux is the CUDA build, which takes 5.5 GB in each environment.
  PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu

jobs:
  pinned:
    if: github.event_name != 'schedule'
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: ci/constraints.txt
      - run: .ci/run
      - name: Show the gate's results
        if: ${{ !cancelled() && hashFiles('build/summary.md') }}
        run: |
          cat build/summary.md >> "$GITHUB_STEP_SUMMARY"
          .venv/bin/fidelity report --out build/site build/run.json
      - uses: actions/upload-artifact@v6
        if: ${{ always() }}
        with:
          name: fidelity-pinned
          path: |
            build/
            failures/

  versions:
    name: ${{ matrix.versions }} dependencies
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - {versions: oldest, python: "3.11"}
          - {versions: newest, python: "3.13"}
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - name: Install
        run: |
          if [ ${{ matrix.versions }} = oldest ]; then ci/oldest.sh; fi > "$RUNNER_TEMP/constraints.txt"
          pip install --constraint "$RUNNER_TEMP/constraints.txt" --editable . loguru pytest
          pip install --no-deps spikingjelly
          # Flax can lag behind jax.
          python -c "import flax.nnx" || pip install "jax<0.12"
      - uses: ./
        with:
          # The weekly run searches fresh seeds.
          args: --seed ${{ github.event_name == 'schedule' && github.run_id || 0 }}
          artifact: fidelity-${{ matrix.versions }}
      - run: pytest tests/sparx_layers tests/harness/test_assert_agree.py
        if: ${{ !cancelled() }}
