"""Two instructions for kernels that read scattered rows: fetching them early, and turning them into columns."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from duckmine.kernels.compile.vectors import intrinsic


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start loading the cache line at a flat index of a contiguous array. An index out of bounds does no harm."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = context.make_array(array)(context, builder, values[0]).data
        address = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        for_reading, to_keep, as_data = map(cgutils.int32_t, (0, 2, 1))
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, for_reading, to_keep, as_data])

    return types.void(array, types.intp), generate


@intrinsic
def store_transposed(typing: Any, array: Any, index: Any, rows: Any) -> Any:
    """Store eight float64 vectors in a two-dimensional float32 array, as columns that start at a flat index."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def shuffle(first: Any, second: Any, lanes: range) -> Any:
            return builder.shuffle_vector(first, second, ir.VectorType(cgutils.int32_t, len(lanes))(list(lanes)))

        target, narrow = context.make_array(array)(context, builder, values[0]), ir.VectorType(ir.FloatType(), 8)
        pieces = [builder.fptrunc(row, narrow) for row in cgutils.unpack_tuple(builder, values[2])]
        while len(pieces) > 2:
            pieces = [shuffle(a, b, range(2 * a.type.count)) for a, b in zip(pieces[::2], pieces[1::2], strict=True)]
        address = builder.gep(target.data, [values[1]])
        for lane in range(8):
            line = shuffle(pieces[0], pieces[1], range(lane, 64, 8))
            builder.store(line, builder.bitcast(address, narrow.as_pointer()), align=1)
            address = builder.gep(address, [builder.extract_value(target.shape, 1)])

    return types.void(array, types.intp, rows), generate
