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


def shell_timings(*arguments, commands):
    """(wall, CPU) seconds by the shell's own timer, which prints `Run Time (s): real 0.1 user 0.2 sys 0.0`."""
    output = shell(*arguments, *[part for command in commands for part in ("-c", command)])
    lines = [line.split() for line in output.splitlines() if line.startswith("Run Time")]
    return [(float(words[4]), float(words[6]) + float(words[8])) for words in lines]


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
        in_shell, _ = min(shell_timings(database, commands=[".timer on", *[query] * RUNS]))
    print(f"k-means 1M x 8: {in_shell:.3f} s in the shell, {in_python:.3f} s in Python, {in_shell / in_python:.2f}x")


if __name__ == "__main__":
    main()
