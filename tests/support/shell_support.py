"""Runs the real command, in a home folder of its own."""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import duckdb_cli
import pytest

DUCKMINE = [sys.executable, "-m", "duckmine"]
SHELL = [*DUCKMINE, "shell"]
STOCK = [str(Path(duckdb_cli.__file__).with_name("duckdb"))]
PLAIN = ["-csv", "-noheader"]
PROBES = {"PYTHONPATH": str(Path(__file__).parent / "probes")}
PATIENCE = 600

needs_loader = pytest.mark.skipif(
    not shutil.which((sysconfig.get_config_var("CC") or "cc").split()[0]) or sys.platform == "win32",
    reason="the extension's loader needs a C compiler",
)


def environment(home, **variables):
    inherited = {name: os.environ[name] for name in ("PATH", "NUMBA_CACHE_DIR") if name in os.environ}
    return inherited | {"HOME": str(home), **variables}


def run(command, home, stdin="", **variables):
    options = {"cwd": home, "env": environment(home, **variables), "timeout": PATIENCE}
    return subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8", **options)


def lines(command, home, stdin="", **variables):
    """The output of a command that must succeed in silence."""
    done = run(command, home, stdin, **variables)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout.splitlines()


def interrupted(command, home, sign, stdin="", delay=0.0, **variables):
    """The output and errors of a command that gets Ctrl-C `delay` seconds after a path matches the pattern `sign`."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, cwd=home, env=environment(home, **variables), text=True, **pipes) as process:
        try:
            process.stdin.write(stdin)
            process.stdin.flush()
            deadline = time.monotonic() + PATIENCE
            while not any(home.glob(sign)):
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.02)
            time.sleep(delay)
            process.send_signal(signal.SIGINT)
            return process.communicate(timeout=PATIENCE / 10)
        finally:
            process.kill()
