"""`python -m benchmarks.shell` times the shell's start, and one k-means in the shell beside Python."""

import subprocess
import sys
import tempfile
from pathlib import Path

import duckmine
from benchmarks.harness import blobs, load_matrix
from benchmarks.measuring import best_time

SHELL = [sys.executable, "-m", "duckmine", "shell", "-no-init", "-no-agent"]
RUNS = 5


def shell(*arguments):
    return subprocess.run([*SHELL, *arguments], capture_output=True, text=True, check=True).stdout


def best_in_shell(database, query):
    """Seconds by the shell's own timer, which prints `Run Time (s): real 0.123 user ...`."""
    output = shell(database, "-cmd", ".timer on", *["-c", query] * RUNS)
    return min(float(line.split()[4]) for line in output.splitlines() if line.startswith("Run Time"))


def main():
    print(f"shell start and exit: {best_time(lambda: shell('-c', 'SELECT 1')):.3f} s")
    with tempfile.TemporaryDirectory() as folder:
        database = str(Path(folder, "points.duckdb"))
        with duckmine.connect(database) as con:
            features = load_matrix(con, "points", blobs(1_000_000, 8, 16))
        query = f"CREATE OR REPLACE TEMP TABLE ours AS FROM kmeans('points', {features}, k := 16)"
        with duckmine.connect(database) as con:
            con.execute(query)  # compiles the kernels, if this is their first use
            in_python = best_time(lambda: con.execute(query))
        in_shell = best_in_shell(database, query)
    print(f"k-means 1M x 8: {in_shell:.3f} s in the shell, {in_python:.3f} s in Python, {in_shell / in_python:.2f}x")


main()
