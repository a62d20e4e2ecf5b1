"""The database whose query is calling Python, which alone can say what that query may do.

Any SQL can call duckmine's internal functions, with any arguments. So no argument grants a permission or sets a limit.
"""

import os
from collections.abc import Sequence

from duckmine.runtime.job import Job, TemporaryFiles

_BYTES_IN = {unit: 1024**power for power, unit in enumerate(["bytes", "KiB", "MiB", "GiB", "TiB", "PiB"])}


class Database:
    """Each host has a subclass. It may be asked only during a UDF's call, on that call's thread.

    What is kept between calls is kept under this object, so that no other database can reach it.
    """

    def settings(self, *names: str) -> list[str]:
        """The values of those settings, as text."""
        raise NotImplementedError

    def may_read(self, paths: Sequence[str]) -> bool:
        """Whether DuckDB would let the query read these files. Local ones need not exist."""
        raise NotImplementedError

    @property
    def has_external_access(self) -> bool:
        return self.settings("enable_external_access") == ["true"]

    def job(self, function: str) -> Job:
        """A job within the database's limits."""
        threads, memory, directory, encrypts = self.settings(
            "threads", "memory_limit", "temp_directory", "temp_file_encryption"
        )
        if directory and not self.may_read([os.path.join(directory, "duckmine")]):
            directory = ""
        return Job(function, int(threads), _as_bytes(memory), TemporaryFiles(directory, encrypts == "true"))


def _as_bytes(size: str) -> int:
    amount, _, unit = size.partition(" ")
    return min(int(float(amount) * _BYTES_IN[unit]), 2**63) if unit in _BYTES_IN else 2**63
