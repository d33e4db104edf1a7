"""How kernels are compiled and cached."""

import logging
from collections.abc import Callable
from functools import cache
from importlib import import_module
from types import FunctionType, ModuleType
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

_hooks: ModuleType | None = None
try:
    _hooks = import_module("urnstream.kernels.runtime.hooks")
except (ImportError, AttributeError) as error:
    logging.getLogger("urnstream").warning(
        "This numba lacks a part that we use (%s), so kernels are slower and are compiled on each "
        "run. Install a version that urnstream's requirements allow.",
        error,
    )


def _compile(
    function: Function, *, allocates: bool, cache: bool = False, **options: Any
) -> Function:
    options["error_model"] = "numpy"
    if _hooks:
        return cast(
            Function, _hooks.compiled(function, allocates=allocates, cache=cache, **options)
        )
    # Uncached, since numba's own cache would miss a change to a callee in another file.
    return cast(Function, numba.njit(**options)(function))


def kernel(function: Function) -> Function:
    """A loop that Python calls. It is cached on disk and releases the GIL."""
    return _compile(function, allocates=True, cache=True, nogil=True)


def lean_kernel(function: Function) -> Function:
    """A kernel that allocates nothing, so that its slices need no reference counts."""
    return _compile(function, allocates=False, cache=True, nogil=True)


def routine(function: Function) -> Function:
    """A function for kernels to call."""
    return _compile(function, allocates=True)


def inlined(function: Function) -> Function:
    """A step of a hot loop, which only compiled code can call.

    It counts no references, so it must not allocate or return an array.
    """
    return _compile(function, allocates=False, forceinline=True)


@cache
def variant(function: Function, name: str, **constants: int) -> Function:
    """A lean kernel with its own cache file, for one set of argument types and global constants.

    numba can mix up the signatures of one function when two processes compile them at once.
    """
    copy = FunctionType(function.__code__, function.__globals__ | constants, function.__name__)
    copy.__qualname__ = "_".join(map(str, (copy.__qualname__, name, *constants.values())))
    return lean_kernel(cast(Function, copy))


def entry_point(function: Any, arguments: tuple[Any, ...]) -> Callable[..., Any]:
    """A kernel's machine code for arguments like these. It does not check their types."""
    return cast(Callable[..., Any], _hooks.entry_point(function, arguments) if _hooks else function)
