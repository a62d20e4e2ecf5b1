"""Finds and starts DuckDB's own shell, as each system needs."""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NoReturn

import duckdb_cli

from duckmine.hosts.private_files import private_path
from duckmine.runtime.errors import UserError

STOCK = Path(duckdb_cli.__file__).with_name("duckdb.exe" if sys.platform == "win32" else "duckdb")
_CODESIGN = "/usr/bin/codesign"
_LONGEST_WINDOWS_PATH = 32_767


def shell_program() -> Path:
    return _signed_ad_hoc(STOCK) if sys.platform == "darwin" else STOCK


def _signed_ad_hoc(program: Path) -> Path:
    """A copy without macOS's hardened runtime, which would kill the shell when it first runs a compiled kernel."""
    version = program.stat()
    copy = private_path(f"duckdb-{version.st_size}-{version.st_mtime_ns}")
    if copy.exists():
        return copy
    for earlier in copy.parent.glob("duckdb-*"):
        earlier.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory(dir=copy.parent) as folder:
        draft = Path(shutil.copy(program, folder))
        signing = subprocess.run([_CODESIGN, "--force", "--sign", "-", draft], capture_output=True, text=True)
        if signing.returncode:
            raise UserError(f"codesign could not sign a copy of DuckDB's shell ({signing.stderr.strip()})")
        draft.replace(copy)
    return copy


def path_for_shell(path: str) -> str:
    """On Windows, the shell's `.read` opens only ASCII paths. A file's short name is one, if its disk keeps those."""
    if sys.platform == "win32" and not path.isascii():
        short = ctypes.create_unicode_buffer(_LONGEST_WINDOWS_PATH)
        ctypes.windll.kernel32.GetShortPathNameW(path, short, len(short))
        return short.value or path
    return path


def become(program: Path, arguments: list[str]) -> NoReturn:
    """Leaves the terminal, Ctrl-C and the exit code to the program."""
    if sys.platform == "win32":  # where no process can take another's place
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        sys.exit(subprocess.call([program, *arguments]))
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    if sys.platform == "darwin":  # threadpoolctl cannot keep Accelerate from starting threads beside ours
        os.environ.setdefault("VECLIB_MAXIMUM_THREADS", "1")
    os.execv(program, ["duckdb", *arguments])
