"""Replaces a file or a folder whole, or not at all."""

import ctypes
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from duckmine.runtime.errors import UserError

_CURRENT_FOLDER = -100  # AT_FDCWD on Linux
_SWAP = 2  # RENAME_EXCHANGE on Linux, RENAME_SWAP on macOS


def _swap(first: Path, second: Path) -> bool:
    """Exchange two paths in one step, where the system can. A plain rename cannot replace a folder that has files."""
    paths = os.fsencode(first), os.fsencode(second)
    if sys.platform == "linux" and hasattr(library := ctypes.CDLL(None), "renameat2"):
        return library.renameat2(_CURRENT_FOLDER, paths[0], _CURRENT_FOLDER, paths[1], _SWAP) == 0
    return sys.platform == "darwin" and ctypes.CDLL(None).renamex_np(*paths, _SWAP) == 0


def _move_aside(target: Path, new: Path) -> None:
    """Replace the target by two renames, and put it back if the second fails."""
    old = new.with_name("old")
    try:
        target.rename(old)
    except PermissionError:
        raise UserError(f"{target} is in use or protected; close what has it open, or choose another target") from None
    try:
        new.rename(target)
    except BaseException:
        old.rename(target)
        raise


def _replace(target: Path, new: Path) -> None:
    if target.is_dir():
        if not _swap(new, target):
            _move_aside(target, new)
        return
    try:
        new.replace(target)
    except PermissionError:  # Windows replaces no file that is open, but may rename one
        _move_aside(target, new)


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A path beside `target` to write to. If no error is raised, it takes the place and permissions of `target`."""
    with tempfile.TemporaryDirectory(
        prefix=f".{target.name}.", dir=target.parent, ignore_cleanup_errors=True
    ) as folder:
        new = Path(folder) / "new"
        yield new
        for file in new.iterdir() if new.is_dir() else [new]:
            with file.open("r+b") as written:
                os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, new)
        _replace(target, new)
