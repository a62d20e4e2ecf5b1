"""`python -m benchmarks.survey [WORD ...]` runs every function at a usual size and at ten times that, on each axis.

Times are CPU summed over threads, so other work on the machine disturbs them little. Run `duckmine compile` first.
"""

import math
import re
import tempfile
from contextlib import closing
from pathlib import Path

import click

import duckmine
from benchmarks.survey.axes import AXES
from benchmarks.survey.cases import CASES
from benchmarks.survey.sessions import Cost, Session
from benchmarks.survey.tables import store_tables

PATIENCE = 8
FIRST_PATIENCE = 40
"""Seconds. A first run imports, and may compile."""
SLOW_SECONDS = 3
LARGE_MEGABYTES = 1_000
# Sorting and cache misses make a linear method take up to twice its share more, and small figures are noise.
LEEWAY = 2
LEAST_SECONDS = 0.01
LEAST_MEGABYTES = 40

HEADINGS = ["case", "axis", "usual size", "ms", "ms at ten times", "power", "need", "MB", "MB at ten times", "flags"]


def cost_at(session, case, axis, size, runs=1):
    """The last of the `runs` counts."""
    preparation, statement = case.statements(axis, size)
    prepared = session.run(preparation, FIRST_PATIENCE if runs > 1 else PATIENCE)
    if prepared.problem:
        return Cost(0, 0, f"in preparing, {prepared.problem}")
    for run in reversed(range(runs)):
        session.run("DROP TABLE IF EXISTS ours", PATIENCE)
        cost = session.run(statement, FIRST_PATIENCE if run else PATIENCE)
        if cost.problem:
            break
    return cost


def costs(session, case, axis):
    """At the usual size and at ten times that."""
    session.shed_memory()
    usual = cost_at(session, case, axis, case.usual(axis), runs=2)
    return usual, Cost(0, 0) if usual.problem else cost_at(session, case, axis, 10 * case.usual(axis))


def flags(usual, tenfold, need):
    allowed = LEEWAY * 10**need
    found = {
        f"at the usual size, {usual.problem}": usual.problem,
        tenfold.problem: tenfold.problem,
        "time grows": tenfold.seconds > allowed * max(usual.seconds, LEAST_SECONDS),
        "memory grows": tenfold.megabytes > allowed * max(usual.megabytes, LEAST_MEGABYTES),
        "slow": tenfold.seconds > SLOW_SECONDS and tenfold.problem != "stopped",
        "large": tenfold.megabytes > LARGE_MEGABYTES,
    }
    return [flag for flag, applies in found.items() if applies]


def at_most_groups(name, case, tenfold):
    """A case that has fewer groups, to keep the survey short, must still say what all would cost."""
    most, groups = (10 * each for each in (AXES["groups"].usual, case.usual("groups")))
    seconds = tenfold.seconds * most / groups
    is_flagged = groups < most and seconds > PATIENCE and not name.startswith("plot_")
    return [f"about {seconds:,.0f} s for {most:,} groups"] if is_flagged else []


def figures(usual, tenfold, need):
    """The `power` of the size by which time grew is 1 if it is linear, and less where a fixed cost counts."""
    is_complete = not (usual.problem or tenfold.problem)
    return [
        *(f"{1000 * cost.seconds:,.0f}" for cost in (usual, tenfold)),
        f"{math.log10(tenfold.seconds / usual.seconds):.1f}" if is_complete else "",
        f"{need:g}",
        *(f"{max(cost.megabytes, 0):,.0f}" for cost in (usual, tenfold)),
    ]


def check_coverage():
    with duckmine.connect() as con:
        names = {name for (name,) in con.sql("SELECT name FROM duckmine_functions()").fetchall()}
    if missing := names - {name.split()[0] for name in CASES}:
        raise click.ClickException(f"benchmarks/survey/cases.py has no case for {', '.join(sorted(missing))}")


def lines_for(words, axes):
    """The names of the cases, each with one of its axes."""
    names = [name for name in CASES if not words or any(re.search(rf"(\b|_){re.escape(word)}", name) for word in words)]
    return [(name, axis) for name in names for axis in axes or AXES if CASES[name].has(axis)]


def print_row(row):
    print(f"| {' | '.join(row)} |", flush=True)


def print_headings():
    print_row(HEADINGS)
    print(f"|---|---|{'--:|' * (len(HEADINGS) - 3)}---|")


def print_line(session, name, axis):
    case = CASES[name]
    (usual, tenfold), need = costs(session, case, axis), case.need(axis)
    flagged = flags(usual, tenfold, need) + (at_most_groups(name, case, tenfold) if axis == "groups" else [])
    print_row([name, axis, f"{case.usual(axis):,}", *figures(usual, tenfold, need), "; ".join(flagged)])


@click.command()
@click.argument("words", nargs=-1)
@click.option("--axis", "axes", multiple=True, type=click.Choice(list(AXES)), help="Only this axis; may be repeated.")
@click.option("--part", type=(int, int), default=(1, 1), metavar="I N", help="Only the I-th of N shares of the table.")
@click.option("--shell", "in_shell", is_flag=True, help="Run in the DuckDB shell instead of Python.")
@click.option("--data", type=click.Path(dir_okay=False), help="A file that keeps the data for the next run.")
def main(words, axes, part, in_shell, data):
    """Surveys the cases whose names have a word that starts with one of the WORDS, or else all."""
    check_coverage()
    chosen = lines_for(words, axes)
    number, parts = part
    chosen = chosen[(number - 1) * len(chosen) // parts : number * len(chosen) // parts]
    if number == 1:
        print_headings()
    with tempfile.TemporaryDirectory() as folder:
        database = data or str(Path(folder, "survey.duckdb"))
        if not Path(database).exists():
            store_tables(database)
        with closing(Session(database, in_shell)) as session:
            for name, axis in chosen:
                print_line(session, name, axis)


if __name__ == "__main__":
    main()
