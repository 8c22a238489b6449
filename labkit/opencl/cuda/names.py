"""CUDA's names in OpenCL C, and the parts of CUDA that have none."""

import difflib

INDICES = {
    "threadIdx": "get_local_id", "blockIdx": "get_group_id",
    "blockDim": "get_local_size", "gridDim": "get_num_groups",
}  # fmt: skip
CALLS = {
    "__syncthreads": "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)",
    "__ldg": "(*({}))",
    "assert": "lk_assert({})",
    # CUDA's own take whole numbers too.
    **{name: name + "(({}) * 1.0f)" for name in ("ceil", "floor", "sqrt")},
}
MAKERS = {f"make_{x}{n}": f"{x}{n}" for x in ("float", "double", "int", "uint") for n in (2, 4)}
_INTEGERS = {
    f"{sign}int{bits}_t": sign + name
    for sign in ("", "u")
    for bits, name in ((8, "char"), (16, "short"), (32, "int"), (64, "long"))
} | {"size_t": "ulong", "ptrdiff_t": "long", "ssize_t": "long"}
_MATHS = ("fma", "fmin", "fmax", "fabs", "sqrt", "exp", "log", "ceil", "floor", "pow", "tanh")
RENAMED = {f"{name}f": name for name in _MATHS} | _INTEGERS | {x: x for x in CALLS} | {
    "__fmaf_rn": "fma", "__fma_rn": "fma", "warpSize": "32", "CUDART_INF_F": "INFINITY",
}  # fmt: skip
TYPES = {*_INTEGERS, "uint", "ulong", "ushort", "unsigned"}
TOKENS = {
    "constexpr": "const",
    "__restrict__": "restrict",
    "__restrict": "restrict",
    "nullptr": "0",
    "NULL": "0",
}

#: For the preprocessor. None of these changes a result.
MACROS = (
    "__CUDACC__ 1",
    "__CUDA_ARCH__ 750",
    "__align__(x)",
    "alignas(x)",
    "__launch_bounds__(...)",
)
DROPPED = dict.fromkeys(("register", "__host__", "__forceinline__", "__noinline__"), "")
#: CUDA kernels count on this when they read an array in vectors.
ALIGNED = " __attribute__((aligned(16)))"

_LACKING = ("half", "half2", "nv_bfloat16", "float3", "double3", "int3", "dim3", "tex1D", "tex2D")
REFUSED = {
    "class_specifier": "a class", "struct_specifier": "a struct", "template_type": "a class",
    "lambda_expression": "a lambda", "new_expression": "`new`", "for_range_loop": "this loop",
    "placeholder_type_specifier": "`auto`", "gnu_asm_expression": "assembly",
}  # fmt: skip
_RESERVED = (
    "kernel", "global", "local", "constant", "private", "generic", "half", "uniform", "pipe",
    "read_only", "write_only", "restrict", "barrier",
)  # fmt: skip


def is_untranslated(name: str) -> bool:
    """Warp functions, atomics, and types that OpenCL lacks."""
    return name not in RENAMED and (name.startswith(("__", "atomic")) or name in _LACKING)


def misspelt(name: str) -> str:
    """The name that was probably meant, if there is one."""
    return "".join(difflib.get_close_matches(name, RENAMED, 1, 0.9))


def unreserved(name: str) -> str:
    return name + "_" * (name in _RESERVED)
