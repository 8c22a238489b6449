"""The compiled half of `threads`: it passes work between threads, with no GIL and no sleeping.

Each worker has a mailbox, which is a row of one array. Row 0 also describes the job. Rows lie on
cache lines of their own, so a thread that watches its mailbox disturbs no other.
"""

import sys
from collections.abc import Callable, Sequence

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from labkit.core.errors import Interrupted

#: Numba's types for the array of mailboxes, and for a worker's number.
MAILBOXES, WORKER = numba.int64[:, ::1], numba.int64
FUNCTION, ARGUMENTS = 0, 1  # the columns of row 0
WAITING, OUTCOME, NEXT, END = 2, 3, 4, 5  # a worker's columns. Its tasks run from NEXT to END
DONE, STOPPED = 1, 2  # the outcomes
SPINS = 1 << 14  # how often an idle helper looks for work before it sleeps: a few milliseconds
#: How often the caller polls before it yields its core, which it may then lose for milliseconds.
EAGER_POLLS = 1 << 19
#: A thread leaves this many tasks to their owner, who has their data in its cache.
TOO_FEW = 2
_I64 = ir.IntType(64)
_SHARE = ir.FunctionType(_I64, [_I64, _I64])  # (the arguments' address, the worker) → outcome

Intrinsic = tuple[Signature, Callable[..., object]]
Values = Sequence[ir.Value]
# A stop can end a function that has the kernels' decorator. The functions with this one must not
# end while another thread still works.
native = numba.njit(nogil=True, _nrt=False)


@intrinsic
def describe(typing: Context, kernel: types.Dispatcher, arguments: types.BaseTuple) -> Intrinsic:
    """Return the addresses of a function that runs one share of `kernel`, and of its arguments."""
    call = kernel.get_call_type(typing, (*arguments, types.intp), {})
    target = kernel.dispatcher.overloads[call.args]

    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> ir.Value:
        kept = cgutils.alloca_once_value(builder, args[1])
        share = ir.Function(builder.module, _SHARE, builder.module.get_unique_name("share"))
        share.linkage = "internal"
        inner = ir.IRBuilder(share.append_basic_block())
        given = inner.load(inner.inttoptr(share.args[0], kept.type), typ=args[1].type)
        values = [*cgutils.unpack_tuple(inner, given), share.args[1]]
        context.add_linking_libs([target.library])
        status, _ = context.call_internal_no_propagate(
            inner, target.fndesc, target.signature, values
        )
        inner.ret(inner.select(status.is_error, _I64(STOPPED), _I64(DONE)))
        return cgutils.pack_array(builder, [builder.ptrtoint(x, _I64) for x in (share, kept)])

    return types.UniTuple(types.int64, 2)(kernel, arguments), emit


@intrinsic
def _call(_: Context, function: types.Type, arguments: types.Type, worker: types.Type) -> Intrinsic:
    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> ir.Value:
        return builder.call(builder.inttoptr(args[0], _SHARE.as_pointer()), args[1:])

    return types.int64(types.int64, types.int64, types.int64), emit


def _cell(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
) -> ir.Value:
    row = context.make_array(signature.args[0])(context, builder, args[0])
    return cgutils.get_item_pointer(context, builder, signature.args[0], row, [args[1]])


@intrinsic
def _swap(_: Context, row: types.Type, column: types.Type, value: types.Type) -> Intrinsic:
    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> ir.Value:
        return builder.atomic_rmw(
            "xchg", _cell(context, builder, signature, args), args[2], "seq_cst"
        )

    return types.int64(row, types.intp, types.int64), emit


@intrinsic
def _write(_: Context, row: types.Type, column: types.Type, value: types.Type) -> Intrinsic:
    """Store a value after all earlier stores. Unlike a swap, it does not wait for the cache."""

    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> None:
        builder.store_atomic(args[2], _cell(context, builder, signature, args), "release", 8)

    return types.void(row, types.intp, types.int64), emit


@intrinsic
def _fetch_and_increment(_: Context, row: types.Type, column: types.Type) -> Intrinsic:
    """Add 1 to a cell atomically, and return the value that it had before."""

    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> ir.Value:
        cell = _cell(context, builder, signature, args)
        return builder.atomic_rmw("add", cell, _I64(1), "monotonic")

    return types.int64(row, types.intp), emit


@intrinsic
def _read(_: Context, row: types.Type, column: types.Type) -> Intrinsic:
    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> ir.Value:
        return builder.load_atomic(_cell(context, builder, signature, args), "acquire", 8, typ=_I64)

    return types.int64(row, types.intp), emit


@intrinsic
def _yield_core(_: Context) -> Intrinsic:
    """Let another thread have this core, if one is waiting for it."""

    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> None:
        name = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
        kind = ir.FunctionType(ir.IntType(32), [])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [])

    return types.void(), emit


@native
def _take_share(mailboxes: np.ndarray, worker: int) -> bool:
    """Do this worker's share, if it is waiting and no other thread claims it first."""
    if not (_read(mailboxes[worker], WAITING) and _swap(mailboxes[worker], WAITING, 0)):
        return False
    outcome = _call(mailboxes[0, FUNCTION], mailboxes[0, ARGUMENTS], worker)
    _write(mailboxes[worker], OUTCOME, outcome)
    return True


@native
def run_job(mailboxes: np.ndarray, function: int, arguments: int, workers: int) -> None:
    mailboxes[0, FUNCTION], mailboxes[0, ARGUMENTS] = function, arguments
    for worker in range(workers):
        _write(mailboxes[worker], OUTCOME, 0)
        _write(mailboxes[worker], WAITING, 1)
    # The caller takes any share that no helper has, so a slow or absent helper cannot stall it.
    for worker in range(workers):
        _take_share(mailboxes, worker)
    stopped, polls = False, 0
    for worker in range(workers):
        while not _read(mailboxes[worker], OUTCOME):
            polls += 1
            if polls > EAGER_POLLS:
                _yield_core()
        stopped |= mailboxes[worker, OUTCOME] == STOPPED
    if stopped:
        raise Interrupted


@native
def deal_tasks(mailboxes: np.ndarray, tasks: int, workers: int) -> None:
    for worker in range(workers):
        mailboxes[worker, NEXT] = tasks * worker // workers
        mailboxes[worker, END] = tasks * (worker + 1) // workers


@native
def take_task(mailboxes: np.ndarray, workers: int, worker: int) -> int:
    """Return the worker's next task, or -1 if none is left.

    When its own are done it takes another worker's, so that a slow core delays nobody.
    """
    for offset in range(workers):
        owner = mailboxes[(worker + offset) % workers]
        if owner[END] - _read(owner, NEXT) > (TOO_FEW if offset else 0):
            task = _fetch_and_increment(owner, NEXT)
            if task < owner[END]:
                return task
    return -1


@native
def watch(mailboxes: np.ndarray, worker: int) -> None:
    """Do this helper's share of each job, until there has been no job for a while."""
    spins = 0
    while spins < SPINS:
        spins = 0 if _take_share(mailboxes, worker) else spins + 1
        _yield_core()
