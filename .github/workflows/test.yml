name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  ORT_DISABLE_TELEMETRY: "1"
  HF_HUB_DISABLE_TELEMETRY: "1"

jobs:
  linux:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: .ci/run

  # webgpu runs on Direct3D's software adapter and on Metal. These runners have no OpenCL device.
  # There is no Intel Mac, since numba has no wheel for it.
  windows-and-macos:
    strategy:
      fail-fast: false
      matrix:
        os: [windows-2025, windows-11-arm, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 120
    env:
      CROSSKERN_TEST_GPUS: webgpu
      PYTHONUTF8: "1"
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: python -m pip install --editable ".[test]"
      - run: python -m crosskern devices
      - run: python -m pytest -n auto
