"""Single instructions that numba has no public name for."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

_DEFINED_AT_ZERO = ir.IntType(1)(0)


def _fused(typing: Any, x: Any, y: Any, z: Any) -> Any:
    """x · y + z, rounded once."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fma(*values)

    return types.float64(types.float64, types.float64, types.float64), lower


def _leading_zeros(typing: Any, bits: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ctlz(values[0], _DEFINED_AT_ZERO)

    return bits(bits), lower


def _trailing_zeros(typing: Any, bits: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], _DEFINED_AT_ZERO)

    return bits(bits), lower


fused = intrinsic(_fused)
leading_zeros = intrinsic(_leading_zeros)
trailing_zeros = intrinsic(_trailing_zeros)
