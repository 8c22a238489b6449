"""How compiled code notices a stop: before it starts a loop inside another, it looks at one flag.

A compiler pass adds the test, so that no kernel has to spell it out. It stays out of innermost
loops, of helpers with no nested loop and of inlined helpers, where it would make slower code.
"""

import ctypes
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

_flag = ctypes.c_int32(0)
llvmlite.binding.add_symbol("labkit_stop", ctypes.addressof(_flag))


def stop_kernels(wait: Callable[[], object]) -> None:
    """Make every running kernel raise Interrupted, until `wait` returns."""
    _flag.value = 1
    try:
        wait()
    finally:
        _flag.value = 0


@intrinsic
def poll(_: object) -> tuple[Signature, Callable[..., object]]:
    def emit(context: BaseContext, builder: llvm.IRBuilder, *_: object) -> llvm.Value:
        module, word = builder.module, llvm.IntType(32)
        flag = module.globals.get("labkit_stop") or llvm.GlobalVariable(module, word, "labkit_stop")
        raised = cgutils.is_not_null(builder, builder.load_atomic(flag, "monotonic", 4))
        with cgutils.if_unlikely(builder, raised):
            context.call_conv.return_user_exc(builder, Interrupted)
        return context.get_dummy_value()

    return types.none(), emit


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
