"""Reading and writing at an address, with no check. Words are little-endian."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from urnstream.kernels.runtime.jit import inlined

SLACK = 32
"""How many bytes a writer may spoil past the end of what it writes."""
COMPARED_BYTES = 64


def _peek(typing: Any, address: Any, kind: Any) -> Any:
    """The number of a NumPy type that is at the address."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        number = context.get_value_type(kind.instance_type)
        return builder.load(builder.inttoptr(values[0], number.as_pointer()), align=1, typ=number)

    return kind.instance_type(types.int64, kind), lower


def _poke(typing: Any, address: Any, value: Any) -> Any:
    """Write a number, as wide as its type."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[1], builder.inttoptr(values[0], values[1].type.as_pointer()), align=1)

    return types.none(types.int64, types.unliteral(value)), lower


def _address_of(typing: Any, array: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        return builder.ptrtoint(data, context.get_value_type(types.int64))

    return types.int64(array), lower


def _equal_bytes(typing: Any, address: Any, byte: Any) -> Any:
    """A bit for each of the COMPARED_BYTES at the address, set where it is this byte."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = ir.VectorType(ir.IntType(8), COMPARED_BYTES)
        found = builder.load(builder.inttoptr(values[0], vector.as_pointer()), align=1, typ=vector)
        first = builder.insert_element(vector(None), values[1], ir.IntType(32)(0))
        everywhere = ir.VectorType(ir.IntType(32), COMPARED_BYTES)(None)
        equal = builder.icmp_unsigned("==", found, builder.shuffle_vector(first, first, everywhere))
        return builder.bitcast(equal, ir.IntType(COMPARED_BYTES))

    return types.int64(types.int64, types.uint8), lower


equal_bytes = intrinsic(_equal_bytes)
address_of = intrinsic(_address_of)
peek = intrinsic(_peek)
poke = intrinsic(_poke)


@inlined
def bits_of(value: float) -> int:
    return np.float64(value).view(np.int64).item()


@inlined
def float_of(bits: int) -> float:
    return np.int64(bits).view(np.float64).item()


@inlined
def put_sixteen(at: int, source: int) -> None:
    first, second = peek(source, np.int64), peek(source + 8, np.int64)
    poke(at, first)
    poke(at + 8, second)


@inlined
def put_bytes(at: int, source: int, length: int, source_end: int) -> int:
    """Copy bytes, reading none from `source_end` on, and return the address after them.

    It copies sixteen at a time where it can, so the target needs SLACK spare bytes.
    """
    if source + length + 16 > source_end:
        for i in range(length):
            poke(at + i, peek(source + i, np.uint8))
        return at + length
    put_sixteen(at, source)
    done = 16
    while done < length:
        put_sixteen(at + done, source + done)
        done += 16
    return at + length
