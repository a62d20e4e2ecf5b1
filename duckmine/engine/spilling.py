"""A temporary file for what does not fit in memory."""

from __future__ import annotations

import io
import os
import pickle
import tempfile
import threading
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from duckmine.runtime.errors import UserError
from duckmine.runtime.job import TemporaryFiles, current_job
from duckmine.runtime.lazy import pa

_CIPHER_BLOCK = 16


def no_spilling() -> UserError:
    return UserError("the rows do not fit in memory_limit, and spilling is off; set temp_directory or raise the limit")


def _cannot_spill(directory: str, error: OSError) -> UserError:
    return UserError(f"cannot spill to {directory!r} ({error.strerror}); make room, or set another temp_directory")


def _nameless_file(directory: str) -> Any:
    """DuckDB makes and removes its directory as it needs it. While it is absent, its parent is on the same disk."""
    path = Path(directory).expanduser().absolute()
    try:
        return tempfile.TemporaryFile(
            dir=next(folder for folder in (path, *path.parents) if folder.exists()), buffering=0
        )
    except OSError as error:
        raise _cannot_spill(directory, error) from None


class SpillFile:
    """The file has no name, so no one else can write to it, and nothing is left however the process ends.

    It closes when the last thing in it is dropped. With spilling off, it stays in memory, as far as there is room.
    """

    def __init__(self, files: TemporaryFiles | None = None) -> None:
        """By default the file goes where the running job's files do."""
        job = current_job()
        directory, is_encrypted = files or job.temporary_files
        self._key = os.urandom(32) if is_encrypted and directory else None
        self._file = _nameless_file(directory) if directory else io.BytesIO()
        self._room = 2**63 if directory else job.memory_limit // 4
        self._directory, self._lock = directory, threading.Lock()
        weakref.finalize(self, self._file.close)

    def write(self, value: Any) -> Spilled:
        """Arrays go to the file as they are, with no copy. An Arrow slice takes its parent's buffers along."""
        arrays: list[Any] = []
        pieces = [pickle.dumps(value, protocol=5, buffer_callback=arrays.append), *arrays]
        nonce = os.urandom(16) if self._key else b""
        if self._key:
            pieces = self._through_cipher(pieces, nonce)
        with self._lock:
            if (start := self._file.seek(0, 2)) > self._room:
                raise no_spilling()
            try:
                return Spilled(self, start, [self._write_whole(piece) for piece in pieces], nonce)
            except OSError as error:
                self._file.truncate(start)
                raise _cannot_spill(self._directory, error) from None

    def _write_whole(self, piece: Any) -> int:
        """The file has no buffer, whose last bytes could fail to fit when it closes. So a write may be a short one."""
        data, written = pickle.PickleBuffer(piece).raw(), 0
        while written < len(data):
            written += self._file.write(data[written:])
        return written

    def read(self, spilled: Spilled) -> Any:
        pieces = [memoryview(pa.allocate_buffer(size)) for size in spilled.sizes]
        with self._lock:
            self._file.seek(spilled.start)
            for piece in pieces:
                while len(piece) and (count := self._file.readinto(piece)):
                    piece = piece[count:]
        if self._key:
            pieces = self._through_cipher(pieces, spilled.nonce)
        return pickle.loads(pieces[0], buffers=pieces[1:])

    def _through_cipher(self, pieces: list[Any], nonce: bytes) -> list[Any]:
        """AES in counter mode, which both encrypts and decrypts. The key never leaves memory."""
        from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

        assert self._key is not None
        cipher = Cipher(algorithms.AES(self._key), modes.CTR(nonce)).encryptor()
        results = []
        for piece in pieces:
            data = pickle.PickleBuffer(piece).raw()
            result = memoryview(pa.allocate_buffer(len(data) + _CIPHER_BLOCK)).cast("B")
            results.append(result[: cipher.update_into(data, result)])
        return results


@dataclass(slots=True)
class Spilled:
    file: SpillFile
    start: int
    sizes: list[int]
    nonce: bytes

    def read(self) -> Any:
        return self.file.read(self)
