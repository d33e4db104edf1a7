"""Private parts of numba that make kernels quick to load and to run. No result depends on them.

Importing this raises ImportError or AttributeError if one of them is gone.
"""

import logging
import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import CompileResultCacheImpl, FunctionCache, UserProvidedCacheLocator
from numba.core.codegen import CPUCodeLibrary
from numba.core.compiler import Compiler
from numba.core.cpu import CPUContext, CPUTargetOptions
from numba.core.runtime import rtsys

# Each is overridden or passed by name below, where its absence would show late or never.
attrgetter("_nrt", "no_cfunc_wrapper", "no_cpython_wrapper")(CPUTargetOptions)
attrgetter("_optimize_final_module", "enable_object_caching")(CPUCodeLibrary)
attrgetter("_cache", "compile")(numba.njit(lambda: None))
attrgetter("load_overload", "save_overload", "_impl_class._locator_classes")(FunctionCache)
attrgetter("get_cache_path", "get_suitable_cache_subpath")(UserProvidedCacheLocator)
attrgetter("compile_extra")(Compiler)
attrgetter("refresh")(CPUContext)
attrgetter("initialize")(rtsys)

log = logging.getLogger("urnstream")


def _cache_folder() -> str:
    # numba misses a change to a callee in another file, or to its own bounds checking,
    # so the folder is named for those.
    sources = b"".join(
        path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))
    )
    name = f"{zlib.crc32(sources):08x}" + "-checked" * bool(numba.config.BOUNDSCHECK)
    home = os.path.expanduser("~/.cache")
    home = home if os.path.isabs(home) else os.devnull  # a user with no home has no cache
    root = numba.config.CACHE_DIR or os.environ.get("XDG_CACHE_HOME") or home
    return os.path.abspath(os.path.join(root, "urnstream", name))


CACHE_FOLDER = _cache_folder()


@cache
def _say_once(level: int, message: str) -> None:
    log.log(level, message)


class _Locator(UserProvidedCacheLocator):  # type: ignore[misc]
    """Our folder, writable or not. numba's other choices are not named for the sources."""

    @classmethod
    def from_function(cls, function: Any, file: str) -> Any:
        locator = cls(function, file)
        locator.subpath = cls.get_suitable_cache_subpath(file)
        return locator

    def get_cache_path(self) -> str:
        return os.path.join(CACHE_FOLDER, self.subpath)


class _CacheFiles(CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Locator,)


class _QuickCache(FunctionCache):  # type: ignore[misc]
    """Loads machine code without first importing numba's compiler, which takes 0.3 s."""

    _impl_class = _CacheFiles

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh = partial(rtsys.initialize, context)  # numba holds its lock meanwhile
        loaded = None
        try:
            with suppress(OSError):
                loaded = super().load_overload(signature, context)
        finally:
            del context.refresh
        if loaded is None:
            _say_once(
                logging.INFO,
                "Compiling kernels for this machine. Later runs load them from a cache.",
            )
        return loaded

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except OSError:
            _say_once(
                logging.WARNING,
                f"Cannot write the cache {CACHE_FOLDER}, so each run compiles its kernels again. "
                "Name a writable folder in NUMBA_CACHE_DIR.",
            )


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


def compiled(function: Any, *, allocates: bool, cache: bool, **options: Any) -> Any:
    """`njit`, with no reference counts unless the function allocates."""
    if options.get("forceinline"):
        options |= {"no_cpython_wrapper": True, "pipeline_class": _Unoptimised}
    # Without `_nrt`, a function would inherit the setting of its first caller.
    dispatcher = numba.njit(_nrt=allocates, no_cfunc_wrapper=True, **options)(function)
    if cache:
        dispatcher._cache = _QuickCache(function)
    return dispatcher


def entry_point(function: Any, arguments: tuple[Any, ...]) -> Callable[..., Any]:
    code: Callable[..., Any] = function.compile(tuple(map(numba.typeof, arguments)))
    return code
