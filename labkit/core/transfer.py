"""Copying a learner's function, with all that it refers to, to another process."""

import io
import marshal
import pickle
import threading
import types
from collections import ChainMap
from collections.abc import Callable

import cloudpickle


class CannotCopy(TypeError):
    """Something that the function refers to exists only in this process."""


def dumps(value: object) -> bytes:
    try:
        Pickler(file := io.BytesIO()).dump(value)
    except (TypeError, ValueError, RuntimeError, pickle.PicklingError) as error:
        raise CannotCopy(
            f"the kernel runs in another process, and uses something that cannot be copied there "
            f"({error}). Make that object inside the kernel"
        ) from None
    return file.getvalue()


class PlainUnpickler(pickle.Unpickler):
    """Reads numbers, text, lists and dictionaries, and nothing that could run code."""

    def find_class(self, module: str, name: str) -> type:
        raise pickle.UnpicklingError(f"{module}.{name} is not plain data")


def _reduce_file(file: io.TextIOWrapper) -> object:
    if file.writable() and isinstance(file.name, str) and not file.name.startswith("<"):
        return open, (file.name, "a", 1, file.encoding)
    return cloudpickle.Pickler.dispatch_table[io.TextIOWrapper](file)


class Pickler(cloudpickle.Pickler):
    dispatch_table: ChainMap[type, Callable] = ChainMap(
        {
            # cloudpickle may drop a function's file name, which is how its source is found.
            types.CodeType: lambda code: (marshal.loads, (marshal.dumps(code),)),
            type(threading.Lock()): lambda lock: (threading.Lock, ()),
            type(threading.RLock()): lambda lock: (threading.RLock, ()),
            io.TextIOWrapper: _reduce_file,
        },
        cloudpickle.Pickler.dispatch_table,
    )
