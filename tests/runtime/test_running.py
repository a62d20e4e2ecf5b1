"""Threads, forks, processes side by side, what is left afterwards, and `enable_external_access`."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import pytest
from sweep_calls import CASES, TABLES_SQL, assert_same, run

import duckmine

PATIENCE = 900
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="forks, or reads /proc")


def python(script, **environment):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1] / "support")} | environment
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen([sys.executable, "-c", script], env=environment, text=True, **pipes)


def printed(process):
    with process:
        try:
            return process.communicate(timeout=PATIENCE)[0].strip()
        finally:
            process.kill()


def test_eight_threads_on_their_own_cursors_get_their_own_answers(con):
    con.execute(TABLES_SQL)

    def answers(number):
        with duckmine.register(con.cursor()) as cursor:
            # The same names and so the same SQL in every thread, over other rows.
            cursor.execute(f"CREATE TEMP TABLE rows AS FROM base WHERE id % 8 <> {number}")
            return [run(cursor, case.sql(), case.functions) for case in list(CASES.values())[number % 4 :: 8]]

    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(answers, range(8)))
    for number, outcomes in enumerate(together):
        for found, alone in zip(outcomes, answers(number), strict=True):
            assert_same(found.unordered(), alone.unordered())


WORK = """
import duckmine
from sweep_calls import CASES, TABLES_SQL

def work():
    with duckmine.connect(config={'threads': 2}) as con:
        con.execute(TABLES_SQL + '; CREATE TABLE rows AS FROM base; SET enable_progress_bar = false')
        return [con.execute(CASES[name].sql()).fetchall() for name in ('kmeans', 'predict-linear_regression', 'terms')]
"""

FORK = """
import os, signal, threading, time, warnings
warnings.simplefilter('ignore', DeprecationWarning)  # Python's own advice against forking beside threads
expected = work()  # leaves a timer pending

from numba.core.compiler_lock import global_compiler_lock
from duckmine.engine import prepared
from duckmine.engine import query_state
from duckmine.hosts import connection
from duckmine.runtime import blas

locks = [query_state._lock, prepared._lock, query_state._sweeper._lock, connection._registering, blas._lock]
for lock in [threading.Lock(), *locks, global_compiler_lock]:
    held = threading.Event()
    def hold():
        with lock:
            held.set()
            time.sleep(0.2)
    threading.Thread(target=hold).start()
    held.wait()
    if (child := os.fork()) == 0:
        signal.alarm(300)
        os._exit(work() != expected)
    print(os.waitpid(child, 0)[1], end='')
print(work() == expected)
"""


@linux_only
def test_a_child_forked_while_a_lock_is_held_or_a_timer_is_pending_works():
    assert printed(python(WORK + FORK)) == "0000000True"


@pytest.mark.slow
def test_two_processes_compile_into_one_empty_cache(tmp_path):
    script = """
import duckmine
con = duckmine.connect()
con.execute("SET enable_progress_bar = false; CREATE TABLE t AS SELECT range AS id, range * 2 AS x FROM range(3)")
print(con.execute("SELECT list(fold ORDER BY fold) FROM folds('t', 3)").fetchall())
"""
    both = [python(script, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    assert list(map(printed, both)) == ["[([1, 2, 3],)]"] * 2
    assert list(tmp_path.rglob("*.nbc"))
    assert printed(python(script, NUMBA_CACHE_DIR=str(tmp_path))) == "[([1, 2, 3],)]"


LEFTOVERS = """
import contextlib, gc, itertools, os, threading, time
import duckdb, duckmine, pyarrow
from duckmine.engine import prepared
from duckmine.engine import query_state
from duckmine.runtime.job import interrupt
from sweep_calls import CASES, TABLES_SQL

def connect():
    con = duckmine.connect(config={'threads': 2})
    con.create_function('ctrl_c', lambda: interrupt() or 1, [], 'INTEGER', side_effects=True)
    return con.execute(TABLES_SQL + '''; CREATE TABLE rows AS FROM base; SET enable_progress_bar = false;
        CREATE TABLE big AS SELECT range AS x, range % 7 AS y FROM range(50_000);
        CREATE VIEW failing AS SELECT if(x < 40_000, x, error('bad row')) AS x, y FROM big;
        CREATE VIEW cancelled AS SELECT if(x = 40_000, ctrl_c(), x) AS x, y FROM big;
        CREATE TABLE fitted AS FROM train('big', 'x', 'y', 'linear_regression')''')

FAILING = [
    "FROM kmeans('failing', 'x', 2)", "FROM predict('failing', 'fitted')", "FROM kmeans('big', 'y', 9)",
    "SELECT max(prediction) FROM predict('cancelled', 'fitted')", "FROM kmeans('big', 'nothing', 2)",
    "FROM predict('big', 'fitted') LIMIT 1", "FROM lof_score('failing', 'x')",
]
SOUND = itertools.cycle(case.sql() for name, case in CASES.items() if not name.startswith('plot_'))

def our_threads():
    # Python lists each of DuckDB's threads that has called it as a dummy.
    return [thread for thread in threading.enumerate()[1:] if not thread.name.startswith('Dummy')]

def state_after(rounds):
    for _ in range(rounds):
        with connect() as con:
            for sql in [*itertools.islice(SOUND, 50 - len(FAILING)), *FAILING]:
                with contextlib.suppress(*[duckdb.Error] * (sql in FAILING)):
                    con.execute(sql).fetchall()
    del con
    gc.collect()
    deadline = time.monotonic() + 120
    while our_threads() and time.monotonic() < deadline:
        time.sleep(0.1)
    gc.collect()
    left = our_threads(), query_state._states, prepared._cache
    assert not any(left), left
    megabytes = int(open('/proc/self/statm').read().split()[1]) * os.sysconf('SC_PAGESIZE') / 1e6
    return len(os.listdir('/proc/self/fd')), pyarrow.total_allocated_bytes(), megabytes

before, after = state_after(4), state_after(20)
assert after[0] <= before[0] and after[1] - before[1] < 1e5 and after[2] - before[2] < 20, (before, after)
print('flat')
"""


@linux_only
@pytest.mark.slow
def test_nothing_is_left_and_memory_is_flat_after_a_thousand_queries_with_errors_and_interrupts():
    # Otherwise glibc keeps freed memory in an arena for each thread, which looks like a leak of up to 50 MB.
    assert printed(python(LEFTOVERS, MALLOC_ARENA_MAX="1")) == "flat"


def test_without_external_access_every_function_works_and_none_reads_a_file(con, tmp_path):
    path = tmp_path / "rows.parquet"
    con.execute(f"{TABLES_SQL}; CREATE TABLE rows AS FROM base; COPY base TO '{path}'")
    con.execute("SET enable_external_access = false")
    for case in {case.function: case for case in CASES.values()}.values():
        assert con.execute(case.sql()).fetchall()
        for table in case.declaration.tables:
            with pytest.raises(duckdb.PermissionException):
                con.execute(case.given(**{table: f"'{path}'"}).sql())
    with pytest.raises(duckdb.Error, match="name must be one of"):
        con.execute("FROM duckmine_demo('../similarity')")
    assert list(tmp_path.iterdir()) == [path]
