"""The scalar functions that a host registers with DuckDB. Macros and planned SQL call them."""

from __future__ import annotations

import itertools
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from duckmine.encode.arrow import one_array
from duckmine.plan.sql import PREFIX
from duckmine.runtime.database import Database
from duckmine.runtime.lazy import pa
from duckmine.runtime.thread_state import keep_thread_state

BATCH_ROWS = 2048


@dataclass(frozen=True)
class Udf:
    """A planning UDF takes `text_arguments` strings and returns one, and DuckDB folds it while binding.

    Any other takes any number of Arrow arrays of any type, NULLs included, returns one of `returns`, and is
    volatile. Both kinds get the calling `Database` before their arguments.
    """

    name: str
    function: Callable[..., Any]
    returns: str
    text_arguments: int | None = None


UDFS: dict[str, Udf] = {}
_tokens = itertools.count(1)


def define_planning(name: str, function: Callable[..., str], arguments: int) -> str:
    UDFS[PREFIX + name] = Udf(PREFIX + name, function, "VARCHAR", arguments)
    return PREFIX + name


def define(name: str, function: Callable[..., pa.Array], returns: str) -> str:
    """Add a UDF over Arrow arrays, and return its name in SQL."""

    def on_arrays(database: Database, *columns: Any) -> pa.Array:
        if len(columns[0]) == BATCH_ROWS:  # a kept state outlives its thread, so small queries keep none
            keep_thread_state(needed=False)
        return function(database, *map(one_array, columns))

    if PREFIX + name in UDFS:
        raise ValueError(f"two UDFs are named {name}")
    UDFS[PREFIX + name] = Udf(PREFIX + name, on_arrays, returns)
    return PREFIX + name


def new_token() -> int:
    """A number that tells one execution's state from every other's."""
    return next(_tokens)


def new_secret() -> int:
    """A token that the SQL of another query cannot guess."""
    return secrets.randbits(62)
