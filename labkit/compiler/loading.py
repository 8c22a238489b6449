"""Putting clang's machine code into this process, with the linker that Numba's LLVM has."""

import ctypes
import itertools
import sys
import threading
from collections.abc import Mapping
from functools import cache

from llvmlite import binding

from labkit.compiler import clang

#: The address of each symbol. The code is unloaded when this is no longer used.
Library = Mapping[str, int]
_numbers, _lock = itertools.count(), threading.RLock()


def load(code: bytes, *symbols: str) -> Library:
    """Link an object file into this process. Its code may call runtime.c and C's library."""
    with _lock:
        runtime()
        return _link(code, f"kernel {next(_numbers)}", symbols)


@cache
def runtime() -> Library:
    text = "".join((clang.FOLDER / x).read_text("utf-8") for x in ("runtime.c", "sampling.c"))
    code = clang.run(text, "-x", "c", "-O2", "-ffreestanding", *clang.HOST, *clang.OBJECT)
    return _link(code, "runtime", ("lk_launch", "lk_release"))


def _link(code: bytes, name: str, symbols: tuple[str, ...]) -> Library:
    linker = _linker()
    builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
    if name != "runtime":
        builder.add_jit_library("runtime")
    for symbol in symbols:
        builder.export_symbol(symbol)
    library: Library = builder.link(linker, name)
    return library


@cache
def _linker() -> binding.LLJIT:
    if sys.platform == "win32":
        ctypes.CDLL("msvcrt")  # the newer C library has no vprintf to link to
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    # LLVM's older linker may put an object's sections further apart than Arm's code can reach.
    return binding.create_lljit_compiler(use_jit_link=clang.IS_ARM)
