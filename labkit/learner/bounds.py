"""A learner's Python kernel with every index checked, which Numba does not do by itself."""

import dis
import io
import pickle
import sys
from collections.abc import Callable, Hashable
from types import FunctionType, ModuleType

import numpy as np

from labkit.core import transfer
from labkit.learner.functions import codes, plain_function

Function = Callable[..., object]
#: A mistake with these modules raises an exception. It never ends the process.
_HARMLESS = {"builtins", "functools", "itertools", "labkit", "math", "numpy", "operator", "time"}
_UNSAFE_IN_NUMPY = {"as_strided", "ctypes"}
_MOVES = {("labkit.cpu.vector", "load"), ("labkit.cpu.vector", "store")}
#: Maps a function's pickle to its twin with checks, and the layouts on which the twin has run.
_twins: dict[bytes, tuple[Function | None, set[Hashable]]] = {}


def is_plain_python(function: object, seen: tuple[object, ...] = ()) -> bool:
    """Say whether a function and its helpers use only Python and NumPy."""
    plain = plain_function(function)
    if plain is None or _is_jitted(getattr(function, "func", function)):
        return False
    names = {name for code in codes(plain.__code__) for name in code.co_names}
    instructions = (x for code in codes(plain.__code__) for x in dis.get_instructions(code))
    modules = {x.argval for x in instructions if x.opname == "IMPORT_NAME"}
    used = [plain.__globals__[name] for name in names & plain.__globals__.keys()]
    for value in (*used, *(cell.cell_contents for cell in plain.__closure__ or ())):
        if isinstance(value, ModuleType):
            modules.add(value.__name__)
        elif isinstance(value, FunctionType) and value.__module__ == plain.__module__:
            if value not in seen and not is_plain_python(value, (*seen, plain, value)):
                return False
        elif callable(value):
            modules.add("numba" if _is_jitted(value) else getattr(value, "__module__", None) or "")
    roots = {name.partition(".")[0] for name in modules}
    return roots <= {*_HARMLESS, plain.__module__} and names.isdisjoint(_UNSAFE_IN_NUMPY)


def with_checks(function: Function, layouts: Hashable) -> Function | None:
    """Return the twin with checks, unless it has no Numba code or has passed on these layouts."""
    if "numba" not in sys.modules or is_plain_python(function):
        return None
    try:
        twin, safe = _twin_and_layouts(function)
    except transfer.CannotCopy:
        return None
    return None if layouts in safe else twin


def note_safe(function: Function, layouts: Hashable) -> None:
    _twin_and_layouts(function)[1].add(layouts)


def _twin_and_layouts(function: Function) -> tuple[Function | None, set[Hashable]]:
    if (key := transfer.dumps(function)) not in _twins:
        (pickler := _WithChecks(file := io.BytesIO())).dump(function)
        if len(_twins) > 64:
            _twins.clear()
        _twins[key] = pickle.loads(file.getvalue()) if pickler.has_numba else None, set()
    return _twins[key]


def _is_jitted(value: object) -> bool:
    return hasattr(value, "py_func")


class _WithChecks(transfer.Pickler):
    """Copies a function, and has each of Numba's that it uses compiled anew."""

    has_numba = False

    def reducer_override(self, value: object) -> object:
        if isinstance(value, FunctionType) and (value.__module__, value.__name__) in _MOVES:
            return _checked_move, (value.__name__,)
        if isinstance(value, type) or not _is_jitted(value):
            return super().reducer_override(value)
        self.has_numba, own = True, vars(value)
        # In a parallel loop Numba cannot raise an error.
        options = own["targetoptions"] | {"boundscheck": True, "parallel": False}
        return _jitted, (own["py_func"], options | {"locals": own["locals"]})


def _jitted(function: Function, options: dict) -> Function:
    return sys.modules["numba"].jit(**options)(function)


def _checked_move(name: str) -> Function:
    """Return a vector's load or store with a check of its bounds, which Numba would not add."""
    from labkit.cpu import vector

    def load(array: np.ndarray, row: int, col: int, lanes: int) -> np.ndarray:
        if not (0 <= row < array.shape[0] and 0 <= col <= array.shape[1] - lanes):
            raise IndexError
        return vector.load(array, row, col, lanes)

    def store(array: np.ndarray, row: int, col: int, value: np.ndarray) -> None:
        if not (0 <= row < array.shape[0] and 0 <= col <= array.shape[1] - len(value)):
            raise IndexError
        vector.store(array, row, col, value)

    return _jitted(load if name == "load" else store, {"nopython": True, "inline": "always"})
