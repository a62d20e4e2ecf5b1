"""Counters that threads share inside a kernel."""

import sys
from typing import Any

from numba import types

from duckmine.kernels.compile.vectors import intrinsic

give_way: Any = types.ExternalFunction("SwitchToThread" if sys.platform == "win32" else "sched_yield", types.int32())
"""Lets another thread have this core."""


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


@intrinsic
def add_to(typing: Any, counters: Any, index: Any, amount: Any) -> Any:
    """Add to an int64, and give the sum. A thread that reads it then sees all that this one wrote before."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        before = builder.atomic_rmw("add", _address(context, builder, counters, *values[:2]), values[2], "seq_cst")
        return builder.add(before, values[2])

    return types.int64(counters, types.intp, types.int64), generate


@intrinsic
def read(typing: Any, counters: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(_address(context, builder, counters, *values), "seq_cst", 8)

    return types.int64(counters, types.intp), generate
