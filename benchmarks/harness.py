"""How a job is declared."""

import importlib
import os
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

import benchmarks

JOBS = {}
DATA = Path(__file__).parents[2] / "shared" / "data"
"""Real tables, which are not part of the repository."""


@dataclass
class Race:
    """One job on data that is already in `con`.

    `sql` is stored as the temp table `ours`. Each peer fetches its input from `con` and returns Arrow data or a
    dict of arrays, which is stored as `theirs`; `agree(peer name)` then compares the two tables. Peers in
    `inexact` answer a looser question. They are reported, but set no target.

    A cheap call has a second target: twice the time of `floor`, a query from `floors` with the same columns in and
    out; or on a small table, `most_seconds`.
    """

    sql: str
    peers: dict[str, Callable]
    agree: Callable[[str], bool]
    inexact: dict[str, Callable] = field(default_factory=dict)
    floor: str | None = None
    most_seconds: float | None = None


class Job(NamedTuple):
    build: Callable[..., Race]
    target: float | None
    is_real: bool


def job(name, target, is_real=False):
    """Declare `build(con) -> Race`, which is to be `target` times as fast as its fastest peer.

    A job `is_real` if it runs on a real table, with duckmine's defaults.
    """

    def decorate(build):
        JOBS[name] = Job(build, target, is_real)
        return build

    return decorate


def shared_job(name, target):
    """Declare a real job on a table in `DATA`, unless that folder is absent."""
    return job(name, target, is_real=True) if DATA.is_dir() else lambda build: build


def all_jobs():
    for module in pkgutil.iter_modules(benchmarks.__path__):
        if module.name.startswith("jobs_"):
            importlib.import_module(f"benchmarks.{module.name}")
    return JOBS


def import_faiss():
    """Its own OpenBLAS is many times slower on a processor that it does not know, unless told of AVX-512."""
    if np._core._multiarray_umath.__cpu_features__.get("AVX512_SKX"):
        os.environ["OPENBLAS_CORETYPE"] = "SkylakeX"
    return importlib.import_module("faiss")


def load_matrix(con, name, values, **extra):
    """Store an (n, d) array as the table `name`(id, x0, x1, ...), and return its features as a SQL list."""
    columns = {f"x{i}": np.ascontiguousarray(column) for i, column in enumerate(values.T)}
    con.from_arrow(pa.table({"id": np.arange(len(values)), **columns, **extra})).create(name)
    return str(list(columns))


def fetch_matrix(con, query, dtype=np.float64):
    """A query's result as a row-major array, the fastest way found: Arrow batches copied block by block."""
    table = con.sql(query).to_arrow_table(16_384)
    matrix, start = np.empty(table.shape, dtype), 0
    for batch in table.to_batches():
        for position, column in enumerate(batch.columns):
            matrix[start : start + len(batch), position] = column.to_numpy(zero_copy_only=False)
        start += len(batch)
    return matrix


def blobs(rows, columns, centers, seed=0):
    """Overlapping Gaussian clusters."""
    random = np.random.default_rng(seed)
    means = random.normal(scale=4 / np.sqrt(columns), size=(centers, columns))
    return means[random.integers(centers, size=rows)] + random.normal(size=(rows, columns))


def close_to_peer(con, ours="FROM ours"):
    """A race's `agree`, for answers that are the same numbers in the same order."""

    def agree(_):
        answer, expected = fetch_matrix(con, ours), fetch_matrix(con, "FROM theirs")
        return answer.shape == expected.shape and np.allclose(answer, expected, rtol=1e-6, atol=1e-9)

    return agree
