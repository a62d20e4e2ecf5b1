"""`python -m benchmarks.startup [--cold] [WORD ...]` times what a new process waits for.

With `--cold` it times the first call ever of the demo and of each function whose name holds a word, compiling included.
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
        "import duckdb and connect": python("import duckdb; duckdb.connect()"),
        "import duckmine and connect": python("import duckmine; duckmine.connect()"),
        "the shell": [*SHELL, "-c", "SELECT 1"],
        "first k-means": query(_KMEANS),
        "first k-means in scikit-learn": python(_SCIKIT_LEARN),
    }
    for name, command in commands.items():
        yield name, min(timed(command) for _ in range(3))


def cold_starts(words):
    examples = duckmine.connect().sql("SELECT name, example FROM duckmine_functions()").fetchall()
    commands = {"demo": [sys.executable, "-m", "duckmine", "demo"]} | {name: query(sql) for name, sql in examples}
    for name, command in commands.items():
        if not words or any(word in name for word in words):
            with tempfile.TemporaryDirectory() as empty:
                yield name, timed(command, NUMBA_CACHE_DIR=empty)


@click.command()
@click.argument("words", nargs=-1)
@click.option("--cold", is_flag=True, help="Start with no compiled kernels.")
def main(words, cold):
    print("| start | wall, s | CPU, s |\n|---|--:|--:|")
    for name, (wall, cpu) in cold_starts(words) if cold else warm_starts():
        print(f"| {name} | {wall:.2f} | {cpu:.2f} |", flush=True)


if __name__ == "__main__":
    main()
