"""How every kernel is compiled: without the GIL, and once per installation."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock

from duckmine.runtime.forking import hold_while_forking
from duckmine.runtime.job import checkpoint, current_job

Function = TypeVar("Function", bound=Callable[..., Any])


# With numpy's arithmetic, division by zero gives inf or NaN, which lets loops vectorise.
_compile: Any = partial(cast(Any, numba.njit), nogil=True, error_model="numpy", no_cfunc_wrapper=True)


def _cached(function: Function, **options: Any) -> Function:
    """numba's cache is beside the source, or else in the user's folder. With neither, each process compiles."""
    compiled = _compile(function, **options)
    with suppress(RuntimeError):
        compiled.enable_caching()
    return compiled


def kernel(function: Function) -> Function:
    return _cached(function)


def inline(function: Function) -> Function:
    """A small helper that is pasted into the kernels that call it."""
    return _compile(function, forceinline=True)


def borrowing_kernel(function: Function) -> Function:
    """A kernel that counts no references to its arrays, and so can neither allocate nor return one.

    Reading a field of a named tuple otherwise costs two atomic operations on memory that all threads share.
    """
    return _cached(function, _nrt=False)


def borrowing_inline(function: Function) -> Function:
    """For kernels only: a wrapper for calls from Python would take as long to compile as the helper itself."""
    return _compile(function, forceinline=True, _nrt=False, no_cpython_wrapper=True)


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
hold_while_forking(global_compiler_lock)
