"""`python -m benchmarks.shell [WORD ...]` times the shell's start, and the jobs in the shell beside Python."""

import subprocess
import sys
import tempfile
from pathlib import Path

import duckmine
from benchmarks.harness import all_jobs
from benchmarks.measuring import best_time, our_cost
from duckmine.plan.sql import literal

SHELL = [sys.executable, "-m", "duckmine", "shell", "-no-init", "-no-agent"]
RUNS = 5


def shell(*arguments, script=None):
    return subprocess.run([*SHELL, *arguments], input=script, capture_output=True, text=True, check=True).stdout


def shell_timings(*arguments, commands):
    """(wall, CPU) seconds by the shell's own timer, which prints `Run Time (s): real 0.1 user 0.2 sys 0.0`."""
    script = "".join(command + ("\n" if command.startswith(".") else ";\n") for command in commands)
    output = shell("-bail", *arguments, script=script)
    lines = [line.split() for line in output.splitlines() if line.startswith("Run Time")]
    return [(float(words[4]), float(words[6]) + float(words[8])) for words in lines]


def in_python_and_shell(build):
    """Both work on tables in memory."""
    with tempfile.TemporaryDirectory() as folder:
        attach = f"ATTACH '{Path(folder, 'tables.duckdb')}' AS stored"
        with duckmine.connect() as con:
            con.execute("SET enable_progress_bar = false")
            sql = build(con).sql
            con.execute(f"{attach}; COPY FROM DATABASE memory TO stored; DETACH stored")
            variables = con.sql("SELECT name, value, type FROM duckdb_variables()").fetchall()
            in_python = our_cost(con, sql).seconds
        loading = [f"SET VARIABLE {name} = {literal(value)}::{kind}" for name, value, kind in variables]
        loading += [attach, "COPY FROM DATABASE stored TO memory", "DETACH stored", ".timer on"]
        runs = [f"CREATE OR REPLACE TEMP TABLE ours AS {sql}"] * (RUNS if in_python < 1 else 2)
        return in_python, min(shell_timings(commands=loading + runs))[0]


def main(words):
    print(f"The shell starts and exits in {best_time(lambda: shell('-c', 'SELECT 1')):.3f} s.\n")
    print("| job | Python, s | shell, s | shell over Python |\n|---|--:|--:|--:|")
    for name, job in all_jobs().items():
        if not words or any(word in name for word in words):
            in_python, in_shell = in_python_and_shell(job.build)
            print(f"| {name} | {in_python:.3f} | {in_shell:.3f} | {in_shell / in_python:.2f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
