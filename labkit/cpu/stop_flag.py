"""The flag that tells the threads of one product to stop. Other products have other flags.

A thread keeps the address of its flag in Python's thread-specific storage, which compiled code can
read without the GIL. A thread that has no flag is never stopped.
"""

import ctypes
from collections.abc import Callable

_python = ctypes.pythonapi
_allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_tss_alloc", _python))
_create = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(("PyThread_tss_create", _python))
_set = ctypes.PYFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 2)(("PyThread_tss_set", _python))

#: Compiled code calls the function at GET with KEY, and gets the address of its thread's flag.
KEY, GET = _allocate(), ctypes.cast(_python.PyThread_tss_get, ctypes.c_void_p).value
_create(KEY)


class StopFlag:
    def __init__(self) -> None:
        self._word = ctypes.c_int32(0)

    def attach(self) -> None:
        """Make the kernels that the calling thread runs watch this flag."""
        _set(KEY, ctypes.addressof(self._word))

    def stop(self, wait: Callable[[], object]) -> None:
        """Make those kernels raise Interrupted, until `wait` returns."""
        self._word.value = 1
        try:
            wait()
        finally:
            self._word.value = 0
