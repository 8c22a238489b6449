"""Compiles a kernel's text to machine code, and keeps that code in the cache folder."""

import hashlib
import inspect
import pickle
import sys
from collections.abc import Callable

import numba
import numpy as np
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.cpu import CPUContext
from numba.core.dispatcher import Dispatcher
from numba.core.types import Array, Tuple, Type

from labkit.core import cache
from labkit.cpu import drivers
from labkit.cpu.handoff import MAILBOXES
from labkit.cpu.kernels import compiled
from labkit.cpu.variant import ArrayType, Variant, digest


def machine_code(variant: Variant) -> Callable[..., None]:
    """Compile a variant, or load it from the cache.

    The result does not check its arguments: they must be of `variant.kinds`. A threaded one takes
    a team's mailboxes, and then its arguments as a tuple.
    """
    function = variant.load()
    signature = _signature(function, variant)
    if variant.is_threaded:
        driver_for = drivers.in_tasks if variant.mode == "in_tasks" else drivers.in_parallel
        return compile_cached(driver_for(function), (MAILBOXES, Tuple(signature)))
    if variant.mode == "for_each":
        driver = compile_cached(drivers.for_each(function), (*signature[:3], Tuple(signature[3:])))
        return lambda a, b, c, *numbers: driver(a, b, c, numbers)
    return compile_cached(function, signature)


@global_compiler_lock
def compile_cached(function: Dispatcher, signature: tuple[Type, ...]) -> Callable[..., None]:
    """Compile a function for one signature, or load it from the cache.

    The key covers the function's module and, for a driver, the module of its kernel.
    """
    plain = function.py_func
    modules = {plain.__module__, *(x.cell_contents.__module__ for x in plain.__closure__ or ())}
    texts = sorted(digest(inspect.getsource(sys.modules[name])) for name in modules)
    cpu = function.targetctx.codegen().magic_tuple()
    key = repr((texts, plain.__qualname__, signature, cpu, numba.__version__, sys.version))
    function._cache = _CacheEntry(
        f"{plain.__name__}-{hashlib.sha256(key.encode()).hexdigest()[:24]}.nbc"
    )
    try:
        return function.compile(signature)
    finally:
        function._cache = NullCache()


def assembly(variant: Variant) -> str:
    """Return the kernel's machine code as text. Cached code has no text, so this compiles again."""
    function = compiled(inspect.unwrap(variant.load()))
    signature = _signature(function, variant)
    if variant.is_threaded:
        signature += (numba.intp,)  # the worker's own number
    function.compile(signature)
    return str(function.inspect_asm(signature))


class _CacheEntry(NullCache):
    """One file of labkit's cache, which takes the place of Numba's own cache.

    Numba's cache needs a folder that it can write to, fails on a damaged file, and does not notice
    a change to an imported function.
    """

    def __init__(self, name: str) -> None:
        self.name = name

    def load_overload(self, signature: object, context: CPUContext) -> CompileResult | None:
        if (stored := cache.read(self.name)) is None:
            return None
        context.refresh()
        return CompileResult._rebuild(context, *pickle.loads(stored))

    def save_overload(self, signature: object, result: CompileResult) -> None:
        if not result.library.has_dynamic_globals:
            cache.write(self.name, serialize.dumps(result._reduce()))


def _signature(function: Dispatcher, variant: Variant) -> tuple[Type, ...]:
    def numba_type(name: str, kind: ArrayType | type) -> Type:
        if not isinstance(kind, ArrayType):
            return numba.from_dtype(np.dtype(kind))
        read_only = name in ("a", "b")
        return Array(numba.from_dtype(kind.dtype), kind.ndim, kind.layout, read_only)

    return tuple(map(numba_type, inspect.signature(function).parameters, variant.kinds))
