name: Checks

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - uses: actions/cache@v4
        with:
          path: ~/.cache/huggingface
          key: encoders-${{ hashFiles('src/napari_gnnseg/models/catalog.py') }}
      - name: Install Xvfb and Qt's libraries
        run: sudo bash -c 'source scripts/packages.sh && need_display_libraries'
      - name: Run scripts/test, ruff, mypy and mkdocs
        run: .ci/run
