"""Proves that a worker has the client's version of a file. A footer cannot: values in another order leave it as it is.

On a shared disk the file has the same size and time of change for all. A copy must have the same bytes.
"""

from __future__ import annotations

import hashlib
import os
from functools import lru_cache
from typing import NamedTuple

from duckmine.runtime.job import checkpoint

Stamp = tuple[int, int] | None


class Version(NamedTuple):
    """`content` is a digest, which the client works out only if some worker has a copy."""

    stamp: Stamp
    content: str | None = None

    def is_at(self, path: str) -> bool:
        stamp = stamp_of(path)
        return stamp == self.stamp or (stamp is not None and _content_of(path, stamp) == self.content)


def stamp_of(path: str) -> Stamp:
    """None for a URL, which names the same object everywhere, and for a file that is not there."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def stamps_of(paths: list[str]) -> list[Stamp]:
    return list(map(stamp_of, paths))


@lru_cache(maxsize=1024)
def _content_of(path: str, _: Stamp) -> str:
    checkpoint()
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def versions_of(paths: list[str], stamps_on_workers: list[list[Stamp]]) -> dict[str, Version]:
    versions = {}
    for path, stamp, *others in zip(paths, stamps_of(paths), *stamps_on_workers, strict=True):
        has_copies = stamp is not None and any(other not in (stamp, None) for other in others)
        versions[path] = Version(stamp, _content_of(path, stamp) if has_copies else None)
    return versions
