"""Turns a kernel's IR into a module that runs on runtime.c, with tags in place of its globals."""

import re
from functools import lru_cache

import numpy as np

from labkit.compiler import clang
from labkit.compiler.debug import DebugInfo, Type
from labkit.compiler.flatten import NAME, flatten, functions, split, typed, without_promises
from labkit.compiler.front import Prepared
from labkit.compiler.ir import alignment_of, dtype_of, room_of, skew_of
from labkit.compiler.rewriter import Rewriter
from labkit.compiler.sampler import Sampler
from labkit.compiler.signature import unmangled
from labkit.compiler.sites import GLOBAL, LOCAL, PRIVATE, Instrumented, Mode, Variable, tag_of

_RUNTIME = """
@lk_scratch = external global i8
declare i32 @lk_index(i32, i32) nounwind willreturn memory(none)
declare i32 @lk_refuel(i32) nounwind memory(inaccessiblemem: readwrite)
declare i32 @lk_printf(ptr, ...)
declare ptr @lk_access(i32, i32, ptr, i64, i32) {effects}
declare ptr @lk_private(i32, i32, i32, ptr, i64, ptr, i64) {effects}
define void @lk_resume(ptr %thread) {{
  call void @llvm.coro.resume(ptr %thread)
  ret void
}}
"""


@lru_cache(maxsize=64)
def instrument(kernel: Prepared, mode: Mode) -> Instrumented:
    ir, made = flatten(kernel), Instrumented()
    debug, bodies = DebugInfo(ir), {name: (head, body) for name, head, body in functions(ir)}
    storage = dict(re.findall(rf"(?m)^@({NAME}) = (.*)", ir))
    used = ["lk_main"]
    for name in used:
        text = "\n".join(bodies[name][1]) if name in bodies else storage.get(name, "")
        used += [x for x in dict.fromkeys(re.findall(f"@({NAME})", text)) if x not in used]

    parts, declared = re.findall(r"(?m)^%.* = type .*", ir), set[str]()
    tags, table, rooms = dict[str, int](), list[str](), dict[str, str]()
    for name in (x for x in storage if x in used):
        variable, kind, initial = _global(kernel, debug, name, storage[name])
        aliases = [i for i, x in enumerate(made.globals) if x.is_dynamic and variable.is_dynamic]
        tags[name] = tag_of(aliases[0] if aliases else len(made.globals)) + variable.skew
        rooms[f"@{name}"] = "0" if variable.is_dynamic else room_of(kind)
        if not aliases:
            start = f"@lk.initial.{len(table)}" if initial else "null"
            if initial:
                parts.append(f"{start} = private constant {kind} {initial}")
            table.append(f"[2 x i64] [i64 ptrtoint (ptr {start} to i64), i64 {room_of(kind)}]")
            made.globals.append(variable)
    parts.append(f"@lk_globals = constant [{len(table)} x [2 x i64]] [{', '.join(table)}]")
    for name in (x for x in used if x in bodies):
        rewriter = (Sampler if mode == "sampled" else Rewriter)(
            kernel, made, debug, mode, set(bodies), declared, rooms
        )
        parts.append(rewriter.function(name, *bodies[name]))

    def tagged(found: re.Match[str]) -> str:
        return f"inttoptr (i64 {tags[found[1]]} to ptr)" if found[1] in tags else found[0]

    text = re.sub(f'"[^"]*"|@({NAME})', tagged, without_promises("\n".join(parts)))
    effects = "" if mode != "checked" else "nounwind memory(inaccessiblemem: readwrite)"
    inline = (clang.FOLDER / "inline.ll").read_text("utf-8")
    made.text = "\n".join([text, *sorted(declared), _RUNTIME.format(effects=effects), inline])
    return made


def _global(kernel: Prepared, debug: DebugInfo, name: str, text: str) -> tuple[Variable, str, str]:
    """Return a global variable, its type in the IR, and its contents ("" if zeros or unset)."""
    head, kind, rest = re.split(r"\b(global|constant) ", text, maxsplit=1)
    ir_type, initial = typed(split(without_promises(rest))[0])
    record = debug.fields(debug.fields("".join(re.findall(r"!dbg (!\d+)", rest))).get("var", ""))
    variable = Variable(record.get("name", unmangled(name)), debug.type(record.get("type", "")))
    line, is_external = int(record.get("line", 1)), "external " in head
    if "addrspace(3)" in head:
        scalar = re.findall(r"\w+", ir_type)[-1]
        dtype = dtype_of(scalar) or np.dtype(np.uint8)
        kind_of = Type("", dtype.itemsize, dtype, (0,)) if is_external else variable.type
        variable = variable._replace(
            type=kind_of, space=LOCAL, is_dynamic=is_external, alignment=alignment_of(rest)
        )
    elif is_external:
        raise kernel.unit.error(line, f"{variable.name} is declared, but never defined")
    elif kind == "global" and "addrspace(1)" in head and not variable.name.startswith("lk_"):
        said = f"labkit does not model __device__ variables. Make {variable.name} a parameter"
        raise kernel.unit.error(line, said)
    elif kernel.unit.language == "c":
        is_buffer = kind == "global" and variable.type.registers > 1
        variable = variable._replace(space=GLOBAL if is_buffer else PRIVATE, skew=skew_of(rest))
    return variable, ir_type, "" if initial in ("zeroinitializer", "undef", "poison") else initial
