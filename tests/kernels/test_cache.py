"""Compiled kernels that are kept on disk while their source changes."""

import os
import platform
import subprocess
import sys

import pytest
from shell_support import PATIENCE

KERNEL = """
from duckmine.kernels.compile.decorators import kernel

@kernel
def answer(pair):
    return pair.first + {}
"""
PAIR = "from typing import NamedTuple\nclass {0}(NamedTuple):\n    first: int\npair = {0}(0)\n"
FULL_DISK = """
from numba.core.caching import IndexDataCacheFile
def refuse(*_):
    raise OSError(28, "No space left on device")
IndexDataCacheFile._save_data = refuse
"""


def printed(script, folder=None, **variables):
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"} | variables
    return subprocess.check_output(
        [sys.executable, "-c", script], cwd=folder, env=environment, text=True, timeout=PATIENCE
    )


def answer_in(folder, start=""):
    script = start + "import kernels, pairs; print(kernels.answer(pairs.pair))"
    return int(printed(script, folder, NUMBA_CACHE_DIR=str(folder / "cache")))


def test_new_code_runs_after_an_upgrade_on_a_full_disk_and_after_a_class_is_renamed(tmp_path):
    (tmp_path / "pairs.py").write_text(PAIR.format("Pair"))
    (tmp_path / "kernels.py").write_text(KERNEL.format(1))
    assert answer_in(tmp_path) == 1
    (tmp_path / "kernels.py").write_text(KERNEL.format(2))
    assert [answer_in(tmp_path, FULL_DISK), answer_in(tmp_path)] == [2, 2]
    (tmp_path / "pairs.py").write_text(PAIR.format("Renamed"))
    assert answer_in(tmp_path) == 2
    assert sorted(path.suffix for path in (tmp_path / "cache").rglob("*.nb?")) == [".nbc", ".nbi"]


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="the targets are those of x86")
@pytest.mark.parametrize("target, has_avx512", [("x86-64-v3", False), ("x86-64-v4", True)])
def test_kernels_are_chosen_for_the_target_and_not_for_the_host(target, has_avx512):
    script = "from duckmine.kernels.compile.vectors import HAS_AVX512; print(HAS_AVX512)"
    assert printed(script, NUMBA_CPU_NAME=target, NUMBA_CPU_FEATURES="") == f"{has_avx512}\n"
