"""Declaring only the OpenCL built-ins that a source uses. To declare them all takes seconds."""

import re
from functools import cache

import numpy as np

from labkit.compiler.clang import FOLDER

C_TYPES = {
    "float16": "half", "float32": "float", "float64": "double", "bool": "uchar",
    "int8": "char", "int16": "short", "int32": "int", "int64": "long",
    "uint8": "uchar", "uint16": "ushort", "uint32": "uint", "uint64": "ulong",
}  # fmt: skip
DTYPES = {c: np.dtype(name) for name, c in C_TYPES.items()}
_TYPE = rf"({'|'.join(DTYPES)})(|2|3|4|8|16)"


def declarations(text: str) -> str:
    """Return C that declares the built-ins which `text` calls, with the macros of `opencl.h`."""
    words = sorted(set(re.findall(r"(\w+)\s*\(", text)))
    converts = "#define LK_USES_convert\n" if re.search(r"\bconvert_\w+_(sat|rt)", text) else ""
    lines = dict.fromkeys(filter(None, map(_declaration, words)))
    return "\n".join([f'{converts}#include "opencl.h"', *lines, ""])


def _declaration(name: str) -> str | None:
    if found := re.fullmatch(r"(vload|vstore)(2|3|4|8|16)", name):
        return f"LK_DEFINE_{found[1]}({found[2]})"
    if found := re.fullmatch(r"(vload|vstore)a?_half(|2|4|8|16)(_rte)?", name):
        return f"LK_DEFINE_{found[1]}_half({name}, {found[2]}, {_cast(found[2])})"
    if found := re.fullmatch(f"as_{_TYPE}", name):
        return f"#define {name}(x) __builtin_astype((x), {found[1]}{found[2]})"
    if found := re.fullmatch(f"convert_{_TYPE}(_sat)?(?:_(rt[enpz]))?", name):
        return _conversion(name, *found.groups())
    if name.startswith(("atomic_", "atom_")):
        return "LK_DEFINE_atomics"
    return f"LK_DEFINE_{name}" if name in _plain_names() else None


def _conversion(
    name: str, scalar: str, lanes: str, saturates: str | None, rounding: str | None
) -> str | None:
    dtype, value = DTYPES[scalar], "x"
    if dtype.kind == "f" and rounding not in (None, "rte"):
        return None
    if dtype.kind != "f" and rounding:
        value = f"LK_ROUND_{rounding}(x)"
    if dtype.kind != "f" and saturates:
        value = f"lk_within({value}, {np.iinfo(dtype).min + 1}L - 1, {np.iinfo(dtype).max}UL)"
    return f"#define {name}(x) {_cast(lanes)}({value}, {scalar}, {lanes})"


def _cast(lanes: str) -> str:
    return "LK_CAST_LANES" if lanes else "LK_CAST"


@cache
def _plain_names() -> set[str]:
    header = (FOLDER / "headers" / "opencl.h").read_text("utf-8")
    return set(re.findall(r"#define LK_DEFINE_(\w+) ", header)) - {"atomics"}
