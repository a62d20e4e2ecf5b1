"""Times one job's contenders, and finds their peak memory."""

import ctypes
import gc
import re
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

import duckmine
from benchmarks.harness import all_jobs

PATIENCE = 4.0
"""Seconds. A peer that takes longer gains little from warming, and runs once; its memory then includes imports."""
FLOOR_TARGET = 0.5
"""A cheap call may take twice as long as a function that does nothing."""


@dataclass
class Cost:
    seconds: float
    megabytes: float | None

    def cells(self):
        return [f"{self.seconds:.3f}", "" if self.megabytes is None else f"{self.megabytes:,.0f}"]


def seconds_of(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def best_time(work):
    return min(seconds_of(work) for _ in range(3))


def peak_megabytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def cost_of_one_run(work):
    """Memory is how far the resident size rises, once the allocators have given back what is free. Linux only."""
    if sys.platform != "linux":
        return Cost(seconds_of(work), None)
    gc.collect()
    pa.default_memory_pool().release_unused()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts anew
    before = peak_megabytes()
    return Cost(seconds_of(work), peak_megabytes() - before)


def warm_cost(con, table, work):
    """The best of three runs, or of two if they are slow. `work` has run before, and makes `table`."""
    con.execute(f"DROP TABLE {table}")
    cost = cost_of_one_run(work)
    again = best_time(work) if cost.seconds < 1 else seconds_of(work)
    return Cost(min(cost.seconds, again), cost.megabytes)


def our_cost(con, sql, table="ours"):
    def work():
        con.execute(f"CREATE OR REPLACE TEMP TABLE {table} AS {sql}")

    work()  # compiles the kernels, if this is their first use
    return warm_cost(con, table, work)


def peer_cost(con, peer):
    def work():
        answer = pa.table(peer())  # noqa: F841
        con.execute("CREATE OR REPLACE TEMP TABLE theirs AS FROM answer")

    first = cost_of_one_run(work)
    return first if first.seconds > PATIENCE else warm_cost(con, "theirs", work)


def verdict(target, is_met):
    return f"{target} {'met' if is_met else 'missed'}"


def peer_rows(con, race, target, ours):
    """The fastest exact peer comes first, and is the one that the target is held against."""
    exact, others = [], []
    for name, peer in (race.peers | race.inexact).items():
        try:
            theirs = peer_cost(con, peer)
        except ModuleNotFoundError as missing:
            others.append([f"{name}: skipped, {missing.name} is not installed"])
            continue
        cells = [name, *theirs.cells(), f"{theirs.seconds / ours.seconds:.2f}x"]
        if name in race.inexact:
            others.append([*cells, "inexact"])
        else:
            exact.append((theirs.seconds, [*cells, "yes" if race.agree(name) else "NO"]))
    if exact:
        seconds, cells = min(exact)
        cells.append(verdict(f"{target}x", seconds >= target * ours.seconds))
        if race.most_seconds:
            cells[-1] += ", " + verdict(f"{1000 * race.most_seconds:.0f} ms", ours.seconds <= race.most_seconds)
    return [cells for _, cells in sorted(exact)] + others


def floor_rows(con, race, ours):
    if not race.floor:
        return []
    floor = our_cost(con, race.floor, "nothing")
    ratio = floor.seconds / ours.seconds
    return [["doing nothing", *floor.cells(), f"{ratio:.2f}x", "", verdict(f"{FLOOR_TARGET}x", ratio >= FLOOR_TARGET)]]


def time_limit_row(race, ours):
    """For a job that has no peer."""
    if not race.most_seconds:
        return []
    return [""] * 5 + [verdict(f"{race.most_seconds:g} s", ours.seconds <= race.most_seconds)]


def measure(name, alone):
    """The job's rows of the table, as lists of cells."""
    build, target = all_jobs()[name]
    with duckmine.connect() as con:
        con.execute("SET enable_progress_bar = false")
        try:
            race = build(con)
        except ModuleNotFoundError as missing:
            return [[name, "", "", f"skipped, {missing.name} is not installed"]]
        ours = our_cost(con, race.sql)
        floor = floor_rows(con, race, ours)  # before a peer's threads can linger
        first, *others = ([] if alone else peer_rows(con, race, target, ours)) + floor or [time_limit_row(race, ours)]
    return [[name, *ours.cells(), *first], *(["", "", "", *cells] for cells in others)]
