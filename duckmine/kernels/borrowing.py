"""Kernels that count no references to their arrays, so they can neither allocate nor return one.

Reading a field of a named tuple otherwise costs two atomic operations on memory that all threads share.
"""

from typing import Any, cast

import numba

from duckmine.kernels.jit import Function

_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
# A wrapper for calls from Python takes as long to compile as a small helper itself.
_INLINE: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True}


def borrowing_kernel(function: Function) -> Function:
    return cast(Function, numba.njit(nogil=True, cache=True, **_OPTIONS)(function))


def borrowing_inline(function: Function) -> Function:
    """For kernels only: Python cannot call it."""
    return cast(Function, numba.njit(**_OPTIONS, **_INLINE)(function))
