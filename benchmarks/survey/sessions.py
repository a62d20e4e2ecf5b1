"""A process of its own that runs statements, and is measured and stopped from outside. Linux only."""

import ctypes
import os
import re
import select
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pyarrow as pa

import duckmine
from benchmarks.shell import SHELL

MEMORY_LIMIT = "4GB"
MOST_MEGABYTES = 6_000
_MOST_IDLE_MEGABYTES = 700
_END = ".print the statement has ended"


@dataclass
class Cost:
    """CPU seconds of all threads, and the rise of the resident size. The `problem` is why there is no result."""

    seconds: float
    megabytes: float
    problem: str = ""


class Session:
    def __init__(self, database, in_shell):
        self._command = [*SHELL, "-readonly", database] if in_shell else [sys.executable, "-m", __name__, database]
        self._start()

    def _start(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self._process = subprocess.Popen(self._command, bufsize=0, **pipes)
        self._clock = ctypes.c_int()
        ctypes.CDLL(None).clock_getcpuclockid(self._process.pid, ctypes.byref(self._clock))
        self.run(f"SET memory_limit = '{MEMORY_LIMIT}'; SET enable_progress_bar = false", patience=60)

    def close(self):
        self._process.kill()
        self._process.communicate()

    def restart(self):
        self.close()
        self._start()

    def shed_memory(self):
        """Allocators keep what is freed, which would hide what the next statement needs."""
        if self._megabytes("RssAnon") > _MOST_IDLE_MEGABYTES:
            self.restart()

    def _megabytes(self, figure):
        found = re.search(rf"{figure}:\s*(\d+)", Path(f"/proc/{self._process.pid}/status").read_text())
        return int(found[1]) * 1024 / 1e6 if found else 0

    def run(self, statement, patience):
        """A statement that takes over `patience` seconds, or too much memory, ends the process, and another starts."""
        Path(f"/proc/{self._process.pid}/clear_refs").write_text("5")  # the peak starts anew
        start, resident = time.clock_gettime(self._clock.value), self._megabytes("VmRSS")
        self._process.stdin.write(f"{statement};\n{_END}\n".encode())
        output, end = b"", _END.removeprefix(".print ").encode()
        while end not in output:
            has_ended = False
            if select.select([self._process.stdout], [], [], 0.1)[0]:
                output += (more := os.read(self._process.stdout.fileno(), 65_536))
                has_ended = not more
            cost = Cost(time.clock_gettime(self._clock.value) - start, self._megabytes("VmHWM") - resident)
            if has_ended or cost.seconds > patience or cost.megabytes > MOST_MEGABYTES:
                cost.problem = "crashed" if has_ended else "stopped"
                self.restart()
                return cost
        if error := re.search(r"Error: (.*)", output.decode(errors="replace")):
            is_ours = re.match(r"\w+: ", error[1])
            cost.problem = f"{'refused' if is_ours else 'failed'}: {error[1]}"
        return cost


def serve(database):
    """Reads its input as the shell does, with a statement on each line. After a DROP it gives back what is free."""
    con = duckmine.connect(database, read_only=True)
    for line in sys.stdin:
        try:
            if line.startswith(".print"):
                print(line.removeprefix(".print "), flush=True)
            else:
                con.execute(line)
            if line.startswith("DROP"):
                pa.default_memory_pool().release_unused()
                ctypes.CDLL(None).malloc_trim(0)
        except duckdb.Error as error:
            print(error)


if __name__ == "__main__":
    serve(sys.argv[1])
