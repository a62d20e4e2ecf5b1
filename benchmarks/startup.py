"""`python -m benchmarks.startup [--cold] [FUNCTION ...]` times what a new process waits for.

With `--cold` it times the first call ever of each function, compiling included.
"""

import os
import subprocess
import sys
import tempfile
import time

import click

import duckmine
from benchmarks.shell import SHELL

_POINTS = "SELECT hash(range) % 1000 / 10 AS x, hash(-range) % 1000 / 10 AS y FROM range(1000)"
_KMEANS = f"WITH points AS ({_POINTS}) FROM kmeans('points', ['x', 'y'], k := 3)"
_SCIKIT_LEARN = f"""
import duckdb, numpy, sklearn.cluster
sklearn.cluster.KMeans(3).fit(numpy.column_stack([*duckdb.sql({_POINTS!r}).fetchnumpy().values()]))
"""


def python(code):
    return [sys.executable, "-c", code]


def query(sql):
    return python(f"import duckmine; duckmine.connect().sql({sql!r}).fetchall()")


def timed(command, **variables):
    """Wall and CPU seconds, from start to exit."""
    start, before = time.perf_counter(), os.times()
    subprocess.run(command, check=True, capture_output=True, env=os.environ | variables)
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return time.perf_counter() - start, cpu


def warm_starts():
    commands = {
        "A new process imports DuckDB alone, and connects": python("import duckdb; duckdb.connect()"),
        "It imports duckmine, and connects": python("import duckmine; duckmine.connect()"),
        "The shell starts and exits": [*SHELL, "-c", "SELECT 1"],
        "A new process runs k-means": query(_KMEANS),
        "The same in scikit-learn": python(_SCIKIT_LEARN),
    }
    for name, command in commands.items():
        yield name, min(timed(command) for _ in range(3))


def without_kernels(command):
    with tempfile.TemporaryDirectory() as empty:
        return timed(command, NUMBA_CACHE_DIR=empty)


def first_calls(names):
    """Times the examples of those functions, or of all if none is named."""
    for name, sql in duckmine.connect().sql("SELECT name, example FROM duckmine_functions()").fetchall():
        if not names or name in names:
            yield f"The first call ever of `{name}`, which compiles it", without_kernels(query(sql))


def compiling():
    yield "`duckmine compile`", without_kernels([sys.executable, "-m", "duckmine", "compile"])


@click.command()
@click.argument("names", nargs=-1)
@click.option("--cold", is_flag=True, help="Start with no compiled kernels.")
def main(names, cold):
    print("| start | wall, s | CPU, s |\n|---|--:|--:|")
    for name, (wall, cpu) in first_calls(names) if cold else warm_starts():
        print(f"| {name} | {wall:.2f} | {cpu:.2f} |", flush=True)


if __name__ == "__main__":
    main()
