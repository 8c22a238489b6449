"""How each CPU rung is launched: its sizes, its working memory and its threads."""

from labkit.core import hardware
from labkit.core.errors import DoesNotFit, Unsupported
from labkit.core.integers import round_up
from labkit.core.kernel import Params
from labkit.core.machine import Array
from labkit.core.semiring import PLUS_TIMES, Semiring
from labkit.cpu import unrolled as generator
from labkit.cpu.host import Host
from labkit.cpu.variant import Mode

WIDEST = 256  # lanes in a row of the micro-kernel's tile
ROWS = 6  # rows in that tile
#: Multiply-adds that keep the interpreter busy for about a minute.
INTERPRETED_LIMIT = 200_000_000


def interpreted(host: Host, a: Array, b: Array, c: Array) -> None:
    host.run("interpreted", a, b, c, mode=_once_or_for_each(c))


def interpreted_limit(m: int, n: int, k: int, semiring: Semiring) -> None:
    calls = 1 if semiring is PLUS_TIMES else 50 if semiring.integer_combine else 4
    if m * n * k > INTERPRETED_LIMIT // calls:
        raise Unsupported(
            f"python.naive is limited to {INTERPRETED_LIMIT // calls:,} multiply-adds of "
            f"{semiring.name}, about a minute's work, and this is {m * n * k:,}. Use cpu.naive"
        )


def naive(host: Host, a: Array, b: Array, c: Array) -> None:
    host.run("naive", a, b, c, strided=True, mode=_once_or_for_each(c))


def reordered(host: Host, a: Array, b: Array, c: Array, loops: str) -> None:
    host.run(f"reordered.{loops}", a, b, c)


def reordered_defaults(host: Host, a: Array, b: Array) -> list[Params]:
    return [{"loops": "ikj"}]


def dot(host: Host, a: Array, b: Array, c: Array) -> None:
    host.run("dot.by_dot", a, b, c, strided=True)


def axpy(host: Host, a: Array, b: Array, c: Array) -> None:
    host.run("axpy.by_axpy", a, b, c)


def unrolled(host: Host, a: Array, b: Array, c: Array) -> None:
    host.run(
        "unrolled", a, b, c, strided=True, mode=_once_or_for_each(c), constants={"M": c.shape[-2]}
    )


def can_unroll(m: int, n: int) -> bool:
    return (m == n and m in generator.SQUARE) or m in generator.COLUMN


def unrolled_limit(m: int, n: int, k: int, semiring: Semiring) -> None:
    if not can_unroll(m, n):
        raise Unsupported(
            f"cpu.unrolled takes M = N from 1 to 5, or M from 6 to 10, not M = {m} and N = {n}. "
            "cpu.classic takes any shape"
        )


def threaded(host: Host, a: Array, b: Array, c: Array) -> None:
    host.run("threaded", a, b, c, host.workers(c.shape[0]), mode="parallel")


def blocked(host: Host, a: Array, b: Array, c: Array, tile: int) -> None:
    host.run("blocked", a, b, c, tile)


def blocked_defaults(host: Host, a: Array, b: Array) -> list[Params]:
    """Choose the largest square tile of B, in whole cache lines, that fits in half of L2."""
    side = int((hardware.caches().l2 / 2 / a.itemsize) ** 0.5)
    return [{"tile": max(16, side // 16 * 16)}]


def simd(host: Host, a: Array, b: Array, c: Array, width: int) -> None:
    host.run("simd", a, b, c, constants={"WIDTH": checked_width(width)})


def simd_defaults(host: Host, a: Array, b: Array) -> list[Params]:
    return [{"width": tile_width(a.itemsize)}]


def panels(
    host: Host, a: Array, b: Array, c: Array, width: int, block_m: int, block_n: int, block_k: int
) -> None:
    (m, n), depth, width = c.shape, min(block_k, a.shape[1]), checked_width(width)
    height, cols = round_up(min(block_m, m), ROWS), round_up(min(block_n, n), width)
    a_panels = host.kept("A panels", (height // ROWS * depth, ROWS), a.dtype)
    b_panels = host.kept("B panels", (cols // width * depth, width), a.dtype)
    tile = host.empty("tile", (ROWS, width), a.dtype)
    host.run(
        "panels", a, b, c, a_panels, b_panels, tile, height, cols, depth, constants={"WIDTH": width}
    )


def tile_width(itemsize: int) -> int:
    """Return the lanes in a row of the tile. A row takes an eighth of the vector registers."""
    unit = hardware.vector_unit()
    return unit.registers // 8 * unit.bytes // itemsize


def checked_width(width: int) -> int:
    if width > WIDEST:
        raise DoesNotFit(f"width is limited to {WIDEST} lanes, and {width} were asked for")
    return width


def _once_or_for_each(c: Array) -> Mode:
    return "for_each" if c.ndim == 3 else "once"
