"""Builds the extension's loader with Zig's C compiler, which pip installs for the build.

The loader uses no Python header, so one wheel serves every version of Python. DUCKMINE_WHEEL names another platform
to build for, as one of the tags in TARGETS.
"""

import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

# Zig's name for each wheel's platform. The oldest systems are those that DuckDB's own wheels serve.
TARGETS = {
    "manylinux_2_28_x86_64": "x86_64-linux-gnu.2.28",
    "manylinux_2_28_aarch64": "aarch64-linux-gnu.2.28",
    "win_amd64": "x86_64-windows-gnu",
    "macosx_12_0_arm64": "aarch64-macos.12.0",
}
SOURCES = Path("duckmine/hosts/loader")
LOADER = SOURCES / "loader.bin"


def own_tag():
    """None where duckmine has no wheel."""
    system, machine = sysconfig.get_platform().partition("-")[0], sysconfig.get_platform().rpartition("-")[2]
    machine = "arm64" if machine == "universal2" else machine
    return next((tag for tag in TARGETS if system in tag and tag.endswith(machine)), None)


TAG = os.environ.get("DUCKMINE_WHEEL") or own_tag()


def compile_loader(output):
    system = SOURCES / ("windows.c" if "windows" in TARGETS[TAG] else "posix.c")
    compiler = [sys.executable, "-m", "ziglang", "cc", "-target", TARGETS[TAG]]
    flags = ["-shared", "-O2", "-s", "-fvisibility=hidden", "-Wall", "-Wextra"]
    with tempfile.TemporaryDirectory() as folder:  # for what else the linker writes
        library = Path(folder, "loader")
        subprocess.run([*compiler, *flags, SOURCES / "loader.c", system, "-o", library], check=True)
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_bytes(library.read_bytes())


class BuildWithLoader(build_py):
    def run(self):
        super().run()
        if TAG:
            compile_loader(LOADER if self.editable_mode else self.build_lib / LOADER)


class WheelForAnyPython(bdist_wheel):
    def get_tag(self):
        return "py3", "none", TAG or "any"


class PlatformDistribution(Distribution):
    def has_ext_modules(self):
        return TAG is not None


setup(cmdclass={"build_py": BuildWithLoader, "bdist_wheel": WheelForAnyPython}, distclass=PlatformDistribution)
