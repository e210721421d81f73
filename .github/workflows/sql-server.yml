name: SQL Server

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test-sql-server:
    runs-on: ubuntu-24.04 # Microsoft's image is for x86-64 only.
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0 # The upgrade tests run an earlier release, from the history.
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: make test-sql-server
