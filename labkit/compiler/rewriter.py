"""Rewrites one function so that each access, barrier and loop calls runtime.c.

An instruction that touches memory and is not understood here is refused.
"""

import re
from collections.abc import Iterable, Iterator

from labkit.compiler.debug import DebugInfo, DebugScope, Type
from labkit.compiler.flatten import NAME, VALUE, size_of, split, typed
from labkit.compiler.front import Prepared
from labkit.compiler.ir import (
    Line,
    alignment_of,
    bytes_of,
    constant_of,
    dtype_of,
    room_of,
    skew_of,
    suffix_of,
)
from labkit.compiler.ir_operands import Operands, lanes_of
from labkit.compiler.loops import Loops
from labkit.compiler.signature import unmangled
from labkit.compiler.sites import (
    ATOMIC,
    GLOBAL,
    NUMBER,
    PRIVATE,
    READ,
    SAME_LANE,
    WRITE,
    Instrumented,
    Mode,
    Site,
    Variable,
)
from labkit.compiler.unit import MAIN
from labkit.core.errors import CompileError

#: How many numbers or vectors registers could hold. In C, a larger array is traced as memory.
REGISTERS = 64
_MOST_ON_STACK = 4096  # bytes of one variable
_MATHS = re.compile(
    r"l?abs|(fabs|sqrt|floor|ceil|trunc|round|rint|exp2?|log(2|10)?|sin|cos|tanh?|atan2?|erf"
    r"|fmin|fmax|pow|fmod|copysign|fma)f?"
)
_CALL = re.compile(rf"(?:tail )?call (.*?)([@%]{NAME})\((.*)")
_DECLARE = re.compile(r"#dbg_declare\(ptr (\S+), (!\d+), .*, (!\d+)\)")
_COROUTINE = """  %lk.id = call token @llvm.coro.id(i32 64, ptr null, ptr null, ptr null)
  %lk.size = call i64 @llvm.coro.size.i64()
  %lk.frame = call ptr @lk_frame(i64 %lk.size)
  %lk.self = call ptr @llvm.coro.begin(token %lk.id, ptr %lk.frame)"""


class Rewriter:
    """Rewrites one function. The method `on_load` rewrites a `load`, and so on."""

    def __init__(
        self, kernel: Prepared, made: Instrumented, debug: DebugInfo, mode: Mode,
        defined: set[str], declared: set[str], rooms: dict[str, str],
    ) -> None:  # fmt: skip
        self.unit, self.made, self.debug = kernel.unit, made, debug
        self.is_traced, self.has_history = mode != "checked", mode == "history"
        self.has_variables = mode in ("traced", "history")
        self.defined, self.declared, self.rooms = defined, declared, rooms
        self.out: list[str] = []
        self.allocas = ["  %lk.fuel = alloca i32", "  %lk.vector = alloca [64 x i8], align 64"]
        self.in_scope: dict[DebugScope, list[int]] = {}
        self.last_piece: dict[str, str] = {}  # the last label of each block that has been split
        self.buffers: set[str] = set()  # the allocas that are traced as memory
        self.counted: set[str] = set()  # the loops whose first block has been rewritten
        self.loads: dict[str, str] = {}  # the type of each load that has a site
        self.site_of: dict[str, int] = {}
        self.block, self.location = "", ""

    def function(self, name: str, head: str, body: list[str]) -> str:
        lines = self.lines = list(map(Line.of, body))
        self.definitions = {x.result: x.text for x in lines if x.result}
        self.operands = Operands(self.definitions, self.loads)
        self.name = name
        self.is_main, self.block = name == "lk_main", lines[0].text[:-1]
        self.location = next((x.location for x in lines if x.location), "")
        pauses = self.is_main and any(re.search("@lk_(warp_)?barrier", x.text) for x in lines)
        self._find_variables()
        self.loops = Loops(lines)
        self.begin()
        self.emit("store i32 4096, ptr %lk.fuel")
        if not self.is_main:
            self._leave_if(self.value(f"icmp eq i32 {self.runtime('i32 enter')}, 0"))
        for line in lines[1:]:
            self.location = line.location or self.location
            self.rewrite(line)

        self.out.append("lk.out:")
        if pauses:
            self.emit("call void @llvm.coro.end(ptr %lk.self, i1 false, token none)")
            self.declared.add("declare ptr @lk_frame(i64)")
        if self.is_main:
            head = f"ptr @lk_main(ptr %all){' presplitcoroutine' if pauses else ''}"
            self.emit(f"ret ptr {'%lk.self' if pauses else 'null'}")
        else:
            returned = next((x.text for x in lines if x.operation == "ret"), "ret void")
            self.runtime("void leave")
            kind = typed(returned.removeprefix("ret "))[0]
            self.emit("ret void" if kind == "void" else f"ret {kind} zeroinitializer")

        def renamed(found: re.Match[str]) -> str:
            return f", %{self.last_piece.get(found[1], found[1])} ]"

        text = re.sub(rf", %({NAME}) \]", renamed, "\n".join(self.out))
        start = [lines[0].text, *self.allocas]
        if pauses:
            start.append(_COROUTINE)
        return "\n".join([f"define {head} {{", *start, text, "}"])

    def begin(self) -> None:
        """Let a subclass prepare, before the first line is rewritten."""

    def rewrite(self, line: Line) -> None:
        getattr(self, f"on_{line.operation.lstrip('#')}", self._keep)(line)

    # Looking ahead

    def _find_variables(self) -> None:
        """Find which allocas have a name, which are declared with no value, and which need a tag.

        An alloca needs a tag if its address is used for anything but a direct access.
        """
        self.numbers: dict[str, int] = {}
        self.tagged, self.unset, places = set[str](), set[str](), dict[str, str]()
        for line in self.lines:
            if found := _DECLARE.match(line.text):
                record, name = self.debug.fields(found[2]), found[1]
                is_own = "Artificial" not in record.get("flags", "") and "name" in record
                is_own &= bool(self.unit.file(self.debug.file_of(found[2])))
                if is_own and self._is_alloca(name) and name not in self.numbers:
                    self.numbers[name], places[name] = len(self.made.variables), found[3]
                    kind = self.debug.type(record["type"])
                    place = self.debug.file_of(found[2]), int(record.get("line", 1))
                    self.made.variables.append(Variable(record["name"], kind, place=place))
                    if "arg" not in record:
                        self.unset.add(name)
            escaping = line.text
            if line.operation == "store":
                escaping, target = split(line.text)[:2]
                if places.get(variable := typed(target)[1]) == line.location:
                    self.unset.discard(variable)
            elif re.match(r"load|getelementptr|#dbg|call void @llvm\.mem(cpy|move|set)", line.text):
                continue
            self.tagged.update(map(self._base, VALUE.findall(escaping)))

    def _is_alloca(self, name: str) -> bool:
        return self.definitions.get(name, "").startswith("alloca")

    def _steps(self, pointer: str) -> Iterator[tuple[str, str, list[str]]]:
        """Yield the type, base and indices of each getelementptr behind a pointer, last first."""
        while found := re.match(r"getelementptr \(?(.*)", self.definitions.get(pointer, pointer)):
            kind, base, *indices = split(found[1])
            yield kind, (pointer := typed(base)[1]), indices

    def _base(self, pointer: str) -> str:
        bases = [base for _, base, _ in self._steps(pointer)]
        return bases[-1] if bases else pointer

    # Writing

    def emit(self, text: str) -> None:
        self.out.append(f"  {text}")

    def value(self, text: str) -> str:
        self.emit(f"{(name := f'%lk.{len(self.out)}')} = {text}")
        return name

    def call(self, function: str, *arguments: str, result: str = "") -> str:
        """Emit a call such as "void stored", to lk_stored, and return the name of its result."""
        kind, name = function.split()
        if not name.startswith(("quick", "access", "private", "refuel")):
            kinds = ", ".join(typed(x)[0] for x in arguments)
            self.declared.add(f"declare {kind} @lk_{name}({kinds})")
        text = f"call {kind} @lk_{name}({', '.join(arguments)})"
        if kind != "void" and not result:
            return self.value(text)
        self.emit(f"{result} = {text}" if result else text)
        return result

    def runtime(
        self, function: str, *arguments: str, result: str = "", role: str = "", kind: str = ""
    ) -> str:
        """Emit a call to the runtime with a new site as its first argument."""
        is_shown = self.has_history or (role == "access" and self.is_traced)
        scopes = self.debug.scopes(self.location) if is_shown else ()
        visible = tuple(number for scope in scopes for number in self.in_scope.get(scope, ()))
        counters = (self.numbers.get(x) for x in self.loops.counters[self.block])
        site = Site(
            *self._place(), role, dtype_of(kind), kind == "ptr", visible,
            tuple(x for x in counters if x is not None and x in visible),
        )  # fmt: skip
        self.made.sites.append(site)
        return self.call(function, f"i32 {len(self.made.sites) - 1}", *arguments, result=result)

    def address_of(self, variable: str) -> str:
        """Return the real address of a variable, whose own pointer may be a tag."""
        return self.call("ptr real", f"ptr {variable}") if variable in self.tagged else variable

    def _place(self) -> tuple[str, int, int]:
        own = (x for x in self.debug.places(self.location) if self.unit.file(x[0]) and x[1])
        return next(own, (MAIN, 1, 0))

    def _refusal(self, what: str) -> CompileError:
        file, line, _ = self._place()
        return self.unit.error(line, what, file)

    def _split_block(self, jump: str) -> None:
        """End the block with `jump`, and start a new piece. In `jump`, {} stands for its label."""
        label = self.last_piece[self.block] = f"lk.piece{len(self.out)}"
        self.emit(jump.format(f"label %{label}"))
        self.out.append(f"{label}:")

    def _leave_if(self, test: str) -> None:
        self._split_block(f"br i1 {test}, label %lk.out, {{}}")

    def _keep(self, line: Line, text: str = "") -> None:
        self.emit(f"{line.result} = {text or line.text}" if line.result else text or line.text)

    # Memory

    def _address(self, pointer: str, how: int, size: str, align: int, kind: str = "") -> str:
        """Emit the check of an access, and return the real address that the access must use."""
        base, quick = self._base(pointer), "" if self.is_traced else "quick_"
        is_direct = self._is_alloca(base) and base not in self.tagged
        if base == "%all" and self.is_main:
            return pointer
        if is_direct:
            room, number = room_of(split(self.definitions[base][7:])[0]), self.numbers.get(base, -1)
            is_watched = self.has_variables and number >= 0 and (how & WRITE or base in self.unset)
            is_step = self.has_history and (how & WRITE or not self._scalar(pointer))
            if pointer == base and size == room and not (is_watched or is_step):
                return pointer
        if self.has_variables:
            self._check_rows(pointer, kind)
        if is_direct:
            return self.runtime(
                f"ptr {quick}private", f"i32 {how}", f"i32 {number}", f"ptr {base}", f"i64 {room}",
                f"ptr {pointer}", f"i64 {size}", kind=kind,
            )  # fmt: skip
        align = min(align, int(size) & -int(size) or 1) if size.isdigit() else align
        arguments = [f"i32 {how}", f"ptr {pointer}", f"i64 {size}", f"i32 {align}"]
        if not self.is_traced:
            arguments += [f"ptr {base}", f"i64 {self.rooms.get(base, 0)}"]
        role = "" if self._is_alloca(base) and base not in self.buffers else "access"
        return self.runtime(f"ptr {quick}access", *arguments, role=role, kind=kind)

    def _check_rows(self, pointer: str, kind: str) -> None:
        """Emit a check of each index into an array of fixed length."""
        for array, start, indices in self._steps(pointer):
            row = re.fullmatch(r"\[(\d+) x (.*)\]", array)
            if len(indices) != 2 or (row and row[2] != kind and size_of(row[2])):
                break  # pointer arithmetic or a cast, which may cross rows
            if row and row[1] != "0" and indices[1].startswith("i64"):
                self.call("void row", f"ptr {start}", indices[1], f"i64 {row[1]}")

    def _scalar(self, pointer: str) -> int:
        """Return a negative number that names a variable of one number or pointer, or else 0.

        A history leaves out the loads of such a variable, since they would be most of its steps.
        """
        definition = self.definitions.get(pointer, "")
        if pointer in self.tagged or not re.match(r"alloca \w+,", definition):
            return 0
        return -1 - self.made.scalars.setdefault((self.name, pointer), len(self.made.scalars))

    def _link(self, pointer: str, value_from: Iterable[tuple[int, int, int]] = ()) -> None:
        """For a history, note in the latest site where its value and its index come from."""
        if self.has_history and not (self.is_main and self._base(pointer) == "%all"):
            index_from = {self.site_of[name] for name, _ in self.operands.of(pointer)}
            self.made.sites[-1] = self.made.sites[-1]._replace(
                value_from=tuple(sorted(value_from)),
                index_from=tuple(sorted(index_from)),
                scalar=self._scalar(pointer),
            )

    def _operands_of(self, operand: str) -> Iterator[tuple[int, int, int]]:
        kind, value = typed(operand)
        for lane in range(lanes_of(kind)):
            for name, its_lane in self.operands.of(value, lane if kind[0] == "<" else None):
                yield lane, self.site_of[name], its_lane

    def _stored(self, address: str, pointer: str) -> None:
        if self.is_traced and address != pointer:
            self.call("void stored")

    def on_load(self, line: Line) -> None:
        kind, source = split(re.sub("^load( atomic)?( volatile)? ", "", line.text))[:2]
        pointer, how = self._pointer_and_kind(
            line, source, READ | (NUMBER if dtype_of(kind) else 0)
        )
        address = self._address(pointer, how, bytes_of(kind), alignment_of(line.text), kind)
        if address != pointer:
            self._link(pointer)
            self.loads[line.result], self.site_of[line.result] = kind, len(self.made.sites) - 1
        elif self.has_history and (scalar := self._scalar(pointer)):
            self.loads[line.result], self.site_of[line.result] = kind, scalar
        self._keep(line, f"load {kind}, ptr {address}, align 1, !tbaa !1")

    def on_store(self, line: Line) -> None:
        value, target = split(re.sub("^store( atomic)?( volatile)? ", "", line.text))[:2]
        (pointer, how), kind = self._pointer_and_kind(line, target, WRITE), typed(value)[0]
        address = self._address(pointer, how, bytes_of(kind), alignment_of(line.text), kind)
        self._link(pointer, self._operands_of(value))
        loaded = re.match(r"load .*ptr (\S+),", self.definitions.get(typed(value)[1], ""))
        if self.has_history and loaded and not line.location:  # an argument is passed
            slot = re.fullmatch(r"%at(\d+)", loaded[1]) if self.is_main else None
            position = int(slot[1]) if slot else self.made.parameters.get(self._scalar(loaded[1]))
            if position is not None and self._scalar(pointer):
                self.made.parameters[self._scalar(pointer)] = position
                self.made.sites[-1] = self.made.sites[-1]._replace(role="parameter")
        self.emit(f"store {value}, ptr {address}, align 1, !tbaa !1")
        self._stored(address, pointer)

    def _pointer_and_kind(self, line: Line, operand: str, how: int) -> tuple[str, int]:
        """Return a pointer without its memory ordering, and `how` with ATOMIC if that applies."""
        pointer = re.sub(" (monotonic|acquire|release|seq_cst|unordered)$", "", typed(operand)[1])
        return pointer, how | (ATOMIC if line.text.split()[1] == "atomic" else 0)

    def _move(self, name: str, arguments: list[str]) -> None:
        """Rewrite a call of memcpy, memmove or memset."""
        kind, size = typed(arguments[2])
        if kind != "i64" and not size.isdigit():
            size = self.value(f"zext {kind} {size} to i64")
        target, second = typed(arguments[0])[1], arguments[1]
        addresses, copied = [], []
        if name != "memset":
            addresses.append(self._address(typed(second)[1], READ, size, alignment_of(second)))
            self._link(typed(second)[1])
            second = f"ptr {addresses[0]}"
            copied.append((SAME_LANE, len(self.made.sites) - 1, SAME_LANE))
        addresses.append(self._address(target, WRITE, size, alignment_of(arguments[0])))
        self._link(target, copied)
        if not size.isdigit() or int(size) > 4096:  # lk_scratch may be too small for this move
            for address in addresses:
                is_outside = self.value(f"icmp eq ptr {address}, @lk_scratch")
                size = self.value(f"select i1 {is_outside}, i64 0, i64 {size}")
        function = "memset.p0.i64" if name == "memset" else "memmove.p0.p0.i64"
        self.emit(
            f"call void @llvm.{function}(ptr {addresses[-1]}, {second}, i64 {size}, i1 false)"
        )
        self._stored(addresses[-1], target)

    def _masked(self, line: Line, kind: str, arguments: list[str]) -> None:
        """Rewrite a vector's load or store that leaves some lanes out."""
        pointer = next(typed(x)[1] for x in arguments if x.startswith("ptr"))
        vectors = [x for x in arguments if x.startswith("<")]
        mask = next((x for x in vectors if typed(x)[0].endswith(" i1>")), vectors[0])
        vectors.remove(mask)
        data = vectors[0] if vectors else f"{kind} zeroinitializer"
        kind, lanes = typed(data)[0], int(re.findall(r"\d+", mask)[0])
        chosen = self.value(f"icmp slt {mask}, zeroinitializer")
        bits = self.value(f"bitcast <{lanes} x i1> {chosen} to i{lanes}")
        bits = self.value(f"zext i{lanes} {bits} to i64") if lanes < 64 else bits
        self.emit(f"store {data}, ptr %lk.vector")
        self.runtime(
            "void masked", f"i32 {READ if line.result else WRITE}", f"ptr {pointer}",
            f"i32 {size_of(kind) // lanes}", f"i64 {bits}", "ptr %lk.vector",
            role="access", kind=kind,
        )  # fmt: skip
        self._link(pointer, () if line.result else self._operands_of(data))
        if line.result:
            self.loads[line.result], self.site_of[line.result] = kind, len(self.made.sites) - 1
            self._keep(line, f"load {kind}, ptr %lk.vector")

    def on_alloca(self, line: Line) -> None:
        kind, *rest = split(line.text.removeprefix("alloca "))
        number, size = self.numbers.get(line.result, -1), room_of(kind)
        declared = self.made.variables[number].type if number >= 0 else Type("", 0)
        is_c, is_dynamic = self.unit.language == "c", not rest[0].startswith("align")
        if is_c and (is_dynamic or declared.registers > REGISTERS):
            self.buffers.add(line.result)
        if is_dynamic:
            count = rest[0]
            if not count.startswith("i64"):
                count = "i64 " + self.value(f"zext {count} to i64")
            size = self.value(f"mul {count}, {size}")
        if is_dynamic or line.result in self.buffers or declared.nbytes > _MOST_ON_STACK:
            self.tagged.add(line.result)
        if line.result not in self.tagged:
            self.allocas.append(f"  {line.result} = {line.text}")
            if not self.is_traced:  # the optimiser may do anything with a value that is unset
                self.emit(
                    f"call void @llvm.memset.p0.i64(ptr {line.result}, i8 -1, i64 {size}, i1 0)"
                )
            return
        space = GLOBAL if line.result in self.buffers else PRIVATE
        numbers = (skew_of(line.text) if is_c else 0, space, number)
        self.runtime(
            "ptr stack", f"i32 {self.made.slots}", f"i64 {size}", *(f"i32 {x}" for x in numbers),
            result=line.result,
        )  # fmt: skip
        self.made.slots += 1

    def on_dbg_declare(self, line: Line) -> None:
        found = _DECLARE.match(line.text)
        if not found or found[1] not in self.numbers or found[1] in self.buffers:
            return
        number, record = self.numbers[found[1]], self.debug.fields(found[2])
        if any(number in numbers for numbers in self.in_scope.values()):
            return  # a result that a function builds in its caller's variable
        scope = record["scope"], self.debug.fields(found[3]).get("inlinedAt", "")
        self.in_scope.setdefault(scope, []).append(number)
        if self.has_variables and "arg" not in record:
            start, size = self.address_of(found[1]), self.made.variables[number].type.nbytes
            self.runtime("void declare", f"i32 {number}", f"ptr {start}", f"i64 {size}")

    def on_dbg_value(self, line: Line) -> None:
        pass

    on_dbg_label = on_fence = on_dbg_value

    def on_atomicrmw(self, line: Line) -> None:
        raise self._refusal(f"labkit does not model this operation ({line.operation})")

    on_cmpxchg = on_va_arg = on_callbr = on_indirectbr = on_invoke = on_atomicrmw

    # Calls

    def on_call(self, line: Line) -> None:
        if " asm " in line.text:
            if assembly := re.findall(r'"([^"]*)"', line.text)[0].strip() or line.result:
                first = "".join(re.findall(r"[a-z][\w.]*", re.sub(r"\\..", " ", assembly))[:1])
                raise self._refusal(f"labkit does not model inline assembly ({first})")
            return
        found = _CALL.match(line.text)
        assert found, line.text
        name, arguments = found[2][1:], split(found[3])
        kind = re.sub(r"^(contract |signext |zeroext |align \d+ )*", "", found[1]).strip()
        if move := re.match(r"llvm\.(memcpy|memmove|memset)\.", name):
            self._move(move[1], arguments)
        elif re.match(r"llvm\.(masked\.|x86\.avx2?\.mask)(load|store)", name):
            self._masked(line, kind, arguments)
        elif re.match(r"llvm\.(prefetch|assume|stackrestore|lifetime|experimental\.noalias)", name):
            pass
        elif re.match(r"llvm\.(stacksave|threadlocal)", name):
            self._keep(
                line, f"bitcast ptr {typed(arguments[0])[1] if arguments else 'null'} to ptr"
            )
        elif name == "llvm.trap":
            self.runtime("void assert", "i32 0")
        elif name in ("printf", "lk_printf"):
            real = (
                f"ptr {self.call('ptr real', x)}" if x.startswith("ptr") else x for x in arguments
            )
            self._keep(line, f"call i32 (ptr, ...) @lk_printf({', '.join(real)})")
        elif name == "lk_index":
            self._keep(line)
        elif name.startswith("lk_") and name not in self.defined:
            self.runtime(f"{kind} {name[3:]}", *arguments, result=line.result)
            if name.endswith("barrier"):
                self._pause()
        else:
            self._other_call(line, found[2], kind, arguments)

    def _other_call(self, line: Line, symbol: str, kind: str, arguments: list[str]) -> None:
        name = symbol[1:]
        if name.startswith("llvm."):
            if name.startswith("llvm.nvvm") or any(x.startswith("ptr") for x in arguments):
                raise self._refusal(f"labkit does not model this built-in ({name[5:]})")
        elif _MATHS.fullmatch(name) and name not in self.defined:
            kinds = ", ".join(typed(x)[0] for x in arguments)
            self.declared.add(f"declare {kind} {symbol}({kinds})")
        elif symbol[0] == "@" and name not in self.defined:
            raise self._refusal(f"{unmangled(name)} is declared, but its body is not in the source")
        elif "byval" in line.text:
            raise self._refusal("labkit does not model a struct as an argument of this call")
        self._keep(line)

    def _pause(self) -> None:
        if not self.is_main:
            raise self._refusal("labkit does not model a barrier in a recursive function")
        how = self.value("call i8 @llvm.coro.suspend(token none, i1 false)")
        self._split_block(f"switch i8 {how}, label %lk.out [i8 0, {{}}]")

    # Control

    def on_label(self, line: Line) -> None:
        self.out.append(line.text)
        self.block = line.text[:-1]
        if not self._is_counted(self.block):
            return
        record = self.loops.records[self.block]
        items = self.debug.items(record)
        if len(items) > 1 and self.debug.fields(items[1]):  # the place where the loop starts
            self.location = items[1]
        self.counted.add(self.block)
        test = self.loops.blocks[self.block][-2].text
        is_fixed = self.block.startswith("for") and re.fullmatch(r"icmp .*, -?\d+", test)
        self.allocas.append(f"  %lk.tests.{self.block} = alloca i32")
        if self.has_variables and record:
            role = "fixed" if is_fixed else "do" if "body" in self.block else "loop"
            self.runtime("void loop", f"ptr %lk.tests.{self.block}", role=role)
        fuel = self.value(f"sub i32 {self.value('load i32, ptr %lk.fuel')}, 1")
        self.emit(f"store i32 {fuel}, ptr %lk.fuel")
        is_empty, body = self.value(f"icmp eq i32 {fuel}, 0"), f"lk.round{len(self.out)}"
        self._split_block(f"br i1 {is_empty}, {{}}, label %{body}")
        self.emit(f"store i32 {(fuel := self.runtime('i32 refuel'))}, ptr %lk.fuel")
        self.emit(f"br i1 {self.value(f'icmp eq i32 {fuel}, 0')}, label %lk.out, label %{body}")
        self.out.append(f"{body}:")
        self.last_piece[self.block] = body

    def _is_counted(self, block: str) -> bool:
        return block in self.loops.records and self.loops.blocks[block][1].operation != "phi"

    def on_br(self, line: Line) -> None:
        targets = re.findall(f"label %({NAME})", line.text)
        for target in targets:
            if self._is_counted(target) and target not in self.counted:
                self.emit(f"store i32 0, ptr %lk.tests.{target}")
        if len(targets) == 2 and self.has_history:
            self.runtime("void test")
            self._link("null", self._operands_of(split(line.text.removeprefix("br "))[0]))
        if len(targets) == 1 and self.block.startswith("if.") and self.unit.language == "opencl":
            file, number, _ = self._place()
            if re.search(r"\breturn\s*;", self.unit.code(number, file)):
                self.runtime("void returning")
        self._keep(line)

    def on_ret(self, line: Line) -> None:
        if not self.is_main:
            self.runtime("void leave")
        self.emit("br label %lk.out" if self.is_main else line.text)

    def on_unreachable(self, line: Line) -> None:
        self.runtime("void assert", "i32 0")
        self.emit("br label %lk.out")

    # Arithmetic that would crash on a CPU, or that LLVM leaves undefined

    def on_sdiv(self, line: Line) -> None:
        left, right = split(line.text.partition(" ")[2])
        kind, dividend = typed(left)
        if re.fullmatch(r"[1-9]\d*", right):
            return self._keep(line)
        flags = re.sub(r"i\d+", "i1", kind)
        is_bad = self.value(f"icmp eq {kind} {right}, zeroinitializer")
        if line.operation[0] == "s":
            least = constant_of(kind, -(1 << int(re.findall(r"i(\d+)", kind)[0]) - 1))
            first = self.value(f"icmp eq {kind} {dividend}, {least}")
            second = self.value(f"icmp eq {kind} {right}, {constant_of(kind, -1)}")
            is_bad = self.value(
                f"or {flags} {is_bad}, {self.value(f'and {flags} {first}, {second}')}"
            )
        if self.unit.language == "c" and flags == "i1":
            holds = self.value(f"select i1 {is_bad}, i32 0, i32 1")
            self.runtime("void assert", f"i32 {holds}", role="division")
        safe = self.value(f"select {flags} {is_bad}, {kind} {constant_of(kind, 1)}, {kind} {right}")
        self._keep(line, f"{line.operation} {left}, {safe}")

    on_udiv = on_srem = on_urem = on_sdiv

    def on_fptosi(self, line: Line) -> None:
        """Convert a float to the nearest integer that fits the type, as a GPU does."""
        value, _, result = line.text.partition(" ")[2].rpartition(" to ")
        suffix = ".".join(suffix_of(x) for x in (result, typed(value)[0]))
        self._keep(line, f"call {result} @llvm.{line.operation}.sat.{suffix}({value})")

    on_fptoui = on_fptosi
