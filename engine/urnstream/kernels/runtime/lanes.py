"""Eight or sixteen floats that kernels compute on as one value.

numba vectorises only an innermost loop over arrays. A recurrence runs faster with its state in
registers and an exit of its own, which needs a vector type. This is LLVM's generic one, so it
compiles for any processor, and each lane rounds exactly as a plain float would.

Lanes take + − * / with each other and with floats. They exist only inside a kernel.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 8
WIDE = 2 * WIDTH if binding.get_host_cpu_features().get("avx512f") else WIDTH
"""The lanes of `spread_wide` and `load_wide`: two vectors, where there are registers enough."""


class _Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__(f"Lanes{width}")
        self.width = width


def _vector(kind: _Lanes) -> Any:
    return ir.VectorType(ir.DoubleType(), kind.width)


register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _vector(kind)))
_KINDS = LANES, _WIDE_LANES = _Lanes(WIDTH), _Lanes(WIDE)


def _kind_among(*kinds: Any) -> Any:
    return next(kind for kind in kinds if kind in _KINDS)


def _widen(builder: Any, value: Any, vector: Any) -> Any:
    if value.type == vector:
        return value
    lanes = vector(ir.Undefined)
    for index in range(vector.count):
        lanes = builder.insert_element(lanes, value, ir.IntType(32)(index))
    return lanes


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = _vector(_kind_among(signature.return_type, *signature.args))
        return emit(builder, *(_widen(builder, value, vector) for value in values))

    return lower


def _define_operator(operation: Any, emit: Callable[..., Any]) -> None:
    pairs = [pair for k in _KINDS for pair in ((k, k), (k, types.float64), (types.float64, k))]
    type_callable(operation)(lambda _: lambda x, y: _kind_among(x, y) if (x, y) in pairs else None)
    for pair in ((_Lanes, _Lanes), (_Lanes, types.float64), (types.float64, _Lanes)):
        lower_builtin(operation, *pair)(_lowering(emit))


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)


def _spreader(kind: _Lanes) -> Any:
    def spread(typing: Any, value: Any) -> Any:
        """The float in every lane."""
        return kind(types.float64), _lowering(lambda builder, lanes: lanes)

    return intrinsic(spread)


def _loader(kind: _Lanes) -> Any:
    def load(typing: Any, array: Any, start: Any) -> Any:
        """Consecutive floats of a contiguous array. The bounds are not checked."""

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            data = context.make_array(array)(context, builder, values[0]).data
            address = builder.bitcast(builder.gep(data, [values[1]]), _vector(kind).as_pointer())
            return builder.load(address, align=8, typ=_vector(kind))

        if (array.dtype, array.layout) != (types.float64, "C"):
            return None
        return kind(array, types.intp), lower

    return intrinsic(load)


def _store(typing: Any, array: Any, start: Any, lanes: Any) -> Any:
    """The reverse of `load`."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = context.make_array(array)(context, builder, values[0]).data
        address = builder.bitcast(builder.gep(data, [values[1]]), values[2].type.as_pointer())
        builder.store(values[2], address, align=8)

    if (array.dtype, array.layout) != (types.float64, "C"):
        return None
    return types.none(array, types.intp, LANES), lower


def _if_below(typing: Any, x: Any, y: Any, then: Any, otherwise: Any) -> Any:
    """`then if x < y else otherwise`, in each lane."""

    def emit(builder: Any, x: Any, y: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", x, y), then, otherwise)

    return _kind_among(x, y, then, otherwise)(x, y, then, otherwise), _lowering(emit)


def _any_below(typing: Any, x: Any, y: Any) -> Any:
    """Whether x < y in some lane."""

    def emit(builder: Any, x: Any, y: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", x, y), ir.IntType(x.type.count))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(x, y), _lowering(emit)


def _root(typing: Any, x: Any) -> Any:
    """The square root of each lane."""

    def emit(builder: Any, x: Any) -> Any:
        kind, name = ir.FunctionType(x.type, [x.type]), f"llvm.sqrt.v{WIDTH}f64"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [x])

    return LANES(LANES), _lowering(emit)


def _lane(typing: Any, lanes: Any, index: Any) -> Any:
    """The float in one lane."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_element(*values)

    return types.float64(lanes, types.intp), lower


def _with_lane(typing: Any, lanes: Any, value: Any, index: Any) -> Any:
    """A copy with `value` in one lane."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.insert_element(*values)

    return lanes(lanes, types.float64, types.intp), lower


spread, spread_wide = map(_spreader, _KINDS)
load, load_wide = map(_loader, _KINDS)
store = intrinsic(_store)
if_below = intrinsic(_if_below)
any_below = intrinsic(_any_below)
root = intrinsic(_root)
lane = intrinsic(_lane)
with_lane = intrinsic(_with_lane)
