"""From a kernel's file to machine code: set its constants, swap in the semiring, compile."""

import ast
import hashlib
import importlib.util
import inspect
import sys
import threading
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from labkit import storage
from labkit.cpu import unrolled
from labkit.semiring import PLUS_TIMES, Semiring

_FOLDER = Path(__file__).parent
_lock = threading.Lock()

_ALGEBRA = """

# The semiring
from labkit.cpu.vector import add_sat, where


{decorator}def reduce(x, y):
    return {0}


{decorator}def combine(x, y):
    return {1}
"""

_STACK = """

@compiled
def {0}_stack(a, b, c):
    for product in range(len(c)):
        {0}(a[product], b[product], c[product])
"""

_CREW = """

from labkit.cpu import handoff


@compiled
def {0}_crew(board, {1}):
    function, arguments = handoff.describe({0}, ({1}))
    handoff.lead(board, function, arguments, workers)
"""


class Variant(NamedTuple):
    """One function of one kernel file, with everything that is fixed before it is compiled."""

    file: str
    function: str
    dtype: np.dtype
    semiring: Semiring
    constants: tuple[tuple[str, Any], ...]

    def text(self) -> str:
        """The source that runs. Its lines are numbered as in the file."""
        constants = dict(self.constants)
        source = unrolled.generate(constants["M"]) if self.file == "unrolled" else read(self.file)
        zero = self.semiring.zero(self.dtype)
        values = {name: repr(value) for name, value in constants.items()}
        values["ZERO"] = f"np.{self.dtype}({str(zero) if np.isinf(zero) else zero.item()!r})"

        lines = source.encode().splitlines(keepends=True)
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Assign | ast.AugAssign) and (new := self._edit(node, values)):
                line = lines[node.lineno - 1]
                lines[node.lineno - 1] = (
                    line[: node.col_offset] + new.encode() + line[node.end_col_offset :]
                )
        text = b"".join(lines).decode()
        if self.semiring is not PLUS_TIMES:
            decorator = "@compiled\n" if "@compiled" in source else ""
            text += _ALGEBRA.format(*self.semiring.python(self.dtype), decorator=decorator)
        if self.function.endswith("_stack"):
            text += _STACK.format(self.function.removesuffix("_stack"))
        if self.function.endswith("_crew"):
            name = self.function.removesuffix("_crew")
            (kernel,) = (f for f in ast.parse(source).body if getattr(f, "name", "") == name)
            shared = [argument.arg for argument in kernel.args.args[:-1]]  # type: ignore[attr-defined]
            text += _CREW.format(name, ", ".join(shared))
        return text

    def _edit(self, node: ast.stmt, values: dict[str, str]) -> str | None:
        match node:
            case ast.Assign([ast.Name(name)]) if name in values:
                return f"{name} = {values[name]}"
            case ast.AugAssign(ast.Name(total), ast.Add(), term) if (
                total.startswith("total") and self.semiring is not PLUS_TIMES
            ):
                if isinstance(term, ast.BinOp) and isinstance(term.op, ast.Mult):
                    term = ast.Call(ast.Name("combine"), [term.left, term.right], [])
                return f"{total} = reduce({total}, {ast.unparse(term)})"
        return None


def read(file: str) -> str:
    return (_FOLDER / "kernels" / f"{file}.py").read_text(encoding="utf-8")


def load(variant: Variant, flavour: Any = None) -> Any:
    """The variant's function, not yet compiled.

    Numba caches machine code only beside a real file, so the text is written to one. Its name
    covers all that the code depends on, which Numba alone would not notice changing.
    """
    text = variant.text()
    key = repr((text, variant.function, flavour, _helpers_digest()))
    name = f"labkit_{variant.file}_{hashlib.sha256(key.encode()).hexdigest()[:16]}"
    if name not in sys.modules:
        path = storage.cache_folder() / "kernels" / f"{name}.py"
        if not path.exists() or path.read_bytes() != text.encode():
            storage.write_atomically(path, text)
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        sys.modules[name] = module
    return getattr(sys.modules[name], variant.function)


@cache
def compile_for(variant: Variant, kinds: tuple[Any, ...]) -> Any:
    """The variant compiled for arguments of these kinds: (dtype, ndim, layout) for an array."""
    with _lock:
        function = load(variant, kinds)
        if hasattr(function, "py_func") and not function.signatures:
            function.enable_caching()
            function.compile(_signature(function, kinds))
            function.disable_compile()  # so that a contiguous array reuses code for strided ones
    return function


def assembly(variant: Variant, kinds: tuple[Any, ...]) -> str:
    """The machine code as text. Cached code has none, so this compiles afresh."""
    function = load(variant, (kinds, "assembly"))
    signature = _signature(function, kinds)
    function.compile(signature)
    return str(function.inspect_asm(signature))


def _signature(function: Any, kinds: tuple[Any, ...]) -> tuple[Any, ...]:
    import numba

    def numba_type(name: str, kind: Any) -> Any:
        if not isinstance(kind, tuple):
            return numba.from_dtype(np.dtype(kind))
        dtype, ndim, layout = kind
        return numba.types.Array(numba.from_dtype(dtype), ndim, layout, name in ("a", "b"))

    return tuple(map(numba_type, inspect.signature(function.py_func).parameters, kinds))


@cache
def _helpers_digest() -> str:
    files = [
        _FOLDER / "vector.py",
        _FOLDER / "handoff.py",
        *sorted((_FOLDER / "kernels").glob("*.py")),
    ]
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
