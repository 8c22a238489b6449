"""What to pass for each parameter of a learner's kernel: by its name, or else by its position."""

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np

from labkit.compiler.signature import Parameter
from labkit.opencl.program import Entry

SIZES = ("M", "N", "K")
#: The sizes of each matrix.
_SHAPES = {"a": "MK", "b": "KN", "c": "MN"}
_AXES = dict.fromkeys(("rows", "row", "height", "h"), 0) | dict.fromkeys(
    ("cols", "col", "columns", "width", "w"), 1
)
_FIXED = {"alpha": 1, "beta": 0}
#: For each parameter: the position of its array, or else one of SIZES or a value.
Roles = dict[str, object]


def by_name(entry: Entry, arrays: int, order: str, given: Mapping[str, object]) -> Roles:
    """`arrays` is how many there are, the result last. `given` are keywords that name parameters.

    Parameters in local memory are left out, unless they are given.
    """
    pointers = [x for x in entry.parameters if x.kind == "array"]
    if len(pointers) != arrays:
        wanted = "A, B and C" if arrays == 3 else f"{arrays}, the result last"
        raise entry.error(
            f"{entry.function} takes {len(pointers)} arrays, and labkit gives it {wanted}. "
            "For other arrays, use lk.from_launch"
        )
    roles: Roles = {x.name: position for position, x in enumerate(in_order(pointers))}
    numbers = [x for x in entry.parameters if x.kind == "number"]
    for x in numbers:
        if (role := given.get(x.name, _role(x.name, order))) is not None:
            roles[x.name] = role
    free = [size for size in SIZES if size not in roles.values()]
    for x in numbers:
        if x.name not in roles:
            if not free or x.dtype is None or x.dtype.kind == "f":
                raise entry.error(
                    f"labkit does not know what to pass for `{x.name}`. Give it as a keyword: a "
                    f'size, as in {x.name}="K", or a number',
                    x.line,
                )
            roles[x.name] = free.pop(0)
    return roles | {
        x.name: given[x.name] for x in entry.parameters if x.kind == "local" and x.name in given
    }


def by_position(entry: Entry) -> Roles | None:
    """If it has the plainest form, which is two or three sizes and then the arrays."""
    sizes = [x.name for x in entry.parameters if x.kind == "number"]
    arrays = [x.name for x in entry.parameters if x.kind == "array"]
    if [x.name for x in entry.parameters] != sizes + arrays or len(sizes) != (
        3 if len(arrays) == 3 else 2
    ):
        return None
    return {**dict(zip(sizes, SIZES, strict=False)), **{x: i for i, x in enumerate(arrays)}}


def size_types(entry: Entry) -> dict[str, np.dtype]:
    """Of the parameters that may be a size."""
    return {
        x.name: x.dtype
        for x in entry.parameters
        if x.kind == "number" and x.dtype is not None and x.dtype.kind in "iu"
        if x.name.lower() not in _FIXED and not x.name.lower().startswith("ld")
    }


def largest_size(entry: Entry) -> float:
    """That the types of all its sizes hold."""
    return min((np.iinfo(dtype).max for dtype in size_types(entry).values()), default=math.inf)


def is_square(entry: Entry, given: Mapping[str, object]) -> bool:
    """Whether one size stands for all three. Beside a lone K, the grid may give M and N."""
    sizes, arrays = list(size_types(entry)), sum(x.kind == "array" for x in entry.parameters)
    return arrays == 3 and len(sizes) == 1 and sizes[0] not in given and sizes[0].upper() != "K"


def in_order(pointers: Sequence[Parameter]) -> Sequence[Parameter]:
    """As A, B and C. Without such names, the only one that is not const is the result."""
    letters = {letter: x for x in pointers for letter in _words(x.name) if letter in _SHAPES}
    if len(pointers) == len(set(letters.values())) == 3:
        named = [letters[letter] for letter in "abc"]
        if not named[2].is_const:
            return named
    written = [x for x in pointers if not x.is_const]
    return sorted(pointers, key=written.__contains__) if len(written) == 1 else pointers


def _role(name: str, order: str) -> str | int | None:
    """Of M, alpha, lda, rowsA, b_width and their like."""
    plain, words = name.lower().strip("_"), _words(name)
    if plain.upper() in SIZES:
        return plain.upper()
    if plain[:2] == "ld" and plain[2:] in _SHAPES:
        return _SHAPES[plain[2:]][order == "C"]
    shapes = [_SHAPES[word] for word in words if word in _SHAPES]
    axes = [_AXES[word] for word in words if word in _AXES]
    return shapes[0][axes[0]] if shapes and axes else _FIXED.get(plain)


def _words(name: str) -> list[str]:
    """Of numARows: num, a, rows."""
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]", name)]
