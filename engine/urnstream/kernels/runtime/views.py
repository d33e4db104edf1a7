"""Memory for hot loops: views whose length the compiler can see, the stack, and prefetching."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

ON_STACK = 16
_VECTOR = types.float64[::1]


def _vector(context: Any, builder: Any, data: Any, length: Any) -> Any:
    view, size = context.make_array(_VECTOR)(context, builder), context.get_constant(types.intp, 8)
    context.populate_array(
        view, data=data, shape=[length], strides=[size], itemsize=size, meminfo=None
    )
    return view._getvalue()


def _part(typing: Any, array: Any, start: Any, length: Any) -> Any:
    """array[start:start + length], with no check or clamp.

    Under numba's bounds checks, a part that does not fit is empty, so that indexing it raises.
    A kernel may still take one that it never reads.
    """

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        whole = context.make_array(array)(context, builder, values[0])
        start, length = values[1:]
        if context.enable_boundscheck:
            # Compared as unsigned, a negative number is too large as well.
            fits = builder.and_(
                builder.icmp_unsigned("<=", start, whole.nitems),
                builder.icmp_unsigned("<=", length, builder.sub(whole.nitems, start)),
            )
            length = builder.select(fits, length, length.type(0))
        return _vector(context, builder, builder.gep(whole.data, [start]), length)

    return _VECTOR(array, types.intp, types.intp), lower


def _on_stack(typing: Any) -> Any:
    """ON_STACK floats that last as long as the calling kernel, and can live in registers."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = cgutils.alloca_once(builder, context.get_value_type(types.float64), ON_STACK)
        return _vector(context, builder, data, context.get_constant(types.intp, ON_STACK))

    return _VECTOR(), lower


def _prefetch(typing: Any, array: Any, place: Any) -> Any:
    """Start to bring array[place] into the cache. Any place is harmless."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = context.make_array(array)(context, builder, values[0]).data
        address = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [address, *map(cgutils.int32_t, (0, 3, 1))])  # read, keep, data

    return types.none(array, types.intp), lower


prefetch = intrinsic(_prefetch)
part = intrinsic(_part)
on_stack = intrinsic(_on_stack)
