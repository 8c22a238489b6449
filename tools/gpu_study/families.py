"""The kernels of the study. Each function makes one case from its settings."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import labkit as lk
from labkit.learner.adoption import KernelLike

FOLDER = Path(__file__).parent
SQUARES, RAGGED = (512, 2048, 4096), (500, 1500, 3001)
MATRICES, VECTORS = (1024, 4096, 8192), (1 << 20, 1 << 23, 1 << 26)


class Case(NamedTuple):
    name: str
    kernel: KernelLike
    settings: dict[str, int]
    task: str = "product"  #: only kernels with the same task are put in order
    spec: str | lk.Spec | None = None
    sizes: tuple[int, ...] = SQUARES
    is_held_out: bool = False


def own(
    file: str, local: tuple[int, ...], grid: Callable[..., tuple[int, ...]], **macros: object
) -> Case:
    name = " ".join([file, "×".join(map(str, local)), *(f"{x}={y}" for x, y in macros.items())])
    make = lk.from_cuda if file.endswith(".cu") else lk.from_opencl
    text = (FOLDER / "kernels" / file).read_text("utf-8")
    macros.pop("BLOCKS", None)  # it only tells the names apart
    options: dict = {"local": local, "grid": grid, "accumulate": file == "sum.cu", **macros}
    return Case(name, make(text, name=name, **options), {})


def per_item(rows: int = 1, cols: int = 1) -> Callable[[int, int], tuple[int, int]]:
    return lambda m, n: (n // cols, m // rows)


def per_block(rows: int, cols: int, threads: int) -> Callable[[int, int], tuple[int, int]]:
    return lambda m, n: (n // cols * threads, m // rows)


def ragged(case: Case) -> Case:
    return case._replace(name=f"{case.name}, ragged", sizes=RAGGED)


def rung(name: str, **settings: int) -> Case:
    return Case(" ".join([name, *(f"{x}={y}" for x, y in settings.items())]), name, settings)


def naive(across: int, high: int, down: int = 0, in_place: int = 0) -> Case:
    return own("naive.cu", (across, high), per_item(), DOWN=down, IN_PLACE=in_place)


def tiled(tile: int, pad: int, flip: int, down: int, real: str = "float") -> Case:
    macros = {"TILE": tile, "PAD": pad, "FLIP": flip, "DOWN": down, "REAL": real}
    return own("tiled.cu", (tile, tile), per_item(), **macros)


def blocks(rows: int, cols: int, depth: int, tm: int, tn: int, spread: int, flip: int) -> Case:
    threads = rows * cols // (tm * tn)
    macros = {"BM": rows, "BN": cols, "BK": depth, "TM": tm, "TN": tn}
    grid = per_block(rows, cols, threads)
    return own("blocks.cu", (threads,), grid, **macros, SPREAD=spread, FLIP=flip)


def warps(rows: int, cols: int, depth: int, tm: int, tn: int, pad: int) -> Case:
    threads = rows * cols // (tm * tn)
    macros = {"BM": rows, "BN": cols, "BK": depth, "TM": tm, "TN": tn, "PAD": pad}
    return own("warps.cu", (threads,), per_block(rows, cols, threads), **macros)


def fours(tile: int, depth: int, buffers: int) -> Case:
    grid = per_block(tile, tile, threads := tile * tile // 64)
    return own("fours.cu", (threads,), grid, TILE=tile, BK=depth, BUFFERS=buffers)


def indexed(each: int, rolled: int, variable: int) -> Case:
    macros = {"EACH": each, "ROLLED": rolled, "VARIABLE": variable}
    return own("indexed.cu", (32, 32 // each), per_item(each), **macros)


def direct(across: int, high: int, tm: int, tn: int, spread: int) -> Case:
    return own("direct.cl", (across, high), per_item(tm, tn), TM=tm, TN=tn, SPREAD=spread)


def lines(items: int, down: int, parts: int) -> Case:
    case = own("lines.cl", (items, 1), lambda m, n: (n, parts), DOWN=down, PARTS=parts)
    return case._replace(sizes=(256, 512, 2048))


def private_row(items: int, parts: int) -> Case:
    case = own("private_row.cl", (items, 1), lambda m, n: (m, parts), PARTS=parts)
    return case._replace(sizes=(256, 512, 1024))


def strips(tile: int, each: int, variable: int) -> Case:
    macros = {"TILE": tile, "EACH": each, "VARIABLE": variable}
    return own("strips.cl", (tile, tile // each), per_item(each), **macros)


def buffers(tile: int) -> Case:
    return own("buffers.cl", (tile, tile), per_item(), TILE=tile)


def transpose_in_cuda(way: int, pad: int, rows: int) -> Case:
    case = own("transpose.cu", (32, rows), per_item(32 // rows), WAY=way, PAD=pad, ROWS=rows)
    return case._replace(task="transpose", spec="transpose", sizes=MATRICES)


def transpose_in_opencl(side: int, tile: int, pad: int) -> Case:
    case = own("transpose.cl", (side, side), per_item(), TILE=tile, PAD=pad)
    return case._replace(task="transpose", spec="transpose", sizes=MATRICES)


def total(way: int, threads: int, groups: int) -> Case:
    """With 0 groups, each thread has one element."""
    macros = {"WAY": way, "THREADS": threads, "BLOCKS": groups or "all"}
    case = own("sum.cu", (threads,), lambda n: (threads * groups or n,), **macros)
    return case._replace(task="sum", spec=lk.Spec(np.sum, lambda m, n, k: [(n,)]), sizes=VECTORS)


def row_sums(items: int, local: int) -> Case:
    case = own("row_sums.cl", (local,), lambda m, n: (m * items,), ITEMS=items)
    spec = lk.Spec(partial(np.sum, axis=1), lambda m, n, k: [(m, n)])
    return case._replace(task="row sums", spec=spec, sizes=MATRICES)


def polynomial(degree: int, local: int) -> Case:
    spec = lk.Spec(partial(np.polyval, [1, *[0.25] * degree]), lambda m, n, k: [(n,)])
    case = own("polynomial.cl", (local,), lambda n: (n,), DEGREE=degree)
    return case._replace(task="polynomial", spec=spec, sizes=VECTORS)


def blur(across: int, high: int, width: int, down: int) -> Case:
    def reference(a: np.ndarray) -> np.ndarray:
        return np.sum([np.roll(a, -i, axis=1) for i in range(width)], axis=0)

    case = own("blur.cu", (across, high), per_item(), WIDTH=width, DOWN=down)
    return case._replace(
        task="blur", spec=lk.Spec(reference, lambda m, n, k: [(m, n)]), sizes=MATRICES
    )
