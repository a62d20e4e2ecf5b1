name: wheels

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: make wheels
      - name: Store this platform's answers, for the others to compare with
        run: python run.py test -n 0 tests/platforms
        env:
          DUCKMINE_TEST_ANSWERS: dist/answers
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist

  test:
    needs: build
    strategy:
      fail-fast: false
      matrix:
        include:
          - { system: ubuntu-24.04, tag: manylinux_2_28_x86_64 }
          - { system: ubuntu-24.04-arm, tag: manylinux_2_28_aarch64 }
          - { system: windows-2025, tag: win_amd64 }
          - { system: macos-15, tag: macosx_12_0_arm64 }
    runs-on: ${{ matrix.system }}
    defaults:
      run:
        shell: bash
    env:
      PYTHONSAFEPATH: "1" # so that the wheel is imported, and not the source here
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@v5
        with:
          name: dist
          path: dist
      - run: python -m pip install "$(echo dist/*-${{ matrix.tag }}.whl)[test]"
      - run: duckmine compile
      - run: python -m pytest -q -n auto --dist worksteal --ignore tests/test_layers.py
      - run: python -m pytest -q tests/platforms
        env:
          DUCKMINE_TEST_ANSWERS: dist/answers
      - name: The README's demo, from the clone
        run: python run.py demo

  thorough:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: make test-kernels sweep
