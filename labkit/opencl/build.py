"""Builds OpenCL C into a kernel object, or raises an error that shows the line at fault."""

from __future__ import annotations

import re
import threading
import warnings
from functools import lru_cache, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from labkit.compiler.front import about_unknown_name
from labkit.compiler.unit import INCLUDE_MARK, MAIN
from labkit.core import interrupts, isolation
from labkit.core.errors import CompileError, Unsupported
from labkit.opencl.source import Source

if TYPE_CHECKING:
    import pyopencl as cl

#: The types of a kernel's arguments. None stands for a buffer.
Types = tuple[np.dtype | None, ...]
#: The lines that pyopencl adds around a compiler's log.
_PYOPENCL_LINE = re.compile(
    r"clBuildProgram|Warning:|^Build on|^\((options|source saved)|^Device .* failed"
)

#: The filter of warnings is the whole process's, so threads take turns to change it.
_one_build = threading.Lock()


class Built(NamedTuple):
    kernel: cl.Kernel
    most_items: int  #: the largest work-group that the compiled kernel allows
    local_bytes: int


@lru_cache(maxsize=512)
def build(
    context: cl.Context, device: cl.Device, source: Source, function: str, types: Types
) -> Built:
    import pyopencl as cl

    program = compile_source(context, device, source)
    with interrupts.deferred():  # the first kernel object imports more of pyopencl
        kernel = cl.Kernel(program, function)
        kernel.set_scalar_arg_dtypes(types)  # or else each number takes longer than the launch
    about = cl.kernel_work_group_info
    return Built(
        kernel,
        kernel.get_work_group_info(about.WORK_GROUP_SIZE, device),
        kernel.get_work_group_info(about.LOCAL_MEM_SIZE, device),
    )


@lru_cache(maxsize=512)
def compile_source(context: cl.Context, device: cl.Device, source: Source) -> cl.Program:
    """Compile a source for a device. The driver keeps the binary on disk for the next start."""
    import pyopencl as cl

    options = ["-w"]  # drivers print a bare count of warnings, which tells a learner nothing
    if device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
        options.append("-cl-fp32-correctly-rounded-divide-sqrt")
    prelude = source.prelude(doubles=bool(device.double_fp_config))
    body = source.unit.flattened(mark="// ", first_line=prelude.count("\n") + 1)
    program = cl.Program(context, f"{prelude}{body}\n")
    try:
        quiet = warnings.catch_warnings(action="ignore", category=cl.CompilerWarning)
        with _one_build, quiet, isolation.compiling():
            interrupts.in_background(partial(program.build, options, [device]))
    except cl.Error as error:
        raise _compile_error(source, str(error)) from None
    if source.edit:
        try:
            with _one_build, warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
                program = cl.Program(context, [device], [source.edit(program.binaries[0])]).build()
        except cl.Error as error:
            raise Unsupported(f"this driver refuses the edited {source.name}: {error}") from None
    return program


def _compile_error(source: Source, log: str) -> CompileError:
    """Return the first error in a compiler's log, with the line that it is about."""
    # Drivers write either "file:3:7: error: text" or "error: file:3:7: text".
    pattern = r"^(?=.*error)([^\n]*?):(\d+):\d+(?: <[^>]*>)?: (?:(?:fatal )?error: )?(.*)$"
    if not (error := re.search(pattern, log, re.MULTILINE)):
        # A linker's error has no line number.
        said = [x for x in log.splitlines() if x.strip() and not _PYOPENCL_LINE.search(x)]
        text = re.sub("0x[0-9a-f]+", lambda x: f"{int(x[0], 16):,}", "\n".join(said[:8]))
        return CompileError(f"{source.name} did not compile:\n{text}")
    file = next((name for name, _ in source.headers if error[1].endswith(name)), MAIN)
    line = int(error[2])
    if file == MAIN:
        line = max(1, min(line - source.prelude().count("\n"), source.text.count("\n") + 1))
    missing = re.findall(f"{INCLUDE_MARK}(\\S+)", source.unit.flattened())
    return source.unit.error(line, error[3], file, about_unknown_name(error[3], missing))
