"""How every kernel is compiled: without the GIL, and once per installation."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile with numpy's arithmetic: division by zero gives inf or NaN, which lets loops vectorise."""
    return cast(Function, numba.njit(nogil=True, cache=True, error_model="numpy")(function))


def inline(function: Function) -> Function:
    """A small helper that is pasted into the kernels that call it."""
    return cast(Function, numba.njit(nogil=True, error_model="numpy", forceinline=True)(function))
