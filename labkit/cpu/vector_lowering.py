"""Teaches Numba the operations of `vector`, as LLVM vector instructions."""

import operator
from collections.abc import Callable, Mapping, Sequence

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.errors import RequireLiteralValue, TypingError
from numba.core.typeconv import Conversion
from numba.core.types import Type
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, lower_cast, models, overload, register_model

Intrinsic = tuple[Signature, Callable[..., object]]
Values = Sequence[ir.Value]
I32 = ir.IntType(32)
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}


class VectorType(Type):
    def __init__(self, dtype: Type, lanes: int) -> None:
        self.dtype, self.lanes = types.unliteral(dtype), lanes
        super().__init__(f"vector({self.dtype}, {lanes})")

    def unify(self, typing: Context, other: Type) -> "VectorType | None":
        """Return the type that holds both vectors. As in NumPy, the wider type of lane wins."""
        if isinstance(other, VectorType) and other.lanes == self.lanes:
            return VectorType(typing.unify_pairs(self.dtype, other.dtype), self.lanes)
        return None

    def can_convert_to(self, typing: Context, other: Type) -> Conversion | None:
        if isinstance(other, VectorType) and other.lanes == self.lanes:
            return typing.can_convert(self.dtype, other.dtype)
        return None


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    """How Numba stores a vector. In a list it is a packed struct, since lists are not aligned."""

    def __init__(self, manager: DataModelManager, vector: VectorType) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))

    def get_data_type(self) -> ir.Type:
        return ir.LiteralStructType([self.be_type], packed=True)

    def as_data(self, builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
        return builder.insert_value(ir.Constant(self.get_data_type(), ir.Undefined), value, 0)

    def from_data(self, builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
        return builder.extract_value(value, 0)


@lower_cast(VectorType, VectorType)
def _cast(
    context: BaseContext, builder: ir.IRBuilder, given: Type, wanted: Type, value: ir.Value
) -> ir.Value:
    kind = context.get_value_type(wanted)
    if isinstance(given.dtype, types.Integer) and isinstance(wanted.dtype, types.Integer):
        if given.dtype.bitwidth >= wanted.dtype.bitwidth:
            return builder.trunc(value, kind)
        return (builder.sext if given.dtype.signed else builder.zext)(value, kind)
    result = ir.Constant(kind, ir.Undefined)
    for lane in map(I32, range(wanted.lanes)):
        element = context.cast(
            builder, builder.extract_element(value, lane), given.dtype, wanted.dtype
        )
        result = builder.insert_element(result, element, lane)
    return result


def _widen(
    context: BaseContext, builder: ir.IRBuilder, value: ir.Value, given: Type, wanted: Type
) -> ir.Value:
    """Convert `value` to the type `wanted`. A scalar that becomes a vector fills every lane."""
    if isinstance(given, VectorType) or not isinstance(wanted, VectorType):
        return context.cast(builder, value, given, wanted)
    blank = ir.Constant(context.get_value_type(wanted), ir.Undefined)
    first = builder.insert_element(blank, context.cast(builder, value, given, wanted.dtype), I32(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(I32, wanted.lanes), None))


def _common_type(typing: Context, x: Type, y: Type) -> Type:
    """Return the type in which x and y are combined.

    A scalar takes the vector's type, unless that would drop a fraction.
    """
    x, y = (y, x) if isinstance(y, VectorType) else (x, y)
    if not isinstance(x, VectorType):
        return typing.unify_types(x, y)
    if isinstance(y, types.Float) and isinstance(x.dtype, types.Integer):
        y = VectorType(y, x.lanes)
    if isinstance(y, VectorType) and y.lanes != x.lanes:
        raise TypingError(f"a vector of {y.lanes} lanes cannot be combined with one of {x.lanes}")
    return x.unify(typing, y) or x


def _lanes(lanes: Type) -> int:
    if not isinstance(lanes, types.IntegerLiteral):
        raise RequireLiteralValue("the number of lanes must be a constant, such as 8")
    return lanes.literal_value


def call(builder: ir.IRBuilder, name: str, result: ir.Type, args: Values) -> ir.Value:
    shape = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), args)


def _transfer(
    context: BaseContext, builder: ir.IRBuilder, kind: types.Array, args: Values,
    lanes: int, value: ir.Value | None = None,
) -> ir.Value | None:  # fmt: skip
    """Load the vector at args[0][args[1], args[2]], or store `value` there."""
    array = context.make_array(kind)(context, builder, args[0])
    first = cgutils.get_item_pointer(context, builder, kind, array, args[1:3])
    element = context.get_data_type(kind.dtype)
    vector = ir.VectorType(element, lanes)

    def move(address: ir.Value) -> ir.Value:
        address = builder.bitcast(address, vector.as_pointer())
        if value is None:
            return builder.load(address, align=1, typ=vector)
        return builder.store(value, address, align=1)

    if kind.layout == "C" or lanes == 1:
        return move(first)

    # The lanes of other layouts may not lie side by side. They then go by way of the stack.
    stride = builder.extract_value(array.strides, 1)
    stack = cgutils.alloca_once(builder, element, lanes)
    apart = builder.icmp_signed("!=", stride, stride.type(context.get_abi_sizeof(element)))

    def copy_lanes() -> None:
        with (
            cgutils.if_unlikely(builder, apart),
            cgutils.for_range(builder, stride.type(lanes)) as loop,
        ):
            far = cgutils.pointer_add(builder, first, builder.mul(loop.index, stride))
            near = builder.gep(stack, [loop.index])
            source, target = (far, near) if value is None else (near, far)
            builder.store(builder.load(source, typ=element), target)

    if value is None:
        copy_lanes()
    moved = move(builder.select(apart, stack, first))
    if value is not None:
        copy_lanes()
    return moved


@intrinsic(prefer_literal=True)
def _splat(_: Context, value: Type, lanes: Type) -> Intrinsic:
    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> ir.Value:
        return _widen(context, builder, args[0], value, signature.return_type)

    return VectorType(value, _lanes(lanes))(value, lanes), emit


@intrinsic(prefer_literal=True)
def _load(_: Context, array: Type, row: Type, col: Type, lanes: Type) -> Intrinsic:
    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> ir.Value:
        return _transfer(context, builder, array, args, _lanes(lanes))

    return VectorType(array.dtype, _lanes(lanes))(array, types.intp, types.intp, lanes), emit


@intrinsic
def _store(_: Context, array: Type, row: Type, col: Type, vector: Type) -> Intrinsic:
    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> None:
        value = context.cast(builder, args[3], vector, VectorType(array.dtype, vector.lanes))
        _transfer(context, builder, array, args, vector.lanes, value)

    return types.void(array, types.intp, types.intp, vector), emit


@intrinsic
def _prefetch(_: Context, array: Type, row: Type, col: Type) -> Intrinsic:
    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> None:
        given = context.make_array(array)(context, builder, args[0])
        element = cgutils.get_item_pointer(context, builder, array, given, args[1:])
        address = builder.bitcast(element, cgutils.voidptr_t)
        for_reading, into_l2, of_data = I32(0), I32(2), I32(1)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, for_reading, into_l2, of_data])

    return types.void(array, types.intp, types.intp), emit


@intrinsic
def _lane(_: Context, vector: Type, lane: Type) -> Intrinsic:
    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> ir.Value:
        return builder.extract_element(*args)

    return vector.dtype(vector, types.intp), emit


def pick(builder: ir.IRBuilder, x: ir.Value, y: ir.Value, lanes: Sequence[int]) -> ir.Value:
    """Return a vector of these lanes, where the lanes of `x` are numbered before those of `y`."""
    return builder.shuffle_vector(x, y, ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes)))


@intrinsic(prefer_literal=True)
def _rotate(_: Context, vector: Type, count: Type) -> Intrinsic:
    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> ir.Value:
        return pick(builder, args[0], args[0], lanes)

    lanes = [(lane + _lanes(count)) % vector.lanes for lane in range(vector.lanes)]
    return vector(vector, count), emit


@intrinsic
def _interleave(_: Context, x: Type, y: Type) -> Intrinsic:
    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> ir.Value:
        lanes = [lane // 2 + lane % 2 * x.lanes for lane in range(2 * x.lanes)]
        return pick(builder, args[0], args[1], lanes)

    return VectorType(x.dtype, 2 * x.lanes)(x, x), emit


@intrinsic
def _where(typing: Context, test: Type, yes: Type, no: Type) -> Intrinsic:
    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> ir.Value:
        arms = [_widen(context, builder, args[i], signature.args[i], result) for i in (1, 2)]
        return builder.select(args[0], *arms)

    result = _common_type(typing, yes, no)
    if isinstance(test, VectorType) and not isinstance(result, VectorType):
        result = VectorType(result, test.lanes)
    return result(test, yes, no), emit


def _instruction(
    builder: ir.IRBuilder, name: str, lane: Type, x: ir.Value, y: ir.Value
) -> ir.Value:
    floating = isinstance(lane, types.Float)
    if name == "add_sat":
        count = f"v{x.type.count}" if isinstance(x.type, ir.VectorType) else ""
        sign = "s" if lane.signed else "u"
        return call(builder, f"llvm.{sign}add.sat.{count}i{lane.bitwidth}", x.type, [x, y])
    if name in _COMPARISONS.values():
        if floating:
            return (builder.fcmp_unordered if name == "!=" else builder.fcmp_ordered)(name, x, y)
        return (builder.icmp_signed if lane.signed else builder.icmp_unsigned)(name, x, y)
    if floating:  # "contract" lets x * y + z become one fused multiply-add, and nothing more
        return getattr(builder, "f" + name)(x, y, flags=["contract"])
    if name == "shift":
        name = "ashr" if lane.signed else "lshr"
    return getattr(builder, name)(x, y)


def _define_binary(function: Callable[..., object], name: str, scalars: bool = False) -> None:
    @intrinsic
    def apply(typing: Context, x: Type, y: Type) -> Intrinsic:
        def emit(
            context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
        ) -> ir.Value:
            pair = [_widen(context, builder, args[i], signature.args[i], both) for i in (0, 1)]
            return _instruction(builder, name, getattr(both, "dtype", both), *pair)

        both = _common_type(typing, x, y)
        result = VectorType(types.boolean, both.lanes) if name in _COMPARISONS.values() else both
        return result(x, y), emit

    @overload(function, strict=False)
    def choose(x: Type, y: Type) -> Callable[..., object] | None:
        if scalars or isinstance(x, VectorType) or isinstance(y, VectorType):
            return lambda x, y: apply(x, y)
        return None


def define(
    function: Callable[..., object], body: Callable[..., object], literal: bool = False
) -> None:
    options = {"forceinline": True}  # a call would cost more than the one instruction
    overload(function, options, prefer_literal=literal, strict=False)(lambda *_: body)


def register(functions: Mapping[str, Callable[..., object]]) -> None:
    """Give `vector`'s functions, and Python's operators on vectors, their compiled meaning."""
    define(functions["splat"], lambda value, lanes: _splat(value, lanes), literal=True)
    define(
        functions["load"],
        lambda array, row, col, lanes: _load(array, row, col, lanes),
        literal=True,
    )
    define(functions["store"], lambda array, row, col, vector: _store(array, row, col, vector))
    define(functions["prefetch"], lambda array, row, col: _prefetch(array, row, col))
    define(functions["where"], lambda test, yes, no: _where(test, yes, no))
    define(functions["rotate"], lambda vector, count: _rotate(vector, count), literal=True)
    define(functions["interleave"], lambda x, y: _interleave(x, y))
    _define_binary(functions["add_sat"], "add_sat", scalars=True)
    for name in ("add", "sub", "mul", "and_", "or_", "xor"):
        _define_binary(functions[name], name, scalars=True)
        _define_binary(getattr(operator, name), name)
    _define_binary(operator.iadd, "add")
    _define_binary(operator.rshift, "shift")
    for name, sign in _COMPARISONS.items():
        _define_binary(getattr(operator, name), sign)


@overload(len, strict=False)
def _len(vector: Type) -> Callable[..., object] | None:
    lanes = vector.lanes if isinstance(vector, VectorType) else 0
    return (lambda vector: lanes) if lanes else None


@overload(operator.getitem, strict=False)
def _getitem(vector: Type, lane: Type) -> Callable[..., object] | None:
    return (lambda vector, lane: _lane(vector, lane)) if isinstance(vector, VectorType) else None
