"""Rewrites one function for a sample, as in sampling.c, and counts the work in each block."""

import re
from collections import Counter

from labkit.compiler.dependence import MEMORY, Dependence
from labkit.compiler.flatten import NAME, VALUE, size_of, split, typed
from labkit.compiler.ir import Line
from labkit.compiler.ir_operands import lanes_of
from labkit.compiler.rewriter import REGISTERS, Rewriter
from labkit.compiler.sites import InstructionCounts

_REAL = re.compile(r"(?:<\d+ x )?\b(half|float|double)\b>?")
_ONE_INSTRUCTION = re.compile(r"f(add|sub|mul|cmp) |.*@llvm\.(fma|fmuladd|m(in|ax)(num|imum))\.")
_FREE = re.compile(r"@llvm\.(fabs|copysign|masked|is\.fpclass)")  # part of another instruction
_INTEGER = ("add", "sub", "mul", "and", "or", "xor", "shl", "lshr", "ashr", "icmp", "select")
_DIVISIONS = ("sdiv", "udiv", "srem", "urem")


class Sampler(Rewriter):
    def begin(self) -> None:
        self.dependence = Dependence(self.loops, self.definitions, self._base, self.debug)
        self.uses = Counter(VALUE.findall("\n".join(x.text for x in self.lines)))
        self.tests = {self.loops.test_of(loop): loop for loop in self.loops.records}
        self.allocas += [f"  %lk.loop.{loop} = alloca [9 x i64]" for loop in self.loops.records]
        self.block_site = -1

    def rewrite(self, line: Line) -> None:
        if line.operation == "label":
            self.block_site = -1
        elif self.block_site < 0 and line.operation not in ("phi", "alloca"):
            around = self.loops.around[self.block]
            self.runtime("void block", f"ptr %lk.loop.{around[-1]}" if around else "ptr null")
            self.block_site = len(self.made.sites) - 1
        if found := self._work(line):
            file, number, _ = self._place()
            is_store = self._is_store_in_rolled_loop(line)
            self.made.work.append(
                InstructionCounts(self.block_site, file, number, *found, is_store)
            )
        if line.operation == "br":
            self._before_branch(line)
        super().rewrite(line)

    def _before_branch(self, line: Line) -> None:
        if loop := self.tests.get(self.block):
            condition = split(line.text.removeprefix("br "))[0]
            goes_on = self.value(f"zext {condition} to i32")
            goes_on = self.value(
                f"xor i32 {goes_on}, {int(bool(self.loops.exit_of(self.block, loop)))}"
            )
            gap, counter, size = self._gap_and_counter(typed(condition)[1], loop)
            self.runtime(
                "void round", f"ptr %lk.loop.{loop}", f"i32 {goes_on}", f"i64 {gap}",
                f"ptr {counter}", f"i32 {size}", f"i32 {self.dependence.unrolling(loop)}",
            )  # fmt: skip
        for target in re.findall(f"label %({NAME})", line.text):
            if target in self.loops.records and target not in self.loops.around[self.block]:
                self.call("void begin_loop", f"ptr %lk.loop.{target}")

    def _gap_and_counter(self, condition: str, loop: str) -> tuple[str, str, int]:
        """Return the gap between the sides of a loop's test, its counter, and the counter's size.

        The counter is the one variable in the test that the loop changes. Its size is in bytes, and
        is 0 if there is no such variable.
        """
        test = re.fullmatch(r"icmp (\w+) (\w+) (\S+), (\S+)", self.definitions.get(condition, ""))
        sources = self.dependence.sources(condition)
        counters = [*sources & self.dependence.changed_in(loop)]
        if not test or len(counters) != 1 or MEMORY in sources:
            return "0", "null", 0
        size = size_of(split(self.definitions[counters[0]].removeprefix("alloca "))[0])
        how, kind, *sides = test.groups()
        cast = "ptrtoint" if kind == "ptr" else "zext" if how[0] == "u" else "sext"
        if kind != "i64":
            sides = [self.value(f"{cast} {kind} {side} to i64") for side in sides]
        counter = self.address_of(counters[0])
        return self.value(f"sub i64 {sides[1]}, {sides[0]}"), counter, size if size <= 8 else 0

    def _work(self, line: Line) -> tuple[str | int, float, int] | None:
        """Return the kind, instructions and operations of a line, or None if it costs nothing."""
        operation, text = line.operation, line.text
        if operation in ("load", "store"):
            return self._private_access(line)
        if "@lk_warp_barrier" in text:  # a shuffle has two barriers. __syncwarp counts as free
            return ("shuffle", 0.5, 0) if text.endswith("i32 0)") else None
        lanes = lanes_of("".join(re.findall(r"<\d+ x", text)[:1]))
        if operation in _DIVISIONS and not self.dependence.is_known(split(text)[1]):
            return ("special", 2 * lanes, 0) if self._changes_in_loop(line) else None
        if operation in _INTEGER and not _REAL.search(text):
            is_data = self.dependence.sources(line.result) & self.dependence.from_memory
            return self._arithmetic("integer", line, lanes) if is_data else None
        if not (real := _REAL.search(text)) or _FREE.search(text):
            return None
        if _ONE_INSTRUCTION.match(text):
            return self._arithmetic("double" if real[1] == "double" else "single", line, lanes)
        is_function = operation == "fdiv" or (operation == "call" and "@lk_" not in text)
        return ("special", lanes, lanes) if is_function and "printf" not in text else None

    def _arithmetic(self, kind: str, line: Line, lanes: int) -> tuple[str, float, int]:
        """Count arithmetic. An addition is free if it fuses with a product that only it uses."""
        operands = VALUE.findall(line.text) if line.operation in ("fadd", "fsub", "add") else []
        products = (x for x in operands if re.match("f?mul ", self.definitions.get(x, "")))
        is_fused = any(self.uses[x] == 1 for x in products)
        return kind, 0 if is_fused else lanes, lanes * (2 if "@llvm.fm" in line.text else 1)

    def _is_store_in_rolled_loop(self, line: Line) -> bool:
        if line.operation != "store" or not (around := self.loops.around[self.block]):
            return False
        return self.dependence.unrolling(around[-1]) == 1

    def _changes_in_loop(self, line: Line) -> bool:
        """Say whether a result changes in its loop. If not, the compiler computes it only once."""
        around = self.loops.around[self.block]
        sources = self.dependence.sources(line.result)
        return not around or bool(sources & self.dependence.changed_in(around[-1]))

    def _private_access(self, line: Line) -> tuple[int, float, int] | None:
        """Count an access to a private array, and note the variable if its index is no constant."""
        first, second = split(re.sub(r"^\w+( atomic)?( volatile)? ", "", line.text))[:2]
        pointer = typed(second)[1]
        if (number := self.numbers.get(self._base(pointer))) is None:
            return None
        kind = self.made.variables[number].type
        # OpenCL's compiler unrolls any loop over a short array as far as the array is long.
        is_unrolled = self.unit.language == "opencl" and kind.registers <= REGISTERS
        is_constant = self.dependence.is_counter if is_unrolled else self.dependence.is_known
        if not all(is_constant(typed(x)[1]) for *_, own in self._steps(pointer) for x in own):
            self.made.indexed.add(number)
        is_array = bool(kind.shape)
        return (number, max(1, size_of(typed(first)[0]) // 4), 0) if is_array else None
