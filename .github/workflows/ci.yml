# Pull requests run submitted code. So no job here has a secret, a token that can write, or a shared cache.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - name: Install actionlint
        run: |
          go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.7
          echo "$(go env GOPATH)/bin" >> "$GITHUB_PATH"
      - run: .ci/run

  retrain:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-24.04
    # At most 20 sampled trainings of cost 6, and one of each method (about 30 units) for a changed dependency:
    # 150 units of 80 s are 100 minutes on 2 cores. Installation and replay add about 10.
    timeout-minutes: 150
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - name: Retrain a sample of the entries that the change touches
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
        run: make check RETRAIN="--retrain-since $BASE --retrain-seed $GITHUB_RUN_ID"
