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

jobs:
  pinned:
    if: github.event_name != 'schedule'
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: ci/constraints.txt
      - run: .ci/run
      - uses: ./.github/actions/publish
        if: ${{ !cancelled() }}

  newest:
    name: fresh seeds, newest jax and torch
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - name: Install, then upgrade past the stated ranges
        run: |
          python -m venv .venv
          .venv/bin/pip install --editable . loguru
          .venv/bin/pip install --no-deps spikingjelly
          .venv/bin/pip install --upgrade jax jaxlib flax torch
      - name: Check
        run: >
          .venv/bin/fidelity check --seed "$GITHUB_RUN_ID"
          --markdown build/summary.md --junit build/fidelity.xml --json build/run.json
      - uses: ./.github/actions/publish
        if: ${{ !cancelled() }}
