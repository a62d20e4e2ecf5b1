"""Times one job's contenders, and finds their peak memory."""

import ctypes
import gc
import os
import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pyarrow as pa

import duckmine
from benchmarks.harness import all_jobs
from benchmarks.results import Cost, Peer, Result

PATIENCE = 4.0
"""Seconds. A peer that takes longer gains little from warming, and runs once; its memory then includes imports."""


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


def peer_result(con, race, name, peer):
    cost = peer_cost(con, peer)
    return Peer(name, cost, None if name in race.inexact else bool(race.agree(name)))


def measure(name, alone=False):
    """A job whose data or peer needs a package that is not installed gives a result that says so."""
    job = all_jobs()[name]
    with duckmine.connect() as con:
        con.execute("SET enable_progress_bar = false")
        try:
            race = job.build(con)
        except ModuleNotFoundError as missing:
            return Result(name, job.target, missing=[missing.name])
        result = Result(name, job.target, our_cost(con, race.sql), most_seconds=race.most_seconds)
        if race.floor:
            result.floor = our_cost(con, race.floor, "nothing")  # before a peer's threads can linger
        for peer_name, peer in ({} if alone else race.peers | race.inexact).items():
            try:
                result.peers.append(peer_result(con, race, peer_name, peer))
            except ModuleNotFoundError as missing:
                result.missing.append(missing.name)
    return result


def measure_each(names, alone=False):
    """Each job gets a new process, so that none inherits another's threads or memory."""
    # An environment that pins OpenBLAS to an older processor would slow the peers.
    for setting in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(setting, None)
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for name in names:
            yield pool.submit(measure, name, alone).result()
