"""What a job shows on a terminal or in a notebook while it runs. Anywhere else it prints nothing."""

import sys
import threading
import time

QUIET_SECONDS = 2.0
_REDRAW_SECONDS = 0.1
_NOTEBOOK_REDRAW_SECONDS = 0.5
_LASTING_SECONDS = 1.0


def _in_notebook() -> bool:
    """Jupyter's kernel and marimo each put a stream of their own in the place of stderr."""
    return type(sys.stderr).__module__.partition(".")[0] in {"ipykernel", "marimo"}


def _is_watched() -> bool:
    return _in_notebook() or (sys.stderr is not None and sys.stderr.isatty())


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
        self._is_closed = False
        self._lock = threading.RLock()

    def report(self, done: int, total: int) -> None:
        now = time.monotonic()
        if done <= 1 or total not in self._loop_starts:
            self._loop_starts[total] = now
        elif now - self._loop_starts[total] > _LASTING_SECONDS:
            self._done, self._total = done, total
        self.refresh()

    def refresh(self) -> None:
        """Keeps the time running between reports, as while a kernel compiles."""
        now = time.monotonic()
        if now >= self._next_draw:
            self._next_draw = now + (_NOTEBOOK_REDRAW_SECONDS if _in_notebook() else _REDRAW_SECONDS)
            if _is_watched():
                self._draw(now - self._start)

    def _draw(self, seconds: float) -> None:
        from tqdm import tqdm

        layout = "{l_bar}{bar}| {elapsed}" if self._total else "{desc}: {elapsed}"
        text = tqdm.format_meter(self._done, self._total, seconds, 60, self._function, bar_format=layout)
        self._write(text)

    def _write(self, text: str, end: str = "") -> None:
        """Replace the line. A notebook knows no code to erase one, and shows stderr as if it were a fault."""
        with self._lock:
            if self._is_closed:
                return
            if _in_notebook():
                print("\r" + text.ljust(len(self._line)), end=end, flush=True)
            else:
                print(f"\r\x1b[K{text}", end=end, file=sys.stderr, flush=True)
            self._line = "" if end else text

    def announce_compiling(self) -> None:
        if not self._announced_compiling and _is_watched():
            self._announced_compiling = True
            self._write(f"{self._function}: compiling for this machine, which happens once.", end="\n")

    def close(self) -> None:
        with self._lock:
            if self._line:
                self._write("", end="\r" if _in_notebook() else "")
            self._is_closed = True
