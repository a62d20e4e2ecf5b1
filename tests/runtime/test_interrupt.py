"""Stopping a fit, and progress. Left alone, `spin` runs for a minute and succeeds."""

import contextlib
import io
import os
import sys
import threading

import pytest
from shell_support import ON_WINDOWS, PLAIN, PROBES, SHELL, interrupted, lines, run

from duckmine.engine.fits import RUNNING, Fit
from duckmine.runtime import progress
from duckmine.runtime.job import Job, checkpoint, running

pytestmark = pytest.mark.slow

POINTS = "CREATE TABLE points AS SELECT range AS x FROM range(300_000)"
SPIN = "SELECT count(spun) FROM spin('points', 'x')"
AFTERWARDS = "SELECT 'rows: ' || count(spun) FROM spin('points', 'x', steps := 1)"

SCRIPT = f"""
import signal
from concurrent.futures import ThreadPoolExecutor
import duckmine

def in_thread(work):
    with ThreadPoolExecutor() as pool:
        return pool.submit(work).result()

{{connect}}
con.execute("SET enable_progress_bar = false; {POINTS}")
spin = lambda: con.execute("{SPIN}").fetchall()
try:
    {{spin}}
except BaseException as error:
    print(repr(error))
print(*con.execute("{AFTERWARDS}").fetchone())
"""


def interrupted_spin(command, home, stdin=""):
    return interrupted(command, home, "spinning", stdin, **PROBES)


@pytest.mark.parametrize(
    ("connect", "spin"),
    [
        ("con = duckmine.connect(config={'threads': 1})", "spin()"),
        ("con = duckmine.connect(config={'threads': 4})", "spin()"),
        ("con = duckmine.connect()", "in_thread(spin)"),
        ("con = in_thread(duckmine.connect)", "spin()"),
    ],
)
def test_ctrl_c_stops_a_fit_in_python_and_the_connection_goes_on(tmp_path, connect, spin):
    output, errors = interrupted_spin([sys.executable, "-c", SCRIPT.format(connect=connect, spin=spin)], tmp_path)
    error, afterwards = output.splitlines()
    # The wording depends on where the signal lands. While DuckDB converts a poll's arrays, it wraps the exception.
    wordings = "KeyboardInterrupt()", "UDF: KeyboardInterrupt:", "Query interrupted", "spin: interrupted."
    assert any(words in error for words in wordings), error
    assert (afterwards, errors) == ("rows: 300000", "")
    assert not (tmp_path / "spun to the end").exists()


def test_a_handler_that_the_user_sets_later_still_runs(tmp_path):
    connect = "con = duckmine.connect(); signal.signal(signal.SIGINT, lambda *_: print('mine'))"
    output, _ = interrupted_spin([sys.executable, "-c", SCRIPT.format(connect=connect, spin="spin()")], tmp_path)
    mine, error, afterwards = output.splitlines()
    assert (mine, afterwards) == ("mine", "rows: 300000")
    assert "spin: interrupted." in error


def test_ctrl_c_stops_a_fit_in_the_shell_and_the_shell_goes_on(tmp_path):
    script = f"{POINTS};\n{SPIN};\n{AFTERWARDS};\n"
    output, _ = interrupted_spin(
        [*SHELL, *PLAIN, "-interactive", "-cmd", ".read_line_version fallback"], tmp_path, script
    )
    assert output.count("300000") == 1
    assert "rows: 300000" in output


STOPPED = f"""
import threading, time
from pathlib import Path
import duckdb, duckmine
from duckmine.engine import query_state

def once_spinning():
    while not Path("spinning").exists():
        time.sleep(0.01)

con = duckmine.connect(config=dict(threads={{threads}}))
con.execute("SET enable_progress_bar = false; {POINTS}")
{{stop}}
try:
    con.execute("{SPIN}").fetchall()
except duckdb.Error as error:
    print(type(error).__name__)
for thread in threading.enumerate():
    if thread.name == "duckmine fit":
        thread.join()
print(query_state._states, *con.execute("RESET max_execution_time; {AFTERWARDS}").fetchone())
"""


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize(
    "stop",
    [
        "threading.Thread(target=lambda: once_spinning() or con.interrupt()).start()",
        "con.execute('SET max_execution_time = 3000')",
    ],
)
def test_duckdbs_own_cancellation_stops_a_fit_and_drops_its_state(tmp_path, threads, stop):
    printed = lines([sys.executable, "-c", STOPPED.format(threads=threads, stop=stop)], tmp_path, **PROBES)
    assert printed == ["InterruptException", "{} rows: 300000"]
    assert not (tmp_path / "spun to the end").exists()


def test_a_time_limit_stops_a_fit_in_the_shell(tmp_path):
    script = f"{POINTS};\n{AFTERWARDS};\nSET max_execution_time = 2000;\n{SPIN};\nSELECT 'goes on';\n"
    done = run([*SHELL, *PLAIN], tmp_path, script, **PROBES)
    assert done.stdout.splitlines() == ["rows: 300000", "goes on"]
    assert "execution time" in done.stderr
    assert not (tmp_path / "spun to the end").exists()


LEAVING = f"""
import contextlib, threading, time
from pathlib import Path
import duckdb, duckmine

def spin():
    with contextlib.suppress(duckdb.Error):
        con.execute("{SPIN}").fetchall()

con = duckmine.connect().execute("SET enable_progress_bar = false; {POINTS}")
threading.Thread(target=spin, daemon=True).start()
while not Path("spinning").exists():
    time.sleep(0.01)
print("leaving")
"""


def test_a_process_ends_cleanly_beside_a_daemon_threads_fit(tmp_path):
    assert lines([sys.executable, "-c", LEAVING], tmp_path, **PROBES) == ["leaving"]
    assert not (tmp_path / "spun to the end").exists()


@pytest.fixture
def clock(monkeypatch):
    seconds = [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: seconds[0])
    return seconds


def work(clock, seconds):
    with running(Job("fit")):
        for step in range(10):
            clock[0] += seconds / 10
            checkpoint(step, 10)
            for block in range(4):
                checkpoint(block, 4)


def shown_on_terminal(action):
    if ON_WINDOWS:
        pytest.skip("needs a pseudo-terminal")
    reader, writer = os.openpty()
    with open(writer, "w") as terminal, open(reader, "rb", 0) as screen, contextlib.redirect_stderr(terminal):
        action()
        print("END", end="", file=terminal, flush=True)
        shown = b""
        while not shown.endswith(b"END"):
            shown += screen.read(4096)
    return shown.decode().removesuffix("END")


def test_progress_follows_the_outer_loop_and_is_erased(clock):
    *_, last, erased = shown_on_terminal(lambda: work(clock, 10)).split("\r\x1b[K")
    assert last.startswith("fit:  90%|")
    assert erased == ""


@pytest.mark.parametrize("module", ["ipykernel.iostream", "marimo._messaging.streams"])
def test_a_notebook_shows_progress_without_terminal_codes(clock, capsys, module):
    with contextlib.redirect_stderr(type("Stream", (io.StringIO,), {"__module__": module})()):
        work(clock, 10)
    *_, last, erased, _ = capsys.readouterr().out.split("\r")
    assert last.startswith("fit:  90%|")
    assert erased == " " * len(last)


def test_the_time_runs_on_while_a_fit_reaches_no_checkpoint(clock):
    def wait():
        may_end = threading.Event()
        fit = Fit(Job("fit"), lambda: may_end.wait() and 0, lambda: None)
        fit.poll(1)
        while not fit._job.progress:
            fit.poll(1)
        clock[0] = 7
        fit.poll(1)
        may_end.set()
        while fit.poll(1)[0][0] == RUNNING:
            pass

    assert shown_on_terminal(wait) == "\r\x1b[Kfit: 00:07\r\x1b[K"


def test_short_work_and_pipes_show_nothing(clock, capfd):
    assert shown_on_terminal(lambda: work(clock, 1.9)) == ""
    work(clock, 10)
    assert capfd.readouterr() == ("", "")


def test_compiling_is_announced_once_and_needs_no_cache_folder(clock):
    from duckmine.kernels.compile.decorators import kernel

    # numba has nowhere to cache a function that has no source file, as when no folder can be written.
    first, second = kernel(eval("lambda x: x + 1")), kernel(eval("lambda x: x * 3"))

    def fit():
        with running(Job("fit")):
            assert second(first(1)) == 6

    assert shown_on_terminal(fit).count("fit: compiling") == 1
    assert shown_on_terminal(fit) == ""
