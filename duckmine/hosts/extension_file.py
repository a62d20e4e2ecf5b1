"""Writes the files that a client loads.

A wheel cannot know which Python it will be installed for, so the extension is put together here: the compiled
loader, then where to find this environment, then DuckDB's metadata.
"""

import os
import platform
import site
import sys
from pathlib import Path

from find_libpython import find_libpython

from duckmine.hosts.c_api import API_VERSION
from duckmine.hosts.connection import temporary_macros
from duckmine.hosts.private_files import store
from duckmine.plan.sql import literal
from duckmine.runtime.errors import UserError

_LOADER = Path(__file__).with_name("loader") / "loader.bin"
_FIELD_BYTES = 4096  # as in loader.c

# A client that is itself Python may not have duckmine. If it is the same version, it can borrow this environment's.
_BOOTSTRAP = """
import importlib.util, site, sys
if not importlib.util.find_spec("duckmine") and sys.implementation.cache_tag == {version!a}:
    for folder in {folders!a}:
        site.addsitedir(folder)
from duckmine.hosts.extension import load
load(*pointers)
"""


def extension_path() -> Path:
    """The loadable extension. Its path stays the same for one user and environment."""
    if not _LOADER.exists():
        raise UserError(
            "the shell and the extension need duckmine's loader, which is built only for Linux, Windows on x86-64 and "
            "macOS on Arm; there, install duckmine again, and elsewhere use duckmine.connect() from Python"
        )
    return store("duckmine.duckdb_extension", _LOADER.read_bytes() + _settings() + _metadata())


def script_path() -> Path:
    """A SQL file that loads the extension and gives the functions their plain names."""
    return store("duckmine.sql", f"LOAD {literal(str(extension_path()))};\n{temporary_macros()};\n".encode())


def _settings() -> bytes:
    libpython = find_libpython()
    if libpython is None:
        raise UserError(
            "the shell and the extension need libpython, which this Python lacks; install it (on Debian or Ubuntu, "
            f"libpython3.{sys.version_info.minor}) or use a Python built with --enable-shared"
        )
    folders = [*site.getsitepackages(), str(Path(__file__).parents[2])]
    bootstrap = ascii(_BOOTSTRAP.format(version=sys.implementation.cache_tag, folders=folders))
    fields = [os.fsencode(field) for field in (libpython, sys.executable, bootstrap)]
    if max(map(len, fields)) >= _FIELD_BYTES:
        raise UserError("the path of this Python environment is too long; install duckmine under a shorter one")
    return b"".join(field.ljust(_FIELD_BYTES, b"\0") for field in fields)


def _metadata() -> bytes:
    """Eight fields of 32 bytes in reverse order, then room for a signature."""
    system = {"darwin": "osx", "win32": "windows"}.get(sys.platform, sys.platform)
    machine = "arm64" if sys.platform != "win32" and platform.machine() in ("aarch64", "arm64") else "amd64"
    fields = ["4", f"{system}_{machine}", API_VERSION, "", "C_STRUCT", "", "", ""]
    return b"".join(field.encode().ljust(32, b"\0") for field in reversed(fields)) + bytes(256)
