"""A vector times a small matrix, with the sums kept in vector registers.

numba's own loops keep the sums in memory, and spend longer on starting each short row than on its
arithmetic. A BLAS call costs more than either.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 32, 8, 4, 2, 1
"""How many outputs are summed at once: each size takes what those before it leave."""
CHAINS = 4
"""Separate sums, so that an addition need not wait for the one before."""


@intrinsic
def multiply(_: Any, *given: Any) -> Any:
    """`multiply(source, inputs, matrix, base, out, outputs)`: `out = base + source @ matrix`.

    The arrays are flat float32, and the matrix lies row after row. `base` may be `out`.
    """
    return types.void(types.StarArgTuple(given)), _generate


def _generate(context: Any, builder: Any, signature: Any, packed: Any) -> None:
    source, inputs, matrix, base, out, outputs = (
        context.make_array(kind)(context, builder, value).data
        if isinstance(kind, types.Array)
        else value
        for kind, value in zip(
            signature.args[0], cgutils.unpack_tuple(builder, packed[0]), strict=True
        )
    )
    number, done = inputs.type, inputs.type(0)
    grouped = builder.and_(inputs, number(-CHAINS))

    def at(array: Any, index: Any, vector: Any) -> Any:
        return builder.bitcast(builder.gep(array, [index]), vector.as_pointer())

    def add_row(total: Any, i: Any, first: Any, vector: Any) -> None:
        place = builder.add(builder.mul(i, outputs), first)
        row = builder.load(at(matrix, place, vector), align=4)
        factor = builder.load(at(source, i, ir.VectorType(ir.FloatType(), 1)), align=4)
        factors = builder.shuffle_vector(
            factor, factor, ir.VectorType(ir.IntType(32), vector.count)(None)
        )
        builder.store(builder.fadd(builder.load(total), builder.fmul(factors, row)), total)

    for lanes in LANES:
        vector, end = ir.VectorType(ir.FloatType(), lanes), builder.and_(outputs, number(-lanes))
        with cgutils.for_range_slice(builder, done, end, number(lanes)) as (first, _):
            start = builder.load(at(base, first, vector), align=4)
            totals = [cgutils.alloca_once_value(builder, vector(None)) for _ in range(CHAINS)]
            with cgutils.for_range_slice(builder, number(0), grouped, number(CHAINS)) as (i, _):
                for k, total in enumerate(totals):
                    add_row(total, builder.add(i, number(k)), first, vector)
            with cgutils.for_range_slice(builder, grouped, inputs, number(1)) as (i, _):
                add_row(totals[0], i, first, vector)
            for total in totals:
                start = builder.fadd(start, builder.load(total))
            builder.store(start, at(out, first, vector), align=4)
        done = end
