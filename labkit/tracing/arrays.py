"""An array that reports each element that is read or written."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from labkit.core.machine import Shape

#: Whatever NumPy takes between square brackets.
Key = int | slice | tuple | np.ndarray
_VIEWS = ("reshape", "ravel", "transpose", "swapaxes", "squeeze")


class Listener(Protocol):
    def note(self, array: int, write: bool, indices: Sequence[int] | np.ndarray) -> None: ...

    def note_outside(self, array: int, write: bool, index: int, key: str, shape: Shape) -> None: ...


class Recorded(np.lib.mixins.NDArrayOperatorsMixin):
    """`index` says where each element lies in `memory`. Slicing it makes a view, and reads nothing.

    NumPy's functions work on it too: they read all of it, and return plain arrays.
    """

    def __init__(
        self, recorder: Listener, number: int, memory: np.ndarray, index: np.ndarray
    ) -> None:
        self._recorder, self._number, self._memory, self._index = recorder, number, memory, index
        self.shape, self.ndim, self.size = index.shape, index.ndim, index.size
        self.dtype, self.itemsize = memory.dtype, memory.itemsize

    def __getitem__(self, key: Key) -> object:
        index = self._locate(key, write=False)
        if isinstance(index, np.ndarray):
            return self._view(index)
        if index is None:
            return np.zeros_like(self._index, self.dtype)[self._clamped(key)]
        self._recorder.note(self._number, False, (index,))
        return self._memory[index]

    def __setitem__(self, key: Key, value: object) -> None:
        index = self._locate(key, write=True)
        if index is None or (isinstance(value, Recorded) and value._is_at(self._number, index)):
            return  # the second half of `x[...] += y`, which has already written
        self._memory[index] = _plain(value)
        self._recorder.note(self._number, True, index.ravel() if index.ndim else (int(index),))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        self._recorder.note(self._number, False, self._index.ravel())
        return np.asarray(self._unrecorded(), dtype)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *args: object, **options: object
    ) -> object:
        return _call(getattr(ufunc, method), args, options)

    def __array_function__(
        self, function: Callable[..., np.ndarray], types: object, args: tuple, options: dict
    ) -> object:
        if function.__name__ in _VIEWS:
            return self._view(function(self._index, *args[1:], **options))
        if function in (np.shape, np.ndim, np.size):
            return function(self._index, *args[1:])
        if function is np.copyto:
            return args[0].__setitem__(..., args[1])
        if function is np.dot and len(args) == 3:
            return _call(function, args[:2], {"out": args[2]})
        return _call(function, args, options)

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in _VIEWS:
            return lambda *args, **options: self._view(getattr(self._index, name)(*args, **options))
        return self._index.flags if name == "flags" else getattr(np.asarray(self), name)

    def __len__(self) -> int:
        return len(self._index)

    def __iter__(self) -> Iterator[object]:
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        return repr(self._unrecorded())

    @property
    def T(self) -> "Recorded":
        return self._view(self._index.T)

    @property
    def flat(self) -> "Recorded":
        return self._view(self._index.ravel())

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple(step // self._index.itemsize * self.itemsize for step in self._index.strides)

    def fill(self, value: ArrayLike) -> None:
        self[()] = value

    def view(self, dtype: DTypeLike) -> "Recorded":
        return Recorded(self._recorder, self._number, self._memory.view(dtype), self._index)

    def _unrecorded(self) -> np.ndarray:
        return self._memory[self._index]

    def _view(self, index: np.ndarray) -> "Recorded":
        return Recorded(self._recorder, self._number, self._memory, index)

    def _is_at(self, number: int, index: np.ndarray) -> bool:
        return number == self._number and np.array_equal(index, self._index)

    def _locate(self, key: Key, write: bool) -> np.ndarray | None:
        """Where `key` leads, or None if it is out of bounds. A negative index counts as that:
        Python would wrap it round, but in a kernel it is almost always a mistake."""
        parts = key if type(key) is tuple else (key,)
        for part, length in zip(parts, self.shape, strict=False):
            if isinstance(part, int | np.integer):
                if not 0 <= part < length:
                    self._report_outside(parts, write)
                    return None
            elif not isinstance(part, slice):
                return self._index[cast(Key, _plain(key))]
        return self._index[key]

    def _report_outside(self, parts: tuple, write: bool) -> None:
        steps = (step // self._index.itemsize for step in self._index.strides)
        first = int(self._index.flat[0]) if self.size else 0
        whole = [int(part) if isinstance(part, int | np.integer) else None for part in parts]
        index = first + sum((i or 0) * step for i, step in zip(whole, steps, strict=False))
        written = ", ".join(":" if i is None else str(i) for i in whole)
        self._recorder.note_outside(self._number, write, index, written, self.shape)

    @staticmethod
    def _clamped(key: Key) -> tuple:
        parts = key if type(key) is tuple else (key,)
        return tuple(0 if isinstance(part, int | np.integer) else part for part in parts)


def _plain(value: object) -> object:
    if type(value) is tuple or type(value) is list:
        return type(value)(map(_plain, value))
    return np.asarray(value) if isinstance(value, Recorded) else value


def _call(function: Callable[..., object], args: tuple, options: dict) -> object:
    out = options.pop("out", None)
    result = function(
        *map(_plain, args), **{name: _plain(value) for name, value in options.items()}
    )
    if out is None:
        return result
    out = out[0] if isinstance(out, tuple) else out
    out[...] = result
    return out
