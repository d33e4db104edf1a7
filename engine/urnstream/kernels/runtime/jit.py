"""How kernels are compiled and cached."""

import os
import zlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.compiler import Compiler
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])


def _cache_folder() -> str:
    # numba misses a change to a callee in another file, so the folder is named for all the sources.
    sources = b"".join(
        path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))
    )
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.join(numba.config.CACHE_DIR or home, "urnstream", f"{zlib.crc32(sources):08x}")


CACHE_FOLDER = _cache_folder()


class _QuickCache(FunctionCache):  # type: ignore[misc]
    """Loads machine code without first importing numba's compiler, which takes 0.3 s."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh = partial(rtsys.initialize, context)  # numba holds its lock meanwhile
        try:
            return super().load_overload(signature, context)
        finally:
            del context.refresh


class _Unoptimised(Compiler):  # type: ignore[misc]
    """Leaves a function to be optimised within its caller, where its loops' lengths are known.

    Vectorised on its own, a loop over three outcomes would keep masked stores, which stall.
    """

    def compile_extra(self, function: Any) -> Any:
        library = self.state.targetctx.codegen().create_library(function.__qualname__)
        library.enable_object_caching()
        library._optimize_final_module = lambda: None
        self.state.library = library
        return super().compile_extra(function)


def _compile(function: Function, **options: Any) -> Any:
    return numba.njit(error_model="numpy", no_cfunc_wrapper=True, **options)(function)


def _cached(function: Function, **options: Any) -> Function:
    compiled = _compile(function, nogil=True, **options)
    users_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, CACHE_FOLDER
    try:
        compiled._cache = _QuickCache(function)
    finally:
        numba.config.CACHE_DIR = users_folder
    return cast(Function, compiled)


def kernel(function: Function) -> Function:
    """A loop that Python calls. It is cached on disk and releases the GIL."""
    return _cached(function, _nrt=True)


def lean_kernel(function: Function) -> Function:
    """A kernel that allocates nothing, so that its slices need no reference counts."""
    return _cached(function, _nrt=False)


def routine(function: Function) -> Function:
    """A function for kernels to call."""
    # Without the setting, it would inherit that of its first caller.
    return cast(Function, _compile(function, _nrt=True))


def inlined(function: Function) -> Function:
    """A step of a hot loop, which only compiled code can call.

    It counts no references, so it must not allocate or return an array.
    """
    options = {"forceinline": True, "no_cpython_wrapper": True, "pipeline_class": _Unoptimised}
    return cast(Function, _compile(function, _nrt=False, **options))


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
    return cast(Callable[..., Any], function.compile(tuple(map(numba.typeof, arguments))))
