"""What a job shows on a terminal while it runs. Anywhere else it prints nothing."""

import sys
import threading
import time

QUIET_SECONDS = 2.0
_REDRAW_SECONDS = 0.1
_LASTING_SECONDS = 1.0


def _on_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


class Progress:
    """One line for a job, erased when it ends.

    Loops report from inside one another, and are told apart by their totals. The bar follows only those that
    have lasted a while, so that it does not flicker with each short inner pass.
    """

    def __init__(self, function: str) -> None:
        self._function = function
        self._start = time.monotonic()
        self._next_draw = self._start + QUIET_SECONDS
        self._loop_starts: dict[int, float] = {}
        self._done = self._total = 0
        self._line = ""
        self._announced_compiling = False
        self._lock = threading.Lock()

    def report(self, done: int, total: int) -> None:
        now = time.monotonic()
        if done <= 1 or total not in self._loop_starts:
            self._loop_starts[total] = now
        elif now - self._loop_starts[total] > _LASTING_SECONDS:
            self._done, self._total = done, total
        if now >= self._next_draw:
            self._next_draw = now + _REDRAW_SECONDS
            if _on_terminal():
                self._draw(now - self._start)

    def _draw(self, seconds: float) -> None:
        from tqdm import tqdm

        layout = "{l_bar}{bar}| {elapsed}" if self._total else "{desc}: {elapsed}"
        text = tqdm.format_meter(self._done, self._total, seconds, 60, self._function, bar_format=layout)
        self._write(text)

    def _write(self, text: str) -> None:
        with self._lock:
            self._line = text
            print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)

    def announce_compiling(self) -> None:
        if not self._announced_compiling and _on_terminal():
            self._announced_compiling = True
            self._write(f"{self._function}: compiling for this machine, which happens once.\n")

    def close(self) -> None:
        if self._line:
            self._write("")
