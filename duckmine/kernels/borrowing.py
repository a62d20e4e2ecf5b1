"""Kernels that count no references to their arrays, so they can neither allocate nor return one.

Reading a field of a named tuple otherwise costs two atomic operations on memory that all threads share.
"""

from typing import cast

import numba

from duckmine.kernels.jit import Function


def borrowing_kernel(function: Function) -> Function:
    return cast(Function, numba.njit(nogil=True, cache=True, error_model="numpy", _nrt=False)(function))


def borrowing_inline(function: Function) -> Function:
    options = {"forceinline": True, "_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(error_model="numpy", **options)(function))
