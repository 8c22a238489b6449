"""The kernels that the estimate is judged on. Every second one is held out: the model's figures
were chosen without looking at those."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import labkit as lk
from labkit.ladder import KernelLike

FOLDER = Path(__file__).parent
SQUARES, MATRICES, VECTORS = (512, 2048, 4096), (1024, 4096, 8192), (1 << 20, 1 << 23, 1 << 26)
TOTAL = lk.Spec(np.sum, lambda m, n, k: [(n,)])
ROW_SUMS = lk.Spec(partial(np.sum, axis=1), lambda m, n, k: [(m, n)])
#: The main path, from the slowest to the fastest at n = 4096.
MAIN_PATH = "naive coalesced tiled column register vector pipelined".split()  # noqa: SIM905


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


def in_cuda() -> Iterator[Case]:
    shapes = [(32, 32), (16, 16), (32, 8), (8, 8), (4, 4), (32, 1), (256, 1), (2, 2), (2, 64)]
    for local in shapes:
        yield own("naive.cu", local, per_item(), DOWN=0, IN_PLACE=0)
    for local in ((32, 32), (16, 16), (8, 8)):
        yield own("naive.cu", local, per_item(), DOWN=1, IN_PLACE=0)
    for local in ((16, 16), (32, 4)):
        yield own("naive.cu", local, per_item(), DOWN=0, IN_PLACE=1)
    for tile, pad, flip, down in (
        (4, 0, 0, 0), (8, 0, 0, 0), (16, 0, 0, 0), (32, 0, 0, 0), (32, 1, 0, 0), (16, 1, 0, 0),
        (16, 0, 1, 0), (32, 0, 1, 0), (32, 1, 1, 0), (16, 1, 1, 0), (32, 0, 0, 1), (16, 0, 0, 1),
        (16, 1, 0, 1), (32, 1, 0, 1),
    ):  # fmt: skip
        macros = {"TILE": tile, "PAD": pad, "FLIP": flip, "DOWN": down, "REAL": "float"}
        yield own("tiled.cu", (tile, tile), per_item(), **macros)
    for tile in (16, 32):
        macros = {"TILE": tile, "PAD": 0, "FLIP": 0, "DOWN": 0, "REAL": "double"}
        yield own("tiled.cu", (tile, tile), per_item(), **macros)
    for values in (
        (64, 64, 8, 8, 1, 0, 0), (64, 64, 4, 16, 1, 0, 0), (32, 32, 8, 4, 1, 0, 0),
        (32, 32, 16, 2, 2, 0, 0), (32, 32, 8, 2, 2, 1, 0), (64, 64, 16, 4, 4, 0, 0),
        (64, 64, 8, 4, 4, 0, 1), (64, 64, 8, 4, 4, 1, 0), (64, 64, 8, 8, 8, 0, 0),
        (128, 128, 8, 8, 8, 0, 0), (128, 128, 16, 8, 8, 0, 1), (128, 128, 8, 8, 8, 1, 0),
        (128, 128, 16, 8, 8, 1, 1), (128, 64, 16, 8, 4, 0, 1), (128, 128, 8, 4, 4, 0, 0),
        (32, 32, 8, 4, 8, 0, 0), (128, 256, 8, 8, 16, 1, 0), (256, 128, 8, 16, 8, 0, 1),
        (128, 128, 8, 16, 16, 0, 0), (256, 256, 8, 16, 16, 1, 0), (256, 256, 8, 8, 8, 0, 0),
        (256, 128, 8, 16, 32, 1, 0), (16, 16, 16, 2, 2, 0, 0), (16, 64, 16, 1, 4, 0, 0),
    ):  # fmt: skip
        macros = dict(zip(("BM", "BN", "BK", "TM", "TN", "SPREAD", "FLIP"), values, strict=True))
        rows, cols, _, tm, tn, *_ = values
        threads = rows * cols // (tm * tn)
        yield own("blocks.cu", (threads,), per_block(rows, cols, threads), **macros)
    for tile, depth, buffers in (
        (128, 8, 1), (128, 8, 2), (128, 16, 2), (128, 16, 1), (64, 8, 2), (64, 8, 1), (64, 16, 1),
        (64, 16, 2),
    ):  # fmt: skip
        grid = per_block(tile, tile, threads := tile * tile // 64)
        yield own("fours.cu", (threads,), grid, TILE=tile, BK=depth, BUFFERS=buffers)


def in_opencl() -> Iterator[Case]:
    for local, tm, tn, spread in (
        ((16, 16), 2, 2, 0), ((16, 16), 4, 4, 0), ((32, 8), 4, 1, 0), ((32, 4), 8, 1, 0),
        ((16, 8), 4, 4, 1), ((16, 16), 1, 4, 0), ((8, 8), 8, 8, 0), ((32, 4), 8, 4, 1),
    ):  # fmt: skip
        yield own("direct.cl", local, per_item(tm, tn), TM=tm, TN=tn, SPREAD=spread)
    for items, down, parts in ((64, 1, 1), (64, 0, 4), (128, 0, 1), (256, 1, 16)):
        grid = partial(lambda m, n, parts: (n, parts), parts=parts)
        yield own("lines.cl", (items, 1), grid, DOWN=down, PARTS=parts)._replace(
            sizes=(256, 512, 2048)
        )
    for tile, each, variable in (
        (32, 8, 0), (32, 4, 0), (16, 2, 0), (64, 16, 0), (32, 32, 0), (16, 8, 0), (32, 8, 1),
        (32, 4, 1),
    ):  # fmt: skip
        local = tile, tile // each
        yield own("strips.cl", local, per_item(each), TILE=tile, EACH=each, VARIABLE=variable)
    for tile in (8, 16, 32, 4):
        yield own("buffers.cl", (tile, tile), per_item(), TILE=tile)
    for rung, settings in (
        ("cl.tiled", {"tile": 32}), ("cl.tiled", {"tile": 8}),
        ("cl.transposed", {"tile": 32, "pad": 0}), ("cl.transposed", {"tile": 16, "pad": 1}),
        ("cl.column", {"tile": 64, "per_item": 16}), ("cl.column", {"tile": 16, "per_item": 4}),
        ("cl.register", {"tile": 32, "per_item": 2, "depth": 8}),
        ("cl.register", {"tile": 64, "per_item": 8, "depth": 8}),
        ("cl.vector", {"tile": 64, "per_item": 4, "depth": 8}),
        ("cl.vector", {"tile": 32, "per_item": 8, "depth": 16}),
        ("cl.private", {}), ("cl.reshaped", {}),
    ):  # fmt: skip
        yield Case(" ".join([rung, *(f"{x}={y}" for x, y in settings.items())]), rung, settings)


def beyond_products() -> Iterator[Case]:
    transposes = [
        own("transpose.cu", (32, rows), per_item(32 // rows), WAY=way, PAD=pad, ROWS=rows)
        for way, pad, rows in (
            (0, 0, 8), (0, 0, 32), (1, 0, 32), (1, 0, 8), (2, 0, 8), (2, 1, 8), (2, 1, 32),
            (2, 0, 32),
        )
    ] + [
        own("transpose.cl", (side, side), per_item(), TILE=tile, PAD=pad)
        for side, tile, pad in (
            (16, 0, 0), (8, 0, 0), (4, 0, 0), (16, 16, 0), (16, 16, 1), (4, 4, 0),
        )
    ]  # fmt: skip
    yield from (x._replace(task="transpose", spec="transpose", sizes=MATRICES) for x in transposes)

    for way, threads, blocks in (
        (0, 256, 1024), (0, 128, 4096), (1, 256, 0), (1, 1024, 0), (2, 128, 0), (2, 256, 0),
        (2, 256, 1024), (3, 256, 0), (3, 256, 16), (2, 1024, 1), (2, 512, 64), (3, 512, 528),
    ):  # fmt: skip
        grid = partial(lambda n, size: (size or n,), size=threads * blocks)
        case = own("sum.cu", (threads,), grid, WAY=way, THREADS=threads, BLOCKS=blocks or "all")
        yield case._replace(task="sum", spec=TOTAL, sizes=VECTORS)

    for items, local in ((1, 256), (1, 32), (32, 32), (256, 256), (1024, 1024), (8, 8)):
        grid = partial(lambda m, n, items: (m * items,), items=items)
        case = own("row_sums.cl", (local,), grid, ITEMS=items)
        yield case._replace(task="row sums", spec=ROW_SUMS, sizes=MATRICES)

    for degree, local in ((1, 256), (1, 32), (200, 128), (30, 256), (4, 1024), (500, 256)):
        factors = [1, *[0.25] * degree]
        spec = lk.Spec(partial(np.polyval, factors), lambda m, n, k: [(n,)])
        case = own("polynomial.cl", (local,), lambda n: (n,), DEGREE=degree)
        yield case._replace(task="polynomial", spec=spec, sizes=VECTORS)


def spilled_and_ragged() -> Iterator[Case]:
    for each, rolled, variable in (
        (8, 1, 0),
        (4, 1, 0),
        (8, 0, 1),
        (16, 0, 1),
        (16, 1, 0),
        (8, 0, 0),
    ):
        macros = {"EACH": each, "ROLLED": rolled, "VARIABLE": variable}
        yield own("indexed.cu", (32, 32 // each), per_item(each), **macros)
    for items, parts in ((64, 1), (32, 1), (128, 32), (64, 64)):
        grid = partial(lambda m, n, parts: (m, parts), parts=parts)
        yield own("private_row.cl", (items, 1), grid, PARTS=parts)._replace(sizes=(256, 512, 1024))
    for rung in (
        "cl.naive",
        "cl.coalesced",
        "cl.tiled",
        "cl.register",
        "cl.pipelined",
        "cl.vector",
    ):
        yield Case(f"{rung}, ragged", rung, {}, sizes=(500, 1500, 3001))
    for local, down in (((32, 32), 1), ((16, 16), 1), ((16, 16), 0), ((32, 4), 0)):
        case = own("naive.cu", local, per_item(), DOWN=down, IN_PLACE=0)
        yield case._replace(name=f"{case.name}, ragged", sizes=(500, 1500, 3001))


def cases() -> list[Case]:
    varied = enumerate([*in_cuda(), *in_opencl(), *beyond_products(), *spilled_and_ragged()])
    rungs = [Case(f"cl.{name}", f"cl.{name}", {}) for name in MAIN_PATH]
    return [case._replace(is_held_out=number % 2 == 1) for number, case in varied] + rungs
