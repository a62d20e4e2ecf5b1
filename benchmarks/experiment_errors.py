"""`python -m benchmarks.experiment_errors` prints how often experiments, changes and impacts mislead.

The simulations are those of the tests. The real data is in ../shared, and is left out where that is absent.
"""

import sys
from pathlib import Path

import numpy as np

import duckmine

sys.path.append(str(Path(__file__).parent.parent / "tests" / "support"))
import null_data

DATA = Path(__file__).parent.parent.parent / "shared" / "data"
SPLITS = {"equal arms": (0.5, 1), "a tenth in one arm": (0.1, 1), "three rows a person": (0.5, 3)}

_BIRTHS = f"SELECT *, sum(value) OVER (PARTITION BY time) - value AS other FROM '{DATA}/demand/births.parquet'"
_POWER = (
    f"SELECT 1 AS series, time::DATE AS time, avg(value) AS value FROM '{DATA}/demand/power_be.parquet' GROUP BY ALL"
)
_M3 = f"SELECT series, day AS time, value FROM '{DATA}/m3.parquet' WHERE part = 'm3 monthly'"
# The rows, the step, the steps before and after the placebo date, and any control.
PLACEBOS = {
    "Daily births in a state": (_BIRTHS, "DAY", 180, 28, "NULL"),
    "The same, with the other states as a control": (_BIRTHS, "DAY", 180, 28, "'other'"),
    "Daily electricity prices": (_POWER, "DAY", 120, 14, "NULL"),
    "M3, monthly": (_M3, "MONTH", 48, 6, "NULL"),
    "M4, hourly": (f"FROM '{DATA}/demand/hourly.parquet'", "HOUR", 500, 48, "NULL"),
    "Monthly sales of car parts": (f"FROM '{DATA}/demand/parts.parquet'", "MONTH", 36, 6, "NULL"),
}


def print_table(headings, rows):
    print("\n|", " | ".join(headings), "|\n|---|" + "--:|" * (len(headings) - 1))
    for row in rows:
        print("|", " | ".join(row), "|", flush=True)


def simulated_tests(con):
    for metric in null_data.METRICS:
        figures = [null_data.ab_errors(con, metric, *split, runs=1000) for split in SPLITS.values()]
        yield metric, *(f"{false_alarms:.1%}; {coverage:.0%}" for false_alarms, coverage in figures)


def simulated_series(con):
    short, long, judged = (null_data.null_series(400, days) for days in (120, 1000, 208))
    for kind in short:
        null_data.load_series(con, judged[kind])
        coverage = null_data.share_of_totals_that_hold_zero(con, "DATE '2021-01-01' + 180")
        yield (
            kind,
            *(f"{null_data.share_with_changes(con, each[kind]):.1%}" for each in (short, long)),
            f"{coverage:.0%}",
        )


def false_alarms_among_emails(con, runs=4000):
    """The customers who got no e-mail, dealt at random to two arms."""
    return con.sql(f"""
        WITH customers AS (
            SELECT row_number() OVER () AS number, * FROM '{DATA}/emails.parquet' WHERE segment = 'No E-Mail'
        ), splits AS (
            SELECT run, hash(number * {runs} + run) % 2 AS arm, visit, conversion, spend
            FROM customers, range({runs}) runs(run)
        )
        SELECT metric, avg((p_value < 0.05)::INTEGER)
        FROM ab_test('splits', ['visit', 'conversion', 'spend'], 'arm', by := 'run')
        GROUP BY ALL ORDER BY ALL""").fetchall()


def matches(marks, found):
    """How many marks have a found point of their own within five steps."""
    free = set(found)
    for mark in sorted(marks):
        free -= set(sorted((step for step in free if abs(step - mark) <= 5), key=lambda step: abs(step - mark))[:1])
    return len(found) - len(free)


def f1_against_marks(con):
    """As van den Burg and Williams (2020) score it. Step 0 counts as both found and marked."""
    call = f"change_points('{DATA}/changes/series.parquet', 'value', 'time', by := 'series')"
    changes = dict(con.sql(f"SELECT series, list(time) FROM {call} GROUP BY ALL").fetchall())
    scores = []
    for series, times in con.sql(
        f"SELECT series, list(times) FROM '{DATA}/changes/marks.parquet' GROUP BY ALL"
    ).fetchall():
        found = {0, *changes.get(series, ())}
        markers = [{0, *each} for each in times]
        precision = matches(set().union(*markers), found) / len(found)
        recall = np.mean([matches(marks, found) / len(marks) for marks in markers])
        scores.append(2 * precision * recall / (precision + recall))
    return np.mean(scores)


def placebo_coverage(con, rows, step, before, after, control, runs=400):
    """Stretches of the series are drawn at random, and given one date for their placebo."""
    con.execute(f"""
        CREATE OR REPLACE TABLE series AS
        WITH numbered AS (SELECT *, row_number() OVER (PARTITION BY series ORDER BY time) AS number FROM ({rows})),
             drawn AS (SELECT series, number AS last, row_number() OVER () AS run
                       FROM (FROM numbered WHERE number >= {before + after} ORDER BY hash(series, number) LIMIT {runs}))
        SELECT numbered.*, run, TIMESTAMP '2021-01-01' + (number - last + {after - 1}) * INTERVAL 1 {step} AS day
        FROM drawn JOIN numbered USING (series) WHERE last - number BETWEEN 0 AND {before + after - 1}""")
    return null_data.share_of_totals_that_hold_zero(con, "DATE '2021-01-01'", f", features := {control}")


def main():
    con = duckmine.connect()
    con.execute("SET enable_progress_bar = false")
    print_table(["metric", *SPLITS], simulated_tests(con))
    print_table(["series", "a change in 120 days", "in 1,000 days", "totals that hold 0"], simulated_series(con))
    if DATA.is_dir():
        rows = (
            [name, str(each[2]), str(each[3]), f"{placebo_coverage(con, *each):.0%}"] for name, each in PLACEBOS.items()
        )
        print_table(["series", "steps before", "after", "totals that hold 0"], rows)
        print("\nFalse alarms in A/A splits of the e-mail trial:", false_alarms_among_emails(con))
        print(f"F1 against people's marks: {f1_against_marks(con):.3f}")


if __name__ == "__main__":
    main()
