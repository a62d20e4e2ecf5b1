"""Kernels that count no references to their arrays, so they can neither allocate nor return one.

Reading a field of a named tuple otherwise costs two atomic operations on memory that all threads share.
"""

from contextlib import suppress
from typing import Any, cast

import numba

from duckmine.kernels.jit import Function

_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
# A wrapper for calls from Python takes as long to compile as a small helper itself.
_INLINE: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True}


def borrowing_kernel(function: Function) -> Function:
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # nowhere to write, as in `kernel`
        compiled.enable_caching()
    return cast(Function, compiled)


def borrowing_inline(function: Function) -> Function:
    """For kernels only: Python cannot call it."""
    return cast(Function, numba.njit(**_OPTIONS, **_INLINE)(function))
