# Searches with a new seed each night, and fails on what the baseline lacks. Copy to .github/workflows/kvspec-nightly.yml.
name: kvspec nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

env:
  # A path, or a git URL such as git+https://HOST/kvspec.git@COMMIT. kvspec is not on PyPI.
  KVSPEC_SOURCE: ./third_party/kvspec
  # The release only lends its dependencies. The code under test comes from the path.
  ENGINE: vllm@0.35.0,path=.
  BASELINE: ci/kvspec-baseline.json
  SEARCH_SECONDS: "600"

jobs:
  search:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        id: python
        with:
          python-version: "3.11"
      - name: Install kvspec
        run: python3 -m venv .kvspec/venv && .kvspec/venv/bin/pip install "$KVSPEC_SOURCE"
      - name: Note the versions that kvspec installs
        run: .kvspec/venv/bin/kvspec engines lock > .kvspec/lock.txt
      - uses: actions/cache@v4
        with:
          path: ~/.cache/kvspec
          key: kvspec-${{ steps.python.outputs.python-version }}-${{ hashFiles('.kvspec/lock.txt', '.github/workflows/kvspec*') }}
      - name: Search
        run: >
          .kvspec/venv/bin/kvspec check "$ENGINE" --time "$SEARCH_SECONDS" --baseline "$BASELINE"
          --out kvspec-findings --summary "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: kvspec-findings
          path: kvspec-findings
