"""Writes the files that a client loads.

A wheel cannot know which Python it will be installed for, so the extension is put together here: the compiled
loader, then where to find this environment, then DuckDB's metadata.
"""

import hashlib
import importlib.util
import os
import platform
import site
import stat
import sys
import tempfile
from pathlib import Path

from find_libpython import find_libpython

from duckmine.hosts.c_api import API_VERSION
from duckmine.hosts.connection import temporary_macros
from duckmine.plan.sql import literal
from duckmine.runtime.errors import UserError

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
    loader = importlib.util.find_spec("duckmine.hosts._loader")
    if loader is None or loader.origin is None:
        raise UserError(
            "the shell and the extension need duckmine's C loader, which was not built; install a C compiler "
            "(Linux or macOS) and reinstall duckmine with --no-cache-dir, or use duckmine.connect() from Python"
        )
    return _store("duckmine.duckdb_extension", Path(loader.origin).read_bytes() + _settings() + _metadata())


def script_path() -> Path:
    """A SQL file that loads the extension and gives the functions their plain names."""
    return _store("duckmine.sql", f"LOAD {literal(str(extension_path()))};\n{temporary_macros()};\n".encode())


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
    system = "osx" if sys.platform == "darwin" else sys.platform
    machine = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
    fields = ["4", f"{system}_{machine}", API_VERSION, "", "C_STRUCT", "", "", ""]
    return b"".join(field.encode().ljust(32, b"\0") for field in reversed(fields)) + bytes(256)


def _store(name: str, content: bytes) -> Path:
    """Replace the file whole, since a running client may have the old one mapped."""
    environment = hashlib.sha256(os.fsencode(sys.prefix + __file__)).hexdigest()[:8]
    path = _private_folder() / environment / name
    if not path.exists() or path.read_bytes() != content:
        path.parent.mkdir(0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
            draft.write(content)
        os.replace(draft.name, path)
    return path


def _private_folder() -> Path:
    """In the user's cache, or else among the temporary files. Whoever can write there can run code as the user."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "duckmine")
    temporary = Path(os.environ.get("TMPDIR") or "/tmp", f"duckmine-{os.getuid()}")
    for folder in filter(Path.is_absolute, [cache, temporary]):
        try:
            folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            folder.mkdir(0o700, exist_ok=True)
        except OSError:
            continue
        if _is_private(resolved := folder.resolve()):
            return resolved
    raise UserError("there is no folder for the extension that only you can write to; set XDG_CACHE_HOME to one")


def _is_private(folder: Path) -> bool:
    def keeps_others_out(parent: os.stat_result) -> bool:
        open_to_all = parent.st_mode & stat.S_IWOTH and not parent.st_mode & stat.S_ISVTX
        return parent.st_uid in (0, os.getuid()) and not open_to_all

    status = folder.stat()
    mine = status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return mine and os.access(folder, os.W_OK) and all(keeps_others_out(parent.stat()) for parent in folder.parents)
