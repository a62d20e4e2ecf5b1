"""Runs the real command, in a home folder of its own."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from duckmine.hosts import shell_program

DUCKMINE = [sys.executable, "-m", "duckmine"]
SHELL = [*DUCKMINE, "shell"]
STOCK = [str(shell_program.shell_program())]
PLAIN = ["-csv", "-noheader"]
PROBES = {"PYTHONPATH": str(Path(__file__).parent / "probes")}
PATIENCE = 600
NO_GRAPHICS = "Failed to create DXGI factory.\n"  # from onnxruntime, on a Windows that has no graphics driver

ON_WINDOWS = sys.platform == "win32"
posix_only = pytest.mark.skipif(ON_WINDOWS, reason="needs what only POSIX systems have")

# On Windows, Ctrl-C goes to every process of a console. This joins that of the given process, and presses it there.
PRESS_CTRL_C = """
import ctypes, sys
system = ctypes.windll.kernel32
system.FreeConsole()
assert system.AttachConsole(int(sys.argv[1]))
system.SetConsoleCtrlHandler(None, True)
assert system.GenerateConsoleCtrlEvent(0, 0)
"""


def environment(home, **variables):
    kept = ("PATH", "NUMBA_CACHE_DIR", "SYSTEMROOT", "COMSPEC", "TEMP")
    inherited = {name: os.environ[name] for name in kept if name in os.environ}
    return inherited | {"USERPROFILE" if ON_WINDOWS else "HOME": str(home), **variables}


def press_ctrl_c(process):
    if ON_WINDOWS:
        subprocess.run([sys.executable, "-c", PRESS_CTRL_C, str(process.pid)], check=True)
    else:
        process.send_signal(signal.SIGINT)


def run(command, home, stdin="", **variables):
    options = {"cwd": home, "env": environment(home, **variables), "timeout": PATIENCE}
    return subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8", **options)


def lines(command, home, stdin="", **variables):
    """The output of a command that must succeed in silence."""
    done = run(command, home, stdin, **variables)
    assert (done.returncode, done.stderr.replace(NO_GRAPHICS, "")) == (0, ""), done.stderr
    return done.stdout.splitlines()


def interrupted(command, home, sign, stdin="", delay=0.0, **variables):
    """The output and errors of a command that gets Ctrl-C `delay` seconds after a path matches the pattern `sign`."""
    options = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    if ON_WINDOWS:
        options["creationflags"] = subprocess.CREATE_NO_WINDOW  # a console of its own
    with subprocess.Popen(command, cwd=home, env=environment(home, **variables), text=True, **options) as process:
        try:
            process.stdin.write(stdin)
            process.stdin.flush()
            deadline = time.monotonic() + PATIENCE
            while not any(home.glob(sign)):
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.02)
            time.sleep(delay)
            press_ctrl_c(process)
            return process.communicate(timeout=PATIENCE / 10)
        finally:
            process.kill()
