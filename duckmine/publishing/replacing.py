"""Replaces a file or a folder whole, or not at all."""

import ctypes
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_CURRENT_FOLDER = -100  # AT_FDCWD on Linux
_SWAP = 2  # RENAME_EXCHANGE on Linux, RENAME_SWAP on macOS


def _swap(first: Path, second: Path) -> bool:
    """Exchange two paths in one step, where the system can. A plain rename cannot replace a folder that has files."""
    paths = os.fsencode(first), os.fsencode(second)
    if sys.platform == "linux" and hasattr(library := ctypes.CDLL(None), "renameat2"):
        return library.renameat2(_CURRENT_FOLDER, paths[0], _CURRENT_FOLDER, paths[1], _SWAP) == 0
    return sys.platform == "darwin" and ctypes.CDLL(None).renamex_np(*paths, _SWAP) == 0


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A path beside `target` to write to. If no error is raised, it takes the place and permissions of `target`."""
    with tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as folder:
        new = Path(folder) / "new"
        yield new
        for file in new.iterdir() if new.is_dir() else [new]:
            with file.open("r+b") as written:
                os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, new)
        if not target.is_dir():
            new.replace(target)
        elif not _swap(new, target):
            target.rename(Path(folder) / "old")
            new.rename(target)
