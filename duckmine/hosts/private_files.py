"""Keeps the files that a client loads or runs. Whoever can write to them can run code as the user."""

import hashlib
import os
import stat
import sys
import tempfile
from pathlib import Path

from duckmine.runtime.errors import UserError


def private_path(name: str) -> Path:
    """It stays the same for one user and environment."""
    environment = hashlib.sha256(os.fsencode(sys.prefix + __file__)).hexdigest()[:8]
    folder = _private_folder() / environment
    folder.mkdir(0o700, exist_ok=True)
    return folder / name


def store(name: str, content: bytes) -> Path:
    """Replaces the file whole, since a running client may have the old one mapped."""
    path = private_path(name)
    if not path.exists() or path.read_bytes() != content:
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
            draft.write(content)
        try:
            os.replace(draft.name, path)
        except PermissionError:  # Windows
            os.unlink(draft.name)
            raise UserError("a program has an earlier version of the extension loaded; close it first") from None
    return path


if sys.platform == "win32":

    def _private_folder() -> Path:
        """Windows keeps other users out of a user's profile."""
        folder = Path(os.environ.get("LOCALAPPDATA") or Path.home() / "AppData" / "Local", "duckmine")
        folder.mkdir(parents=True, exist_ok=True)
        return folder

else:

    def _private_folder() -> Path:
        """In the user's cache, or else among the temporary files."""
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
        return mine and os.access(folder, os.W_OK) and all(keeps_others_out(each.stat()) for each in folder.parents)
