"""Teaches Numba `vector.dot`, as the CPU's dot-product instruction where it has one."""

from collections.abc import Callable

import llvmlite.binding
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.types import Type
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from labkit.core import hardware
from labkit.cpu.vector_lowering import I32, Intrinsic, Values, call, define, pick

#: x86's instruction for pairs of int16, by its lanes: the feature that it needs, and its name.
#: An older LLVM does not find it in plain multiplies and adds.
_FOR_PAIRS = {
    4: ("sse2", "llvm.x86.sse2.pmadd.wd"),
    8: ("avx2", "llvm.x86.avx2.pmadd.wd"),
    16: ("avx512bw", "llvm.x86.avx512.pmaddw.d.512"),
}


@intrinsic
def _dot(_: Context, totals: Type, x: Type, y: Type) -> Intrinsic:
    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> ir.Value:
        # Work on one register at a time, if the lanes fill a whole number of registers.
        lanes = min(totals.lanes, hardware.vector_unit().bytes // 4)
        is_whole = lanes in (4, 8, 16) and totals.lanes % lanes == 0
        lanes, group, result = lanes if is_whole else totals.lanes, x.lanes, args[0]
        has_instruction = is_whole and (x.dtype.name, y.dtype.name) == hardware.byte_dot_types()
        is_pairs = is_whole and x.dtype == y.dtype == types.int16
        has_pairs = is_pairs and hardware.has_feature(_FOR_PAIRS[lanes][0])
        if has_instruction or has_pairs:  # x is four bytes, which each lane gets
            word = builder.bitcast(args[1], ir.VectorType(I32, 1))
            words = pick(builder, word, word, [0] * lanes)
        for first in range(0, totals.lanes, lanes):
            part = range(first, first + lanes)
            sums = pick(builder, args[0], args[0], part)
            ys = pick(builder, args[2], args[2], range(part.start * group, part.stop * group))
            if has_instruction:
                sums = _dot_instruction(builder, sums, words, ys)
            elif has_pairs:
                pairs = [builder.bitcast(words, ys.type), ys]
                sums = builder.add(sums, call(builder, _FOR_PAIRS[lanes][1], sums.type, pairs))
            else:
                xs = pick(builder, args[1], args[1], [*range(group)] * lanes)
                xs, ys = _to_int32(builder, xs, x), _to_int32(builder, ys, y)
                sums = _multiply_and_add(builder, sums, xs, ys)
            everywhere = pick(builder, sums, sums, [i % lanes for i in range(totals.lanes)])
            merged = [i + totals.lanes if i in part else i for i in range(totals.lanes)]
            result = pick(builder, result, everywhere, merged)
        return result

    return totals(totals, x, y), emit


def _dot_instruction(builder: ir.IRBuilder, sums: ir.Value, x: ir.Value, y: ir.Value) -> ir.Value:
    lanes = sums.type.count
    operand = ir.VectorType(ir.IntType(8), 4 * lanes)
    if hardware.vector_unit().name == "NEON":
        name = "llvm.aarch64.neon.sdot.v4i32.v16i8"
    else:  # not pmaddubsw, which every CPU has, because that saturates
        name = f"llvm.x86.avx512.vpdpbusd.{32 * lanes}"
        operand = operand if llvmlite.binding.llvm_version_info[0] >= 22 else sums.type
    return call(builder, name, sums.type, [sums, *(builder.bitcast(v, operand) for v in (x, y))])


def _multiply_and_add(builder: ir.IRBuilder, sums: ir.Value, x: ir.Value, y: ir.Value) -> ir.Value:
    """Multiply, and add neighbours, where the CPU has no instruction for both."""
    products = builder.mul(x, y)
    while (count := products.type.count) > sums.type.count:
        even, odd = (pick(builder, products, products, range(i, count, 2)) for i in (0, 1))
        products = builder.add(even, odd)
    return builder.add(sums, products)


def _to_int32(builder: ir.IRBuilder, vector: ir.Value, kind: types.Type) -> ir.Value:
    extend = builder.sext if kind.dtype.signed else builder.zext
    return extend(vector, ir.VectorType(I32, vector.type.count))


def register(dot: Callable[..., object]) -> None:
    define(dot, lambda totals, x, y: _dot(totals, x, y))
