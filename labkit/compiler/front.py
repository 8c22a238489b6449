"""Compiling one kernel of a source to unoptimised LLVM IR, or finding its first error."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from labkit.compiler import clang, opencl_library
from labkit.compiler.declarations import Declaration, declarations, without_host_code
from labkit.compiler.unit import INCLUDE_MARK, MAIN, Unit
from labkit.core.errors import CompileError, SeveralKernels
from labkit.core.kernel import CLanguage

_GPU = "-fno-builtin-printf"
_INLINE = "-fgnu89-inline"  # in C99, an `inline` function has no body unless it is optimised
FLAGS: dict[CLanguage, tuple[str, ...]] = {
    "opencl": ("-x", "cl", "-cl-std=CL1.2", "-cl-no-stdinc", "--target=nvptx64-nvidia-nvcl",
               "-D__OPENCL_VERSION__=120", "-Xclang", "-cl-ext=+all", "-ffp-contract=off", _GPU,
               _INLINE),
    "cuda": ("-x", "cuda", "-std=c++17", "--cuda-device-only", "-nocudainc", "-nocudalib",
             "--cuda-gpu-arch=sm_75", "--target=x86_64-linux-gnu", "-fdeclspec", "-D__CUDACC__",
             "-Xclang", "-fcuda-allow-variadic-functions", "-fno-exceptions", _GPU),
    "c": ("-x", "c", "-std=gnu17", "-fno-math-errno", "-ffp-contract=fast", _INLINE, *clang.HOST),
}  # fmt: skip
_MARKERS = {"opencl": {"kernel", "__kernel"}, "cuda": {"__global__"}, "c": set[str]()}
#: A header is added if the source matches its pattern. nvcc has headers of the same names.
_CUDA_HEADERS = {
    "cuda_fp16.h": r"\b(half2?|__half\w*|__float2half\w*)\b",
    "mma.h": r"\bwmma\b",
    "cooperative_groups.h": r"\bcooperative_groups\b",
}
_INTRINSICS = r"\w*intrin\.h|arm_neon\.h"
#: Standard headers that labkit's own replace. They are never reported as missing.
_STANDARD = re.compile(
    rf"c?(assert|float|limits|math|std\w+|string)(\.h)?|algorithm|type_traits|utility|"
    rf"(cuda|cuda_runtime|cuda_fp16|device_launch_parameters|mma|omp|malloc)\.h|"
    rf"cooperative_groups.*|{_INTRINSICS}"
)
_INCLUDED = re.compile(rf"(?m)^{INCLUDE_MARK}(.*)")


class Prepared(NamedTuple):
    """One kernel, with its macros expanded and no host code."""

    unit: Unit
    function: str
    text: str
    expression: str  #: the kernel's full name in `text`, with any template arguments
    includes: tuple[str, ...]  #: the headers that it asked for, other than the learner's own

    @property
    def cuda_headers(self) -> list[str]:
        return [name for name, use in _CUDA_HEADERS.items() if re.search(use, self.text)]

    @property
    def uses_openmp(self) -> bool:
        return bool(re.search(r"(?m)^\s*#\s*pragma\s+omp\b", self.text))


@lru_cache(maxsize=256)
def prepare(unit: Unit, function: str | None) -> Prepared:
    """Expand macros and drop host code. The kernel is `function`, `matmul`, or the only one."""
    text = _preprocessed(unit)
    includes = tuple(name.replace(" ", "") for name in _INCLUDED.findall(text))
    text = _INCLUDED.sub("", text)
    try:
        kernel = _choose(unit, declarations(text), function)
    except SeveralKernels:
        raise
    except CompileError:  # a missing bracket can hide a kernel
        if any(marker in text for marker in _MARKERS[unit.language]) or unit.language == "c":
            build(Prepared(unit, "", text, "", includes), "-fsyntax-only")
        raise
    assert kernel.function
    expression = kernel.namespace + kernel.function
    if unit.language == "opencl":
        return Prepared(unit, kernel.function, text, expression, includes)
    names, constants = _template_arguments(unit, kernel, text)
    text = without_host_code(text, kernel, unit.language == "cuda", re.findall(r"\w+", constants))
    if names:
        scope = f"{kernel.namespace}lk_template"
        text += f"\nnamespace {scope} {{ {constants} }}"
        expression += f"<{', '.join(f'{scope}::{name}' for name in names)}>"
    return Prepared(unit, kernel.function, text, expression, includes)


@lru_cache(maxsize=256)
def to_ir(kernel: Prepared) -> str:
    """Return the IR with debug records. In CUDA and C, `lk_kernel` points to the kernel."""
    flags = ("-O0", "-g", "-fstandalone-debug", "-Xclang", "-disable-O0-optnone", *clang.IR)
    return build(kernel, *flags).decode(errors="replace").replace("\r\n", "\n")


def build(kernel: Prepared, *flags: str) -> bytes:
    language, start, end = kernel.unit.language, "", ""
    if language == "opencl":
        start = opencl_library.declarations(kernel.text)
    elif language == "cuda":
        start = "".join(f'#include "{name}"\n' for name in ("cuda.h", *kernel.cuda_headers))
        end = f'extern "C" {{ __device__ auto *lk_kernel = &{kernel.expression}; }}'
    else:
        vectors = [name for name in kernel.includes if re.fullmatch(_INTRINSICS, name)]
        start = '#include "c.h"\n' + "".join(f"#include <{name}>\n" for name in vectors)
        end = f"void *lk_kernel = (void *){kernel.expression};"
    quiet = ("-DNDEBUG",) if "NDEBUG" in kernel.includes else ()
    text = f"{start}{kernel.text}\n{end if kernel.expression else ''}\n"
    try:
        return clang.run(text, *FLAGS[language], "-I.", *quiet, *flags)
    except clang.Failure as failure:
        raise _first_error(kernel.unit, str(failure), kernel.includes) from None


def parameter_names(unit: Unit, function: str | None) -> set[str]:
    """Return the names of a kernel's parameters, read from its text with no preprocessor."""
    try:
        kernel = _choose(unit, declarations(unit.text), function)
    except CompileError:
        return set()
    heads = (x[: x.index("[")] if "[" in x else x for x in kernel.parameters)
    return {_split_default(head)[0][-1] for head in heads if head and head[0] != "="}


@lru_cache(maxsize=256)
def _declaration(unit: Unit, function: str | None) -> Declaration:
    return _choose(unit, declarations(_INCLUDED.sub("", _preprocessed(unit))), function)


def kernel_name(unit: Unit, function: str | None) -> str:
    """Return the name of the chosen kernel, or "" if there is none. `prepare` reports why."""
    try:
        return _declaration(unit, function).function or ""
    except CompileError:
        return ""


def template_parameters(unit: Unit, function: str | None) -> dict[str, bool]:
    """Return a kernel's template parameters, each with whether it is a type."""
    heads = (_split_default(x)[0] for x in _declaration(unit, function).template)
    return {head[-1]: head[:-1] in (["typename"], ["class"]) for head in heads}


def _template_names(text: str) -> set[str]:
    """Return the names of the template parameters of all the kernels in a CUDA source."""
    kernels = (x for x in declarations(text) if "__global__" in x.head)
    return {_split_default(parameter)[0][-1] for x in kernels for parameter in x.template}


def _preprocessed(unit: Unit) -> str:
    templates = _template_names(unit.text) if unit.language == "cuda" else ()
    macros = "".join(f"#define {name} {x}\n" for name, x in unit.macros if name not in templates)
    body = unit.flattened()
    ending = f"#ifdef NDEBUG\n{INCLUDE_MARK}NDEBUG\n#endif\n"
    text = f'{macros}{unit.prelude}\n#line 1 "{MAIN}"\n{body}\n\n{ending}'
    limits = ("-ffreestanding", "-imacros", "limits.h", "-imacros", "float.h")
    try:
        output = clang.run(text, *FLAGS[unit.language], *limits, "-E")
    except clang.Failure as failure:
        raise _first_error(unit, str(failure), ()) from None
    expanded = output.decode(errors="replace").replace("\r\n", "\n")
    # What comes before the source names this machine's folders.
    expanded = expanded[expanded.rindex('\n# 1 "<stdin>"') :]
    return re.sub(r'(?m)^(# \d+ ".*")[ \d]*$', r"\1", expanded)


def _choose(unit: Unit, found: list[Declaration], function: str | None) -> Declaration:
    markers = _MARKERS[unit.language]
    defined = [x for x in found if x.body is not None and x.function != "main"]
    kernels = {x.function: x for x in reversed(defined) if markers.intersection(x.head)}
    if unit.language == "c":
        kernels = {x.function: x for x in reversed(defined)}
    if (function or "matmul") in kernels:
        return kernels[function or "matmul"]
    if (
        unit.language == "c" and not function
    ):  # a kernel takes arrays, and no such function calls it
        with_arrays = [x for x in defined if sum("*" in p or "[" in p for p in x.parameters) > 1]
        used = {word for x in with_arrays for word in x.tokens if word != x.function}
        kernels = {x.function: x for x in reversed(with_arrays) if x.function not in used}
    names = ", ".join(map(str, reversed(kernels)))
    if not kernels:
        raise CompileError(f"{unit.name} has no {_kernel_in_words(unit)}")
    if function:
        raise CompileError(f"{unit.name} has no kernel {function}. It has {names}")
    if len(kernels) > 1:
        raise SeveralKernels(
            f"{unit.name} has several kernels. Choose one of {names}, as in "
            f'function="{names.partition(",")[0]}". In `labkit check`, that is --function'
        )
    return kernels.popitem()[1]


def _kernel_in_words(unit: Unit) -> str:
    if unit.language == "c":
        return "function that takes arrays"
    if unit.language == "cuda":
        return (
            "function marked `__global__`. For OpenCL C, use lk.from_opencl, %%opencl or a .cl file"
        )
    return "function marked `kernel`. For CUDA, use lk.from_cuda, %%cuda or a .cu file"


def _template_arguments(unit: Unit, kernel: Declaration, text: str) -> tuple[list[str], str]:
    """Return the names of the kernel's template parameters, and C++ that gives each its value."""
    names, constants = [], []
    for parameter in kernel.template:
        (*kind, name), default = _split_default(parameter)
        is_type = kind in (["typename"], ["class"])
        if (value := dict(unit.macros).get(name, default or None)) is None:
            example = '"float"' if is_type else "16"
            said = f"give the template parameter {name} as a keyword, such as {name}={example}"
            raise unit.error(_line_at(text, kernel.start), said)
        value = {"True": "true", "False": "false"}.get(str(value), value)
        names.append(name)
        constants.append(
            f"{'using' if is_type else ' '.join(['constexpr', *kind])} {name} = {value};"
        )
    return names, " ".join(constants)


def _split_default(parameter: list[str]) -> tuple[list[str], str]:
    end = parameter.index("=") if "=" in parameter else len(parameter)
    return parameter[:end], re.sub(r"(?<=\W) (?=\W)", "", " ".join(parameter[end + 1 :]))


def _line_at(text: str, position: int) -> int:
    """Return the line of the source that a position in the preprocessor's output came from."""
    *_, mark = re.finditer(r"(?m)^# (\d+) .*\n", text[:position])
    return int(mark[1]) + text.count("\n", mark.end(), position)


def _first_error(unit: Unit, printed: str, includes: tuple[str, ...]) -> CompileError:
    """Return clang's first error, at the learner's line even if it arose in labkit's headers."""
    messages = re.findall(r"(?m)^(.+?):(\d+):\d+: (?:fatal )?(error|note): (.*)", printed)
    complaint = next(
        (text for *_, kind, text in messages if kind == "error"), printed[:500].strip()
    )
    complaint = re.sub(
        r"^static assertion failed due to requirement '.*': (?=labkit)", "", complaint
    )
    complaint = complaint.replace("_Float16", "half") if unit.language == "cuda" else complaint
    hint = about_unknown_name(complaint, includes)
    for file, line, *_ in messages:
        if known := unit.file(file):
            return unit.error(min(int(line), known[1].count("\n") + 1), complaint, file, hint)
    return CompileError(f"{unit.name} did not compile:\n{complaint}\n{hint}".rstrip())


def about_unknown_name(complaint: str, includes: Sequence[str] = ()) -> str:
    """Return a hint on where an unknown name may come from, or "" for any other complaint."""
    found = re.search(r"(?:undeclared|unknown|no \w+ named)[\w ]* '(\w+)'", complaint)
    if not found:
        return ""
    name = found[1]
    missing = [x for x in dict.fromkeys(includes) if x != "NDEBUG" and not _STANDARD.fullmatch(x)]
    said = []
    if missing:
        said.append(
            f"labkit did not find {', '.join(missing)}. If {name} comes from a header of yours, "
            "put that beside the source, or paste its text in."
        )
    if name.isupper():
        said.append(
            f"If {name} is a macro, define it in the source, or as a keyword: {name}=... "
            "In labkit's listings, T stands for float and ZERO for 0."
        )
    elif name.startswith("__"):
        said.append(f"If {name} is a built-in function or type, labkit does not model it.")
    return "\n".join(said)
