"""Makes a kernel's IR one function, lk_main, in a plain form that `instrument` can read."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

from labkit.compiler import clang, front
from labkit.compiler.front import Prepared

NAME = r"[-\w.$]+"
VALUE = re.compile(f"%{NAME}")
_QUOTED = re.compile(r'(?m)([%@$]|^)"([^"\n]*)"|"[^"\n]*"')
_FUNCTION = re.compile(rf"(?ms)^define ([^\n]*?@({NAME})\([^\n]*) \{{\n(.*?)^\}}\n")
#: Promises to the optimiser, which a wrong kernel would break, and attributes that need a GPU.
_PROMISES = re.compile(
    r" (?:inbounds|nuw|nusw|nsw|exact|disjoint|nneg|noundef|nonnull|noalias|writable|dead_on_\w+"
    r"|(?:dereferenceable\w*|addrspace|captures|syncscope|nofpclass)\([^)]*\)|#\d+)(?=[ ,)]|$)"
)
_LOAD = re.compile(r"  (\S+) = load (?:volatile )?(<\d+ x (\w+)>), ptr (.*), align \d+(.*)")


def definition_of(ir: str, kernel: Prepared) -> str:
    """Return the first line of the kernel's function in the IR."""
    pointed_to = re.search(r'(?m)^@lk_kernel = .* ptr (@"[^"]*"|@[^,]+)', ir)
    symbol = re.escape(pointed_to[1]) if pointed_to else f"@{kernel.function}"
    for line in re.findall(rf"(?m)^define .*{symbol}\(.*", ir):
        return str(line)
    raise kernel.unit.error(1, f"the compiler made no code for {kernel.function}")


@lru_cache(maxsize=64)
def flatten(kernel: Prepared) -> str:
    """Return the kernel's IR with its functions inlined into lk_main, except recursive ones.

    lk_main takes one array, %all, which has 8 bytes for each of the kernel's arguments.
    """
    ir = _unquoted(front.to_ir(kernel))
    head, rest = re.split(r"(?=@)", definition_of(ir, kernel), maxsplit=1)
    symbol, _, rest = rest.partition("(")
    kinds = [re.findall(r"ptr addrspace\(\d\)|\S+", x)[0] for x in split(rest)]
    loads = "".join(
        f"  %at{i} = getelementptr i64, ptr %all, i64 {i}\n  %x{i} = load {kind}, ptr %at{i}\n"
        for i, kind in enumerate(kinds)
    )
    passed = ", ".join(f"{kind} %x{i}" for i, kind in enumerate(kinds))
    call = f"  call {head.split()[-1]} {symbol}({passed})\n"
    ir = re.sub(r"(?m)^(@lk_kernel|@llvm\.|\$).*| ptx_kernel\b", "", ir)
    ir = re.sub(r"(?m)^(define|@).*", lambda x: re.sub(r",? comdat(\(\S*\))?", "", x[0]), ir)
    ir = re.sub(r"(?m)^define (?:(?:\w+_odr|dso_local|internal|available_externally) )*",
                "define internal ", ir)  # fmt: skip
    ir = re.sub(r"(?m)^(attributes .*)\bnoinline\b", r"\1alwaysinline", ir)
    ir += f"\ndefine void @lk_main(ptr %all) {{\nentry:\n{loads}{call}  ret void\n}}\n"
    target = re.findall(r'target triple = "(.*)"', ir)[0]
    inlined = clang.run(ir, "-x", "ir", "-O0", f"--target={target}", *clang.IR).decode()
    return _unquoted(inlined.replace("\r\n", "\n"))


def constants_of(kernel: Prepared) -> set[int]:
    """Return the whole numbers that a kernel computes with, and the lengths of its arrays."""
    ir = front.to_ir(kernel)
    operands = re.findall(r"(?m)= (?:icmp|add|sub|mul|[su]div|[su]rem|select) .*|store i32 \d+", ir)
    numbers = re.findall(r" (\d+)\b(?! x)", "\n".join(operands))
    numbers += re.findall(r"[<\[](\d+) x (?!i8|ptr)", ir)
    shifts = re.findall(r"= (?:shl|[al]shr) .*?, (\d+)\b", ir)
    masks = re.findall(r"= and .*?, (-?\d+)\b", ir)
    sizes = (-int(x) if int(x) < 0 else int(x) + 1 for x in masks)
    return {*map(int, numbers), *(1 << int(x) for x in shifts), *sizes}


def functions(ir: str) -> Iterator[tuple[str, str, list[str]]]:
    """Yield the name, first line and other lines of each function, in a form that suits the CPU."""
    for head, name, body in _FUNCTION.findall(ir):
        lines = [x for x in without_promises(re.sub(r"(?m) +; preds.*", "", body)).split("\n") if x]
        head = re.sub(r" (!\w+ !\d+|align \d+)", "", without_promises(head))
        yield name, head, _with_single_lanes(lines)


def without_promises(text: str) -> str:
    text = "\n".join(_PROMISES.sub("", line) for line in text.split("\n"))
    text = re.sub(rf"addrspacecast \(ptr (@{NAME}|null) to ptr\)", r"\1", text)
    return text.replace("addrspacecast", "bitcast")


def split(text: str) -> list[str]:
    """Split at each comma outside brackets. Stop at a closing bracket that has no opening one."""
    items, depth, start = [], 0, 0
    for found in re.finditer(r'"[^"]*"|[][(){}<>,]|$', text):
        depth += (found[0] in ("(", "[", "{", "<")) - (found[0] in (")", "]", "}", ">"))
        if depth < 0 or (depth == 0 and found[0] in (",", "")):
            items.append(text[start : found.start()].strip())
            start = found.end()
        if depth < 0:
            break
    return [item for item in items if item]


def typed(operand: str) -> tuple[str, str]:
    """Split an operand, such as "i32 %x", into its type and its value."""
    depth = 0
    for at, letter in enumerate(operand + " "):
        depth += (letter in "[{<") - (letter in "]}>")
        if letter == " " and not depth:
            return operand[:at], re.sub(r"^(align \d+ |signext |zeroext )*", "", operand[at + 1 :])
    raise ValueError(f"labkit cannot read the operand {operand}")


def _unquoted(ir: str) -> str:
    """Replace each name in quotes, which can hold any character, by a plain name."""

    def plain(found: re.Match[str]) -> str:
        if found[2] is None:
            return found[0]
        return found[1] + re.sub(r"[^\w.]", lambda x: f"${ord(x[0]):x}", found[2])

    return _QUOTED.sub(plain, ir)


def _with_single_lanes(lines: list[str]) -> list[str]:
    """Narrow the loads and stores of whole vectors to the lanes that the source names.

    For `v[i].x`, clang loads and stores the whole vector, but a GPU moves only that lane.
    """
    uses = Counter(VALUE.findall("\n".join(lines)))
    loads: dict[str, tuple[int, re.Match[str]]] = {}
    for at, line in enumerate(lines):
        if (load := _LOAD.match(line)) and uses[load[1]] == 2:
            loads[load[1]] = at, load
        found = re.match(r"  (\S+) = (extractelement|insertelement|shufflevector) (.*)", line)
        if not found or (vector := typed((operands := split(found[3]))[0])[1]) not in loads:
            continue
        first, load = loads[vector]
        kind, scalar, pointer, place = load.groups()[1:]
        align = f"align {min(size_of(scalar), 8)}{place}"
        if found[2] == "extractelement" and not re.search("store|call", "".join(lines[first:at])):
            lines[first] = ""
            lines[at] = (
                f"  %lane.{at} = getelementptr {scalar}, ptr {pointer}, {operands[1]}\n"
                f"  {found[1]} = load {scalar}, ptr %lane.{at}, {align}"
            )
        elif re.match(
            rf"  store (volatile )?{kind} {found[1]}, ptr {re.escape(pointer)},", lines[at + 1]
        ):
            lanes = [operands[2]]
            if found[2] == "shufflevector":
                mask = [typed(x)[1] for x in split(typed(operands[2])[1][1:])]
                changed = {i: x for i, x in enumerate(mask) if x != str(i)}
                if not all(x.isdigit() and int(x) >= len(mask) for x in changed.values()):
                    continue
                lanes = [f"i32 {i}" for i in changed]
            lines[first] = f"  {vector} = freeze {kind} poison"
            lines[at + 1] = "\n".join(
                f"  %lane.{at}.{i} = getelementptr {scalar}, ptr {pointer}, {lane}\n"
                f"  %part.{at}.{i} = extractelement {kind} {found[1]}, {lane}\n"
                f"  store {scalar} %part.{at}.{i}, ptr %lane.{at}.{i}, {align}"
                for i, lane in enumerate(lanes)
            )
    return [line for line in "\n".join(lines).split("\n") if line]


def size_of(kind: str) -> int:
    """Return the bytes of a number, a pointer or a vector, and 0 for any other type."""
    if vector := re.fullmatch(r"<(\d+) x (\w+)>", kind):
        return int(vector[1]) * size_of(vector[2])
    if re.fullmatch(r"i\d+", kind):
        return (int(kind[1:]) + 7) // 8
    return {"half": 2, "bfloat": 2, "float": 4, "double": 8, "ptr": 8}.get(kind, 0)
