"""What a streamed step keeps between batches. It is only a cache, and is emptied once idle."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from duckmine.encode.arrow import Columns, plain
from duckmine.plan.call import Call
from duckmine.runtime.database import Database
from duckmine.runtime.forking import in_forked_child, process_lock
from duckmine.runtime.idle import IDLE_SECONDS, Sweeper
from duckmine.runtime.job import Job
from duckmine.runtime.lazy import pa

Transform = Callable[["pa.RecordBatch"], Columns]

Key = tuple[Database, str, int]
"""The database that asked, the step's UDF, and the number by which SQL names the context."""

_MOST_CACHED = 16


@dataclass
class Prepared:
    """Has either a `transform`, or the `error` that kept it from being made.

    One that took many `seconds` to make is kept longer, as DuckDB too takes long over so large a context. `job` has the
    database's limits, and `seconds_a_byte` is what the last batch took.
    """

    call: Call
    job: Job
    transform: Transform | None = None
    error: str | None = None
    seconds: float = 0.0
    seconds_a_byte: float = math.inf
    last_used: float = 0.0
    _plain_type: pa.DataType | None = None

    def read(self, rows: pa.StructArray) -> pa.RecordBatch:
        if rows.type != self._plain_type:  # quicker than to ask whether it is plain
            rows = plain(rows)
            self._plain_type = rows.type
        return pa.RecordBatch.from_struct_array(rows)


_cache: dict[Key, Prepared] = {}
_lock = process_lock()
in_forked_child(_cache.clear)


def _sweep() -> bool:
    with _lock:
        for key, entry in list(_cache.items()):
            if time.monotonic() - entry.last_used > max(IDLE_SECONDS, 2 * entry.seconds):
                del _cache[key]
        return bool(_cache)


_sweeper = Sweeper(_sweep)


def recall(key: Key) -> Prepared | None:
    return _cache.get(key)


def remember(key: Key, prepared: Prepared) -> None:
    with _lock:
        prepared.last_used = time.monotonic()
        _cache[key] = prepared
        if len(_cache) > _MOST_CACHED:
            del _cache[min(_cache, key=lambda each: _cache[each].last_used)]
    _sweeper.wake()
