"""Which of the functions in a hand-in could be its kernel."""

import ast
import re
from collections.abc import Sequence

from labkit.checking.notebooks import KernelCell, Piece, needed

#: Calls that give a kernel.
_MAKERS = re.compile(r"\b(n?jit|partial|from_(opencl|cuda|c|launch))\b")


def candidates(pieces: Sequence[Piece], inputs: int) -> tuple[list[str], list[str]]:
    """Return the names that could be the kernel, and those of their helpers that could be too.

    A `matmul` that the hand-in defines itself is the only candidate.
    """
    last = {name: piece for piece in pieces for name in sorted(piece.binds)}
    last = {name: piece for name, piece in last.items() if not isinstance(piece.code, ast.Delete)}
    if "matmul" in last and not last["matmul"].is_import:
        return ["matmul"], []
    names = [name for name in last if name == "matmul" or _is_kernel(name, last[name], inputs)]
    used = {x for name in names for piece in needed(pieces, [name]) for x in piece.binds - {name}}
    if outer := [name for name in names if name not in used]:
        return outer, [name for name in names if name in used]
    return names, []


def _is_kernel(name: str, piece: Piece, inputs: int) -> bool:
    if isinstance(piece.code, KernelCell | SyntaxError):
        return True
    for node in ast.walk(piece.code):
        match node:
            case ast.FunctionDef(own, parameters) | ast.Assign(
                [ast.Name(own)], ast.Lambda(parameters)
            ) if own == name:
                return _takes(parameters, inputs)
            case ast.Assign([ast.Name(own)], ast.Call(maker)) if own == name:
                return bool(_MAKERS.search(ast.unparse(maker)))
    return False


def _takes(parameters: ast.arguments, inputs: int) -> bool:
    """Say whether a function can be called with the inputs, or with the inputs and the result."""
    count = len(parameters.posonlyargs) + len(parameters.args)
    return count >= inputs and count - len(parameters.defaults) <= inputs + 1
