"""Decides what each parameter of a learner's kernel gets: by keyword, by name or by position.

Where the source's own indices contradict the name or the position, the indices decide.
"""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from labkit.compiler import front
from labkit.compiler.instrument import instrument
from labkit.compiler.signature import Parameter
from labkit.core.errors import CompileError
from labkit.opencl.program import EntryPoint

SIZES = ("M", "N", "K")
#: The distances between the rows of A, B and C or, if they are column-major, between the columns.
STRIDES = ("lda", "ldb", "ldc")
FACTORS = {"alpha": 1, "beta": 0}
#: The sizes of each matrix.
_SHAPES = {"a": "MK", "b": "KN", "c": "MN"}
_AXES = dict.fromkeys(("rows", "row", "height", "h"), 0) | dict.fromkeys(
    ("cols", "col", "columns", "width", "w"), 1
)


class Role(NamedTuple):
    #: The position of an array, one of SIZES, STRIDES or FACTORS, or a keyword's own value.
    value: object
    origin: Literal["keyword", "name", "position", "use"]


def bind(
    entry: EntryPoint, ranks: Sequence[int], order: str, given: Mapping[str, object]
) -> dict[str, Role]:
    """Return the role of each parameter. One in local memory is left out, unless it is given.

    `ranks` has the number of axes of each array, the result last. `given` are the keywords.
    """
    if unknown := given.keys() - {x.name for x in entry.parameters}:
        raise entry.error(f"the keyword {min(unknown)} names no parameter of {entry.function}")
    pointers = [x for x in entry.parameters if x.kind == "array"]
    if len(pointers) != len(ranks):
        wanted = "A, B and C" if len(ranks) == 3 else f"{len(ranks)}, the result last"
        raise entry.error(
            f"{entry.function} takes {len(pointers)} arrays, and labkit gives it {wanted}. "
            "For other arrays, use lk.from_launch"
        )
    roles = {name: Role(value, "keyword") for name, value in given.items()}
    numbers = [x for x in entry.parameters if x.kind == "number" and x.name not in given]
    named = {x.name: role for x in numbers if (role := role_of(x.name))}
    is_length = ranks[0] == 1 and len(size_types(entry)) == 1  # a vector's only size, by any name
    # Two numbers and then the arrays, as in a transpose, go by position. Their names mean little.
    kinds = [x.kind for x in entry.parameters]
    by_position = not given and len(ranks) != 3 and kinds == ["number"] * 2 + ["array"] * len(ranks)
    for name, role in named.items():
        if not (role in SIZES and (is_length or by_position)):
            roles[name] = Role(role, "name")
    free = [size for size in SIZES if all(x.value != size for x in roles.values())]
    for x in (x for x in numbers if x.name not in roles):
        if not free or x.dtype is None or x.dtype.kind == "f":
            raise entry.error(
                f"labkit does not know what to pass for `{x.name}`. Give it as a keyword: a "
                f'size, as in {x.name}="K", or a number',
                x.line,
            )
        roles[x.name] = Role(free.pop(0), "position")
    is_named = _by_letter(pointers) is not None and not by_position
    for position, x in enumerate(pointers if by_position else in_order(pointers)):
        roles[x.name] = Role(position, "name" if is_named else "position")
    return roles | _by_use(entry, roles, order)


def role_of(name: str) -> str | None:
    """Return the role that a name such as M, alpha, lda, rowsA or b_width shows, or None."""
    plain, words = name.lower().strip("_"), _words(name)
    if plain.upper() in SIZES:
        return plain.upper()
    if plain in (*STRIDES, *FACTORS):
        return plain
    shapes = [_SHAPES[word] for word in words if word in _SHAPES]
    axes = [_AXES[word] for word in words if word in _AXES]
    return shapes[0][axes[0]] if shapes and axes else None


def _by_use(entry: EntryPoint, roles: Mapping[str, Role], order: str) -> dict[str, Role]:
    """Return a product's three sizes as its indices use them, if they differ from `roles`.

    B and C have rows of N, and A of K. The indices into B and C must agree, so one slip is not
    enough to change the sizes. In column-major order, A and C have columns of M, and B of K.
    """
    names = [x.name for x in entry.parameters]
    sizes = {x: role for x, role in roles.items() if x in size_types(entry) and role.value in SIZES}
    arrays = {roles[x.name].value: at for at, x in enumerate(entry.parameters) if x.kind == "array"}
    if not len(sizes) == len(arrays) == 3 or any(x.origin == "keyword" for x in sizes.values()):
        return {}
    try:
        code = instrument(front.prepare(entry.source.unit, entry.function), "history")
    except CompileError:  # only a driver can build this source
        return {}
    a, b, c = ({names[at] for at in code.in_index(arrays[x])} & sizes.keys() for x in range(3))
    shared, other, inner, twin = ("N", "M", a, b) if order == "C" else ("M", "N", b, a)
    if not (len(inner) == len(c) == 1 and twin == c != inner) or sizes[min(c)].value == shared:
        return {}
    used = dict.fromkeys(sizes, other) | {min(c): shared, min(inner): "K"}
    return {name: Role(size, "use") for name, size in used.items()}


def size_types(entry: EntryPoint) -> dict[str, np.dtype]:
    """Return the type of each parameter that may be a size."""
    return {
        x.name: x.dtype
        for x in entry.parameters
        if x.kind == "number" and x.dtype is not None and x.dtype.kind in "iu"
        if x.name.lower() not in FACTORS and not x.name.lower().startswith("ld")
    }


def largest_size(entry: EntryPoint) -> float:
    """Return the largest size that the types of all the size parameters can hold."""
    return min((np.iinfo(dtype).max for dtype in size_types(entry).values()), default=math.inf)


def is_square(entry: EntryPoint, given: Mapping[str, object]) -> bool:
    """Say whether one size stands for all three. With K alone, the grid may give M and N."""
    sizes, arrays = list(size_types(entry)), sum(x.kind == "array" for x in entry.parameters)
    return arrays == 3 and len(sizes) == 1 and sizes[0] not in given and sizes[0].upper() != "K"


def in_order(pointers: Sequence[Parameter]) -> Sequence[Parameter]:
    """Sort the pointers as A, B and C. Without such names, the one that is not const is last."""
    written = [x for x in pointers if not x.is_const]
    unnamed = sorted(pointers, key=written.__contains__) if len(written) == 1 else pointers
    return _by_letter(pointers) or unnamed


def _by_letter(pointers: Sequence[Parameter]) -> list[Parameter] | None:
    letters = {letter: x for x in pointers for letter in _words(x.name) if letter in _SHAPES}
    is_named = len(pointers) == len(set(letters.values())) == 3 and not letters["c"].is_const
    return [letters[letter] for letter in "abc"] if is_named else None


def _words(name: str) -> list[str]:
    """Split a name into words. "numARows" gives "num", "a" and "rows"."""
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
