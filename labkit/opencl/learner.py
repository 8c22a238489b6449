"""A learner's OpenCL source, in the shape of a rung."""

from collections.abc import Callable, Sequence

from labkit.core.kernel import Kernel, whole_number
from labkit.core.machine import Array
from labkit.opencl.device import Device
from labkit.opencl.source import Source

LONGEST_SOURCE = 200_000


def from_opencl(
    source: str,
    *,
    local: int | Sequence[int],
    grid: Callable[[int, int], int | Sequence[int]] | None = None,
    name: str = "your kernel",
    **defines: object,
) -> Kernel:
    """A kernel that goes wherever a rung's name does.

    It takes (int M, int N, int K, global const float *A, global const float *B, global float *C),
    all row-major. `local` is the work-group's size. `grid(m, n)` gives the global size, (n, m) by
    default, which is rounded up to whole groups. `defines` become macros.
    """
    if not isinstance(source, str):
        raise TypeError(f"source is OpenCL C as text, not {type(source).__name__}")
    if len(source) > LONGEST_SOURCE:
        raise ValueError(
            f"the source has {len(source):,} characters; the limit is {LONGEST_SOURCE:,}"
        )
    if grid is not None and not callable(grid):
        raise TypeError(f"grid is a function such as `lambda m, n: (n, m)`, not {grid!r}")
    group = _sizes("local", local)
    text = source.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    macros = tuple((key, int(v) if isinstance(v, bool) else v) for key, v in defines.items())
    program = Source(name, text, macros)

    def launch(device: Device, *arrays: Array) -> None:
        m, k = arrays[0].shape
        sizes = (m, arrays[1].shape[1], k) if len(arrays) == 3 else (m, k)  # a transpose has no B
        items = _sizes("grid(m, n)", grid(*sizes[:2]) if grid else (sizes[1], m), least=0)
        rank = max(len(items), len(group))
        if all(items):
            device.launch(program, "", (*items, 1, 1)[:rank], (*group, 1, 1)[:rank], sizes + arrays)

    idea = "a learner's kernel"
    return Kernel(
        name, idea, "opencl", launch, lambda: text, dtypes=("float32",), by_learner=True,
        repeatable=grid is None,  # a grid function may read a notebook's variables
    )  # fmt: skip


def _sizes(name: str, given: int | Sequence[int], least: int = 1) -> tuple[int, ...]:
    sizes = tuple(given) if isinstance(given, Sequence) else (given,)
    if not 1 <= len(sizes) <= 3:
        raise ValueError(f"{name} needs one to three sizes, not {given!r}")
    return tuple(whole_number(name, size, least) for size in sizes)
