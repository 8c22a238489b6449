"""The lines and the types of LLVM IR, read from its text."""

import re
from typing import NamedTuple

import numpy as np

from labkit.compiler.flatten import size_of


def bytes_of(kind: str) -> str:
    return str(size_of(kind) or f"ptrtoint (ptr getelementptr ({kind}, ptr null, i32 1) to i64)")


def room_of(kind: str) -> str:
    """Return the bytes of a variable of this type. A vector of three has room for four."""
    return bytes_of(re.sub("^<3 x", "<4 x", kind))


def alignment_of(text: str) -> int:
    found = re.findall(r"\balign (\d+)", text)
    return int(found[-1]) if found else 1


def skew_of(text: str) -> int:
    """Return how far past a multiple of 64 a variable starts, to be aligned only as declared."""
    return alignment_of(text) % 64


def dtype_of(kind: str) -> np.dtype | None:
    scalar = re.sub(r"<\d+ x (\w+)>", r"\1", kind)
    if scalar not in ("half", "float", "double", "i8", "i16", "i32", "i64"):
        return None
    return np.dtype(f"{'i' if scalar[0] == 'i' else 'f'}{size_of(scalar)}")


def constant_of(kind: str, value: int) -> str:
    vector = re.fullmatch(r"<\d+ x (\w+)>", kind)
    return f"splat ({vector[1]} {value})" if vector else str(value)


class Line(NamedTuple):
    result: str
    operation: str
    text: str  #: the instruction, without its result and its metadata
    location: str  #: the debug record of its place in the source
    loop: str  #: the debug record of the loop whose start it jumps back to

    @classmethod
    def of(cls, line: str) -> "Line":
        attached = dict(re.findall(r", !([\w.]+) (!\d+)", line))
        found = re.match(r"\s*(?:(%\S+) = )?(.*)", re.sub(r", ![\w.]+ !\d+", "", line))
        assert found
        operation = found[2].removeprefix("tail ").split(" ")[0]
        operation = "label" if line[0] != " " else operation.partition("(")[0]
        location, loop = attached.get("dbg", ""), attached.get("llvm.loop", "")
        return cls(found[1] or "", operation, found[2], location, loop)


def suffix_of(kind: str) -> str:
    """Return a type as it appears in an intrinsic's name: v4f32 for <4 x float>."""
    *lanes, scalar = re.findall(r"\d+(?= x)|[a-z]\w+", kind)
    name = scalar if scalar[0] == "i" else f"f{8 * size_of(scalar)}"
    return "".join(f"v{x}" for x in lanes) + name
