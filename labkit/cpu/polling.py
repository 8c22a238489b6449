"""How compiled code notices a stop: it reads its thread's flag before a loop inside another loop.

A compiler pass adds the test, so that no kernel has to spell it out. It stays out of innermost
loops, of helpers with no nested loop and of inlined helpers, where it would make slower code.
"""

from collections.abc import Callable

import llvmlite.binding
from llvmlite import ir as llvm
from numba.core import analysis, cgutils, ir, types
from numba.core.base import BaseContext
from numba.core.compiler import CompilerBase, DefaultPassBuilder, StateDict
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass
from numba.core.typing import Signature
from numba.core.untyped_passes import IRProcessing
from numba.extending import intrinsic

from labkit.core.errors import Interrupted
from labkit.cpu.stop_flag import GET, KEY

_WORD = llvm.IntType(32)
# These addresses differ in each process, so cached code refers to them by name.
llvmlite.binding.add_symbol("labkit_stop_key", KEY)
llvmlite.binding.add_symbol("labkit_stop_flag", GET)


@intrinsic
def poll(_: object) -> tuple[Signature, Callable[..., object]]:
    """Raise Interrupted if this thread's flag is set."""

    def emit(context: BaseContext, builder: llvm.IRBuilder, *_: object) -> llvm.Value:
        with builder.goto_entry_block():
            flag = _own_flag(builder)
        is_set = cgutils.is_not_null(builder, builder.load_atomic(flag, "monotonic", 4, typ=_WORD))
        with cgutils.if_unlikely(builder, is_set):
            context.call_conv.return_user_exc(builder, Interrupted)
        return context.get_dummy_value()

    return types.none(), emit


def _own_flag(builder: llvm.IRBuilder) -> llvm.Value:
    """Return the address of the thread's flag, or of a zero if the thread has no flag."""
    module, pointer = builder.module, _WORD.as_pointer()
    kind = llvm.FunctionType(pointer, [pointer])
    get = cgutils.get_or_insert_function(module, kind, "labkit_stop_flag")
    get.attributes.add("readnone")  # so one call serves all the polls of a function
    get.attributes.add("nounwind")
    name = "labkit_stop_key"
    flag = builder.call(get, [module.globals.get(name) or llvm.GlobalVariable(module, _WORD, name)])
    zero = cgutils.global_constant(module, "labkit_no_stop", _WORD(0))
    return builder.select(cgutils.is_null(builder, flag), zero, flag)


@register_pass(mutates_CFG=False, analysis_only=False)
class _PollBeforeLoops(FunctionPass):
    _name = "labkit_poll_before_loops"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: StateDict) -> bool:
        blocks = state.func_ir.blocks
        loops = analysis.compute_cfg_from_blocks(blocks).loops().values()
        inside = {label for loop in loops for label in loop.body}
        for label in sorted({label for loop in loops for label in loop.entries} & inside):
            block = blocks[label]
            place = block.terminator.loc
            function, unused = block.scope.make_temp(place), block.scope.make_temp(place)
            call = ir.Expr.call(function, [], (), place)
            block.insert_before_terminator(
                ir.Assign(ir.Global("poll", poll, place), function, place)
            )
            block.insert_before_terminator(ir.Assign(call, unused, place))
        return True


class PollingCompiler(CompilerBase):
    def define_pipelines(self) -> list[PassManager]:
        passes = DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(_PollBeforeLoops, IRProcessing)
        passes.finalize()
        return [passes]
