"""`python -m benchmarks.survey [WORD ...]` times every function at several sizes and lists them by cost.

Figures are milliseconds of CPU, summed over threads, so other work on the machine disturbs them little.
"""

import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from string import Template

import click

import duckmine
from benchmarks.measuring import cost_of_one_run
from benchmarks.shell import shell_timings
from benchmarks.survey_cases import CASES, FEATURES, awkward_rows, groups_for

SMALL = 1_000
ROWS_IN_SMALL_GROUP = 8


@dataclass
class Setting:
    rows: int
    groups: int = 0
    features: str = "mixed"

    def statements(self, case):
        """What prepares the case, and then the statement to time."""
        fields = {"features": FEATURES[self.features], "by": ", by := 'part'" if self.groups else ""}
        preparation = [
            f"CREATE OR REPLACE TEMP VIEW rows AS SELECT *, (hash(id) % {self.groups or 1})::INTEGER AS part "
            f"FROM awkward WHERE id < {self.rows}",
            "CREATE OR REPLACE TEMP VIEW lines AS SELECT id, part, unnest(items) AS item FROM rows",
        ]
        if case.given:
            preparation.append(f"CREATE OR REPLACE TEMP TABLE given AS {Template(case.given).substitute(fields)}")
        sql = Template(case.sql).substitute(fields)
        # Copying the wide columns of a row function's source would hide the function's own cost.
        kept = "COLUMNS(lambda name: name NOT IN ('embedding', 'words', 'items', 'body'))"
        return preparation, f"CREATE OR REPLACE TEMP TABLE ours AS SELECT {kept} FROM ({sql})"


def settings_for(case, many):
    """By heading. A setting that would make no difference to the case is None."""
    grouped, featured = "$by" in case.sql, "$features" in case.sql + (case.given or "")
    return {
        "1,000 rows": Setting(SMALL),
        "usual": Setting(case.usual),
        "tied": Setting(case.usual, features="tied") if featured else None,
        "wide": Setting(case.usual, features="wide") if featured else None,
        "ten times": Setting(10 * case.usual),
        "in 5 groups": Setting(10 * case.usual, 5) if grouped else None,
        "many groups": Setting(ROWS_IN_SMALL_GROUP * many, many) if grouped else None,
    }


def time_in_python(con, settings, case):
    for setting in settings:
        preparation, statement = setting.statements(case)
        con.execute(";".join(preparation))
        times = []
        # A first run imports and compiles, and larger inputs may need other kernels.
        for _ in range(3 if setting.rows <= max(SMALL, case.usual) and not setting.groups else 1):
            start = time.process_time()
            con.execute(statement)
            times.append(time.process_time() - start)
        yield 1000 * min(times)


def memory_in_python(con, settings, case):
    megabytes = []
    for setting in [settings[0], *settings]:  # the first run imports what the function needs
        preparation, statement = setting.statements(case)
        con.execute(";".join([*preparation, "DROP TABLE IF EXISTS ours"]))
        megabytes.append(cost_of_one_run(partial(con.execute, statement)).megabytes)
    return megabytes[1:]


def time_in_shell(database, settings, case):
    commands = []
    for setting in [settings[0], *settings]:  # the first run imports what the function needs
        preparation, statement = setting.statements(case)
        commands += [*preparation, ".timer on", statement, ".timer off"]
    return [1000 * cpu for _, cpu in shell_timings(database, "-readonly", commands=commands)[1:]]


def check_coverage(con):
    names = {name for (name,) in con.sql("SELECT name FROM duckmine_functions()").fetchall()}
    if missing := names - {name.split()[0] for name in CASES}:
        raise click.ClickException(f"benchmarks/survey_cases.py has no case for {', '.join(sorted(missing))}")


def store_rows(database, count):
    with duckmine.connect(database) as con:
        check_coverage(con)
        rows = awkward_rows(count)  # noqa: F841
        con.execute("CREATE TABLE awkward AS SELECT *, array_to_string(words, ' ') AS body FROM rows")


@click.command()
@click.argument("words", nargs=-1)
@click.option("--shell", "in_shell", is_flag=True, help="Run in the DuckDB shell instead of Python.")
@click.option("--memory", is_flag=True, help="Give peak megabytes in Python instead of times. Linux only.")
@click.option("--groups", default=50_000, show_default=True, help="How many groups count as many.")
def main(words, in_shell, memory, groups):
    cases = {name: case for name, case in CASES.items() if not words or any(word in name for word in words)}
    lines = []
    with tempfile.TemporaryDirectory() as folder:
        database = str(Path(folder, "survey.duckdb"))
        store_rows(database, max(ROWS_IN_SMALL_GROUP * groups, *(10 * case.usual for case in cases.values())))
        con = duckmine.connect(database, read_only=True)
        in_python = partial(memory_in_python if memory else time_in_python, con)
        measure = partial(time_in_shell, database) if in_shell and not memory else in_python
        for name, case in cases.items():
            many = groups_for(name, groups)
            settings = settings_for(case, many)
            chosen = [setting for setting in settings.values() if setting]
            costs = list(measure(chosen, case))
            remaining = iter(costs)
            cells = [f"{next(remaining):,.0f}" if setting else "" for setting in settings.values()]
            lines.append((max(costs), f"| {name} | {case.usual:,} | {many:,} | {' | '.join(cells)} |"))
            click.echo(lines[-1][1], err=True)
    print(f"| function | usual rows | groups | {' | '.join(settings)} |\n|---|{'--:|' * (2 + len(settings))}")
    print("\n".join(line for _, line in sorted(lines, reverse=True)))


if __name__ == "__main__":
    main()
