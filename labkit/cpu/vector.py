"""Explicit vectors for Numba kernels.

Each operation is a plain Python function, which is what the tracer runs, with an overload that
makes it LLVM vector instructions. A vector may be wider than a register: LLVM uses several.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model


class Vector(np.ndarray):
    """A value, like a number: `x += y` makes a new one."""

    def __iadd__(self, other: Any) -> Any:  # type: ignore[misc]
        return self + other


def splat(value: Any, lanes: int) -> Any:
    """A vector with `value` in every lane."""
    return np.full(lanes, value).view(Vector)


def load(array: Any, row: int, col: int, lanes: int) -> Any:
    """array[row, col : col + lanes] in one go. They must lie side by side in memory."""
    return np.array(array[row, col : col + lanes]).view(Vector)


def store(array: Any, row: int, col: int, vector: Any) -> None:
    array[row, col : col + len(vector)] = vector


def prefetch(array: Any, row: int, col: int) -> None:
    """Ask for an element's cache line ahead of need. Only a hint: any index is safe."""


def where(test: Any, yes: Any, no: Any) -> Any:
    if isinstance(test, np.ndarray):
        return np.where(test, yes, no).view(Vector)
    return yes if test else no


def add_sat(x: Any, y: Any) -> Any:
    """x + y on integers, clamped to their type."""
    limits = np.iinfo(x.dtype)
    exact = np.add(x, y, dtype=object)
    clamped = np.array(np.clip(exact, limits.min, limits.max), x.dtype)
    return clamped.view(Vector) if clamped.ndim else clamped[()]


# The rest teaches Numba the same operations.


class VectorType(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"vector({dtype}, {lanes})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


I32 = ir.IntType(32)


def _widen(context: Any, builder: Any, value: Any, given: Any, wanted: Any) -> Any:
    """`value` as type `wanted`. A scalar that meets a vector goes into every lane."""
    if not isinstance(wanted, VectorType) or given == wanted:
        return context.cast(builder, value, given, wanted)
    blank = ir.Constant(context.get_value_type(wanted), ir.Undefined)
    first = builder.insert_element(blank, context.cast(builder, value, given, wanted.dtype), I32(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(I32, wanted.lanes), None))


def _address(context: Any, builder: Any, signature: Any, args: Any, pointee: Any) -> Any:
    """Where the element named by the first three arguments lies."""
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, args[0])
    element = cgutils.get_item_pointer(context, builder, kind, array, args[1:3])
    return builder.bitcast(element, pointee.as_pointer())


def _call(builder: Any, name: str, result: Any, args: list[Any]) -> Any:
    shape = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), args)


@intrinsic(prefer_literal=True)
def _splat(_: Any, value: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _widen(context, builder, args[0], value, signature.return_type)

    return VectorType(value, lanes.literal_value)(value, lanes), emit


@intrinsic(prefer_literal=True)
def _load(_: Any, array: Any, row: Any, col: Any, lanes: Any) -> Any:
    vector = VectorType(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args, context.get_value_type(vector))
        return builder.load(address, align=1)

    return vector(array, types.intp, types.intp, lanes), emit


@intrinsic
def _store(_: Any, array: Any, row: Any, col: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[3], _address(context, builder, signature, args, args[3].type), align=1)

    return types.void(array, types.intp, types.intp, vector), emit


@intrinsic
def _prefetch(_: Any, array: Any, row: Any, col: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args, ir.IntType(8))
        for_reading, into_l1, of_data = I32(0), I32(3), I32(1)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, for_reading, into_l1, of_data])

    return types.void(array, types.intp, types.intp), emit


@intrinsic
def _lane(_: Any, vector: Any, lane: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_element(*args)

    return vector.dtype(vector, types.intp), emit


@intrinsic
def _where(typing: Any, test: Any, yes: Any, no: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        arms = [_widen(context, builder, args[i], signature.args[i], result) for i in (1, 2)]
        return builder.select(args[0], *arms)

    result = yes if isinstance(yes, VectorType) else no
    if isinstance(test, VectorType) and not isinstance(result, VectorType):
        result = VectorType(result, test.lanes)
    elif not isinstance(result, VectorType):
        result = typing.unify_types(yes, no)
    return result(test, yes, no), emit


def _instruction(builder: Any, name: str, lane: Any, x: Any, y: Any) -> Any:
    floating = isinstance(lane, types.Float)
    if name == "add_sat":
        count = f"v{x.type.count}" if isinstance(x.type, ir.VectorType) else ""
        sign = "s" if lane.signed else "u"
        return _call(builder, f"llvm.{sign}add.sat.{count}i{lane.bitwidth}", x.type, [x, y])
    if not name[0].isalpha():
        if floating:
            return (builder.fcmp_unordered if name == "!=" else builder.fcmp_ordered)(name, x, y)
        return (builder.icmp_signed if lane.signed else builder.icmp_unsigned)(name, x, y)
    if floating:  # "contract" lets x * y + z become one fused multiply-add, and nothing more
        return getattr(builder, "f" + name)(x, y, flags=["contract"])
    return getattr(builder, name)(x, y)


def _define_binary(function: Callable[..., Any], name: str) -> None:
    @intrinsic
    def apply(_: Any, x: Any, y: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pair = [_widen(context, builder, args[i], signature.args[i], both) for i in (0, 1)]
            return _instruction(builder, name, getattr(both, "dtype", both), *pair)

        both = y if isinstance(y, VectorType) else x
        result = both if name[0].isalpha() else VectorType(types.boolean, both.lanes)
        return result(x, y), emit

    @overload(function, strict=False)
    def choose(x: Any, y: Any) -> Any:
        if function is add_sat or isinstance(x, VectorType) or isinstance(y, VectorType):
            return lambda x, y: apply(x, y)
        return None


for _function, _name in {
    operator.add: "add", operator.iadd: "add", operator.sub: "sub", operator.mul: "mul",
    operator.and_: "and_", operator.or_: "or_", operator.xor: "xor", add_sat: "add_sat",
    operator.lt: "<", operator.le: "<=", operator.gt: ">", operator.ge: ">=",
    operator.eq: "==", operator.ne: "!=",
}.items():  # fmt: skip
    _define_binary(_function, _name)  # type: ignore[arg-type]


def _define(function: Callable[..., Any], body: Callable[..., Any]) -> None:
    overload(function, prefer_literal=function in (splat, load), strict=False)(lambda *_: body)


_define(splat, lambda value, lanes: _splat(value, lanes))
_define(load, lambda array, row, col, lanes: _load(array, row, col, lanes))
_define(store, lambda array, row, col, vector: _store(array, row, col, vector))
_define(prefetch, lambda array, row, col: _prefetch(array, row, col))
_define(where, lambda test, yes, no: _where(test, yes, no))


@overload(operator.getitem, strict=False)
def _getitem(vector: Any, lane: Any) -> Any:
    return (lambda vector, lane: _lane(vector, lane)) if isinstance(vector, VectorType) else None
