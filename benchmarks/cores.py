"""`python -m benchmarks.cores [WORD ...]` measures each main job's serial share, and estimates its gain on 16 cores.

The serial share comes from a run on two threads. A serial second takes one second of CPU time and any other takes two,
so the serial seconds are twice the run's time less its CPU time. They include waits for the GIL and for locks.

The estimate is Amdahl's law, but no more than the GIL allows: py-spy samples how much of a run on one thread holds it.
It knows nothing of memory bandwidth or of steps with fewer than 16 tasks, and takes a thread that spins for a busy one.
"""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sysconfig
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import click

import duckmine
from benchmarks.jobs_customers import load_purchases
from benchmarks.jobs_people import load_history, load_topical
from benchmarks.jobs_records import FEATURES, load_people
from benchmarks.jobs_rules import load_sparse
from benchmarks.jobs_text import FRESH
from benchmarks.jobs_time import load_daily
from benchmarks.jobs_trees import load_labelled
from benchmarks.measuring import seconds_of

CORES = 16
HEADINGS = ["job", "seconds on 2 threads", "serial share", "under the GIL", f"estimated gain on {CORES} cores"]
_SAMPLES_A_SECOND = 200
_NUMBERS = [f"x{number}" for number in range(20)]


class Task(NamedTuple):
    """`load(con, size)` makes the tables that `sql` reads. A run at the `small` size loads the kernels."""

    sql: str
    load: Callable
    size: int
    small: int


def labelled(con, rows):
    load_labelled(con, rows, classify=True, lean=0.5)


def labelled_with_model(con, rows):
    labelled(con, rows)
    options = "'classification_boosting', {rounds: 100}"
    con.execute(f"CREATE TABLE model AS FROM train('held_out', {_NUMBERS}, 'y', {options})")


def in_groups(con, rows):
    labelled(con, rows)
    con.execute("CREATE TABLE parts AS SELECT *, id // 500 AS part FROM training")


_TRAIN = f"FROM train('training', {_NUMBERS}, 'y', 'classification_boosting')"
TASKS = {
    "default `train`, 50k x 20": Task(_TRAIN, labelled, 50_000, 1_000),
    "default `train`, 300k x 20": Task(_TRAIN, labelled, 300_000, 1_000),
    "`predict`, 100 trees, 1M x 20": Task(
        "SELECT id, prediction FROM predict('training', 'model')", labelled_with_model, 1_000_000, 10_000
    ),
    "forest, 20k x 20": Task(
        f"FROM train('training', {_NUMBERS}, 'y', 'classification_forest', {{trees: 100}})", labelled, 20_000, 1_000
    ),
    "`kmeans`, 500k x 20, k 20": Task(
        f"SELECT id, cluster FROM kmeans('training', {_NUMBERS}, 20)", labelled, 500_000, 20_000
    ),
    "`iforest_score`, 1M x 20": Task(
        f"SELECT id, iforest_score FROM iforest_score('training', {_NUMBERS})", labelled, 1_000_000, 1_000
    ),
    "`assoc_rules`, 1M baskets": Task(
        "FROM assoc_rules('lines', 'item', 'basket', min_support := 0.001)", load_sparse, 1_000_000, 20_000
    ),
    "`recommend_for`, 50k users, 1M rows": Task(
        "FROM recommend_for('history', 'item', 'user')",
        lambda con, rows: load_history(con, rows // 20, rows // 100, rows),
        1_000_000,
        20_000,
    ),
    "`topics`, 100k documents, k 20": Task(
        f"SELECT id, topic FROM topics('documents', 'body', 20, extra_{FRESH})",
        lambda con, documents: load_topical(con, documents, 20),
        100_000,
        1_000,
    ),
    "`forecast`, 30k series of 60": Task(
        "FROM forecast('daily', 'value', 'day', 14, by := 'series')",
        lambda con, series: load_daily(con, series, 60),
        30_000,
        100,
    ),
    "`link_records`, 200k people": Task(
        f"SELECT id, match, probability FROM link_records('people', {FEATURES}, 'id')", load_people, 200_000, 2_000
    ),
    "`lifetime_value`, 1M customers": Task(
        "FROM lifetime_value('purchases', 'customer', 'day', 'amount', INTERVAL 273 DAYS)",
        load_purchases,
        1_000_000,
        2_000,
    ),
    "forests for 100 groups of 500 x 20": Task(
        f"FROM train('parts', {_NUMBERS}, 'y', 'classification_forest', {{trees: 50}}, by := 'part')",
        in_groups,
        50_000,
        1_000,
    ),
}

_connections = []
"""Holds the one connection of the process that runs the tasks, which its parent watches."""


def connect(name, size):
    """Gives the number of this process."""
    _connections[:] = [duckmine.connect()]
    _connections[0].execute("SET enable_progress_bar = false")
    TASKS[name].load(_connections[0], size)
    return os.getpid()


def run(name, threads):
    """Gives the seconds that the task takes, and its seconds of CPU time."""
    con = _connections[0].execute(f"DROP TABLE IF EXISTS ours; SET threads = {threads}")
    before = time.process_time()
    seconds = seconds_of(lambda: con.execute(f"CREATE TEMP TABLE ours AS {TASKS[name].sql}"))
    return seconds, time.process_time() - before


def gil_share_of(work, pid):
    """Gives the share of the seconds of `work` in which that process holds the GIL, or None if py-spy cannot tell."""
    spy = shutil.which("py-spy", path=sysconfig.get_path("scripts"))
    if spy is None:
        return None
    with tempfile.TemporaryDirectory() as folder:
        stacks = Path(folder, "stacks")
        options = f"record --gil --nonblocking --format raw --rate {_SAMPLES_A_SECOND} --pid {pid} --output".split()
        with subprocess.Popen([spy, *options, stacks], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            process.stdout.readline()  # it has begun
            seconds, _ = work()
            process.send_signal(signal.SIGINT)
            process.communicate()
        if not stacks.exists():
            return None
        samples = sum(int(line.rpartition(" ")[2]) for line in stacks.read_text().splitlines())
    return samples / _SAMPLES_A_SECOND / seconds


def row_of(name, pool):
    task = TASKS[name]
    pool.submit(connect, name, task.small).result()
    pool.submit(run, name, 2).result()
    pid = pool.submit(connect, name, task.size).result()
    gil_share = gil_share_of(lambda: pool.submit(run, name, 1).result(), pid)
    seconds, busy_seconds = pool.submit(run, name, 2).result()
    serial_share = min(max(2 * seconds / busy_seconds - 1, 0), 1)
    gain = 1 / max(serial_share + (1 - serial_share) / CORES, gil_share or 0)
    gil = "" if gil_share is None else f"{gil_share:.0%}"
    return [name, f"{seconds:.2f}", f"{serial_share:.0%}", gil, f"{gain:.1f}x"]


def rows(words=()):
    """Gives the table's headings and its rows, for the tasks whose names hold one of the `words`, or for all."""
    names = [name for name in TASKS if not words or any(word in name for word in words)]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return HEADINGS, [row_of(name, pool) for name in names]


@click.command()
@click.argument("words", nargs=-1)
def main(words):
    headings, measured = rows(words)
    for cells in headings, ["---"] + ["--:"] * (len(headings) - 1), *measured:
        print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
