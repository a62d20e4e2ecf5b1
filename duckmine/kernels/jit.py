"""How every kernel is compiled: without the GIL, and once per installation."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from duckmine.runtime.job import checkpoint, current_job

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile with numpy's arithmetic: division by zero gives inf or NaN, which lets loops vectorise.

    numba keeps the result beside the source, or else in the user's cache folder. Where it can write to
    neither, each process compiles for itself.
    """
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):
        compiled.enable_caching()
    return cast(Function, compiled)


def inline(function: Function) -> Function:
    """A small helper that is pasted into the kernels that call it."""
    return cast(Function, numba.njit(nogil=True, error_model="numpy", forceinline=True)(function))


class _Compiling(event.Listener):
    """Hears of each function that is not in numba's cache. numba compiles on one thread at a time."""

    depth = 0

    def on_start(self, _: event.Event) -> None:
        self.depth += 1
        if self.depth == 1:  # deeper down, numba would take the cancellation for a typing error
            checkpoint()
        if progress := current_job().progress:
            progress.announce_compiling()

    def on_end(self, _: event.Event) -> None:
        self.depth -= 1


event.register("numba:compile", _Compiling())
