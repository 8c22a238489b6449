"""The compiled half of `crew`: passing work between threads, with no GIL and no sleeping.

They share a board. Row 0 describes the job, and row w is worker w's. Rows lie on cache lines
of their own, so a thread that watches its row disturbs no other.
"""

import sys
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from labkit.cpu.kernels import Array, compiled

FUNCTION, ARGUMENTS = 0, 1  # in row 0
WAITING, DONE = 2, 3  # in a worker's row
LOOKS = 1 << 14  # at its row before a helper goes to sleep: a few milliseconds
_I64 = ir.IntType(64)
_SHARE = ir.FunctionType(ir.VoidType(), [_I64, _I64])  # of the arguments' address, and the worker


@intrinsic
def describe(typing: Any, kernel: Any, arguments: Any) -> Any:
    """The addresses of a function that runs one share of `kernel`, and of its arguments."""
    call = kernel.get_call_type(typing, (*arguments, types.intp), {})
    target = kernel.dispatcher.overloads[call.args]

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kept = cgutils.alloca_once_value(builder, args[1])
        share = ir.Function(builder.module, _SHARE, builder.module.get_unique_name("share"))
        share.linkage = "internal"
        inner = ir.IRBuilder(share.append_basic_block())
        given = inner.load(inner.inttoptr(share.args[0], kept.type), typ=args[1].type)
        values = [*cgutils.unpack_tuple(inner, given), share.args[1]]
        context.add_linking_libs([target.library])
        context.call_internal_no_propagate(inner, target.fndesc, target.signature, values)
        inner.ret_void()
        return cgutils.pack_array(builder, [builder.ptrtoint(x, _I64) for x in (share, kept)])

    return types.UniTuple(types.int64, 2)(kernel, arguments), emit


@intrinsic
def _call(_: Any, function: Any, arguments: Any, worker: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.call(builder.inttoptr(args[0], _SHARE.as_pointer()), args[1:])

    return types.void(types.int64, types.int64, types.int64), emit


def _cell(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    row = context.make_array(signature.args[0])(context, builder, args[0])
    return cgutils.get_item_pointer(context, builder, signature.args[0], row, [args[1]])


@intrinsic
def _swap(_: Any, row: Any, column: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw(
            "xchg", _cell(context, builder, signature, args), args[2], "seq_cst"
        )

    return types.int64(row, types.intp, types.int64), emit


@intrinsic
def _look(_: Any, row: Any, column: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(_cell(context, builder, signature, args), "acquire", 8, typ=_I64)

    return types.int64(row, types.intp), emit


@intrinsic
def _give_way(_: Any) -> Any:
    """Let another thread have this core, if one is waiting for it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        if sys.platform != "win32":
            kind = ir.FunctionType(ir.IntType(32), [])
            builder.call(cgutils.get_or_insert_function(builder.module, kind, "sched_yield"), [])

    return types.void(), emit


@compiled
def _take(board: Array, worker: int) -> bool:
    """Do this worker's share, if it is waiting and no other thread claims it first."""
    if not (_look(board[worker], WAITING) and _swap(board[worker], WAITING, 0)):
        return False
    _call(board[0, FUNCTION], board[0, ARGUMENTS], worker)
    _swap(board[worker], DONE, 1)
    return True


@compiled
def lead(board: Array, function: int, arguments: int, workers: int) -> None:
    board[0, FUNCTION], board[0, ARGUMENTS] = function, arguments
    for worker in range(workers):
        _swap(board[worker], DONE, 0)
        _swap(board[worker], WAITING, 1)
    # The leader takes any share that no helper has, so a slow or absent helper cannot stall it.
    for worker in range(workers):
        _take(board, worker)
    for worker in range(workers):
        while not _look(board[worker], DONE):
            _give_way()


@numba.njit("void(int64[:, ::1], int64)", nogil=True, cache=True, _nrt=False)
def help_out(board: Array, worker: int) -> None:
    looks = 0
    while looks < LOOKS:
        looks = 0 if _take(board, worker) else looks + 1
        _give_way()
